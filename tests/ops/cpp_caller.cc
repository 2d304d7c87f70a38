// Makes one call through the C++ client, for tests/python/test_dtypes.py:
//   cpp_caller ADDRESS inline|resident OUTPUT OPERATOR NAME=VALUE...
// A value is a number, a dtype, a layout or an operand's file.

#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "matlane/client.h"
#include "tensor/io/tensor_file.h"

namespace matlane {
namespace {

class Arguments {
 public:
  absl::Status Add(const Client& client, bool resident, const std::string& argument) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(argument, '=');
    const auto& [name, text] = parts;
    if (double number = 0; absl::SimpleAtod(text, &number)) {
      numbers_[name] = number;
      ASSIGN_OR_RETURN(tensors_[name], DenseTensor::FromVector<double>({}, {number}));
    } else if (io::IsTensorFile(text)) {
      ASSIGN_OR_RETURN(tensors_[name], io::ReadTensor(text));
      if (resident) {
        ASSIGN_OR_RETURN(tensors_[name], client.Put(tensors_[name]));
      }
    } else {
      words_[name] = text;
    }
    return absl::OkStatus();
  }

  const Tensor& operator[](const char* name) const { return tensors_.at(name); }
  std::optional<Tensor> Operand(const char* name) const { return Find(tensors_, name); }
  std::optional<double> Number(const char* name) const { return Find(numbers_, name); }
  std::string Word(const char* name) const { return Find(words_, name).value_or(""); }

 private:
  template <typename T>
  static std::optional<T> Find(const std::map<std::string, T>& map, const char* name) {
    return map.contains(name) ? std::optional(map.at(name)) : std::nullopt;
  }

  std::map<std::string, Tensor> tensors_;
  std::map<std::string, double> numbers_;
  std::map<std::string, std::string> words_;
};

absl::StatusOr<Reply> Call(const Client& client, const std::string& op, const Arguments& in) {
  const double alpha = in.Number("alpha").value_or(1);
  if (op == "gemm") {
    return client.Gemm(in["a"], in["b"],
                       {.c = in.Operand("c"),
                        .alpha = alpha,
                        .bias = in.Operand("bias"),
                        .dst_dtype = ParseDType(in.Word("dst_dtype")),
                        .scale = in.Operand("scale")});
  }
  if (op == "sparse_matmul") return client.SparseMatmul(in["a"], in["b"], {in.Operand("c"), alpha});
  if (op == "sparse_matmul_grad") return client.SparseMatmulGrad(in["a"], in["b"], in["grad"]);
  if (op == "masked_matmul") {
    return client.MaskedMatmul(in["x"], in["y"], in["mask"],
                               {.beta = in.Number("beta").value_or(0)});
  }
  if (op == "sparse_attention") {
    return client.SparseAttention(in["q"], in["k"], in["v"], in["mask"],
                                  {.scale = in.Number("scale")});
  }
  if (op == "softmax") return client.Softmax(in["x"]);
  if (op == "add") return client.Add(in["a"], in["b"]);
  if (op == "multiply") return client.Multiply(in["a"], in["b"]);
  if (op == "relu") return client.Relu(in["x"], in.Number("negative_slope").value_or(0));
  if (op == "layer_norm")
    return client.LayerNorm(in["x"], {in.Operand("weight"), in.Operand("bias")});
  if (op == "convert") {
    return client.Convert(
        in["x"], {.layout = ParseLayout(in.Word("layout")), .dtype = ParseDType(in.Word("dtype"))});
  }
  return Invalid("unknown operator ", op);
}

// Writes the last result.
absl::Status Run(const std::vector<std::string>& words) {
  if (words.size() < 4) return Invalid("too few arguments");
  ASSIGN_OR_RETURN(const Client client, Client::Connect(words[0]));
  Arguments arguments;
  for (size_t i = 4; i < words.size(); ++i) {
    RETURN_IF_ERROR(arguments.Add(client, words[1] == "resident", words[i]));
  }
  ASSIGN_OR_RETURN(const Reply reply, Call(client, words[3], arguments));
  return io::WriteTensors({&words[2], 1}, {&reply.results.back(), 1});
}

}  // namespace
}  // namespace matlane

int main(int argc, char** argv) {
  const absl::Status status = matlane::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
