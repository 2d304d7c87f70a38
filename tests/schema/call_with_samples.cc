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

absl::StatusOr<Reply> CallMap(const Client& ml, const std::string& method) {
  const Tensor x = Sample("x"), y = Sample("y"), flags = Sample("flags");
  if (method == "negative") return ml.Negative(x);
  if (method == "abs") return ml.Abs(x);
  if (method == "square") return ml.Square(x);
  if (method == "sqrt") return ml.Sqrt(x);
  if (method == "rsqrt") return ml.Rsqrt(x);
  if (method == "reciprocal") return ml.Reciprocal(x);
  if (method == "exp") return ml.Exp(x);
  if (method == "expm1") return ml.Expm1(x);
  if (method == "log") return ml.Log(x);
  if (method == "log1p") return ml.Log1p(x);
  if (method == "sin") return ml.Sin(x);
  if (method == "cos") return ml.Cos(x);
  if (method == "tanh") return ml.Tanh(x);
  if (method == "erf") return ml.Erf(x);
  if (method == "sigmoid") return ml.Sigmoid(x);
  if (method == "silu") return ml.Silu(x);
  if (method == "add") return ml.Add(x, y);
  if (method == "multiply") return ml.Multiply(x, y);
  if (method == "subtract") return ml.Subtract(x, y);
  if (method == "divide") return ml.Divide(x, y);
  if (method == "maximum") return ml.Maximum(x, y);
  if (method == "minimum") return ml.Minimum(x, y);
  if (method == "pow") return ml.Pow(x, y);
  if (method == "not_equal") return ml.NotEqual(x, y);
  if (method == "less") return ml.Less(x, y);
  if (method == "less_equal") return ml.LessEqual(x, y);
  if (method == "greater") return ml.Greater(x, y);
  if (method == "greater_equal") return ml.GreaterEqual(x, y);
  if (method == "logical_and") return ml.LogicalAnd(x, y);
  if (method == "logical_or") return ml.LogicalOr(x, y);
  if (method == "relu") return ml.Relu(x, 0.5);
  if (method == "elu") return ml.Elu(x, 0.5);
  if (method == "gelu") return ml.Gelu(x, Approximation::kTanh);
  if (method == "clip") return ml.Clip(x, {y, Sample("row")});
  if (method == "where") return ml.Where(flags, x, y);
  if (method == "equal") return ml.Equal(x, x);
  if (method == "logical_xor") return ml.LogicalXor(x, flags);
  if (method == "logical_not") return ml.LogicalNot(flags);
  return Invalid(__FILE__, " has no call of ", method);
}

absl::StatusOr<Reply> CallAttention(const Client& ml, const std::string& method) {
  const Tensor x = Sample("x"), y = Sample("y"), g = Sample("g");
  const Tensor narrow = Sample("narrow"), edges = Sample("edges");
  const AttentionOptions dense = {2, 1, 3, true, 2, Sample("lengths"), y};
  const GraphAttentionOptions gatv2 = {2,   Score::kGatv2, {}, 0.5, Sample("row"), narrow, g, y,
                                       0.1, Sample("seed")};
  const GraphAttentionOptions dot = {
      .heads = 2, .scale = 3, .bias = narrow, .edge_k = g, .edge_v = y};
  if (method == "attention") return ml.Attention(x, narrow, narrow, dense);
  if (method == "attention_grad") return ml.AttentionGrad(x, narrow, narrow, g, dense);
  if (method == "graph_attention") return ml.GraphAttention(x, y, g, edges, gatv2);
  if (method == "graph_attention dot") return ml.GraphAttention(x, y, g, edges, dot);
  if (method == "graph_attention_grad") return ml.GraphAttentionGrad(x, y, g, edges, x, gatv2);
  if (method == "graph_attention_grad dot") return ml.GraphAttentionGrad(x, y, g, edges, x, dot);
  return CallMap(ml, method);
}

absl::StatusOr<Reply> CallDense(const Client& ml, const std::string& method) {
  const Tensor x = Sample("x"), row = Sample("row"), cube = Sample("cube");
  if (method == "permute_dims") return ml.PermuteDims(cube, {2, 0, 1});
  if (method == "slice") return ml.Slice(x, {1, 3, 0, -2});
  if (method == "concat") return ml.Concat({x, Sample("narrow"), Sample("y")}, 1);
  if (method == "broadcast_to") return ml.BroadcastTo(row, {2, 4});
  if (method == "arange") return ml.Arange({2, 9, 3});
  if (method == "stop_gradient") return ml.StopGradient(Sample("s"));
  if (method == "take") return ml.Take(x, Sample("edges"), 1);
  if (method == "sum") return ml.Sum(cube, {Shape{0, 2}, true});
  if (method == "mean") return ml.Mean(cube, {Shape{0, 2}, true});
  if (method == "max") return ml.Max(cube, {Shape{0, 2}, true});
  if (method == "min") return ml.Min(cube, {Shape{0, 2}, true});
  if (method == "argmax") return ml.Argmax(x, {1, true});
  if (method == "top_k") return ml.TopK(x, {2, 0});
  if (method == "rms_norm") return ml.RmsNorm(x, {row, 2});
  if (method == "log_softmax") return ml.LogSoftmax(x, 0);
  if (method == "dropout") return ml.Dropout(x, {0.25, Sample("seed")});
  if (method == "segment_reduce")
    return ml.SegmentReduce(x, Sample("groups"), {5, Reduction::kMax});
  return CallAttention(ml, method);
}

absl::StatusOr<Reply> Call(const Client& ml, const std::string& method) {
  using enum DType;
  using enum Layout;
  const Tensor x = Sample("x"), y = Sample("y"), g = Sample("g"), row = Sample("row");
  const Tensor s = Sample("s"), bytes = Sample("bytes");
  // Without designators, so that the order of each struct's fields counts.
  const MaskedMatmulOptions masked = {true, 2, 3};
  const SparseMatmulOptions product = {row, 2, 3, true, Reduction::kMean};
  const SparseMatmulOptions search = {.top_k = 1};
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
  if (method == "sparse_matmul search") return ml.SparseMatmul(s, s, search);
  if (method == "sparse_matmul_grad search") return ml.SparseMatmulGrad(s, s, g, search);
  if (method == "layer_norm") return ml.LayerNorm(x, {row, Sample("plain"), 2});
  if (method == "reshape") return ml.Reshape(x, {-1, 2});
  if (method == "values") return ml.Values(s);
  if (method == "with_values") return ml.WithValues(s, Sample("six"));
  if (method == "eliminate_zeros") return ml.EliminateZeros(s);
  return CallDense(ml, method);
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
