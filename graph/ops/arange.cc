#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"

namespace matlane::graph {
namespace {

// Between two chances to pause or be cancelled.
constexpr int64_t kNumbersPerTurn = 65'536;

// Unsigned arithmetic holds the distance between any two ends. It saturates.
int64_t CountOf(const ArangeOptions& range) {
  const bool rising = range.step > 0;
  const auto [low, high] = std::minmax(range.start, range.stop);
  if (low == high || rising != (range.start < range.stop)) return 0;
  const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const auto step = static_cast<uint64_t>(range.step);
  return static_cast<int64_t>(
      std::min<uint64_t>((distance - 1) / (rising ? step : -step) + 1, kTooLarge));
}

}  // namespace

absl::StatusOr<Plan> PlanArange(const ArangeOptions& options) {
  if (options.step == 0) return Invalid("step is 0");
  const int64_t count = CountOf(options);
  const int64_t bytes = BytesOf(DType::kInt64, {count});
  return Plan{.results = {TensorType{DType::kInt64, {count}}},
              .batch_key = BatchKey<Map>(DType::kInt64),
              .result_bytes = bytes,
              .lower = [=](Lowering& lowering) -> Results {
                ASSIGN_OR_RETURN(Buffer buffer, AllocateOnHost(lowering.reserve(), bytes));
                const std::span<uint64_t> numbers = buffer.as<uint64_t>();
                auto next = static_cast<uint64_t>(options.start);
                for (int64_t i = 0; i < count; ++i) {
                  if (i % kNumbersPerTurn == 0) RETURN_IF_ERROR(lowering.reserve()(0));
                  numbers[i] = next;
                  next += static_cast<uint64_t>(options.step);
                }
                ASSIGN_OR_RETURN(
                    const DenseTensor y,
                    DenseTensor::CreateUnfilled(DType::kInt64, {count}, std::move(buffer)));
                return ResultsOf(y);
              }};
}

}  // namespace matlane::graph
