#include "client/cli/commands.h"

namespace matlane::cli {
namespace {

// Binds a method of the client to all its arguments but the last.
template <typename Method, typename... Bound>
Invocation Bind(Method method, const Bound&... bound) {
  return [=](const Client& client, const CallOptions& call) {
    return (client.*method)(bound..., call);
  };
}

int32_t ZeroPoint(Arguments& in, const char* name) {
  const int64_t offset = in.Integer(name).value_or(0);
  if (offset < -128 || offset > 255) in.Reject(name, "from -128 to 255");
  return static_cast<int32_t>(offset);
}

Activation ActivationOf(Arguments& in) {
  const std::string name = in.Has("--activation") ? in.Text("--activation") : "none";
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu") return Activation::kGelu;
  if (name != "none") in.Reject("--activation", "none, relu or gelu");
  return Activation::kNone;
}

Invocation Gemm(Arguments& in) {
  const Tensor a = in.File("a");
  return Bind(&Client::Gemm, a, in.File("b"),
              GemmOptions{.c = in.OptionalFile("c"),
                          .alpha = in.Number("--alpha").value_or(1),
                          .beta = in.Number("--beta").value_or(1),
                          .trans_a = in.Has("--trans-a"),
                          .trans_b = in.Has("--trans-b"),
                          .bias = in.OptionalFile("--bias"),
                          .dst_dtype = in.Type("--dst-dtype"),
                          .offset_a = ZeroPoint(in, "--offset-a"),
                          .offset_b = ZeroPoint(in, "--offset-b"),
                          .scale = in.OptionalFile("--scale"),
                          .activation = ActivationOf(in),
                          .format_out = in.LayoutOf("--format-out").value_or(Layout::kDense),
                          .allow_tf32 = in.Has("--allow-tf32")});
}

Invocation StridedBatchMatmul(Arguments& in) {
  const bool packed = in.Has("--packed");
  // The command has two forms, and each takes only its own flags.
  const auto given = [&](const char* name, bool of_packed_form, bool required) {
    if (packed != of_packed_form && in.Has(name)) {
      in.Reject(name, packed ? "left out with --packed" : "left out without --packed");
    }
    if (packed == of_packed_form && required && !in.Has(name)) in.Reject(name, "given");
    return in.Has(name);
  };
  const auto list = [&](const char* name, bool of_packed_form = false) {
    given(name, of_packed_form, true);
    return in.Integers(name).value_or(std::vector<int64_t>());
  };
  StridedBatchMatmulOptions options = {list("--m"),
                                       list("--n"),
                                       list("--k"),
                                       list("--lda"),
                                       list("--ldb"),
                                       list("--ldc"),
                                       list("--stride-a"),
                                       list("--stride-b"),
                                       list("--stride-c"),
                                       in.Integer("--head-num").value_or(1),
                                       given("--transpose-a", false, false),
                                       given("--transpose-b", false, false)};
  const std::vector<int64_t> lengths = list("--lengths", true);
  given("--head-size", true, true);
  if (packed) {
    const std::optional<PackedUse> use = ParsePackedUse(in.Text("--packed"));
    if (!use) in.Reject("--packed", "bmm1, bmm1_grad1, bmm1_grad2, bmm2, bmm2_grad1 or bmm2_grad2");
    options = in.Check(Packed(use.value_or(PackedUse::kBmm1), lengths, options.head_num,
                              in.Integer("--head-size").value_or(0)));
  }
  return Bind(&Client::StridedBatchMatmul, in.File("a"), in.File("b"), options);
}

Invocation MaskedMatmul(Arguments& in) {
  const Tensor x = in.File("x");
  const Tensor y = in.File("y");
  const Tensor mask = in.File("mask");
  const MaskedMatmulOptions options = {in.Has("--trans-y"), in.Number("--alpha").value_or(1),
                                       in.Number("--beta").value_or(0)};
  if (!in.Has("grad")) return Bind(&Client::MaskedMatmul, x, y, mask, options);
  return Bind(&Client::MaskedMatmulGrad, x, y, mask, in.File("grad"), options);
}

int64_t Axis(Arguments& in) { return in.Integer("--axis").value_or(-1); }

Invocation Softmax(Arguments& in) { return Bind(&Client::Softmax, in.File("x"), Axis(in)); }

Invocation SoftmaxGrad(Arguments& in) {
  const Tensor y = in.File("y");
  return Bind(&Client::SoftmaxGrad, y, in.File("grad"), Axis(in));
}

Invocation SparseMatmul(Arguments& in) {
  const Tensor a = in.File("a");
  const Tensor b = in.File("b");
  const SparseMatmulOptions options = {in.OptionalFile("c"), in.Number("--alpha").value_or(1),
                                       in.Number("--beta").value_or(1), in.Has("--trans-a")};
  if (!in.Has("grad")) return Bind(&Client::SparseMatmul, a, b, options);
  return Bind(&Client::SparseMatmulGrad, a, b, in.File("grad"), options);
}

Invocation SparseAttention(Arguments& in) {
  const Tensor q = in.File("q");
  const Tensor k = in.File("k");
  const Tensor v = in.File("v");
  const Tensor mask = in.File("mask");
  const SparseAttentionOptions options = {in.Integer("--heads"), in.Number("--scale"),
                                          in.OptionalFile("--key-keep"),
                                          in.OptionalFile("--attn-keep")};
  if (!in.Has("grad")) return Bind(&Client::SparseAttention, q, k, v, mask, options);
  return Bind(&Client::SparseAttentionGrad, q, k, v, mask, in.File("grad"), options);
}

Invocation SparseCompressedTensor(Arguments& in) {
  if (!in.Has("--layout")) in.Reject("--layout", "csr, csc, bsr or bsc");
  return Bind(
      &Client::SparseCompressedTensor, in.File("compressed_indices"), in.File("plain_indices"),
      in.File("values"),
      SparseCompressedTensorOptions{in.LayoutOf("--layout").value_or(Layout::kCsr),
                                    in.Integers("--size"), in.Type("--dtype"), in.Has("--strict")});
}

Invocation SparseCooTensor(Arguments& in) {
  return Bind(&Client::SparseCooTensor, in.File("indices"), in.File("values"),
              SparseCooTensorOptions{in.Integers("--size"), in.Type("--dtype")});
}

Invocation Convert(Arguments& in) {
  ConvertOptions options = {.layout = in.LayoutOf("--layout"),
                            .dense_dim = in.Integer("--dense-dim").value_or(0),
                            .dtype = in.Type("--dtype")};
  if (const auto block = in.Integers("--blocksize"); block && block->size() == 2) {
    options.blocksize = {(*block)[0], (*block)[1]};
  } else if (block) {
    in.Reject("--blocksize", "ROWS,COLUMNS");
  }
  return Bind(&Client::Convert, in.File("x"), options);
}

template <auto kMethod>
Invocation Binary(Arguments& in) {
  const Tensor a = in.File("a");
  return Bind(kMethod, a, in.File("b"));
}

Invocation Relu(Arguments& in) {
  return Bind(&Client::Relu, in.File("a"), in.Number("--negative-slope").value_or(0));
}

Invocation Gelu(Arguments& in) { return Bind(&Client::Gelu, in.File("a")); }

Invocation LayerNorm(Arguments& in) {
  const Tensor x = in.File("x");
  LayerNormOptions options = {in.OptionalFile("--weight"), in.OptionalFile("--bias")};
  options.epsilon = in.Number("--epsilon").value_or(options.epsilon);
  return Bind(&Client::LayerNorm, x, options);
}

Invocation Reshape(Arguments& in) {
  if (!in.Has("--shape")) in.Reject("--shape", "given");
  return Bind(&Client::Reshape, in.File("x"), in.Integers("--shape").value_or(Shape()));
}

Invocation Values(Arguments& in) { return Bind(&Client::Values, in.File("x")); }

Invocation WithValues(Arguments& in) {
  return Bind(&Client::WithValues, in.File("x"), in.File("values"));
}

constexpr Flag kAlpha = {"--alpha", "NUMBER", "Multiplies the product; 1 by default"};
constexpr Flag kBeta = {"--beta", "NUMBER", "Multiplies c; 1 by default"};
constexpr Flag kTransA = {"--trans-a", nullptr, "Transpose a"};
constexpr Flag kAxis = {"--axis", "INTEGER", "The axis that sums to 1; -1 by default"};
constexpr Flag kSize = {"--size", "LIST", "The shape; inferred by default"};
constexpr Flag kDType = {"--dtype", "DTYPE", "Cast the values"};
constexpr Flag kBias = {"--bias", "FILE", "Added to each row"};

}  // namespace

const std::vector<Command>& Commands() {
  const std::vector<Flag> masked_matmul = {
      {"--trans-y", nullptr, "y is [N, K]"},
      kAlpha,
      {"--beta", "NUMBER", "Multiplies the mask's values, which are added; 0 by default"}};
  const std::vector<Flag> attention = {
      {"--heads", "INTEGER", "The operands are [tokens, heads * depth]"},
      {"--scale", "NUMBER", "Multiplies the scores; 1 / sqrt(depth) by default"},
      {"--key-keep", "FILE", "[B, N]: 1 keeps a key, 0 excludes it"},
      {"--attn-keep", "FILE", "[M, N]: 1 keeps a position, 0 excludes it"}};
  static const std::vector<Command> commands = {
      {"gemm",
       "activation(alpha * scale * a b + beta * c + bias)",
       {"a", "b", "c?"},
       {kAlpha,
        kBeta,
        kTransA,
        {"--trans-b", nullptr, "Transpose b"},
        kBias,
        {"--dst-dtype", "DTYPE", "The result's dtype"},
        {"--offset-a", "INTEGER", "The zero point of an 8-bit a"},
        {"--offset-b", "INTEGER", "The zero point of an 8-bit b"},
        {"--scale", "FILE|NUMBER", "Multiplies each column of the product"},
        {"--activation", "NAME", "none, relu or gelu"},
        {"--format-out", "LAYOUT", "dense, nz, zz or zn"},
        {"--allow-tf32", nullptr, "Let a GPU round float32 operands to TF32"}},
       Gemm},
      {"strided-batch-matmul",
       "Products of matrices that lie inside two flat arrays",
       {"a", "b"},
       {{"--m", "LIST", "Each member's rows"},
        {"--n", "LIST", "Each member's columns"},
        {"--k", "LIST", "Each member's inner dimension"},
        {"--lda", "LIST", "Leading dimensions in a"},
        {"--ldb", "LIST", "Leading dimensions in b"},
        {"--ldc", "LIST", "Leading dimensions in the result"},
        {"--stride-a", "LIST", "From one head to the next in a"},
        {"--stride-b", "LIST", "From one head to the next in b"},
        {"--stride-c", "LIST", "From one head to the next in the result"},
        {"--transpose-a", nullptr, "a's matrices are stored transposed"},
        {"--transpose-b", nullptr, "b's matrices are stored transposed"},
        {"--head-num", "INTEGER", "Heads in each member; 1 by default"},
        {"--packed", "USE", "Fill in the lists for bmm1, bmm2, or their _grad1 or _grad2"},
        {"--lengths", "LIST", "With --packed: the sequences' lengths"},
        {"--head-size", "INTEGER", "With --packed: the width of a head"}},
       StridedBatchMatmul},
      {"masked-matmul",
       "x y at the mask's positions",
       {"x", "y", "mask"},
       masked_matmul,
       MaskedMatmul},
      {"softmax", "Softmax over the stored entries", {"x"}, {kAxis}, Softmax},
      {"sparse-matmul",
       "alpha * a b + beta * c, with a sparse",
       {"a", "b", "c?"},
       {kAlpha, kBeta, kTransA},
       SparseMatmul},
      {"sparse-attention",
       "softmax(scale * q k^T where the mask is not zero) v",
       {"q", "k", "v", "mask"},
       attention,
       SparseAttention},
      {"masked-matmul-grad",
       "Gives dx, dy and dmask",
       {"x", "y", "mask", "grad"},
       masked_matmul,
       MaskedMatmul},
      {"softmax-grad",
       "Gives dx, from the softmax's result y",
       {"y", "grad"},
       {kAxis},
       SoftmaxGrad},
      {"sparse-matmul-grad",
       "Gives da, db and, with a c, dc",
       {"a", "b", "grad", "c?"},
       {kAlpha, kBeta, kTransA},
       SparseMatmul},
      {"sparse-attention-grad",
       "Gives dq, dk and dv",
       {"q", "k", "v", "mask", "grad"},
       attention,
       SparseAttention},
      {"sparse-compressed-tensor",
       "Builds a CSR, CSC, BSR or BSC tensor",
       {"compressed_indices", "plain_indices", "values"},
       {{"--layout", "LAYOUT", "csr, csc, bsr or bsc"},
        kSize,
        kDType,
        {"--strict", nullptr, "Refuse unsorted or duplicate indices"}},
       SparseCompressedTensor},
      {"sparse-coo-tensor",
       "Builds a COO tensor",
       {"indices", "values"},
       {kSize, kDType},
       SparseCooTensor},
      {"convert",
       "Changes the layout, the dtype or both",
       {"x"},
       {{"--layout", "LAYOUT", "dense, coo, csr, csc, bsr, bsc, nz, zz or zn"},
        {"--blocksize", "ROWS,COLUMNS", "For bsr and bsc"},
        {"--dense-dim", "INTEGER", "Trailing dimensions that stay dense"},
        kDType},
       Convert},
      {"add", "a + b; either may be a number", {"a", "b"}, {}, Binary<&Client::Add>},
      {"multiply",
       "a * b, element by element; either may be a number",
       {"a", "b"},
       {},
       Binary<&Client::Multiply>},
      {"relu",
       "ReLU of each element",
       {"a"},
       {{"--negative-slope", "NUMBER", "Multiplies negative elements; 0 by default"}},
       Relu},
      {"gelu", "GELU of each element", {"a"}, {}, Gelu},
      {"layer-norm",
       "Normalises the last axis",
       {"x"},
       {{"--weight", "FILE", "Multiplies each row"},
        kBias,
        {"--epsilon", "NUMBER", "Added to the variance; 1e-5 by default"}},
       LayerNorm},
      {"reshape",
       "The same elements under another shape",
       {"x"},
       {{"--shape", "LIST", "One dimension may be -1"}},
       Reshape},
      {"values", "A sparse tensor's values", {"x"}, {}, Values},
      {"with-values", "A sparse tensor's pattern with new values", {"x", "values"}, {}, WithValues},
  };
  return commands;
}

}  // namespace matlane::cli
