// Gemm, StridedBatchMatmul and the glue operators.

#include <cmath>

#include "matlane/packed.h"
#include "tests/ops/oracle.h"

namespace matlane::graph {
namespace {

using enum DType;
using testing::ElementsAre;

TEST_P(OperatorTest, GemmBroadcastsAndTransposes) {
  struct Case {
    Shape a, b, c, y;
  };
  for (DType dtype : kFloatDTypes) {
    for (const Case& shapes : std::vector<Case>{{{3, 5}, {5, 7}, {3, 7}, {3, 7}},
                                                {{2, 3, 4}, {4, 9}, {9}, {2, 3, 9}},
                                                {{2, 1, 3, 4}, {3, 4, 2}, {3, 3, 1}, {2, 3, 3, 2}},
                                                {{2, 3, 1, 4}, {2, 3, 4, 1}, {}, {2, 3, 1, 1}},
                                                {{2, 3, 0}, {0, 2}, {2, 1, 2}, {2, 3, 2}},
                                                {{0, 3, 4}, {4, 2}, {2}, {0, 3, 2}}}) {
      for (int flags = 0; flags < 4; ++flags) {
        const auto stored = [&](Shape shape, bool transposed) {
          if (transposed) std::swap(shape.rbegin()[0], shape.rbegin()[1]);
          return Random(shape, dtype);
        };
        const GemmOptions o = {
            Random(shapes.c, dtype),         -2, 0.5, (flags & 1) != 0, (flags & 2) != 0,
            Random({shapes.y.back()}, dtype)};
        const DenseTensor a = stored(shapes.a, o.trans_a);
        const DenseTensor b = stored(shapes.b, o.trans_b);
        const Tensor y = Result(PlanGemm(a, b, o));
        EXPECT_EQ(y.shape(), shapes.y);
        EXPECT_EQ(y.dtype(), dtype);
        const Numbers sum =
            Axpby(-2, Product(a, o.trans_a, b, o.trans_b, shapes.y), 0.5, Expanded(*o.c, shapes.y));
        ExpectElements(y, Axpby(1, sum, 1, Expanded(*o.bias, shapes.y)));
      }
    }
  }
}

TEST_P(OperatorTest, GemmTakesExactlyTheDocumentedDTypes) {
  const auto is_8_bit = [](DType t) { return t == kInt8 || t == kUInt8; };
  const auto is_integer = [&](DType t) { return is_8_bit(t) || t == kInt32; };
  for (DType a_type : kAllDTypes) {
    for (DType b_type : kAllDTypes) {
      const DenseTensor a = Random({3, 5}, a_type);
      const DenseTensor b = Random({5, 2}, b_type);
      const DType lead = IsFloat(a_type) ? a_type : b_type;
      const bool floats = IsFloat(lead) && (b_type == lead || !IsFloat(b_type));
      EXPECT_EQ(PlanGemm(a, b, {}).ok(), floats);
      for (DType y : kAllDTypes) {
        const bool allowed =
            floats ? y == lead || (IsHalf(lead) && y == kFloat32) || (lead == kFloat32 && IsHalf(y))
                   : is_integer(a_type) && is_integer(b_type) &&
                         (y == kFloat16 || y == kFloat32 ||
                          (y == kInt32 && is_8_bit(a_type) && is_8_bit(b_type)));
        const Results results = Run(PlanGemm(a, b, {.dst_dtype = y}));
        ASSERT_EQ(results.ok(), allowed) << DTypeName(a_type) << DTypeName(b_type) << DTypeName(y);
        if (allowed) ExpectElements((*results)[0], Product(a, false, b, false, {3, 2}));
      }
    }
  }
}

TEST_P(OperatorTest, GemmQuantisation) {
  const DenseTensor a = Dense({1, 2}, {130, 126}, kUInt8);
  const DenseTensor b = Dense({2, 2}, {4, -2, 1, 3}, kInt8);
  GemmOptions o = {.dst_dtype = kInt32, .offset_a = 128, .offset_b = 1};
  ExpectElements(Result(PlanGemm(a, b, o)), {6, -10});
  o.activation = Activation::kRelu;
  o.bias = Vector({1, 2}, kInt32);
  ExpectElements(Result(PlanGemm(a, b, o)), {7, 0});
  o = {.dst_dtype = kFloat16, .offset_a = 128, .offset_b = 1, .scale = Vector({0.5, 2}, kFloat16)};
  ExpectElements(Result(PlanGemm(a, b, o)), {3, -20});
  o.scale = Dense({}, {0.25}, kFloat64);
  o.activation = Activation::kGelu;
  ExpectElements(Result(PlanGemm(a, b, o)), {1.3997891980967130, -0.0155241633144403}, kInexact);

  ExpectElements(Result(PlanGemm(Filled({64, 64}, 255, kUInt8), Filled({64, 64}, 127, kInt8),
                                 {.dst_dtype = kInt32})),
                 Numbers(64 * 64, 2'072'640));
}

TEST_P(OperatorTest, GemmDoesNotReadCWhenBetaIsZero) {
  ExpectElements(Result(PlanGemm(Dense({1, 1}, {2}), Dense({1, 1}, {3}),
                                 {.c = Dense({1, 1}, {NAN}), .beta = 0})),
                 {6});
}

TEST_P(OperatorTest, GemmOfMoreThan65535Members) {
  constexpr int64_t kMembers = 65'537;
  Numbers a;
  for (int64_t i = 0; i < kMembers; ++i) a.insert(a.end(), {1.0 * (i % 7), 0, 0, 1.0 * (i % 7)});
  ExpectElements(Result(PlanGemm(Dense({kMembers, 2, 2}, a, kFloat16),
                                 Dense({2, 2}, {2, 0, 0, 2}, kFloat16), {})),
                 Axpby(2, a, 0, a));
}

TEST_P(OperatorTest, FractalFormatsPutElementsWhereSpecified) {
  Numbers elements(20 * 40);
  elements[17 * 40 + 5] = 1;
  for (auto [dtype, format, offset] : {std::tuple{kFloat16, Layout::kZz, 789},
                                       {kFloat16, Layout::kZn, 849},
                                       {kFloat16, Layout::kNz, 277},
                                       {kInt8, Layout::kZz, 1061},
                                       {kInt8, Layout::kZn, 177},
                                       {kInt8, Layout::kNz, 549}}) {
    const Tensor tiled = Result(PlanConvert(Dense({20, 40}, elements, dtype), {.layout = format}));
    Numbers expected(tiled.stored_values().size());
    expected[offset] = 1;
    EXPECT_EQ(ValuesOf(tiled), expected);
  }
}

TEST_P(OperatorTest, GemmOnFractalAndCompressedOperands) {
  for (DType b_type : {kFloat16, kInt8}) {
    const DenseTensor a = Random({2, 35, 18}, kFloat16);
    const DenseTensor b = Random({35, 33}, b_type);
    const DenseTensor c = Random({18, 33}, kFloat16);
    const Numbers expected =
        Axpby(1, Product(a, true, b, false, {2, 18, 33}), 1, Expanded(c, {2, 18, 33}));
    for (Layout format : {Layout::kNz, Layout::kZz, Layout::kZn}) {
      const auto tiled = [&](const Tensor& x) {
        return Result(PlanConvert(x, {.layout = format}));
      };
      const Tensor y = Result(
          PlanGemm(tiled(a), tiled(b), {.c = tiled(c), .trans_a = true, .format_out = format}));
      EXPECT_EQ(y.layout(), format);
      ExpectElements(y, expected);
    }
    ExpectElements(Result(PlanGemm(a, Compress(b).value(), {.c = c, .trans_a = true})), expected);
  }
}

TEST_P(OperatorTest, CompressionDropsZeroAndRepeatedTiles) {
  Numbers elements(32 * 48);
  elements[0] = elements[16 * 48 + 32] = 3;
  elements[17] = 4;
  const DenseTensor b = Dense({32, 48}, elements);
  CompressedWeights weights = Compress(b).value();
  EXPECT_THAT(ValuesOf(weights.compress_index), ElementsAre(0, 1, -1, -1, -1, 0));
  EXPECT_EQ(ElementsOf(weights), elements);
  const DenseTensor a = Random({3, 32}, kFloat32);
  ExpectElements(Result(PlanGemm(a, weights, {})), Product(a, false, b, false, {3, 48}));
  ExpectElements(Result(PlanGemm(a, Compress(Filled({32, 2}, 0)).value(), {})), Numbers(6));

  weights.compress_index.mutable_elements<int32_t>()[2] = 2;
  EXPECT_THAT(Run(PlanGemm(a, weights, {})),
              IsInvalid("b.compress_index[2] is 2, but b has 2 tiles"));
  EXPECT_THAT(Run(PlanGemm(Dense({0, 32}, {}), weights, {})), IsInvalid("b.compress_index[2]"));
}

TEST_P(OperatorTest, StridedBatchMatmulWorkedExample) {
  for (DType dtype : kFloatDTypes) {
    const DenseTensor q = Dense({3, 4}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, dtype);
    const DenseTensor k = Dense({3, 4}, {1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1}, dtype);
    ExpectElements(
        Result(PlanStridedBatchMatmul(q, k, Packed(PackedUse::kBmm1, {1, 2}, 2, 2).value())),
        {1, 4, 11, 6, 19, 10, 7, 15, 11, 23});
  }
}

TEST_P(OperatorTest, StridedBatchMatmulWithEmptyMembersAndOddStrides) {
  constexpr int64_t kUnused = int64_t{1} << 62;
  // No rows, which still skips two elements of b; an empty sum; then rows of a that coincide.
  const StridedBatchMatmulOptions o = {.m = {0, 1, 2},
                                       .n = {1, 2, 1},
                                       .k = {2, 0, 2},
                                       .lda = {kUnused, kUnused, 0},
                                       .ldb = {1, 2, 1},
                                       .ldc = {1, kUnused, 1},
                                       .stride_a = {0, 0, kUnused},
                                       .stride_b = {0, 0, kUnused},
                                       .stride_c = {0, 0, kUnused}};
  ExpectElements(Result(PlanStridedBatchMatmul(Vector({1, 2}), Vector({9, 9, 3, 4}), o)),
                 {0, 0, 11, 11});
  ExpectElements(Result(PlanStridedBatchMatmul(Vector({}), Vector({}), {})), {});
}

// The six uses, with softmax between them, against the fused operator on a block-diagonal mask.
TEST_P(OperatorTest, PackedAttentionForwardAndBackward) {
  using enum PackedUse;
  const std::vector<int64_t> lengths = {3, 0, 1, 5};
  constexpr int64_t kHeads = 2;
  constexpr int64_t kDepth = 3;
  constexpr int64_t kTokens = 9;
  const Shape shape = {kTokens, kHeads * kDepth};
  const DenseTensor q = Random(shape, kFloat64);
  const DenseTensor k = Random(shape, kFloat64);
  const DenseTensor v = Random(shape, kFloat64);
  const DenseTensor d_out = Random(shape, kFloat64);
  const auto bmm = [&](PackedUse use, const Tensor& a, const Tensor& b) {
    return Result(PlanStridedBatchMatmul(a, b, Packed(use, lengths, kHeads, kDepth).value()));
  };

  Numbers offsets = {0};
  Numbers columns;
  Numbers together(kTokens * kTokens);
  Numbers dk_order;  // For each element of the transposed dK, its index in token order.
  for (int64_t first = 0; int64_t length : lengths) {
    for (int64_t i = 0; i < kHeads * length * length; ++i) {
      columns.push_back(i % length);
      if (i % length == length - 1) offsets.push_back(std::ssize(columns));
      together[(first + i / length % length) * kTokens + first + i % length] = 1;
    }
    for (int64_t i = 0; i < shape[1] * length; ++i) {
      const int64_t index = (first + i % length) * shape[1] + i / length;
      dk_order.push_back(index);
    }
    first += length;
  }
  const SparseTensor rows = Csr({kHeads * kTokens, 5}, offsets, columns, columns);
  const auto as_rows = [&](const Tensor& flat) { return Result(PlanWithValues(rows, flat)); };

  const Tensor p = Result(PlanSoftmax(as_rows(bmm(kBmm1, q, k)), -1));
  const Tensor ds =
      Result(PlanValues(Result(PlanSoftmaxGrad(p, as_rows(bmm(kBmm2Grad1, d_out, v)), -1))));
  const Tensor mask =
      Result(PlanConvert(Dense({kTokens, kTokens}, together), {.layout = Layout::kCsr}));
  const SparseAttentionOptions options = {.heads = kHeads, .scale = 1};
  const std::vector<Tensor> grads =
      Run(PlanSparseAttentionGrad(q, k, v, mask, d_out, options)).value();
  ExpectElements(bmm(kBmm2, p.stored_values(), v),
                 ValuesOf(Result(PlanSparseAttention(q, k, v, mask, options))), kInexact);
  ExpectElements(bmm(kBmm1Grad1, ds, k), ValuesOf(grads[0]), kInexact);
  ExpectElements(bmm(kBmm2Grad2, ds, q), ValuesOf(grads[1]), kInexact);
  ExpectElements(bmm(kBmm2Grad2, p.stored_values(), d_out), ValuesOf(grads[2]), kInexact);
  const Numbers dk = ValuesOf(grads[1]);
  for (double& index : dk_order) index = dk[static_cast<size_t>(index)];
  ExpectElements(bmm(kBmm1Grad2, q, ds), dk_order, kInexact);
}

TEST_P(OperatorTest, Elementwise) {
  for (DType dtype : kFloatDTypes) {
    const DenseTensor a = Random({2, 1, 19}, dtype);
    const DenseTensor b = Random({3, 1}, dtype);
    const Shape shape = {2, 3, 19};
    ExpectElements(Result(PlanAdd(a, b)), Axpby(1, Expanded(a, shape), 1, Expanded(b, shape)));
    ExpectElements(Result(PlanMultiply(a, b)), Times(Expanded(a, shape), Expanded(b, shape)));
    ExpectElements(Result(PlanAdd(Dense({}, {1}, dtype), Dense({}, {2}, dtype))), {3});
    ExpectElements(Result(PlanAdd(Dense({0, 1}, {}, dtype), a.Reshaped({38}).value())), {});
    const DenseTensor x = Vector({-2, 0, 1, NAN}, dtype);
    ExpectElements(Result(PlanRelu(x, 0)), {0, 0, 1, NAN});
    ExpectElements(Result(PlanRelu(x, 0.25)), {-0.5, 0, 1, NAN});
    ExpectElements(Result(PlanGelu(x)), {-0.04550026389635842, 0, 0.8413447460685429, NAN},
                   kInexact);
  }
}

TEST_P(OperatorTest, ElementwiseOnSparseValues) {
  ForEachKind([&](Layout layout, DType dtype) {
    const SparseTensor x = RandomSparse({2, 4, 6}, layout, dtype);
    const Numbers elements = ElementsOf(x);
    ExpectElements(Result(PlanAdd(Dense({}, {2}, dtype), x)),
                   Axpby(1, elements, 2, StoredPositions(x)));
    ExpectElements(Result(PlanMultiply(x, x)), Times(elements, elements));
    ExpectElements(Result(PlanRelu(x, 1)), elements);
    EXPECT_TRUE(Identical(Result(PlanWithValues(x, Result(PlanValues(x)))), x));
  });
}

TEST_P(OperatorTest, ElementwiseMatchesPatternsAcrossIndexWidthsAndForms) {
  const SparseTensor flat = Csr({2, 1, 2}, {0, 1, 0, 1}, {1, 0}, {3, 4});
  const SparseTensor batched = {Layout::kCsr,
                                flat.shape,
                                {},
                                Dense({2, 2}, {0, 1, 0, 1}, kInt32),
                                Dense({2, 1}, {1, 0}, kInt32),
                                Dense({2, 1}, {10, 20})};
  ExpectElements(Result(PlanAdd(flat, batched)), {0, 13, 24, 0});
}

TEST_P(OperatorTest, LayerNormAndReshape) {
  for (DType dtype : kFloatDTypes) {
    const DenseTensor x = Dense({2, 2}, {1, 7, 4, 4}, dtype);
    ExpectElements(Result(PlanLayerNorm(x, {.epsilon = 16})), {-0.6, 0.6, 0, 0}, kInexact);
    ExpectElements(Result(PlanLayerNorm(x, {Vector({2, 1}, dtype), Vector({1, 3}, dtype), 16})),
                   {-0.2, 3.6, 1, 3}, kInexact);
    const Tensor reshaped = Result(PlanReshape(x, {1, -1}));
    EXPECT_THAT(reshaped.shape(), ElementsAre(1, 4));
    EXPECT_EQ(reshaped.dense()->buffer().data(), x.buffer().data());
  }
}

}  // namespace
}  // namespace matlane::graph
