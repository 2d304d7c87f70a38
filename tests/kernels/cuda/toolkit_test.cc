// What the real libraries and the real module can show without a GPU.

#include <cusparse.h>

#include "kernels/cuda/loader.h"
#include "kernels/cuda/runtime/sparse_descriptors.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels::cuda {
namespace {

// Descriptors never look behind their pointers.
constexpr int32_t kIndices[4] = {};
constexpr double kValues[1] = {};

TEST(DescriptorTest, CusparseReadsSparseOperandsAsMeant) {
  for (const auto& [dtype, type] : {std::pair{DType::kFloat64, CUDA_R_64F},
                                    {DType::kFloat32, CUDA_R_32F},
                                    {DType::kFloat16, CUDA_R_16F}}) {
    const auto descriptor = Describe({3, 5, 7, 1, kIndices, kIndices + 1, kValues, dtype});
    ASSERT_OK(descriptor);
    int64_t rows = 0;
    int64_t cols = 0;
    int64_t entries = 0;
    void* arrays[3] = {};
    cusparseIndexType_t index_types[2] = {};
    cusparseIndexBase_t base = {};
    cudaDataType value_type = {};
    ASSERT_EQ(cusparseCsrGet(descriptor->get(), &rows, &cols, &entries, &arrays[0], &arrays[1],
                             &arrays[2], &index_types[0], &index_types[1], &base, &value_type),
              CUSPARSE_STATUS_SUCCESS);
    EXPECT_EQ(std::tuple(rows, cols, entries, base, value_type),
              std::tuple(3, 5, 7, CUSPARSE_INDEX_BASE_ZERO, type));
    EXPECT_THAT(arrays, testing::ElementsAre(kIndices, kIndices + 1, kValues));
    EXPECT_THAT(index_types, testing::Each(CUSPARSE_INDEX_32I));
  }
}

TEST(DescriptorTest, CusparseTakesEveryBlockSideThatThePlannerSends) {
  for (int64_t side = 2; side <= 128; side *= 2) {
    const auto descriptor =
        Describe({3, 5, 15, side, kIndices, kIndices, kValues, DType::kFloat16});
    ASSERT_OK(descriptor);
    cusparseFormat_t format = {};
    ASSERT_EQ(cusparseSpMatGetFormat(descriptor->get(), &format), CUSPARSE_STATUS_SUCCESS);
    EXPECT_EQ(format, CUSPARSE_FORMAT_BSR);
  }
}

TEST(DescriptorTest, CusparseReadsDenseOperandsAsRowMajor) {
  const auto descriptor = Describe(DenseOperand{9, 4, 6, kValues, DType::kFloat32});
  ASSERT_OK(descriptor);
  int64_t sizes[3] = {};
  void* data = nullptr;
  cudaDataType type = {};
  cusparseOrder_t order = {};
  ASSERT_EQ(
      cusparseDnMatGet(descriptor->get(), &sizes[0], &sizes[1], &sizes[2], &data, &type, &order),
      CUSPARSE_STATUS_SUCCESS);
  EXPECT_THAT(sizes, testing::ElementsAre(9, 4, 6));
  EXPECT_EQ(order, CUSPARSE_ORDER_ROW);
}

TEST(DescriptorTest, CusparseRefusesWhatItsStandInRefuses) {
  EXPECT_THAT(Describe({1, 2, 3, 1, kIndices, kIndices, kValues, DType::kFloat32}),
              HasError(absl::StatusCode::kInternal, "cusparseCreateCsr"));
  EXPECT_THAT(Describe(DenseOperand{2, 4, 3, kValues, DType::kFloat32}),
              HasError(absl::StatusCode::kInternal, "cusparseCreateDnMat"));
}

TEST(ModuleTest, LoadsAndAcceptsThisVersion) {
  // The backend itself answers, before it touches the runtime.
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, CUDA_MODULE, {.streams = 0}),
              IsInvalid("streams is 0"));
}

}  // namespace
}  // namespace matlane::kernels::cuda
