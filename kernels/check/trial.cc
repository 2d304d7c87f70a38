#include "kernels/check/trial.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/reference/reference_backend.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

// The gap between neighbouring values of a float dtype around `value`.
double LastPlace(DType dtype, double value) {
  switch (dtype) {
    case DType::kFloat16:
      return std::max(std::fabs(value) * 0x1p-10, 0x1p-24);
    case DType::kBFloat16:
      return std::max(std::fabs(value) * 0x1p-7, 0x1p-126);
    case DType::kFloat32:
      return std::max(std::fabs(value) * 0x1p-23, 0x1p-126);
    default:
      return std::max(std::fabs(value) * 0x1p-52, 0x1p-1022);
  }
}

double AllowedError(DType dtype, const Tolerance& tolerance, double expected) {
  if (tolerance.magnitude == 0 && tolerance.relative == 0) return 0;
  const double roundoff = dtype == DType::kFloat64 ? 0x1p-53 : 0x1p-24;
  return roundoff * (8 + 2 * std::sqrt(tolerance.terms)) *
             (tolerance.magnitude + tolerance.relative * std::fabs(expected)) +
         LastPlace(dtype, expected);
}

Buffer NewArray(DType dtype, int64_t count) {
  return Buffer::Allocate(count * SizeOf(dtype)).value();
}

}  // namespace

OutputRef Trial::Input(DType dtype, int64_t count, int64_t skip, double range) {
  Buffer buffer = NewArray(dtype, skip + count);
  std::uniform_real_distribution<double> uniform(-range, range);
  VisitDType(dtype, [&]<typename T>(T) {
    for (T& element : buffer.as<T>()) {
      if constexpr (std::is_same_v<T, bool>) {
        element = random_() % 2 == 1;
      } else if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(random_());
      } else {
        element = static_cast<T>(uniform(random_));
      }
    }
  });
  return Input(std::move(buffer)).Advanced(skip * SizeOf(dtype));
}

OutputRef Trial::Input(Buffer contents) {
  return contents.size() == 0 ? nullptr : work_.Add(ValueId::Role::kInput, std::move(contents));
}

OutputRef Trial::Scratch(DType dtype, int64_t count) {
  return work_.Add(ValueId::Role::kScratch, NewArray(dtype, count));
}

OutputRef Trial::Output(DType dtype, int64_t count, Tolerance tolerance) {
  output_dtype_ = dtype;
  tolerance_ = tolerance;
  work_.outputs.clear();
  return work_.Add(ValueId::Role::kOutput, NewArray(dtype, count));
}

void Trial::Poison() {
  // Huge and finite as any float, so it differs from an expected NaN too.
  std::fill_n(work_.outputs[0].data(), work_.outputs[0].size(), std::byte{0x7b});
}

absl::Status Trial::CompareWithReference() {
  const Buffer& output = work_.outputs[0];
  std::vector<std::byte> reference(output.data(), output.data() + output.size());
  Poison();
  RETURN_IF_ERROR(RunAlone(*NewReferenceBackend(), work_));
  std::ranges::swap_ranges(reference, output.as<std::byte>());

  const DType dtype = output_dtype_;
  const int64_t size = SizeOf(dtype);
  for (int64_t i = 0; i < output.size() / size; ++i) {
    if (std::equal(&reference[i * size], &reference[i * size] + size, output.data() + i * size))
      continue;
    const DType shown = dtype == DType::kBool ? DType::kUInt8 : dtype;
    const double got = LoadScalar(output.data(), shown, i);
    const double expected = LoadScalar(reference.data(), shown, i);
    if (std::isnan(got) && std::isnan(expected)) continue;
    if (IsFloat(dtype) && std::isfinite(expected) &&
        std::fabs(got - expected) <= AllowedError(dtype, tolerance_, expected)) {
      continue;
    }
    return absl::InternalError(absl::StrFormat(
        "%s: element %d is %.17g, but the reference gives %.17g", name_, i, got, expected));
  }
  return absl::OkStatus();
}

void RunBatch(Stream& stream, std::span<Trial> trials) {
  std::vector<Work*> batch;
  for (Trial& trial : trials) {
    trial.Poison();
    batch.push_back(&trial.work());
  }
  stream.Run(batch, [] {});
}

absl::Status RunTrials(Stream& stream, std::span<Trial> trials) {
  RunBatch(stream, trials);
  for (Trial& trial : trials) {
    RETURN_IF_ERROR(WithContext(trial.name(), trial.work().status));
    RETURN_IF_ERROR(trial.CompareWithReference());
  }
  return absl::OkStatus();
}

}  // namespace matlane::kernels
