#include "client/cli/arguments.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "client/cli/files.h"
#include "tensor/io/numbers.h"
#include "tensor/io/tensor_file.h"
#include "tensor/scalar.h"
#include "tensor/status.h"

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

bool SameValues(const DenseTensor& a, const DenseTensor& b) {
  for (int64_t i = 0; i < a.size(); ++i) {
    if (LoadScalar(a.buffer().data(), a.dtype(), i) != LoadScalar(b.buffer().data(), b.dtype(), i))
      return false;
  }
  return true;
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
  if (IsNumber(name)) return Check(DenseTensor::FromVector<double>({}, {Number(name).value_or(0)}));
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

Tensor Arguments::FileLike(const std::string& name, DType dtype) {
  const Tensor tensor = File(name);
  return IsSparse(tensor.layout()) || IsNumber(name) ? Cast(tensor, dtype) : tensor;
}

std::optional<Tensor> Arguments::OptionalFile(const std::string& name, std::optional<DType> dtype) {
  if (!Has(name)) return std::nullopt;
  if (!dtype) return File(name);
  // Only here can it be seen whether a cast is exact.
  const Tensor tensor = IsFloat(*dtype) ? File(name) : LocalFile(name);
  const Tensor cast = Cast(tensor, *dtype);
  if (!IsFloat(*dtype) && cast.dtype() == *dtype &&
      !SameValues(tensor.stored_values(), cast.stored_values())) {
    Reject(name, absl::StrCat("exact in ", DTypeName(*dtype)));
  }
  return cast;
}

Tensor Arguments::Cast(const Tensor& tensor, DType dtype) {
  // The size of a tile depends on the dtype, so tiles are left for the server to judge.
  if (tensor.dtype() == dtype || IsTiled(tensor.layout())) return tensor;
  if (tensor.dense() != nullptr) return Check(tensor.dense()->CastTo(dtype));
  if (tensor.handle() != nullptr) {
    return FromServer([&](const Client& client) -> absl::StatusOr<Tensor> {
      CallOptions call = session_.call;
      call.keep = true;
      ASSIGN_OR_RETURN(const Reply reply, client.Convert(tensor, {.dtype = dtype}, call));
      return reply.result();
    });
  }
  SparseTensor cast = *tensor.sparse();
  cast.values = Check(cast.values.CastTo(dtype));
  return cast;
}

std::optional<double> Arguments::Number(const std::string& name) {
  return Parsed(name, "a number that float64 holds", ParseNumber);
}

std::optional<int64_t> Arguments::Integer(const std::string& name) {
  return Parsed(name, "an integer", ParseInteger);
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

}  // namespace matlane::cli
