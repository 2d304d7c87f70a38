// The CLI as users run it. Every flag crosses the client, the wire and the server, and must give
// what the operator gives when it is called directly.

#include "graph/ops/operators.h"
#include "kernels/reference/reference_backend.h"
#include "tests/client/cli_runner.h"
#include "tests/server/test_server.h"
#include "tests/support/map_plans.h"
#include "tests/support/prepare.h"
#include "tests/support/tensors.h"

namespace matlane::graph {
namespace {

using enum DType;
using enum Layout;
using testing::HasSubstr;
using testing::Pair;

class CliTest : public CliRunner {
 protected:
  CliTest() { address_ = server_.address(); }

  Tensor SaveRandom(const std::string& name, const Shape& shape, DType dtype = kFloat32) {
    return Save(name, Random(shape, dtype, random_));
  }

  void ExpectSame(std::string arguments, const absl::StatusOr<Plan>& plan) {
    SCOPED_TRACE(arguments);
    Work work;
    const std::vector<Tensor> expected = Prepare(plan.value(), NoLimit, work).value();
    ASSERT_OK(RunAlone(*kernels::NewReferenceBackend(), work));
    for (size_t i = 0; i < expected.size(); ++i)
      arguments += " -o " + std::to_string(i) + ".safetensors";
    ASSERT_THAT(Run(arguments), Pair(0, HasSubstr("0.safetensors: ")));
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(Identical(io::ReadTensor(folder_ / (std::to_string(i) + ".safetensors")).value(),
                            expected[i]))
          << i;
    }
  }

  std::mt19937 random_{3};
  server::TestServer server_{kernels::NewReferenceBackend(),
                             {.listen = "127.0.0.1:0", .metrics_listen = "off"}};
  const Tensor x_ = SaveRandom("x.npy", {4, 4});
  const Tensor y_ = SaveRandom("y.npy", {4, 4});
  const Tensor g_ = SaveRandom("g.npy", {4, 4});
  const Tensor v_ = SaveRandom("v.npy", {4});
  const Tensor s_ =
      Save("s.safetensors", Csr({4, 4}, {0, 2, 2, 5, 6}, {0, 3, 0, 1, 2, 1}, {1, 2, 3, 4, 5, 6}));
};

TEST_F(CliTest, DenseOperators) {
  ExpectSame("gemm x.npy y.npy g.npy", PlanGemm(x_, y_, {.c = g_}));
  ExpectSame(
      "gemm x.npy y.npy g.npy --alpha -2 --beta 3 --trans-a --bias v.npy --scale 0.5 --dst-dtype "
      "bfloat16 "
      "--activation gelu --format-out nz --allow-tf32 --priority 3 --reproducible --name n "
      "--timeout 60s",
      PlanGemm(
          x_, y_,
          {g_, -2, 3, true, false, v_, kBFloat16, 0, 0, Vector({0.5}), Activation::kGelu, kNz}));
  const Tensor bytes = SaveRandom("bytes.npy", {4, 4}, kInt8);
  ASSERT_THAT(Run("compress bytes.npy -o w.safetensors"), Pair(0, HasSubstr("1 of 1 tiles")));
  ExpectSame(
      "gemm bytes.npy w.safetensors --trans-b --offset-a -1 --offset-b 2 --scale v.npy --dst-dtype "
      "float32",
      PlanGemm(
          bytes, bytes,
          {.trans_b = true, .dst_dtype = kFloat32, .offset_a = -1, .offset_b = 2, .scale = v_}));
  ExpectSame(
      "strided-batch-matmul x.npy y.npy --packed bmm1 --lengths 1,3 --head-num 2 --head-size 2",
      PlanStridedBatchMatmul(x_, y_, Packed(PackedUse::kBmm1, {1, 3}, 2, 2).value()));
  ExpectSame(
      "strided-batch-matmul x.npy y.npy --m 2 --n 3 --k 4 --lda 3 --ldb 4 --ldc 6 --stride-a 1 "
      "--stride-b 0 "
      "--stride-c 3 --head-num 2 --transpose-a",
      PlanStridedBatchMatmul(x_, y_, {{2}, {3}, {4}, {3}, {4}, {6}, {1}, {0}, {3}, 2, true}));
  ExpectSame("add x.npy v.npy", PlanAdd(x_, v_));
  ExpectSame("multiply 0.5 x.npy", PlanMultiply(Dense({}, {0.5}), x_));
  ExpectSame("multiply s.safetensors 2", PlanMultiply(s_, Dense({}, {2})));
  ExpectSame("multiply 2 s.safetensors", PlanMultiply(s_, Dense({}, {2})));
  const Tensor ids = Save("ids.npy", Dense({2}, {0, 3}, kInt32));
  ExpectSame("add ids.npy 1", PlanAdd(ids, Dense({}, {1}, kInt32)));
  ExpectSame("add ids.npy 1.0", PlanAdd(ids, Dense({}, {1}, kFloat64)));
  ExpectSame("add 1 2", PlanAdd(Dense({}, {1}, kFloat64), Dense({}, {2}, kFloat64)));
  ExpectSame("multiply x.npy -0", PlanMultiply(x_, Dense({}, {-0.0})));
  ExpectSame("dropout x.npy --seed 7", PlanDropout(x_, {.seed = Dense({}, {7}, kInt64)}));
  ExpectSame("relu x.npy --negative-slope 0.5", PlanRelu(x_, 0.5));
  ExpectSame("gelu x.npy", PlanGelu(x_));
  ExpectSame("layer-norm x.npy --weight v.npy", PlanLayerNorm(x_, {.weight = v_}));
  ExpectSame("layer-norm x.npy --bias v.npy --epsilon 2",
             PlanLayerNorm(x_, {.bias = v_, .epsilon = 2}));
  ExpectSame("reshape x.npy --shape -1,2", PlanReshape(x_, {8, 2}));
}

TEST_F(CliTest, SparseOperators) {
  ExpectSame("masked-matmul x.npy y.npy s.safetensors", PlanMaskedMatmul(x_, y_, s_, {}));
  ExpectSame("masked-matmul-grad x.npy y.npy s.safetensors g.npy --trans-y --alpha 2 --beta 3",
             PlanMaskedMatmulGrad(x_, y_, s_, g_, {true, 2, 3}));
  ExpectSame("softmax s.safetensors", PlanSoftmax(s_, -1));
  ExpectSame("softmax s.safetensors --axis 0", PlanSoftmax(s_, 0));
  ExpectSame("softmax-grad s.safetensors g.npy --axis -2", PlanSoftmaxGrad(s_, g_, 0));
  ExpectSame("sparse-matmul s.safetensors x.npy v.npy --alpha 2 --beta 3 --trans-a",
             PlanSparseMatmul(s_, x_, {v_, 2, 3, true}));
  ExpectSame("sparse-matmul-grad s.safetensors x.npy g.npy v.npy",
             PlanSparseMatmulGrad(s_, x_, g_, {v_}));
  ExpectSame("sparse-attention x.npy y.npy g.npy s.safetensors",
             PlanSparseAttention(x_, y_, g_, s_, {}));
  const SparseAttentionOptions attention = {2, 3, Save("keys.npy", Dense({1, 4}, {1, 0, 1, 1})),
                                            SaveRandom("keep.npy", {4, 4}, kBool)};
  ExpectSame(
      "sparse-attention-grad x.npy y.npy g.npy s.safetensors x.npy --heads 2 --scale 3 --key-keep "
      "keys.npy --attn-keep keep.npy",
      PlanSparseAttentionGrad(x_, y_, g_, s_, x_, attention));

  const Tensor offsets = Save("offsets.npy", Indices({0, 4}));
  const Tensor plain = Save("plain.npy", Indices({3, 1, 1, 0}));
  ExpectSame(
      "sparse-compressed-tensor offsets.npy plain.npy v.npy --layout csc --size 9,1 --dtype "
      "float16",
      PlanSparseCompressedTensor(offsets, plain, v_, {kCsc, Shape{9, 1}, kFloat16}));
  EXPECT_THAT(Run("sparse-compressed-tensor offsets.npy plain.npy v.npy --layout csr --strict"),
              Pair(1, HasSubstr("strict needs")));
  const Tensor indices = Save("indices.npy", Dense({1, 4}, {3, 1, 1, 0}, kInt32));
  ExpectSame("sparse-coo-tensor indices.npy x.npy", PlanSparseCooTensor(indices, x_, {}));
  ExpectSame("convert s.safetensors --layout bsc --blocksize 2,1 --dtype int8",
             PlanConvert(s_, {kBsc, {{2, 1}}, 0, kInt8}));
  ExpectSame("convert x.npy --layout coo --dense-dim 1",
             PlanConvert(x_, {.layout = kCoo, .dense_dim = 1}));
  ExpectSame("values s.safetensors", PlanValues(s_));
  ExpectSame("with-values s.safetensors six.npy", PlanWithValues(s_, SaveRandom("six.npy", {6})));
}

TEST_F(CliTest, AMatrixMarketFileWorksBesideAnyDenseDType) {
  Save("ones.npy", Filled({2, 1}, 1, kFloat16));
  Save("a.mtx", Csr({2, 2}, {0, 2, 2}, {0, 1}, {3, 3}, kInt64));
  EXPECT_THAT(Run("sparse-matmul a.mtx ones.npy"), Pair(0, "dense float16 [2, 1]\n6\n0\n"));
  EXPECT_THAT(Run("softmax a.mtx"), Pair(0, "coo float64 [2, 2], nnz 2\n[0, 0] 0.5\n[0, 1] 0.5\n"));
  EXPECT_THAT(Run("info"), Pair(0, HasSubstr("reference")));
}

TEST_F(CliTest, FailuresNameTheirCauseAndWriteNothing) {
  SaveRandom("wide.npy", {4, 4}, kFloat64);
  EXPECT_THAT(Run("gemm x.npy wide.npy -o out.npy"), Pair(1, HasSubstr("cast b to float32")));
  SaveRandom("bytes.npy", {4, 4}, kInt8);
  EXPECT_THAT(Run("gemm bytes.npy bytes.npy x.npy --dst-dtype int32"),
              Pair(1, HasSubstr("which int32 cannot hold")));
  EXPECT_THAT(Run("gemm x.npy absent.npy -o out.npy"),
              Pair(1, HasSubstr("absent.npy: No such file")));
  EXPECT_THAT(Run("gemm x.npy y.npy --alpha two -o out.npy"),
              Pair(1, HasSubstr("--alpha is \"two\", but must be a number")));
  EXPECT_THAT(Run("softmax s.safetensors -o out.npy"), Pair(1, HasSubstr(".mtx or .safetensors")));
  EXPECT_THAT(Run("masked-matmul-grad x.npy y.npy s.safetensors g.npy -o out.npy"),
              Pair(1, HasSubstr("results is 3")));
  EXPECT_THAT(Run("strided-batch-matmul x.npy y.npy --packed bmm1 --m 1"),
              Pair(1, HasSubstr("left out with --packed")));
  EXPECT_THAT(Run("gelu x.npy -o no/out.npy"), Pair(1, HasSubstr("there is no folder no")));
  EXPECT_THAT(Run("--server unix:absent.sock info"),
              Pair(1, HasSubstr("server at unix:absent.sock")));
  EXPECT_THAT(Run("gemm x.npy"), Pair(2, HasSubstr("b is required")));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out.npy"));
}

}  // namespace
}  // namespace matlane::graph
