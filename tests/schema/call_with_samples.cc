// Makes one of the calls of test_every_client.py through the C++ client:
//   call_with_samples ADDRESS METHOD OUTPUT...
// It is written by hand, as a user would, so it also holds the generated signatures in place.

#include <iostream>
#include <string>
#include <vector>

#include "base/status.h"
#include "matlane/client.h"
#include "tensor/io/tensor_file.h"

namespace matlane {
namespace {

// The test has put its tensors in the working directory.
Tensor Sample(const std::string& name) { return io::ReadTensor(name + ".npz").value(); }

absl::StatusOr<Reply> Call(const Client& ml, const std::string& method) {
  using enum DType;
  using enum Layout;
  const Tensor x = Sample("x"), y = Sample("y"), g = Sample("g"), row = Sample("row");
  const Tensor s = Sample("s"), bytes = Sample("bytes");
  // Without designators, so that the order of each struct's fields counts.
  const MaskedMatmulOptions masked = {true, 2, 3};
  const SparseMatmulOptions product = {row, 2, 3, true};
  const SparseAttentionOptions attention = {2, 3, Sample("key_keep"), Sample("attn_keep")};

  if (method == "gemm") {
    return ml.Gemm(bytes, bytes,
                   {g, 2, 3, true, true, row, kFloat32, 1, 2, row, Activation::kRelu, kNz, true});
  }
  if (method == "strided_batch_matmul") {
    return ml.StridedBatchMatmul(x, y,
                                 {{2}, {3}, {4}, {3}, {4}, {6}, {1}, {2}, {3}, 2, true, true});
  }
  if (method == "masked_matmul") return ml.MaskedMatmul(x, y, s, masked);
  if (method == "masked_matmul_grad") return ml.MaskedMatmulGrad(x, y, s, g, masked);
  if (method == "softmax") return ml.Softmax(s, 0);
  if (method == "softmax_grad") return ml.SoftmaxGrad(s, g, 0);
  if (method == "sparse_matmul") return ml.SparseMatmul(s, x, product);
  if (method == "sparse_matmul_grad") return ml.SparseMatmulGrad(s, x, g, product);
  if (method == "sparse_attention") return ml.SparseAttention(x, y, g, s, attention);
  if (method == "sparse_attention_grad") return ml.SparseAttentionGrad(x, y, g, s, x, attention);
  if (method == "sparse_compressed_tensor") {
    return ml.SparseCompressedTensor(Sample("offsets"), Sample("plain"), row,
                                     {kCsc, Shape{9, 1}, kFloat64, true});
  }
  if (method == "sparse_coo_tensor") {
    return ml.SparseCooTensor(Sample("indices"), row, {Shape{9, 8}, kFloat64});
  }
  if (method == "convert") return ml.Convert(Sample("cube"), {kBsr, {{2, 1}}, 1, kFloat64});
  if (method == "add") return ml.Add(x, y);
  if (method == "multiply") return ml.Multiply(x, y);
  if (method == "relu") return ml.Relu(x, 0.5);
  if (method == "gelu") return ml.Gelu(x);
  if (method == "layer_norm") return ml.LayerNorm(x, {row, Sample("plain"), 2});
  if (method == "reshape") return ml.Reshape(x, {-1, 2});
  if (method == "values") return ml.Values(s);
  if (method == "with_values") return ml.WithValues(s, Sample("six"));
  return Invalid(__FILE__, " has no call of ", method);
}

absl::Status Run(const std::vector<std::string>& words) {
  if (words.size() < 3) return Invalid("too few arguments");
  ASSIGN_OR_RETURN(const Client client, Client::Connect(words[0]));
  ASSIGN_OR_RETURN(const Reply reply, Call(client, words[1]));
  const std::vector<std::string> outputs(words.begin() + 2, words.end());
  if (outputs.size() != reply.results.size()) return Invalid(reply.results.size(), " results");
  return io::WriteTensors(outputs, reply.results);
}

}  // namespace
}  // namespace matlane

int main(int argc, char** argv) {
  const absl::Status status = matlane::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
