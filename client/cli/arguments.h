#ifndef MATLANE_CLIENT_CLI_ARGUMENTS_H_
#define MATLANE_CLIENT_CLI_ARGUMENTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "matlane/tensor.h"

namespace matlane::cli {

// A command's operands and flags, as typed. A value that cannot be read gives a placeholder and
// sets status(), so that a command reads as one expression.
class Arguments {
 public:
  // By name: "x" for an operand, "--alpha" for a flag. Only those that were given.
  explicit Arguments(std::map<std::string, std::string> given) : given_(std::move(given)) {}

  bool Has(const std::string& name) const { return given_.contains(name); }
  const std::string& Text(const std::string& name) const { return given_.at(name); }
  bool IsNumber(const std::string& name) const;

  // The tensor in the file named, or a float64 scalar if a number was typed instead.
  Tensor File(const std::string& name);
  // The same, with a sparse tensor's values or a typed number cast to `dtype`.
  Tensor FileLike(const std::string& name, DType dtype);
  // Cast to `dtype`, whatever it is, though to an integer type only exactly. Nothing if it was not
  // given.
  std::optional<Tensor> OptionalFile(const std::string& name, std::optional<DType> dtype = {});

  std::optional<double> Number(const std::string& name);
  std::optional<int64_t> Integer(const std::string& name);
  // Separated by commas.
  std::optional<std::vector<int64_t>> Integers(const std::string& name);
  std::optional<DType> Type(const std::string& name);
  std::optional<Layout> LayoutOf(const std::string& name);

  Tensor Cast(const Tensor& tensor, DType dtype);

  // Records that the flag's value is not what was `expected`.
  void Reject(const std::string& name, const std::string& expected);

  template <typename T>
  T Check(absl::StatusOr<T> value) {
    status_.Update(value.status());
    return std::move(value).value_or(T());
  }

  const absl::Status& status() const { return status_; }

 private:
  template <typename Parse>
  auto Parsed(const std::string& name, const char* expected, Parse parse);

  std::map<std::string, std::string> given_;
  absl::Status status_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_ARGUMENTS_H_
