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
      .activation = in.ActivationOf("--activation").value_or(Activation::kNone),
      .format_out = in.LayoutOf("--format-out").value_or(Layout::kDense),
      .allow_tf32 = in.Has("--allow-tf32")};
  return Bind(&Client::Gemm, a, b, options);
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
  return Bind(&Client::StridedBatchMatmul, a, b, options);
}

Invocation BindMaskedMatmul(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor y = in.File("y");
  const Tensor mask = in.File("mask");
  const MaskedMatmulOptions options = {.trans_y = in.Has("--trans-y"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(0)};
  return Bind(&Client::MaskedMatmul, x, y, mask, options);
}

Invocation BindSoftmax(Arguments& in) {
  const Tensor x = in.File("x");
  const int64_t axis = in.Integer("--axis").value_or(-1);
  return Bind(&Client::Softmax, x, axis);
}

Invocation BindSparseMatmul(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const SparseMatmulOptions options = {.c = in.OptionalFile("c"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(1),
                                       .trans_a = in.Has("--trans-a")};
  return Bind(&Client::SparseMatmul, a, b, options);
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
  return Bind(&Client::SparseAttention, q, k, v, mask, options);
}

Invocation BindMaskedMatmulGrad(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor y = in.File("y");
  const Tensor mask = in.File("mask");
  const Tensor grad = in.File("grad");
  const MaskedMatmulOptions options = {.trans_y = in.Has("--trans-y"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(0)};
  return Bind(&Client::MaskedMatmulGrad, x, y, mask, grad, options);
}

Invocation BindSoftmaxGrad(Arguments& in) {
  const Tensor y = in.File("y");
  const Tensor grad = in.File("grad");
  const int64_t axis = in.Integer("--axis").value_or(-1);
  return Bind(&Client::SoftmaxGrad, y, grad, axis);
}

Invocation BindSparseMatmulGrad(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const Tensor grad = in.File("grad");
  const SparseMatmulOptions options = {.c = in.OptionalFile("c"),
                                       .alpha = in.Number("--alpha").value_or(1),
                                       .beta = in.Number("--beta").value_or(1),
                                       .trans_a = in.Has("--trans-a")};
  return Bind(&Client::SparseMatmulGrad, a, b, grad, options);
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
  return Bind(&Client::SparseAttentionGrad, q, k, v, mask, grad, options);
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
  return Bind(&Client::SparseCompressedTensor, compressed_indices, plain_indices, values, options);
}

Invocation BindSparseCooTensor(Arguments& in) {
  const Tensor indices = in.File("indices");
  const Tensor values = in.File("values");
  const SparseCooTensorOptions options = {.size = in.Integers("--size"),
                                          .dtype = in.Type("--dtype")};
  return Bind(&Client::SparseCooTensor, indices, values, options);
}

Invocation BindConvert(Arguments& in) {
  const Tensor x = in.File("x");
  const ConvertOptions options = {.layout = in.LayoutOf("--layout"),
                                  .blocksize = in.Entries<2>("--blocksize", "ROWS,COLUMNS"),
                                  .dense_dim = in.Integer("--dense-dim").value_or(0),
                                  .dtype = in.Type("--dtype")};
  return Bind(&Client::Convert, x, options);
}

Invocation BindAdd(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return Bind(&Client::Add, a, b);
}

Invocation BindMultiply(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  return Bind(&Client::Multiply, a, b);
}

Invocation BindRelu(Arguments& in) {
  const Tensor a = in.File("a");
  const double negative_slope = in.Number("--negative-slope").value_or(0);
  return Bind(&Client::Relu, a, negative_slope);
}

Invocation BindGelu(Arguments& in) {
  const Tensor a = in.File("a");
  return Bind(&Client::Gelu, a);
}

Invocation BindLayerNorm(Arguments& in) {
  const Tensor x = in.File("x");
  const LayerNormOptions options = {.weight = in.OptionalFile("--weight"),
                                    .bias = in.OptionalFile("--bias"),
                                    .epsilon = in.Number("--epsilon").value_or(1e-5)};
  return Bind(&Client::LayerNorm, x, options);
}

Invocation BindReshape(Arguments& in) {
  in.Require("--shape", "given");
  const Tensor x = in.File("x");
  const std::vector<int64_t> shape = in.Integers("--shape").value_or(std::vector<int64_t>());
  return Bind(&Client::Reshape, x, shape);
}

Invocation BindValues(Arguments& in) {
  const Tensor x = in.File("x");
  return Bind(&Client::Values, x);
}

Invocation BindWithValues(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor values = in.File("values");
  return Bind(&Client::WithValues, x, values);
}

}  // namespace

std::vector<Command> OperatorCommands() {
  return {
      {"gemm",
       "activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias)",
       {{"a", "[*, M, K], after any transposition. Leading dimensions broadcast as in NumPy"},
        {"b", "[*, K, N], after any transposition"},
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
        {"--activation", "NAME", "Applied last. One of none, relu or gelu. Default: none"},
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
       "alpha * a b + beta * c, with a sparse and the rest dense",
       {{"a", "Sparse [*, M, K]"},
        {"b",
         "Dense [*, K, N], or a vector [K]. If a or b has no batch dimensions, the batch shares "
         "it"},
        {"c", "Broadcasts to the product's shape", /*required=*/false}},
       {{"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies c. Default: 1"},
        {"--trans-a", nullptr, "a is [*, K, M]"}},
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
       {{"a", "Sparse [*, M, K]"},
        {"b",
         "Dense [*, K, N], or a vector [K]. If a or b has no batch dimensions, the batch shares "
         "it"},
        {"grad", "G, with the forward result's shape"},
        {"c", "Broadcasts to the product's shape", /*required=*/false}},
       {{"--alpha", "NUMBER", "Multiplies the product. Default: 1"},
        {"--beta", "NUMBER", "Multiplies c. Default: 1"},
        {"--trans-a", nullptr, "a is [*, K, M]"}},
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
        {"b",
         "Dense operands broadcast. A sparse one goes with a scalar, or with its own layout and "
         "pattern"}},
       {},
       BindAdd},
      {"multiply",
       "a * b, element by element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"},
        {"b",
         "Dense operands broadcast. A sparse one goes with a scalar, or with its own layout and "
         "pattern"}},
       {},
       BindMultiply},
      {"relu",
       "ReLU of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {{"--negative-slope", "NUMBER", "Multiplies negative elements. Default: 0"}},
       BindRelu},
      {"gelu",
       "GELU, in its erf form, of each element",
       {{"a", "Dense, sparse or a number. Of a sparse tensor, only the stored values count"}},
       {},
       BindGelu},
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
  };
}

}  // namespace matlane::cli
