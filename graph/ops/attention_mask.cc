#include "graph/ops/attention_mask.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <span>

#include "base/spare_threads.h"
#include "base/status.h"
#include "graph/ops/patterns.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

// What one array of values leaves of one pattern.
struct NonZeros {
  // Without a pattern if no value is zero.
  OrderedPattern filtered;
  // Its address is this entry's key, and cannot be reused while it is held.
  std::weak_ptr<const Pattern> source;
};

absl::Status MakeResident(Allocator& allocator, NonZeros& kept) {
  return kept.filtered.pattern == nullptr ? absl::OkStatus()
                                          : graph::MakeResident(allocator, kept.filtered);
}

template <typename T>
int64_t NonZerosIn(std::span<const T> values) {
  // The compiler vectorises a loop of a fixed length.
  constexpr int kBlock = 256;
  int64_t count = 0;
  for (; values.size() >= kBlock; values = values.subspan(kBlock)) {
    int in_block = 0;
    for (int i = 0; i < kBlock; ++i) in_block += CastScalar<bool>(values[i]) ? 1 : 0;
    count += in_block;
  }
  for (const T value : values) count += CastScalar<bool>(value) ? 1 : 0;
  return count;
}

template <typename T>
absl::StatusOr<int64_t> CountNonZeros(std::span<const T> values, const Reserve& reserve) {
  // About a millisecond's worth.
  constexpr size_t kBetweenAsks = 1 << 21;
  Pacer pacer(reserve);
  std::atomic<int64_t> count = 0;
  for (size_t first = 0; first < values.size(); first += kBetweenAsks) {
    const auto part = values.subspan(first, std::min(kBetweenAsks, values.size() - first));
    RETURN_IF_ERROR(pacer.Count(std::ssize(part)));
    ScanInPieces(std::ssize(part), sizeof(T), [&](int64_t begin, int64_t end) {
      count += NonZerosIn(part.subspan(begin, end - begin));
    });
  }
  return count.load();
}

template <typename T>
absl::StatusOr<NonZeros> FindNonZeros(std::span<const T> values, const OrderedPattern& stored,
                                      const Reserve& reserve) {
  NonZeros kept = {.source = stored.pattern};
  ASSIGN_OR_RETURN(const int64_t count, CountNonZeros(values, reserve));
  if (count == std::ssize(values)) return kept;
  if (count == 0) {
    return Invalid(
        "mask has entries, but all are zero, and a zero excludes its pair; to attend at every "
        "stored position, give the mask ones");
  }
  const auto order = stored.order.as<const int64_t>();
  const auto keep = [&](const PatternElement& element) {
    return CastScalar<bool>(values[order.empty() ? element.value : order[element.value]]);
  };
  ASSIGN_OR_RETURN(kept.filtered.pattern, Filtered(*stored.pattern, keep, reserve));
  return kept;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Pattern>> AttendedPattern(Lowering& lowering,
                                                               const SparseTensor& mask,
                                                               const SparseForm& form) {
  ASSIGN_OR_RETURN(const OrderedPattern stored,
                   PatternOf(lowering, "mask", mask, form, CompressesColumns(form.layout)));
  const auto find = [&]() -> absl::StatusOr<NonZeros> {
    ASSIGN_OR_RETURN(const DenseTensor values, lowering.OnHost(mask.values));
    return VisitDType(values.dtype(), [&]<typename T>(T) {
      return FindNonZeros(values.elements<T>(), stored, lowering.reserve());
    });
  };
  // WithValues lets any values go with any pattern, so both must be resident and both are the key.
  const bool pattern_stays = ResidentStorage(stored.pattern->offset_buffer) != nullptr;
  ASSIGN_OR_RETURN(const NonZeros kept,
                   lowering.Derived<NonZeros>(
                       pattern_stays ? ResidentStorage(mask.values.buffer()) : nullptr,
                       {"non-zeros", {reinterpret_cast<intptr_t>(stored.pattern.get())}}, find));
  return kept.filtered.pattern != nullptr ? kept.filtered.pattern : stored.pattern;
}

}  // namespace matlane::graph
