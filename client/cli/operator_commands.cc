// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

#include "client/cli/commands.h"

namespace matlane::cli {
namespace {

Invocation BindGemm(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const GemmOptions options = {
      .c = in.OptionalFile("c"),
      .alpha = in.Number("--alpha").value_or(1),
      .beta = in.Number("--beta").value_or(1),
      .trans_a = in.Has("--trans-a"),
      .trans_b = in.Has("--trans-b"),
      .bias = in.OptionalFile("--bias"),
      .dst_dtype = in.Type("--dst-dtype"),
      .offset_a = in.Int32("--offset-a", -128, 255).value_or(0),
      .offset_b = in.Int32("--offset-b", -128, 255).value_or(0),
      .scale = in.OptionalFile("--scale"),
      .activation =
          in.Choice<Activation>("--activation", {"none", "relu", "gelu", "silu", "gelu_tanh"})
              .value_or(Activation::kNone),
      .format_out = in.LayoutOf("--format-out").value_or(Layout::kDense),
      .allow_tf32 = in.Has("--allow-tf32")};
  return [=](const Client& client, const CallOptions& call) {
    return client.Gemm(a, b, options, call);
  };
}

Invocation BindStridedBatchMatmul(Arguments& in) {
  in.Require("--m", "given");
  in.Require("--n", "given");
  in.Require("--k", "given");
  in.Require("--lda", "given");
  in.Require("--ldb", "given");
  in.Require("--ldc", "given");
  in.Require("--stride-a", "given");
  in.Require("--stride-b", "given");
  in.Require("--stride-c", "given");
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const StridedBatchMatmulOptions options = {
      .m = in.Integers("--m").value_or(std::vector<int64_t>()),
      .n = in.Integers("--n").value_or(std::vector<int64_t>()),
      .k = in.Integers("--k").value_or(std::vector<int64_t>()),
      .lda = in.Integers("--lda").value_or(std::vector<int64_t>()),
      .ldb = in.Integers("--ldb").value_or(std::vector<int64_t>()),
      .ldc = in.Integers("--ldc").value_or(std::vector<int64_t>()),
      .stride_a = in.Integers("--stride-a").value_or(std::vector<int64_t>()),
      .stride_b = in.Integers("--stride-b").value_or(std::vector<int64_t>()),
      .stride_c = in.Integers("--stride-c").value_or(std::vector<int64_t>()),
      .head_num = in.Integer("--head-num").value_or(1),
      .transpose_a = in.Has("--transpose-a"),
      .transpose_b = in.Has("--transpose-b")};
  return [=](const Client& client, const CallOptions& call) {
    return client.StridedBatchMatmul(a, b, options, call);
  };
}

Invocation BindMaskedMatmul(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor y = in.File("y");
  const Tensor mask = in.File("mask");
  const MaskedMatmulOptions options = {.trans_y = in.Has("--trans-y"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(0)};
  return [=](const Client& client, const CallOptions& call) {
    return client.MaskedMatmul(x, y, mask, options, call);
  };
}

Invocation BindSoftmax(Arguments& in) {
  const Tensor x = in.File("x");
  const int64_t axis = in.Integer("--axis").value_or(-1);
  return
      [=](const Client& client, const CallOptions& call) { return client.Softmax(x, axis, call); };
}

Invocation BindSparseMatmul(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const SparseMatmulOptions options = {
      .c = in.OptionalFile("c"),
      .alpha = in.Number("--alpha").value_or(1),
      .beta = in.Number("--beta").value_or(1),
      .trans_a = in.Has("--trans-a"),
      .reduce =
          in.Choice<Reduction>("--reduce", {"sum", "mean", "max", "min"}).value_or(Reduction::kSum),
      .top_k = in.Integer("--top-k")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseMatmul(a, b, options, call);
  };
}

Invocation BindSparseAttention(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor mask = in.File("mask");
  const SparseAttentionOptions options = {.heads = in.Integer("--heads"),
                                          .scale = in.Number("--scale"),
                                          .key_keep = in.OptionalFile("--key-keep"),
                                          .attn_keep = in.OptionalFile("--attn-keep")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseAttention(q, k, v, mask, options, call);
  };
}

Invocation BindMaskedMatmulGrad(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor y = in.File("y");
  const Tensor mask = in.File("mask");
  const Tensor grad = in.File("grad");
  const MaskedMatmulOptions options = {.trans_y = in.Has("--trans-y"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(0)};
  return [=](const Client& client, const CallOptions& call) {
    return client.MaskedMatmulGrad(x, y, mask, grad, options, call);
  };
}

Invocation BindSoftmaxGrad(Arguments& in) {
  const Tensor y = in.File("y");
  const Tensor grad = in.File("grad");
  const int64_t axis = in.Integer("--axis").value_or(-1);
  return [=](const Client& client, const CallOptions& call) {
    return client.SoftmaxGrad(y, grad, axis, call);
  };
}

Invocation BindSparseMatmulGrad(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const Tensor grad = in.File("grad");
  const SparseMatmulOptions options = {
      .c = in.OptionalFile("c"),
      .alpha = in.Number("--alpha").value_or(1),
      .beta = in.Number("--beta").value_or(1),
      .trans_a = in.Has("--trans-a"),
      .reduce =
          in.Choice<Reduction>("--reduce", {"sum", "mean", "max", "min"}).value_or(Reduction::kSum),
      .top_k = in.Integer("--top-k")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseMatmulGrad(a, b, grad, options, call);
  };
}

Invocation BindSparseAttentionGrad(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor mask = in.File("mask");
  const Tensor grad = in.File("grad");
  const SparseAttentionOptions options = {.heads = in.Integer("--heads"),
                                          .scale = in.Number("--scale"),
                                          .key_keep = in.OptionalFile("--key-keep"),
                                          .attn_keep = in.OptionalFile("--attn-keep")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseAttentionGrad(q, k, v, mask, grad, options, call);
  };
}

Invocation BindSparseCompressedTensor(Arguments& in) {
  in.Require("--layout", "csr, csc, bsr or bsc");
  const Tensor compressed_indices = in.File("compressed_indices");
  const Tensor plain_indices = in.File("plain_indices");
  const Tensor values = in.File("values");
  const SparseCompressedTensorOptions options = {
      .layout = in.LayoutOf("--layout").value_or(Layout()),
      .size = in.Integers("--size"),
      .dtype = in.Type("--dtype"),
      .strict = in.Has("--strict")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseCompressedTensor(compressed_indices, plain_indices, values, options, call);
  };
}

Invocation BindSparseCooTensor(Arguments& in) {
  const Tensor indices = in.File("indices");
  const Tensor values = in.File("values");
  const SparseCooTensorOptions options = {.size = in.Integers("--size"),
                                          .dtype = in.Type("--dtype")};
  return [=](const Client& client, const CallOptions& call) {
    return client.SparseCooTensor(indices, values, options, call);
  };
}

Invocation BindConvert(Arguments& in) {
  const Tensor x = in.File("x");
  const ConvertOptions options = {.layout = in.LayoutOf("--layout"),
                                  .blocksize = in.Entries<2>("--blocksize", "ROWS,COLUMNS"),
                                  .dense_dim = in.Integer("--dense-dim").value_or(0),
                                  .dtype = in.Type("--dtype")};
  return [=](const Client& client, const CallOptions& call) {
    return client.Convert(x, options, call);
  };
}

Invocation BindAdd(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Add(a, b, call); };
}

Invocation BindMultiply(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Multiply(a, b, call); };
}

Invocation BindRelu(Arguments& in) {
  const Tensor a = in.File("a");
  const double negative_slope = in.Number("--negative-slope").value_or(0);
  return [=](const Client& client, const CallOptions& call) {
    return client.Relu(a, negative_slope, call);
  };
}

Invocation BindGelu(Arguments& in) {
  const Tensor a = in.File("a");
  const Approximation approximate =
      in.Choice<Approximation>("--approximate", {"none", "tanh"}).value_or(Approximation::kNone);
  return [=](const Client& client, const CallOptions& call) {
    return client.Gelu(a, approximate, call);
  };
}

Invocation BindSubtract(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Subtract(a, b, call); };
}

Invocation BindDivide(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Divide(a, b, call); };
}

Invocation BindMaximum(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Maximum(a, b, call); };
}

Invocation BindMinimum(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Minimum(a, b, call); };
}

Invocation BindPow(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Pow(a, b, call); };
}

Invocation BindNegative(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Negative(a, call); };
}

Invocation BindAbs(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Abs(a, call); };
}

Invocation BindSquare(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Square(a, call); };
}

Invocation BindSqrt(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Sqrt(a, call); };
}

Invocation BindRsqrt(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Rsqrt(a, call); };
}

Invocation BindReciprocal(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Reciprocal(a, call); };
}

Invocation BindExp(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Exp(a, call); };
}

Invocation BindExpm1(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Expm1(a, call); };
}

Invocation BindLog(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Log(a, call); };
}

Invocation BindLog1p(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Log1p(a, call); };
}

Invocation BindSin(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Sin(a, call); };
}

Invocation BindCos(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Cos(a, call); };
}

Invocation BindTanh(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Tanh(a, call); };
}

Invocation BindErf(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Erf(a, call); };
}

Invocation BindSigmoid(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Sigmoid(a, call); };
}

Invocation BindSilu(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.Silu(a, call); };
}

Invocation BindElu(Arguments& in) {
  const Tensor a = in.File("a");
  const double alpha = in.Number("--alpha").value_or(1);
  return [=](const Client& client, const CallOptions& call) { return client.Elu(a, alpha, call); };
}

Invocation BindClip(Arguments& in) {
  const Tensor a = in.File("a");
  const ClipOptions options = {.min = in.OptionalFile("--min"), .max = in.OptionalFile("--max")};
  return
      [=](const Client& client, const CallOptions& call) { return client.Clip(a, options, call); };
}

Invocation BindWhere(Arguments& in) {
  const Tensor condition = in.File("condition");
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) {
    return client.Where(condition, a, b, call);
  };
}

Invocation BindEqual(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Equal(a, b, call); };
}

Invocation BindNotEqual(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.NotEqual(a, b, call); };
}

Invocation BindLess(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Less(a, b, call); };
}

Invocation BindLessEqual(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return
      [=](const Client& client, const CallOptions& call) { return client.LessEqual(a, b, call); };
}

Invocation BindGreater(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) { return client.Greater(a, b, call); };
}

Invocation BindGreaterEqual(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return [=](const Client& client, const CallOptions& call) {
    return client.GreaterEqual(a, b, call);
  };
}

Invocation BindLogicalAnd(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return
      [=](const Client& client, const CallOptions& call) { return client.LogicalAnd(a, b, call); };
}

Invocation BindLogicalOr(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return
      [=](const Client& client, const CallOptions& call) { return client.LogicalOr(a, b, call); };
}

Invocation BindLogicalXor(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return
      [=](const Client& client, const CallOptions& call) { return client.LogicalXor(a, b, call); };
}

Invocation BindLogicalNot(Arguments& in) {
  const Tensor a = in.File("a");
  return [=](const Client& client, const CallOptions& call) { return client.LogicalNot(a, call); };
}

Invocation BindLayerNorm(Arguments& in) {
  const Tensor x = in.File("x");
  const LayerNormOptions options = {.weight = in.OptionalFile("--weight"),
                                    .bias = in.OptionalFile("--bias"),
                                    .epsilon = in.Number("--epsilon").value_or(1e-5)};
  return [=](const Client& client, const CallOptions& call) {
    return client.LayerNorm(x, options, call);
  };
}

Invocation BindReshape(Arguments& in) {
  in.Require("--shape", "given");
  const Tensor x = in.File("x");
  const std::vector<int64_t> shape = in.Integers("--shape").value_or(std::vector<int64_t>());
  return
      [=](const Client& client, const CallOptions& call) { return client.Reshape(x, shape, call); };
}

Invocation BindValues(Arguments& in) {
  const Tensor x = in.File("x");
  return [=](const Client& client, const CallOptions& call) { return client.Values(x, call); };
}

Invocation BindWithValues(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor values = in.File("values");
  return [=](const Client& client, const CallOptions& call) {
    return client.WithValues(x, values, call);
  };
}

Invocation BindPermuteDims(Arguments& in) {
  in.Require("--axes", "given");
  const Tensor x = in.File("x");
  const std::vector<int64_t> axes = in.Integers("--axes").value_or(std::vector<int64_t>());
  return [=](const Client& client, const CallOptions& call) {
    return client.PermuteDims(x, axes, call);
  };
}

Invocation BindSlice(Arguments& in) {
  const Tensor x = in.File("x");
  const SliceOptions options = {.axis = in.Integer("--axis").value_or(0),
                                .start = in.Integer("--start"),
                                .stop = in.Integer("--stop"),
                                .step = in.Integer("--step").value_or(1)};
  return
      [=](const Client& client, const CallOptions& call) { return client.Slice(x, options, call); };
}

Invocation BindConcat(Arguments& in) {
  const std::vector<Tensor> tensors = in.Files("tensors");
  const int64_t axis = in.Integer("--axis").value_or(0);
  return [=](const Client& client, const CallOptions& call) {
    return client.Concat(tensors, axis, call);
  };
}

Invocation BindBroadcastTo(Arguments& in) {
  in.Require("--shape", "given");
  const Tensor x = in.File("x");
  const std::vector<int64_t> shape = in.Integers("--shape").value_or(std::vector<int64_t>());
  return [=](const Client& client, const CallOptions& call) {
    return client.BroadcastTo(x, shape, call);
  };
}

Invocation BindTake(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor indices = in.File("indices");
  const int64_t axis = in.Integer("--axis").value_or(0);
  return [=](const Client& client, const CallOptions& call) {
    return client.Take(x, indices, axis, call);
  };
}

Invocation BindSum(Arguments& in) {
  const Tensor x = in.File("x");
  const SumOptions options = {.axis = in.Integers("--axis"), .keepdims = in.Has("--keepdims")};
  return
      [=](const Client& client, const CallOptions& call) { return client.Sum(x, options, call); };
}

Invocation BindMean(Arguments& in) {
  const Tensor x = in.File("x");
  const MeanOptions options = {.axis = in.Integers("--axis"), .keepdims = in.Has("--keepdims")};
  return
      [=](const Client& client, const CallOptions& call) { return client.Mean(x, options, call); };
}

Invocation BindMax(Arguments& in) {
  const Tensor x = in.File("x");
  const MaxOptions options = {.axis = in.Integers("--axis"), .keepdims = in.Has("--keepdims")};
  return
      [=](const Client& client, const CallOptions& call) { return client.Max(x, options, call); };
}

Invocation BindMin(Arguments& in) {
  const Tensor x = in.File("x");
  const MinOptions options = {.axis = in.Integers("--axis"), .keepdims = in.Has("--keepdims")};
  return
      [=](const Client& client, const CallOptions& call) { return client.Min(x, options, call); };
}

Invocation BindArgmax(Arguments& in) {
  const Tensor x = in.File("x");
  const ArgmaxOptions options = {.axis = in.Integer("--axis"), .keepdims = in.Has("--keepdims")};
  return [=](const Client& client, const CallOptions& call) {
    return client.Argmax(x, options, call);
  };
}

Invocation BindTopK(Arguments& in) {
  in.Require("--k", "given");
  const Tensor x = in.File("x");
  const TopKOptions options = {.k = in.Integer("--k").value_or(int64_t()),
                               .axis = in.Integer("--axis").value_or(-1)};
  return
      [=](const Client& client, const CallOptions& call) { return client.TopK(x, options, call); };
}

Invocation BindRmsNorm(Arguments& in) {
  const Tensor x = in.File("x");
  const RmsNormOptions options = {.weight = in.OptionalFile("--weight"),
                                  .epsilon = in.Number("--epsilon")};
  return [=](const Client& client, const CallOptions& call) {
    return client.RmsNorm(x, options, call);
  };
}

Invocation BindLogSoftmax(Arguments& in) {
  const Tensor x = in.File("x");
  const int64_t axis = in.Integer("--axis").value_or(-1);
  return [=](const Client& client, const CallOptions& call) {
    return client.LogSoftmax(x, axis, call);
  };
}

Invocation BindDropout(Arguments& in) {
  const Tensor x = in.File("x");
  const DropoutOptions options = {.p = in.Number("--p").value_or(0.5),
                                  .seed = in.OptionalFile("--seed")};
  return [=](const Client& client, const CallOptions& call) {
    return client.Dropout(x, options, call);
  };
}

Invocation BindAttention(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const AttentionOptions options = {.heads = in.Integer("--heads"),
                                    .kv_heads = in.Integer("--kv-heads"),
                                    .scale = in.Number("--scale"),
                                    .causal = in.Has("--causal"),
                                    .window = in.Integer("--window"),
                                    .lengths = in.OptionalFile("--lengths"),
                                    .bias = in.OptionalFile("--bias")};
  return [=](const Client& client, const CallOptions& call) {
    return client.Attention(q, k, v, options, call);
  };
}

Invocation BindAttentionGrad(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor grad = in.File("grad");
  const AttentionOptions options = {.heads = in.Integer("--heads"),
                                    .kv_heads = in.Integer("--kv-heads"),
                                    .scale = in.Number("--scale"),
                                    .causal = in.Has("--causal"),
                                    .window = in.Integer("--window"),
                                    .lengths = in.OptionalFile("--lengths"),
                                    .bias = in.OptionalFile("--bias")};
  return [=](const Client& client, const CallOptions& call) {
    return client.AttentionGrad(q, k, v, grad, options, call);
  };
}

Invocation BindGraphAttention(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor edges = in.File("edges");
  const GraphAttentionOptions options = {
      .heads = in.Integer("--heads").value_or(1),
      .score = in.Choice<Score>("--score", {"dot", "gat", "gatv2"}).value_or(Score::kDot),
      .scale = in.Number("--scale"),
      .negative_slope = in.Number("--negative-slope").value_or(0.2),
      .weight = in.OptionalFile("--weight"),
      .bias = in.OptionalFile("--bias"),
      .edge_k = in.OptionalFile("--edge-k"),
      .edge_v = in.OptionalFile("--edge-v"),
      .dropout = in.Number("--dropout").value_or(0),
      .seed = in.OptionalFile("--seed")};
  return [=](const Client& client, const CallOptions& call) {
    return client.GraphAttention(q, k, v, edges, options, call);
  };
}

Invocation BindGraphAttentionGrad(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor edges = in.File("edges");
  const Tensor grad = in.File("grad");
  const GraphAttentionOptions options = {
      .heads = in.Integer("--heads").value_or(1),
      .score = in.Choice<Score>("--score", {"dot", "gat", "gatv2"}).value_or(Score::kDot),
      .scale = in.Number("--scale"),
      .negative_slope = in.Number("--negative-slope").value_or(0.2),
      .weight = in.OptionalFile("--weight"),
      .bias = in.OptionalFile("--bias"),
      .edge_k = in.OptionalFile("--edge-k"),
      .edge_v = in.OptionalFile("--edge-v"),
      .dropout = in.Number("--dropout").value_or(0),
      .seed = in.OptionalFile("--seed")};
  return [=](const Client& client, const CallOptions& call) {
    return client.GraphAttentionGrad(q, k, v, edges, grad, options, call);
  };
}

Invocation BindSegmentReduce(Arguments& in) {
  in.Require("--size", "given");
  const Tensor x = in.File("x");
  const Tensor index = in.File("index");
  const SegmentReduceOptions options = {
      .size = in.Integer("--size").value_or(int64_t()),
      .reduce = in.Choice<Reduction>("--reduce", {"sum", "mean", "max", "min"})
                    .value_or(Reduction::kSum)};
  return [=](const Client& client, const CallOptions& call) {
    return client.SegmentReduce(x, index, options, call);
  };
}

Invocation BindEliminateZeros(Arguments& in) {
  const Tensor x = in.File("x");
  return
      [=](const Client& client, const CallOptions& call) { return client.EliminateZeros(x, call); };
}

Invocation BindArange(Arguments& in) {
  in.Require("--start", "given");
  in.Require("--stop", "given");
  const ArangeOptions options = {.start = in.Integer("--start").value_or(int64_t()),
                                 .stop = in.Integer("--stop").value_or(int64_t()),
                                 .step = in.Integer("--step").value_or(1)};
  return
      [=](const Client& client, const CallOptions& call) { return client.Arange(options, call); };
}

Invocation BindStopGradient(Arguments& in) {
  const Tensor x = in.File("x");
  return
      [=](const Client& client, const CallOptions& call) { return client.StopGradient(x, call); };
}

}  // namespace

std::vector<Command> OperatorCommands() {
  return {
      {"gemm",
       "activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias)",
       {{"a",
         "[*, M, K] after any transposition, or a vector [K]. Leading dimensions broadcast as in "
         "NumPy"},
        {"b", "[*, K, N] after any transposition, or a vector [K]"},
        {"c",
         "Broadcasts to the result's shape. Of any dtype; an int32 result must hold it exactly",
         /*required=*/false}},
       {{"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies c. Default: 1"},
        {"--trans-a", nullptr, "Transpose a's last two logical dimensions"},
        {"--trans-b", nullptr, "Transpose b's last two logical dimensions"},
        {"--bias", "FILE", "[N], added to each row. Of any dtype, as c is"},
        {"--dst-dtype", "DTYPE", "The result's dtype, which integer operands need"},
        {"--offset-a", "INTEGER",
         "The zero point of an int8 or uint8 a, within its range. Default: 0"},
        {"--offset-b", "INTEGER",
         "The zero point of an int8 or uint8 b, within its range. Default: 0"},
        {"--scale", "FILE", "Multiplies each column of the product. A scalar or [N], of any dtype"},
        {"--activation", "NAME",
         "Applied last. One of none, relu, gelu, silu or gelu_tanh. Default: none"},
        {"--format-out", "LAYOUT",
         "The result's layout. One of dense, nz, zz or zn. Default: dense"},
        {"--allow-tf32", nullptr, "Let a GPU round float32 operands to TF32"}},
       BindGemm},
      {"strided-batch-matmul",
       "Products of differently sized matrices that lie inside two flat arrays",
       {{"a", "Dense. Its shape plays no part"},
        {"b", "Likewise. At least one of the two holds floats"}},
       {{"--m", "LIST", "Each member's rows"},
        {"--n", "LIST", "Each member's columns"},
        {"--k", "LIST", "Each member's inner dimension"},
        {"--lda", "LIST", "Leading dimensions in a"},
        {"--ldb", "LIST", "Leading dimensions in b"},
        {"--ldc", "LIST", "Leading dimensions in the result"},
        {"--stride-a", "LIST", "From one head to the next in a"},
        {"--stride-b", "LIST", "From one head to the next in b"},
        {"--stride-c", "LIST", "From one head to the next in the result"},
        {"--head-num", "INTEGER", "Heads in each member. Default: 1"},
        {"--transpose-a", nullptr, "a's matrices are stored transposed"},
        {"--transpose-b", nullptr, "b's matrices are stored transposed"}},
       BindStridedBatchMatmul},
      {"masked-matmul",
       "alpha * x y + beta * mask, at the sparse mask's positions only",
       {{"x", "Dense [*, M, K]"},
        {"y", "Dense [*, K, N]"},
        {"mask",
         "Sparse [*, M, N], or one [M, N] for the whole batch. With beta 0 only its positions "
         "count"}},
       {{"--trans-y", nullptr, "y is [*, N, K], which saves a transposition"},
        {"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies the mask's values, which are added. Default: 0"}},
       BindMaskedMatmul},
      {"softmax",
       "Softmax over the stored entries along an axis",
       {{"x", "Sparse, or dense and of a float dtype"}},
       {{"--axis", "INTEGER",
         "The axis that sums to 1, which may be a batch or dense one. Negative ones count from the "
         "end. Default: -1"}},
       BindSoftmax},
      {"sparse-matmul",
       "alpha * a b + beta * c, where a, b or both are sparse",
       {{"a", "[*, M, K]"},
        {"b",
         "[*, K, N], or a dense vector [K]. If a or b has no batch dimensions, the batch shares "
         "it"},
        {"c", "Broadcasts to the product's shape", /*required=*/false}},
       {{"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies c. Default: 1"},
        {"--trans-a", nullptr, "a is [*, K, M]"},
        {"--reduce", "NAME",
         "For a sparse a and a dense b: how a row's products are combined. An empty row gives 0. "
         "One of sum, mean, max or min. Default: sum"},
        {"--top-k", "INTEGER",
         "For two sparse operands: keep only so many of each row's largest entries"}},
       BindSparseMatmul},
      {"sparse-attention",
       "softmax(scale * q k^T where the mask is not zero) v",
       {{"q", "Dense [*, M, D]"},
        {"k", "Dense [*, N, D]"},
        {"v", "Dense [*, N, Dv]"},
        {"mask", "Sparse, of any dtype: [M, N], [*, M, N], or [members * heads, M, N]"}},
       {{"--heads", "INTEGER",
         "If set, the operands and the result are [*, tokens, heads * D], as a projection leaves "
         "them"},
        {"--scale", "NUMBER", "Multiplies the scores. It is 1 / sqrt(D) by default"},
        {"--key-keep", "FILE",
         "[B, N], where B is q's first batch dimension or 1: 1 keeps a key, and 0 excludes it"},
        {"--attn-keep", "FILE", "[M, N]: 1 keeps a position, and 0 excludes it"}},
       BindSparseAttention},
      {"masked-matmul-grad",
       "Gives dx = alpha * G y^T, dy = alpha * x^T G and dmask = beta * G",
       {{"x", "Dense [*, M, K]"},
        {"y", "Dense [*, K, N]"},
        {"mask",
         "Sparse [*, M, N], or one [M, N] for the whole batch. With beta 0 only its positions "
         "count"},
        {"grad",
         "G, with the forward result's shape, in any layout. It is read at that result's "
         "positions"}},
       {{"--trans-y", nullptr, "y is [*, N, K], which saves a transposition"},
        {"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies the mask's values, which are added. Default: 0"}},
       BindMaskedMatmulGrad},
      {"softmax-grad",
       "Gives dx = y * (G - sum(G * y)) in each group, with y's layout and pattern",
       {{"y", "The forward call's result"},
        {"grad", "G, with y's shape, in any layout. It is read at y's positions, absent as 0"}},
       {{"--axis", "INTEGER",
         "The axis that sums to 1, which may be a batch or dense one. Negative ones count from the "
         "end. Default: -1"}},
       BindSoftmaxGrad},
      {"sparse-matmul-grad",
       "Gives da, db and, if there is a c, dc",
       {{"a", "[*, M, K]"},
        {"b",
         "[*, K, N], or a dense vector [K]. If a or b has no batch dimensions, the batch shares "
         "it"},
        {"grad", "G, with the forward result's shape"},
        {"c", "Broadcasts to the product's shape", /*required=*/false}},
       {{"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies c. Default: 1"},
        {"--trans-a", nullptr, "a is [*, K, M]"},
        {"--reduce", "NAME",
         "For a sparse a and a dense b: how a row's products are combined. An empty row gives 0. "
         "One of sum, mean, max or min. Default: sum"},
        {"--top-k", "INTEGER",
         "For two sparse operands: keep only so many of each row's largest entries"}},
       BindSparseMatmulGrad},
      {"sparse-attention-grad",
       "Gives dq, dk and dv",
       {{"q", "Dense [*, M, D]"},
        {"k", "Dense [*, N, D]"},
        {"v", "Dense [*, N, Dv]"},
        {"mask", "Sparse, of any dtype: [M, N], [*, M, N], or [members * heads, M, N]"},
        {"grad", "With the forward result's shape"}},
       {{"--heads", "INTEGER",
         "If set, the operands and the result are [*, tokens, heads * D], as a projection leaves "
         "them"},
        {"--scale", "NUMBER", "Multiplies the scores. It is 1 / sqrt(D) by default"},
        {"--key-keep", "FILE",
         "[B, N], where B is q's first batch dimension or 1: 1 keeps a key, and 0 excludes it"},
        {"--attn-keep", "FILE", "[M, N]: 1 keeps a position, and 0 excludes it"}},
       BindSparseAttentionGrad},
      {"sparse-compressed-tensor",
       "Builds a CSR, CSC, BSR or BSC tensor",
       {{"compressed_indices", "Where each compressed row or column starts"},
        {"plain_indices", "Each entry's other coordinate"},
        {"values", "Each entry's value, or block"}},
       {{"--layout", "LAYOUT", "The arrays' layout. One of csr, csc, bsr or bsc"},
        {"--size", "LIST",
         "The shape. Without it, the offsets' length and the largest plain index tell"},
        {"--dtype", "DTYPE", "Casts the values. To an integer dtype it truncates, as PyTorch does"},
        {"--strict", nullptr,
         "Refuse unsorted or duplicate indices instead of sorting and summing them"}},
       BindSparseCompressedTensor},
      {"sparse-coo-tensor",
       "Builds a COO tensor",
       {{"indices", "[sparse dimensions, nnz]"}, {"values", "[nnz, dense dimensions...]"}},
       {{"--size", "LIST",
         "The shape. Without it, each sparse dimension is its largest index plus one"},
        {"--dtype", "DTYPE",
         "Casts the values. To an integer dtype it truncates, as PyTorch does"}},
       BindSparseCooTensor},
      {"convert",
       "Changes the layout, the dtype or both",
       {{"x", "Of any layout and dtype"}},
       {{"--layout", "LAYOUT",
         "The result's layout, if not x's: dense, coo, csr, csc, bsr, bsc, nz, zz or zn"},
        {"--blocksize", "ROWS,COLUMNS",
         "A block's size. Required for BSR and BSC, unless x has blocks"},
        {"--dense-dim", "INTEGER",
         "How many trailing dimensions of a dense x stay dense in a sparse result. Default: 0"},
        {"--dtype", "DTYPE",
         "The result's dtype, if not x's. To an integer dtype it rounds to nearest and saturates"}},
       BindConvert},
      {"add",
       "a + b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindAdd},
      {"multiply",
       "a * b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindMultiply},
      {"relu",
       "ReLU of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {{"--negative-slope", "NUMBER", "Multiplies negative elements. Default: 0"}},
       BindRelu},
      {"gelu",
       "GELU of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {{"--approximate", "NAME",
         "The erf form is exact, and the tanh form is GPT-2's. One of none or tanh. Default: "
         "none"}},
       BindGelu},
      {"subtract",
       "a - b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindSubtract},
      {"divide",
       "a / b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindDivide},
      {"maximum",
       "The larger of a and b, element by element. NaN in either gives NaN",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindMaximum},
      {"minimum",
       "The smaller of a and b, element by element. NaN in either gives NaN",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindMinimum},
      {"pow",
       "a to the power of b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindPow},
      {"negative",
       "The negative of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindNegative},
      {"abs",
       "The absolute value of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindAbs},
      {"square",
       "The square of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindSquare},
      {"sqrt",
       "The square root of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindSqrt},
      {"rsqrt",
       "One over the square root of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindRsqrt},
      {"reciprocal",
       "One over each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindReciprocal},
      {"exp",
       "e to the power of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindExp},
      {"expm1",
       "exp(x) - 1 of each element, accurate near 0",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindExpm1},
      {"log",
       "The natural logarithm of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindLog},
      {"log1p",
       "log(1 + x) of each element, accurate near 0",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindLog1p},
      {"sin",
       "The sine of each element, in radians",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindSin},
      {"cos",
       "The cosine of each element, in radians",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindCos},
      {"tanh",
       "The hyperbolic tangent of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindTanh},
      {"erf",
       "The error function of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindErf},
      {"sigmoid",
       "1 / (1 + exp(-x)) of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindSigmoid},
      {"silu",
       "x * sigmoid(x) of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindSilu},
      {"elu",
       "Each element if it is positive, and otherwise alpha * (exp(x) - 1)",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {{"--alpha", "NUMBER", "Multiplies the negative branch. Default: 1"}},
       BindElu},
      {"clip",
       "Each element, raised to min and then lowered to max",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {{"--min", "FILE", "The least value: a number, or a tensor that broadcasts"},
        {"--max", "FILE", "The greatest value, likewise"}},
       BindClip},
      {"where",
       "a where the condition is true, and b elsewhere",
       {{"condition", "Dense, of any dtype. It is true where it is not zero"},
        {"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindWhere},
      {"equal",
       "a == b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindEqual},
      {"not-equal",
       "a != b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindNotEqual},
      {"less",
       "a < b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindLess},
      {"less-equal",
       "a <= b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindLessEqual},
      {"greater",
       "a > b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindGreater},
      {"greater-equal",
       "a >= b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindGreaterEqual},
      {"logical-and",
       "Whether both a and b are non-zero, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindLogicalAnd},
      {"logical-or",
       "Whether a or b is non-zero, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindLogicalOr},
      {"logical-xor",
       "Whether exactly one of a and b is non-zero, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b", "Likewise. Dense operands broadcast"}},
       {},
       BindLogicalXor},
      {"logical-not",
       "Whether each element is zero",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindLogicalNot},
      {"layer-norm",
       "(x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis",
       {{"x", "Dense [*, N], of a float dtype"}},
       {{"--weight", "FILE", "[N], of any dtype. Multiplies each row"},
        {"--bias", "FILE", "[N], of any dtype. Added to each row"},
        {"--epsilon", "NUMBER", "Added to the variance. Default: 1e-5"}},
       BindLayerNorm},
      {"reshape",
       "A dense tensor's elements under another shape",
       {{"x", "Dense, of any dtype"}},
       {{"--shape", "LIST", "One dimension may be -1, and is then inferred"}},
       BindReshape},
      {"values",
       "A sparse tensor's values",
       {{"x", "Sparse. Its indices must be sorted, with no duplicates, as every result's are"}},
       {},
       BindValues},
      {"with-values",
       "A sparse tensor's pattern with new values",
       {{"x", "Sparse. Its indices must be sorted, with no duplicates"},
        {"values", "Dense, of any dtype, with the shape of x's values"}},
       {},
       BindWithValues},
      {"permute-dims",
       "A tensor with its axes in another order",
       {{"x", "Dense or sparse, of any dtype"}},
       {{"--axes", "LIST",
         "For each axis of the result, the axis of x that it is. Negative ones count from the "
         "end"}},
       BindPermuteDims},
      {"slice",
       "Part of a tensor along one axis, as Python's start:stop:step",
       {{"x", "Dense or sparse, of any dtype"}},
       {{"--axis", "INTEGER", "Negative ones count from the end. Default: 0"},
        {"--start", "INTEGER",
         "The first index. Negative ones count from the end, and one past either end stops there"},
        {"--stop", "INTEGER", "The index to stop before, likewise"},
        {"--step", "INTEGER", "From one index to the next. Not 0. Default: 1"}},
       BindSlice},
      {"concat",
       "Tensors joined along an axis",
       {{"tensors", "Dense, and alike in all other axes", /*required=*/true, /*repeated=*/true}},
       {{"--axis", "INTEGER", "Negative ones count from the end. Default: 0"}},
       BindConcat},
      {"broadcast-to",
       "A tensor repeated to fill a shape, by NumPy's rule",
       {{"x", "Dense, of any dtype"}},
       {{"--shape", "LIST", "The result's. -1 keeps the length that x has there"}},
       BindBroadcastTo},
      {"take",
       "The slices along an axis that indices name, as in an embedding lookup",
       {{"x", "Dense, of any dtype"},
        {"indices",
         "Integers, of any shape. Negative ones count from the end, and one out of range is "
         "refused"}},
       {{"--axis", "INTEGER", "Negative ones count from the end. Default: 0"}},
       BindTake},
      {"sum",
       "The sum along axes. Integers and bools give int64",
       {{"x", "Dense or sparse, of any dtype. The result is dense"}},
       {{"--axis", "LIST",
         "The axes to reduce, which by default are all. Negative ones count from the end"},
        {"--keepdims", nullptr, "Keep the reduced axes, with length 1"}},
       BindSum},
      {"mean",
       "The mean along axes. That of no elements is NaN",
       {{"x", "Dense, of a float dtype"}},
       {{"--axis", "LIST",
         "The axes to reduce, which by default are all. Negative ones count from the end"},
        {"--keepdims", nullptr, "Keep the reduced axes, with length 1"}},
       BindMean},
      {"max",
       "The largest element along axes, which must not be empty. NaN counts as the largest",
       {{"x", "Dense, of any dtype"}},
       {{"--axis", "LIST",
         "The axes to reduce, which by default are all. Negative ones count from the end"},
        {"--keepdims", nullptr, "Keep the reduced axes, with length 1"}},
       BindMax},
      {"min",
       "The smallest element along axes, which must not be empty. NaN counts as the smallest",
       {{"x", "Dense, of any dtype"}},
       {{"--axis", "LIST",
         "The axes to reduce, which by default are all. Negative ones count from the end"},
        {"--keepdims", nullptr, "Keep the reduced axes, with length 1"}},
       BindMin},
      {"argmax",
       "The index of the largest element along an axis, and of equals the lowest. NaN counts as "
       "largest",
       {{"x", "Dense, of any dtype"}},
       {{"--axis", "INTEGER", "Negative ones count from the end. Without it, x counts as flat"},
        {"--keepdims", nullptr, "Keep the reduced axes, with length 1"}},
       BindArgmax},
      {"top-k",
       "The k largest elements along an axis, and their indices",
       {{"x", "Dense, of any dtype"}},
       {{"--k", "INTEGER", "At most the axis's length"},
        {"--axis", "INTEGER", "Negative ones count from the end. Default: -1"}},
       BindTopK},
      {"rms-norm",
       "x / sqrt(mean(x^2) + epsilon) * weight along the last axis",
       {{"x", "Dense [*, N], of a float dtype"}},
       {{"--weight", "FILE", "[N], of any dtype. Multiplies each row"},
        {"--epsilon", "NUMBER",
         "Added to the mean. By default it is float64's machine epsilon for that dtype, or else "
         "float32's"}},
       BindRmsNorm},
      {"log-softmax",
       "The logarithm of the softmax along an axis, without forming the softmax",
       {{"x", "Dense, of a float dtype"}},
       {{"--axis", "INTEGER", "Negative ones count from the end. Default: -1"}},
       BindLogSoftmax},
      {"dropout",
       "Sets each element to 0 with probability p, and divides the others by 1 - p",
       {{"x", "Dense or sparse, of a float dtype"}},
       {{"--p", "NUMBER", "From 0 to 1. Default: 0.5"},
        {"--seed", "FILE",
         "One integer, which is needed unless p is 0. In a program it may be an input"}},
       BindDropout},
      {"attention",
       "softmax(scale * q k^T + bias) v",
       {{"q", "Dense [*, M, heads * D]"},
        {"k", "Dense [*, N, kv_heads * D]"},
        {"v", "Dense [*, N, kv_heads * Dv]"}},
       {{"--heads", "INTEGER",
         "The queries' heads. The result is [*, M, heads * Dv]. There is one by default"},
        {"--kv-heads", "INTEGER",
         "The heads of k and v, which must divide `heads`. Neighbouring query heads share one"},
        {"--scale", "NUMBER", "Multiplies the scores. It is 1 / sqrt(D) by default"},
        {"--causal", nullptr,
         "A query sees no key after its own. The last query's own key is the last key"},
        {"--window", "INTEGER",
         "A query sees only the keys that are fewer than so many places from its own"},
        {"--lengths", "FILE",
         "Integers: the lengths of sequences that lie end to end, and each attend only to "
         "themselves"},
        {"--bias", "FILE",
         "Broadcasts to [*, heads, M, N], or to [*, M, N] without `heads`. A bool one keeps where "
         "true"}},
       BindAttention},
      {"attention-grad",
       "Gives dq, dk and dv, and the gradient of the bias if there is one",
       {{"q", "Dense [*, M, heads * D]"},
        {"k", "Dense [*, N, kv_heads * D]"},
        {"v", "Dense [*, N, kv_heads * Dv]"},
        {"grad", "With the forward result's shape"}},
       {{"--heads", "INTEGER",
         "The queries' heads. The result is [*, M, heads * Dv]. There is one by default"},
        {"--kv-heads", "INTEGER",
         "The heads of k and v, which must divide `heads`. Neighbouring query heads share one"},
        {"--scale", "NUMBER", "Multiplies the scores. It is 1 / sqrt(D) by default"},
        {"--causal", nullptr,
         "A query sees no key after its own. The last query's own key is the last key"},
        {"--window", "INTEGER",
         "A query sees only the keys that are fewer than so many places from its own"},
        {"--lengths", "FILE",
         "Integers: the lengths of sequences that lie end to end, and each attend only to "
         "themselves"},
        {"--bias", "FILE",
         "Broadcasts to [*, heads, M, N], or to [*, M, N] without `heads`. A bool one keeps where "
         "true"}},
       BindAttentionGrad},
      {"graph-attention",
       "Attention along a graph's edges, as in PyG's TransformerConv, GATConv and GATv2Conv",
       {{"q", "Dense [M, heads * D], for the edges' targets"},
        {"k", "Dense [N, heads * D], for the edges' sources"},
        {"v", "Dense [N, heads * Dv]"},
        {"edges",
         "PyG's edge_index, in any order: integers [2, E], sources first. Or sparse [M, N], whose "
         "stored entries are the edges"}},
       {{"--heads", "INTEGER", "The result is [M, heads * Dv]. Default: 1"},
        {"--score", "NAME",
         "The formula for an edge's score. One of dot, gat or gatv2. Default: dot"},
        {"--scale", "NUMBER", "For dot: multiplies the product. It is 1 / sqrt(D) by default"},
        {"--negative-slope", "NUMBER", "For gat and gatv2: the leaky ReLU's slope. Default: 0.2"},
        {"--weight", "FILE", "For gatv2, which needs it: heads * D elements, in any shape"},
        {"--bias", "FILE", "Floats: [E, heads], or [E] for all heads"},
        {"--edge-k", "FILE", "[E, heads * D]"},
        {"--edge-v", "FILE", "[E, heads * Dv]"},
        {"--dropout", "NUMBER",
         "Drops the weights [E, heads] with this probability, as Dropout would. Default: 0"},
        {"--seed", "FILE", "One integer, which is needed unless `dropout` is 0"}},
       BindGraphAttention},
      {"graph-attention-grad",
       "Gives dq, dk and dv, and then the gradients of those of weight, bias, edge_k and edge_v "
       "that are given",
       {{"q", "Dense [M, heads * D], for the edges' targets"},
        {"k", "Dense [N, heads * D], for the edges' sources"},
        {"v", "Dense [N, heads * Dv]"},
        {"edges",
         "PyG's edge_index, in any order: integers [2, E], sources first. Or sparse [M, N], whose "
         "stored entries are the edges"},
        {"grad", "With the forward result's shape"}},
       {{"--heads", "INTEGER", "The result is [M, heads * Dv]. Default: 1"},
        {"--score", "NAME",
         "The formula for an edge's score. One of dot, gat or gatv2. Default: dot"},
        {"--scale", "NUMBER", "For dot: multiplies the product. It is 1 / sqrt(D) by default"},
        {"--negative-slope", "NUMBER", "For gat and gatv2: the leaky ReLU's slope. Default: 0.2"},
        {"--weight", "FILE", "For gatv2, which needs it: heads * D elements, in any shape"},
        {"--bias", "FILE", "Floats: [E, heads], or [E] for all heads"},
        {"--edge-k", "FILE", "[E, heads * D]"},
        {"--edge-v", "FILE", "[E, heads * Dv]"},
        {"--dropout", "NUMBER",
         "Drops the weights [E, heads] with this probability, as Dropout would. Default: 0"},
        {"--seed", "FILE", "One integer, which is needed unless `dropout` is 0"}},
       BindGraphAttentionGrad},
      {"segment-reduce",
       "Combines the rows of x that have the same index. A group with no rows gives 0",
       {{"x", "Dense [E, *], of a float dtype"},
        {"index", "Integers [E], in any order: each row's group. One out of range is refused"}},
       {{"--size", "INTEGER", "How many groups there are. The result is [size, *]"},
        {"--reduce", "NAME",
         "How a group's rows are combined. One of sum, mean, max or min. Default: sum"}},
       BindSegmentReduce},
      {"eliminate-zeros",
       "A sparse tensor without the entries that are zero. A block stays unless all of it is zero",
       {{"x", "Sparse, of any dtype"}},
       {},
       BindEliminateZeros},
      {"arange",
       "The int64 numbers of Python's range(start, stop, step)",
       {},
       {{"--start", "INTEGER", "The first number"},
        {"--stop", "INTEGER", "The number to stop before"},
        {"--step", "INTEGER", "From one number to the next. Not 0. Default: 1"}},
       BindArange},
      {"stop-gradient",
       "A tensor as it is, through which no gradient flows",
       {{"x", "Dense or sparse, of any dtype"}},
       {},
       BindStopGradient},
  };
}

}  // namespace matlane::cli
