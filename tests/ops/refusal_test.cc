// Bad input is refused with a message that names the operand and the cause.

#include <numeric>

#include "tests/ops/operator_suite.h"

namespace matlane::graph {
namespace {

using enum DType;
using enum Layout;

constexpr int64_t kHuge = int64_t{1} << 40;

absl::Status Outcome(const absl::StatusOr<Plan>& plan) {
  if (!plan.ok()) return plan.status();
  const auto reserve = [](int64_t bytes) {
    return bytes > 1 << 30 ? absl::ResourceExhaustedError("too much") : absl::OkStatus();
  };
  if (absl::Status status = reserve(plan->result_bytes); !status.ok()) return status;
  Work work;
  return Prepare(*plan, reserve, work).status();
}

#define EXPECT_REFUSED(message, ...) EXPECT_THAT(Outcome(__VA_ARGS__), IsInvalid(message))

const DenseTensor kMatrix = Filled({2, 3}, 1);
const DenseTensor kSquare = Filled({3, 3}, 1);
const SparseTensor kSparse = Csr({2, 3}, {0, 1, 2}, {0, 2}, {5, 7});

TEST(RefusalTest, Gemm) {
  EXPECT_REFUSED("a has shape [], but needs a rank of at least 1",
                 PlanGemm(Filled({}, 1), kSquare, {}));
  EXPECT_REFUSED("a has rank 9; the limit is 8", PlanGemm(Filled(Shape(9, 1), 1), kSquare, {}));
  EXPECT_REFUSED("the inner dimensions, 3 and 2, differ", PlanGemm(kMatrix, kMatrix, {}));
  EXPECT_REFUSED("batch dimensions do not broadcast",
                 PlanGemm(Filled({2, 1, 1}, 1), Filled({3, 1, 1}, 1), {}));
  EXPECT_REFUSED("a is csr, but cannot be sparse", PlanGemm(kSparse, kSquare, {}));
  EXPECT_REFUSED("b is float64, but a is float32; cast b to float32",
                 PlanGemm(kMatrix, Filled({3, 3}, 1, kFloat64), {}));
  EXPECT_REFUSED("c has shape [3, 3], which does not broadcast to [2, 3]",
                 PlanGemm(kMatrix, kSquare, {.c = kSquare}));
  EXPECT_REFUSED("bias has shape [2], but must be [3]",
                 PlanGemm(kMatrix, kSquare, {.bias = Filled({2}, 1)}));
  EXPECT_REFUSED("scale has shape [2, 1]",
                 PlanGemm(kMatrix, kSquare, {.scale = Filled({2, 1}, 1)}));
  EXPECT_REFUSED("offset_a is 1, but only int8", PlanGemm(kMatrix, kSquare, {.offset_a = 1}));
  EXPECT_REFUSED("format_out is csr", PlanGemm(kMatrix, kSquare, {.format_out = kCsr}));
  const DenseTensor bytes = Filled({3, 3}, 1, kInt8);
  EXPECT_REFUSED("dst_dtype is missing", PlanGemm(bytes, bytes, {}));
  EXPECT_REFUSED("offset_b is 128", PlanGemm(bytes, bytes, {.dst_dtype = kInt32, .offset_b = 128}));
  EXPECT_REFUSED("int32, which needs alpha 1",
                 PlanGemm(bytes, bytes, {.alpha = 2, .dst_dtype = kInt32}));
  EXPECT_REFUSED("a.data has shape [3, 3], but float32 [3, 3] in zz is stored as [1, 1, 16, 16]",
                 PlanGemm(TiledTensor{kSquare, kZz, {3, 3}}, kSquare, {}));
  EXPECT_REFUSED("b.tiles has shape",
                 PlanGemm(kMatrix, CompressedWeights{kSquare, kSquare, {3, 3}}, {}));
}

TEST(RefusalTest, StridedBatchMatmul) {
  const DenseTensor flat = Filled({8}, 1);
  const auto with = [&](auto change) {
    StridedBatchMatmulOptions o = {{2}, {2}, {2}, {2}, {2}, {2}, {4}, {4}, {4}, 2};
    change(o);
    return PlanStridedBatchMatmul(flat, flat, o);
  };
  EXPECT_OK(Outcome(with([](auto&) {})));
  EXPECT_OK(Outcome(with([](auto& o) { o.ldc = {4}, o.stride_c = {2}; })));
  EXPECT_THAT(
      Outcome(with([](auto& o) { o.k = {kHuge}, o.lda = o.ldb = {0}, o.transpose_a = true; })),
      IsExhausted("matrices overlap in a"));
  EXPECT_REFUSED("head_num is 0", with([](auto& o) { o.head_num = 0; }));
  EXPECT_REFUSED("ldb has 2 entries, but m has 1", with([](auto& o) { o.ldb = {2, 2}; }));
  EXPECT_REFUSED("stride_a[0] is -1", with([](auto& o) { o.stride_a = {-1}; }));
  EXPECT_REFUSED("member 0 reads element 8 of a, but a has 8", with([](auto& o) { o.lda = {3}; }));
  EXPECT_REFUSED("of b, but b has 8", with([](auto& o) { o.stride_b = {INT64_MAX}; }));
  EXPECT_REFUSED("writes overlap", with([](auto& o) { o.stride_c = {2}; }));
  EXPECT_REFUSED("writes overlap", with([](auto& o) { o.stride_c = {5}; }));
}

TEST(RefusalTest, SparseInvariants) {
  const auto softmax = [](const SparseTensor& x) { return PlanSoftmax(x, -1); };
  EXPECT_REFUSED("x.compressed_indices[2] is 1, but offsets must end at nnz, 2",
                 softmax(Csr({2, 3}, {0, 1, 1}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("x.plain_indices[0] is 0, but x has 0 columns",
                 softmax(Csr({2, 0}, {0, 1, 1}, {0}, {3})));
  EXPECT_REFUSED("x.plain_indices[1] is -1, but an index cannot be negative",
                 softmax(Csr({2, 3}, {0, 1, 2}, {0, -1}, {5, 7})));
  EXPECT_REFUSED("[0] is 1, but offsets start at 0",
                 softmax(Csr({2, 3}, {1, 1, 2}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("[2] is 2, which falls from the 9",
                 softmax(Csr({2, 3}, {0, 9, 2}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("x.compressed_indices has shape [2], but x.shape is [2, 3], which needs [3]",
                 softmax(Csr({2, 3}, {0, 2}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("x.values has shape [1]", softmax(Csr({2, 3}, {0, 1, 2}, {0, 2}, {5})));
  EXPECT_REFUSED("cannot be negative", softmax(Csr({2, -3}, {0, 0, 0}, {}, {})));
  EXPECT_REFUSED("only 1 entries are left", softmax(Csr({2, 1, 3}, {0, 1, 0, 2}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("covers 1 entries, but x.plain_indices has 2",
                 softmax(Csr({2, 1, 3}, {0, 1, 0, 0}, {0, 2}, {5, 7})));
  EXPECT_REFUSED("x.indices[1, 0] is 3, but dimension 1 of x has size 3",
                 softmax(Coo({2, 3}, {0, 3}, {1})));
  EXPECT_REFUSED("axis is 2, but x has rank 2", PlanSoftmax(kSparse, 2));
  EXPECT_REFUSED("x is int32", PlanSoftmax(Filled({1}, 1, kInt32), 0));
}

TEST(RefusalTest, Constructors) {
  const DenseTensor offsets = Indices({0, 2});
  const DenseTensor plain = Indices({1, 0});
  const DenseTensor values = Vector({1, 2});
  const auto build = PlanSparseCompressedTensor;
  EXPECT_REFUSED("layout is dense", build(offsets, plain, values, {}));
  EXPECT_REFUSED("layout is coo", build(offsets, plain, values, {kCoo}));
  EXPECT_REFUSED("plain_indices[1] is 0 after 1, but strict",
                 build(offsets, plain, values, {.layout = kCsr, .strict = true}));
  EXPECT_REFUSED("plain_indices[1] is 1 after 1, but strict",
                 build(offsets, Indices({1, 1}), values, {.layout = kCsr, .strict = true}));
  EXPECT_REFUSED("compressed_indices is float32", build(Vector({0, 2}), plain, values, {kCsr}));
  EXPECT_REFUSED("plain_indices is int32, but compressed_indices is int64",
                 build(offsets, Vector({1, 0}, kInt32), values, {kCsr}));
  EXPECT_REFUSED("compressed_indices is empty", build(Indices({}), plain, values, {kCsr}));
  EXPECT_REFUSED("is a scalar", build(Dense({}, {0}, kInt64), plain, values, {kCsr}));
  EXPECT_REFUSED("but the tensor has 1 rows", build(offsets, plain, values, {kCsc, Shape{1, 1}}));
  EXPECT_REFUSED("the dense dimensions of values are [3]",
                 build(offsets, plain, kMatrix, {kCsr, Shape{1, 2, 4}}));
  EXPECT_REFUSED("2 sparse and 1 dense dimensions",
                 build(offsets, plain, kMatrix, {kCsr, Shape{1, 2}}));
  EXPECT_REFUSED("and then the block's", build(offsets, plain, values, {kBsr}));
  EXPECT_REFUSED("a block cannot be empty", build(offsets, plain, Filled({2, 0, 2}, 1), {kBsr}));
  EXPECT_REFUSED("blocks of 2 x 2 do not divide",
                 build(offsets, plain, Filled({2, 2, 2}, 1), {kBsr, Shape{2, 5}}));
  EXPECT_REFUSED("but the batch dimensions are [1]",
                 build(Dense({1, 2}, {0, 1}, kInt64), Dense({2, 1}, {0, 0}, kInt64),
                       Filled({2, 1}, 1), {kCsr}));
  EXPECT_REFUSED("int32 indices cannot span", build(Vector({0, 2}, kInt32), Vector({0, 1}, kInt32),
                                                    values, {kCsr, Shape{1, kHuge}}));
  EXPECT_REFUSED("overflows", build(offsets, Indices({0, 0x1p62}), Filled({2, 2, 2}, 1), {kBsr}));
  EXPECT_REFUSED("indices has shape [2]", PlanSparseCooTensor(plain, values, {}));
}

TEST(RefusalTest, SparseProducts) {
  EXPECT_REFUSED("mask is dense, but must be sparse",
                 PlanMaskedMatmul(kMatrix, kSquare, kMatrix, {}));
  EXPECT_REFUSED("which needs [3, 3] without trans_y",
                 PlanMaskedMatmul(kMatrix, kMatrix, kSparse, {}));
  EXPECT_REFUSED("mask has shape [2, 3], but the product has shape [3, 3]",
                 PlanMaskedMatmul(kSquare, kSquare, kSparse, {}));
  EXPECT_REFUSED("mask.plain_indices[1] is 12, but mask has 3 columns",
                 PlanMaskedMatmul(kMatrix, kSquare, Csr({2, 3}, {0, 1, 2}, {0, 12}, {1, 1}), {}));
  EXPECT_REFUSED("grad has shape [3, 3]",
                 PlanMaskedMatmulGrad(kMatrix, kSquare, kSparse, kSquare, {}));
  SparseTensor hybrid = kSparse;
  hybrid.shape = {2, 3, 3};
  hybrid.values = kMatrix;
  EXPECT_REFUSED("a has dense dimensions [3]", PlanSparseMatmul(hybrid, kSquare, {}));
  EXPECT_REFUSED("the inner dimensions, 2 and 3, differ",
                 PlanSparseMatmul(kSparse, kSquare, {.trans_a = true}));
  EXPECT_REFUSED("offsets must end at nnz",
                 PlanSparseMatmul(Csr({2, 3}, {0, 1, 1}, {0, 2}, {5, 7}), Filled({3, 0}, 1), {}));

  const auto attend = [](const SparseAttentionOptions& o) {
    return PlanSparseAttention(kMatrix, kSquare, kSquare, kSparse, o);
  };
  EXPECT_REFUSED("heads is 2", attend({.heads = 2}));
  EXPECT_REFUSED("key_keep[0, 1] is 0.5, but must be 1 to keep or 0",
                 attend({.key_keep = Dense({1, 3}, {1, 0.5, 0})}));
  EXPECT_REFUSED("attn_keep has shape [3, 3], but must be [2, 3]", attend({.attn_keep = kSquare}));
  EXPECT_REFUSED("v has shape [2, 3]", PlanSparseAttention(kMatrix, kSquare, kMatrix, kSparse, {}));
  EXPECT_REFUSED("mask has shape [2, 3], but must be [3, 3]",
                 PlanSparseAttention(kSquare, kSquare, kSquare, kSparse, {}));
}

TEST(RefusalTest, ConvertAndGlue) {
  EXPECT_REFUSED("blocksize is missing", PlanConvert(kMatrix, {.layout = kBsr}));
  EXPECT_REFUSED("blocksize is [2, 2]", PlanConvert(kMatrix, {kBsr, {{2, 2}}}));
  EXPECT_REFUSED("csr has no blocks", PlanConvert(kMatrix, {kCsr, {{1, 1}}}));
  EXPECT_REFUSED("csr needs at least 2 sparse",
                 PlanConvert(kMatrix, {.layout = kCsr, .dense_dim = 1}));
  EXPECT_REFUSED("a sparse tensor keeps them",
                 PlanConvert(kSparse, {.layout = kCoo, .dense_dim = 1}));
  const SparseTensor unsorted = Csr({1, 3}, {0, 2}, {2, 0}, {5, 7});
  EXPECT_REFUSED("convert it first", PlanValues(unsorted));
  EXPECT_REFUSED("convert it first", PlanWithValues(unsorted, Filled({2}, 1)));
  EXPECT_REFUSED("do not broadcast", PlanAdd(kMatrix, kSquare));
  EXPECT_REFUSED("must be a scalar or have the same pattern",
                 PlanMap(MapFunction::kDivide, kMatrix, {.b = kSparse}));
  EXPECT_REFUSED(
      "same layout, shape and indices",
      PlanMap(MapFunction::kDivide, kSparse, {.b = Csr({2, 3}, {0, 1, 2}, {0, 1}, {5, 7})}));
  EXPECT_REFUSED("weight has shape [2], but must be [3]",
                 PlanLayerNorm(kMatrix, {.weight = Filled({2}, 1)}));
  EXPECT_REFUSED("cannot be reshaped to [4, -1]", PlanReshape(kMatrix, {4, -1}));
  EXPECT_REFUSED("cannot be reshaped to [-1, -1]", PlanReshape(kMatrix, {-1, -1}));
  EXPECT_REFUSED("values has shape [3], but x's are [2]", PlanWithValues(kSparse, Filled({3}, 1)));
}

TEST(RefusalTest, SmallInputWithHugeOutput) {
  const SparseTensor huge = Coo({kHuge, kHuge}, {1, 1}, {1});
  const DenseTensor tall = Dense({kHuge, 0}, {});
  for (const auto& plan :
       {PlanGemm(tall, tall, {.trans_b = true}), PlanConvert(huge, {.layout = kDense}),
        PlanConvert(huge, {.layout = kCsr}), PlanConvert(huge, {.layout = kNz}),
        PlanConvert(Coo({1 << 20, 1 << 20}, {1, 1}, {1}), {kBsr, {{1 << 20, 1 << 20}}}),
        PlanSparseMatmul(Coo({kHuge, 3}, {1, 1}, {1}), kSquare, {}),
        PlanMaskedMatmul(Dense({kHuge, 2, 0}, {}), Dense({kHuge, 0, 3}, {}), kSparse, {}),
        PlanStridedBatchMatmul(tall, tall,
                               {{kHuge}, {kHuge}, {0}, {0}, {0}, {kHuge}, {0}, {0}, {0}})}) {
    EXPECT_THAT(Outcome(plan), IsExhausted("too much"));
  }
}

TEST(RefusalTest, GemmReservesItsGroups) {
  const DenseTensor a = Filled({19, 1, 19, 1, 19, 1, 1, 1}, 1);
  EXPECT_THAT(Outcome(PlanGemm(a, a.Reshaped({1, 19, 1, 19, 1, 19, 1, 1}).value(), {})),
              IsExhausted("too much"));
}

TEST(RefusalTest, SortingAndTransposingStopOnceTheCallIsCancelled) {
  constexpr int64_t kCount = Pacer::kElementsPerAsk;
  Numbers columns(kCount);
  std::iota(columns.begin(), columns.end(), 0);
  const SparseTensor sorted = Csr({1, kCount}, {0, kCount}, columns, columns);
  const SparseTensor unsorted =
      Csr({1, kCount}, {0, kCount}, {columns.rbegin(), columns.rend()}, columns);
  // Memory is granted, so only the asks that come between allocations can stop a call.
  const auto outcome = [](const absl::StatusOr<Plan>& plan) {
    const auto reserve = [](int64_t bytes) {
      return bytes == 0 ? absl::CancelledError("unwanted") : absl::OkStatus();
    };
    Work work;
    return Prepare(plan.value(), reserve, work).status();
  };
  EXPECT_OK(outcome(PlanSoftmax(sorted, -1)));
  for (const auto& plan :
       {PlanSoftmax(unsorted, -1), PlanSoftmax(sorted, 0), PlanSoftmaxGrad(sorted, unsorted, -1),
        PlanConvert(sorted, {.layout = kCsc}), PlanConvert(sorted.values, {.layout = kCoo}),
        PlanSparseMatmul(sorted, Filled({1, 1}, 1), {.trans_a = true})}) {
    EXPECT_THAT(outcome(plan), HasError(absl::StatusCode::kCancelled, "unwanted"));
  }
}

}  // namespace
}  // namespace matlane::graph
