#include "tests/ops/operator_suite.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"

namespace matlane::graph {

Results OperatorTest::Run(const absl::StatusOr<Plan>& plan) {
  RETURN_IF_ERROR(plan.status());
  int64_t reserved = 0;
  const auto reserve = [&](int64_t bytes) {
    reserved = SatAdd(reserved, bytes);
    return reserved > 1 << 30 ? Exhausted("past the test's limit") : absl::OkStatus();
  };
  if (SatAdd(plan->result_bytes, plan->host_bytes) > 1 << 30) return reserve(kTooLarge);
  const auto run = [&](Work& work) {
    int64_t allocated = 0;
    for (const auto* buffers : {&work.outputs, &work.scratch}) {
      for (const Buffer& buffer : *buffers) {
        std::fill_n(buffer.data(), buffer.size(), std::byte{0xff});
        allocated += buffer.size();
      }
    }
    EXPECT_LE(allocated, std::exchange(reserved, 0));
    return RunAlone(*backend_, work);
  };
  ASSIGN_OR_RETURN(std::vector<Tensor> results, RunParts(*plan, reserve, run));
  EXPECT_EQ(results.size(), plan->results.size());
  for (size_t i = 0; i < std::min(results.size(), plan->results.size()); ++i) {
    const ResultType& type = plan->results[i];
    EXPECT_EQ(type.has_value(), results[i].dense() != nullptr);
    EXPECT_TRUE(!type || (type->dtype == results[i].dtype() && type->shape == results[i].shape()));
  }
  return results;
}

SparseTensor OperatorTest::RandomSparse(const Shape& shape, Layout layout, DType dtype,
                                        int64_t dense_dim) {
  const size_t row_axis = shape.size() - dense_dim - 2;
  Numbers kept(SatProduct(shape));
  for (int64_t i = 0; i < std::ssize(kept); ++i) {
    const int64_t row = PositionOf(i, shape)[row_axis];
    kept[i] = row == 0 || (row / 2 != 1 && random_() % 7 == 0) ? 1 : 0;
  }
  ConvertOptions options = {.layout = layout, .dense_dim = dense_dim};
  if (IsBlocked(layout)) options.blocksize = {2, 3};
  SparseTensor tensor = *Result(PlanConvert(Dense(shape, kept), options)).sparse();
  tensor.values = Random(tensor.values.shape(), dtype);
  if (random_() % 2 == 0) {
    for (DenseTensor* indices :
         layout == Layout::kCoo ? std::vector{&tensor.indices}
                                : std::vector{&tensor.compressed_indices, &tensor.plain_indices}) {
      *indices = indices->CastTo(DType::kInt32).value();
    }
  }
  return tensor;
}

void OperatorTest::ForEachKind(const std::function<void(Layout, DType)>& body) {
  for (Layout layout : kSparseLayouts) {
    for (DType dtype : kFloatDTypes) {
      SCOPED_TRACE(absl::StrCat(LayoutName(layout), " ", DTypeName(dtype)));
      body(layout, dtype);
    }
  }
}

Numbers StoredPositions(const SparseTensor& tensor) {
  SparseTensor ones = tensor;
  ones.values = Filled(tensor.values.shape(), 1);
  return ElementsOf(ones);
}

void ExpectElements(const Tensor& actual, const Numbers& expected, Exactness exactness) {
  const DType dtype = actual.dtype();
  const Numbers got = ElementsOf(actual);
  const Numbers rounded = ValuesOf(Vector(expected, dtype));
  ASSERT_EQ(got.size(), expected.size());
  const double arithmetic = dtype == DType::kFloat64 ? 0x1p-53 : 0x1p-24;
  const double storage = dtype == DType::kFloat16    ? 0x1p-11
                         : dtype == DType::kBFloat16 ? 0x1p-8
                                                     : 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isnan(expected[i])) {
      ASSERT_TRUE(std::isnan(got[i])) << "element " << i << " is " << got[i];
    } else if (exactness == kExact) {
      ASSERT_EQ(got[i], rounded[i]) << "element " << i;
    } else {
      ASSERT_NEAR(got[i], expected[i],
                  (64 * arithmetic + storage) * std::max(1.0, std::fabs(expected[i])))
          << "element " << i;
    }
  }
}

Shape PositionOf(int64_t flat, const Shape& shape) {
  Shape position(shape.size());
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; flat /= shape[axis--]) {
    position[axis] = flat % shape[axis];
  }
  return position;
}

int64_t IndexOf(const Shape& position, const Shape& shape) {
  int64_t index = 0;
  const size_t skipped = position.size() - shape.size();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    index = index * shape[axis] + position[skipped + axis] % shape[axis];
  }
  return index;
}

}  // namespace matlane::graph
