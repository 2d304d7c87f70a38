#include "client/cli/arguments.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "client/cli/files.h"
#include "tensor/io/numbers.h"
#include "tensor/io/tensor_file.h"

namespace matlane::cli {
namespace {

constexpr char kPreloaded[] = "preloaded:";

std::optional<double> ParseNumber(const std::string& text) {
  double number = 0;
  return io::ParseNumber(text, number) ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> ParseInteger(absl::string_view text) {
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

std::optional<std::vector<int64_t>> ParseIntegers(const std::string& text) {
  std::vector<int64_t> list;
  if (text.empty()) return list;
  for (absl::string_view item : absl::StrSplit(text, ',')) {
    const std::optional<int64_t> number = ParseInteger(item);
    if (!number) return std::nullopt;
    list.push_back(*number);
  }
  return list;
}

}  // namespace

std::optional<std::chrono::nanoseconds> ParseDuration(const std::string& text) {
  absl::Duration duration;
  if (!absl::ParseDuration(text, &duration) || duration < absl::ZeroDuration()) return std::nullopt;
  // Longer ones could overflow a deadline.
  return absl::ToChronoNanoseconds(std::min(duration, absl::Hours(365 * 24)));
}

template <typename Ask>
Tensor Arguments::FromServer(Ask ask) {
  const Client* client = status().ok() ? Check(session_.client()) : nullptr;
  return client == nullptr ? Tensor() : Check<Tensor>(ask(*client));
}

template <typename Parse>
auto Arguments::Parsed(const std::string& name, const char* expected, Parse parse) {
  decltype(parse(name)) value;
  if (Has(name) && !(value = parse(Text(name)))) Reject(name, expected);
  return value;
}

void Arguments::Reject(const std::string& name, const std::string& expected) {
  Check<bool>(Invalid(name, " is ", Has(name) ? "\"" + Text(name) + "\"" : "missing",
                      ", but must be ", expected));
}

bool Arguments::IsNumber(const std::string& name) const {
  double rounded = 0;
  return absl::SimpleAtod(Text(name), &rounded);
}

bool Arguments::IsPath(const std::string& name) const {
  return !IsNumber(name) && !Text(name).starts_with(kPreloaded);
}

Tensor Arguments::File(const std::string& name) {
  if (IsNumber(name)) {
    const double number = Number(name).value_or(0);
    const std::optional<int64_t> whole = ParseInteger(Text(name));
    const bool beside_a_tensor = std::ranges::any_of(given_, [&](const auto& argument) {
      return !argument.first.starts_with("-") && !IsNumber(argument.first);
    });
    // Only a float has a negative zero.
    if (whole && beside_a_tensor && std::signbit(number) == (*whole < 0)) {
      return Check(DenseTensor::FromVector<int64_t>({}, {*whole}));
    }
    return Check(DenseTensor::FromVector<double>({}, {number}));
  }
  if (absl::string_view text = Text(name); absl::ConsumePrefix(&text, kPreloaded)) {
    return FromServer(
        [&](const Client& client) { return client.Preloaded(std::string(text), session_.call); });
  }
  const io::ReadOptions options = ReadOptionsOf(*this);
  return status().ok() ? Check(io::ReadTensor(Text(name), MachineMemory(), options)) : Tensor();
}

Tensor Arguments::LocalFile(const std::string& name) {
  Tensor tensor = File(name);
  if (tensor.local()) return tensor;
  return FromServer(
      [&](const Client& client) { return client.Get(*tensor.handle(), session_.call); });
}

std::vector<Tensor> Arguments::Files(const std::string& name) {
  std::vector<Tensor> tensors;
  const auto next = [&] { return absl::StrCat(name, "[", tensors.size(), "]"); };
  while (Has(next())) tensors.push_back(File(next()));
  return tensors;
}

std::optional<Tensor> Arguments::OptionalFile(const std::string& name) {
  if (!Has(name)) return std::nullopt;
  return File(name);
}

std::optional<double> Arguments::Number(const std::string& name) {
  return Parsed(name, "a number that float64 holds", ParseNumber);
}

std::optional<int64_t> Arguments::Integer(const std::string& name) {
  return Parsed(name, "an integer", ParseInteger);
}

std::optional<int32_t> Arguments::Int32(const std::string& name, int32_t least, int32_t greatest) {
  const std::optional<int64_t> number = Integer(name);
  if (!number) return std::nullopt;
  if (*number < least || *number > greatest) {
    Reject(name, absl::StrCat("from ", least, " to ", greatest));
  }
  return static_cast<int32_t>(*number);
}

std::optional<std::vector<int64_t>> Arguments::Integers(const std::string& name) {
  return Parsed(name, "integers separated by commas", ParseIntegers);
}

std::optional<std::chrono::nanoseconds> Arguments::Duration(const std::string& name) {
  return Parsed(name, "a time with a unit, such as 30s", ParseDuration);
}

std::optional<DType> Arguments::Type(const std::string& name) {
  return Parsed(name, "float64, float32, float16, bfloat16, int8, uint8, int32, int64 or bool",
                ParseDType);
}

std::optional<Layout> Arguments::LayoutOf(const std::string& name) {
  return Parsed(name, "dense, coo, csr, csc, bsr, bsc, nz, zz or zn", ParseLayout);
}

std::optional<int> Arguments::IndexAmong(const std::string& name,
                                         const std::vector<std::string>& names) {
  if (!Has(name)) return std::nullopt;
  const auto found = std::ranges::find(names, Text(name));
  if (found != names.end()) return found - names.begin();
  Reject(name,
         absl::StrCat(absl::StrJoin(names.begin(), names.end() - 1, ", "), " or ", names.back()));
  return std::nullopt;
}

}  // namespace matlane::cli
