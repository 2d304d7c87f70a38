#include "bench/gpu/inputs.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "tensor/scalar.h"

namespace matlane::kernels::cuda {

Buffer RandomArray(DType dtype, int64_t count) {
  // The values repeat after this prime number of elements, which makes gigabytes quick to fill.
  constexpr int64_t kPeriod = 100'003;
  static std::minstd_rand random(1);
  const double reach = IsFloat(dtype) ? 1 : 100;
  std::uniform_real_distribution<double> uniform(-reach, reach);
  Buffer buffer = Buffer::Allocate(count * SizeOf(dtype)).value();
  for (int64_t i = 0; i < std::min(count, kPeriod); ++i) {
    const double value = uniform(random);
    StoreScalar(buffer.data(), dtype, i, dtype == DType::kBool ? std::max(value, 0.0) : value);
  }
  const int64_t period = kPeriod * SizeOf(dtype);
  for (int64_t offset = period; offset < buffer.size(); offset += period) {
    std::memcpy(buffer.data() + offset, buffer.data(), std::min(period, buffer.size() - offset));
  }
  return buffer;
}

InputRef AddInput(Work& work, DType dtype, int64_t count) {
  return work.Add(ValueId::Role::kInput, RandomArray(dtype, count));
}

OutputRef AddOutput(Work& work, DType dtype, int64_t count) {
  return work.Add(ValueId::Role::kOutput, Buffer::Allocate(count * SizeOf(dtype)).value());
}

}  // namespace matlane::kernels::cuda
