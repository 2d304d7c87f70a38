#ifndef MATLANE_CLIENT_CLI_ARGUMENTS_H_
#define MATLANE_CLIENT_CLI_ARGUMENTS_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "client/cli/session.h"
#include "matlane/activation.h"
#include "matlane/tensor.h"

namespace matlane::cli {

// A time with a unit, such as 500ms. More than a year counts as a year.
std::optional<std::chrono::nanoseconds> ParseDuration(const std::string& text);

// A command's operands and flags, as typed. A value that cannot be read gives a placeholder and
// sets status(), so that a command reads as one expression.
class Arguments : public FirstError {
 public:
  // By name: "x" for an operand, "--alpha" for a flag. Only those that were given.
  Arguments(std::map<std::string, std::string> given, Session& session)
      : given_(std::move(given)), session_(session) {}

  // For an operand that is part of another's text.
  void Add(const std::string& name, const std::string& text) { given_[name] = text; }

  bool Has(const std::string& name) const { return given_.contains(name); }
  const std::string& Text(const std::string& name) const { return given_.at(name); }
  bool IsNumber(const std::string& name) const;
  // It is neither a number nor preloaded:NAME.
  bool IsPath(const std::string& name) const;

  // The tensor in the file named, a handle for preloaded:NAME, or a scalar for a number. That is
  // int64 if it is written as an integer and some operand is a tensor, and otherwise float64.
  Tensor File(const std::string& name);
  // The same, but a preloaded tensor is downloaded.
  Tensor LocalFile(const std::string& name);
  // Of an operand that is repeated, which has been given as "name[0]" and so on.
  std::vector<Tensor> Files(const std::string& name);
  // Nothing if it was not given.
  std::optional<Tensor> OptionalFile(const std::string& name);

  std::optional<double> Number(const std::string& name);
  std::optional<int64_t> Integer(const std::string& name);
  std::optional<int32_t> Int32(const std::string& name,
                               int32_t least = std::numeric_limits<int32_t>::min(),
                               int32_t greatest = std::numeric_limits<int32_t>::max());
  // Separated by commas.
  std::optional<std::vector<int64_t>> Integers(const std::string& name);
  // The same, if there must be `kCount` of them, as `expected` shows.
  template <size_t kCount>
  std::optional<std::array<int64_t, kCount>> Entries(const std::string& name,
                                                     const char* expected) {
    const std::optional<std::vector<int64_t>> list = Integers(name);
    if (!list) return std::nullopt;
    std::array<int64_t, kCount> entries = {};
    if (list->size() == kCount) {
      std::copy(list->begin(), list->end(), entries.begin());
    } else {
      Reject(name, expected);
    }
    return entries;
  }
  std::optional<std::chrono::nanoseconds> Duration(const std::string& name);
  std::optional<DType> Type(const std::string& name);
  std::optional<Layout> LayoutOf(const std::string& name);
  // `names` are those of the enum's values, in order.
  template <typename Choices>
  std::optional<Choices> Choice(const std::string& name, const std::vector<std::string>& names) {
    const std::optional<int> index = IndexAmong(name, names);
    return index ? std::optional(static_cast<Choices>(*index)) : std::nullopt;
  }

  // Records that the flag's value is not what was `expected`.
  void Reject(const std::string& name, const std::string& expected);
  // The same, if the flag is missing.
  void Require(const std::string& name, const std::string& expected) {
    if (!Has(name)) Reject(name, expected);
  }

 private:
  std::optional<int> IndexAmong(const std::string& name, const std::vector<std::string>& names);

  template <typename Parse>
  auto Parsed(const std::string& name, const char* expected, Parse parse);

  // Gives what `ask` gets from the server, or a placeholder.
  template <typename Ask>
  Tensor FromServer(Ask ask);

  std::map<std::string, std::string> given_;
  Session& session_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_ARGUMENTS_H_
