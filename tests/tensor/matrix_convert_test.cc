// The conversions of plain matrices give what the general ones do.

#include "tensor/matrix_convert.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <random>
#include <thread>
#include <vector>

#include "base/spare_threads.h"
#include "tensor/sparse_convert.h"
#include "tests/support/tensors.h"

namespace matlane {
namespace {

using enum DType;
using enum Layout;

// In no order, and with duplicates.
SparseTensor RandomCoo(const Shape& shape, int64_t nnz, DType dtype, DType index_dtype,
                       std::mt19937_64& random) {
  std::vector<int64_t> indices;
  std::vector<double> values;
  indices.reserve(2 * nnz);
  values.reserve(nnz);
  for (int64_t i = 0; i < 2 * nnz; ++i)
    indices.push_back(static_cast<int64_t>(random() % shape[i / nnz]));
  for (int64_t i = 0; i < nnz; ++i) values.push_back(static_cast<double>(random() % 7) / 4 - 0.5);
  return {.layout = kCoo,
          .shape = shape,
          .indices = DenseTensor::FromVector({2, nnz}, indices)->CastTo(index_dtype).value(),
          .values = DenseTensor::FromVector({nnz}, values)->CastTo(dtype).value()};
}

SparseForm FormOf(const SparseTensor& tensor, Layout layout) {
  SparseForm form = DescribeSparse("x", tensor).value();
  form.layout = layout;
  return form;
}

SparseTensor ByCoordinates(const SparseTensor& x, Layout layout) {
  return Assemble(FormOf(x, layout), CoordinatesOf(x, FormOf(x, x.layout)), x.values, NoLimit)
      .value();
}

std::optional<SparseTensor> AsMatrix(const SparseTensor& x, Layout layout) {
  return ReformMatrix(x, FormOf(x, x.layout), FormOf(x, layout), NoLimit).value();
}

TEST(MatrixConvertTest, AgreesWithSortingTheCoordinates) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = std::array{kFloat32, kFloat64, kFloat16, kInt8, kBool}[trial % 5];
    const Shape shape = {1 + trial % 7 * 9, 70 - trial};
    const SparseTensor coo =
        RandomCoo(shape, 9 + trial * 5, dtype, trial % 2 == 0 ? kInt32 : kInt64, random);
    // Rows of a CSR matrix that are out of order.
    SparseTensor unsorted = ByCoordinates(coo, kCsr);
    std::vector<int64_t> columns(unsorted.nnz());
    for (int64_t& column : columns) column = static_cast<int64_t>(random() % shape[1]);
    unsorted.plain_indices =
        DenseTensor::FromVector({unsorted.nnz()}, columns)->CastTo(coo.indices.dtype()).value();
    for (const SparseTensor& x :
         {coo, unsorted, ByCoordinates(coo, kCsr), ByCoordinates(coo, kCsc)}) {
      for (const Layout layout : {kCoo, kCsr, kCsc}) {
        EXPECT_TRUE(Identical(AsMatrix(x, layout).value(), ByCoordinates(x, layout)));
      }
    }
  }
}

class ThreadedConvertTest : public testing::Test {
 protected:
  ThreadedConvertTest() { SetThreadLimit(3); }
  ~ThreadedConvertTest() override { SetThreadLimit(1); }

  std::mt19937_64 random_{4};
};

TEST_F(ThreadedConvertTest, LargeMatricesGiveWhatOneThreadGets) {
  // Many short lines; lines that no bucket holds; wide ids; mostly duplicates.
  const Shape shapes[] = {{20'000, 30'000}, {2, 1 << 19}, {900, 1 << 30}, {300, 200}};
  for (int trial = 0; trial < 4; ++trial) {
    SCOPED_TRACE(trial);
    const DType dtype = std::array{kFloat32, kFloat64, kInt32, kFloat16}[trial];
    SparseTensor coo =
        RandomCoo(shapes[trial], 150'000, dtype, trial % 2 == 0 ? kInt32 : kInt64, random_);
    // Distinct enough that a value in the wrong place shows.
    std::vector<double> values(coo.nnz());
    for (double& value : values) value = static_cast<double>(random_() % 4000) / 3;
    coo.values = DenseTensor::FromVector(std::move(values)).CastTo(dtype).value();
    const SparseTensor csr = ByCoordinates(coo, kCsr);
    EXPECT_TRUE(Identical(AsMatrix(coo, kCsr).value(), csr));
    EXPECT_TRUE(Identical(AsMatrix(AsMatrix(csr, kCoo).value(), kCsr).value(), csr));
    if (shapes[trial][1] > 8 * csr.nnz()) continue;
    const SparseTensor csc = AsMatrix(csr, kCsc).value();
    SetThreadLimit(1);
    EXPECT_TRUE(Identical(csc, ByCoordinates(coo, kCsc)));
    SetThreadLimit(3);
  }
}

TEST_F(ThreadedConvertTest, NoticesDisorderAtTheVeryEnd) {
  SparseTensor coo = ByCoordinates(RandomCoo({500, 500}, 9000, kFloat32, kInt32, random_), kCoo);
  coo.indices.mutable_elements<int32_t>()[coo.nnz() - 1] = 0;
  EXPECT_TRUE(Identical(AsMatrix(coo, kCsr).value(), ByCoordinates(coo, kCsr)));
}

TEST_F(ThreadedConvertTest, OnlyTheCallerAsksAndAnyAskCanStopIt) {
  const SparseTensor coo = RandomCoo({1, 1 << 20}, 70'000, kFloat32, kInt32, random_);
  for (const Layout layout : {kCsr, kCoo}) {
    SparseTensor x = coo;
    if (layout == kCoo) x = RandomCoo({9000, 9000}, 140'000, kFloat32, kInt32, random_);
    int asks_left = 0;
    int64_t reserved = 0;
    const Reserve reserve = [&, caller = std::this_thread::get_id()](int64_t bytes) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      reserved += bytes;
      return asks_left-- > 0 ? absl::OkStatus() : absl::CancelledError("stop");
    };
    for (int allowed = 0; asks_left <= 0; ++allowed) {
      asks_left = allowed;
      reserved = 0;
      const absl::Status status =
          ReformMatrix(x, FormOf(x, kCoo), FormOf(x, layout), reserve).status();
      EXPECT_EQ(absl::IsCancelled(status), asks_left < 0);
      EXPECT_GE(asks_left, -1);
    }
    // The result and the buckets, and as much again for a line that no bucket holds.
    EXPECT_GE(reserved, x.nnz() * (layout == kCsr ? 32 : 20));
  }
}

TEST(MatrixConvertTest, DeclinesWhatWouldTakeLongOrFail) {
  std::mt19937_64 random(2);
  EXPECT_FALSE(AsMatrix(RandomCoo({1 << 30, 3}, 5, kFloat32, kInt32, random), kCoo));
  EXPECT_FALSE(AsMatrix(RandomCoo({1, 1}, 2000, kInt8, kInt32, random), kCsr));
}

TEST(MatrixConvertTest, CompressesADenseMatrixOfAnyDensity) {
  std::mt19937_64 random(3);
  for (const DType dtype : {kFloat32, kFloat64, kBFloat16, kInt8}) {
    for (const int64_t nnz : {1, 20, 3000}) {
      const DenseTensor dense =
          SparseToDense("x", RandomCoo({19, 101}, nnz, dtype, kInt64, random)).value();
      // As a batch of one, it takes the general way.
      SparseForm form = {.layout = kCsr, .shape = {1, 19, 101}, .sparse_rank = 3};
      const SparseTensor batch =
          DenseToSparse(dense.Reshaped(form.shape).value(), form, NoLimit).value();
      form = {.layout = kCsr, .shape = {19, 101}, .sparse_rank = 2};
      const SparseTensor matrix = CompressRows(dense, form, NoLimit).value();
      for (const auto array : {&SparseTensor::compressed_indices, &SparseTensor::plain_indices,
                               &SparseTensor::values}) {
        EXPECT_TRUE(
            Identical(matrix.*array, (batch.*array).Reshaped((matrix.*array).shape()).value()));
      }
    }
  }
}

TEST(MatrixConvertTest, KeepsNanAndDropsNegativeZero) {
  const DenseTensor dense =
      DenseTensor::FromVector({1, 3}, std::vector<float>{-0.0F, NAN, 0}).value();
  const SparseForm form = {.layout = kCsr, .shape = {1, 3}, .sparse_rank = 2};
  EXPECT_THAT(ValuesOf(CompressRows(dense, form, NoLimit)->plain_indices), testing::ElementsAre(1));
}

}  // namespace
}  // namespace matlane
