#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <mutex>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {
namespace {

// Longer rows are copied in slices, each a unit of its own.
constexpr int64_t kSliceBytes = 1 << 16;

constexpr double kNanosecondsPerRow = 1.5;
constexpr double kNanosecondsPerByte = 0.08;

constexpr int64_t kNoFault = kTooLarge;

int64_t RowBytes(const Gather& op) { return op.width * SizeOf(op.dtype); }
int64_t SlicesPerRow(const Gather& op) {
  return std::max<int64_t>(CeilDiv(RowBytes(op), kSliceBytes), 1);
}

// Keeps a Gather's `fault` at the first position that any thread has reported.
class FaultLog {
 public:
  // Every range of units reports, if only kNoFault.
  void Report(const Gather& op, int64_t position) {
    const std::lock_guard lock(mutex_);
    first_ = std::min(first_, position);
    auto* fault = static_cast<int64_t*>(op.fault);
    fault[0] = first_ == kNoFault ? -1 : first_;
    fault[1] = first_ == kNoFault ? -1 : op.indices[first_];
  }

 private:
  std::mutex mutex_;
  int64_t first_ = kNoFault;
};

// Copies `size` bytes from `start` on in each of y's rows from `begin` to `end`. A constant `size`
// makes that one move. Gives the first position of an index that names no row, or kNoFault.
template <typename Size>
int64_t CopyRows(const Gather& op, int64_t begin, int64_t end, int64_t start, Size size) {
  const int64_t stride = std::is_integral_v<Size> ? RowBytes(op) : int64_t{size};
  const int64_t* indices = op.indices;
  const bool checked = op.fault != nullptr;
  const int64_t wrap = checked ? op.rows : 0;
  const auto limit = static_cast<uint64_t>(checked ? op.rows : kTooLarge);
  std::byte* to = static_cast<std::byte*>(op.y) + begin * stride + start;
  int64_t fault = kNoFault;
  for (int64_t outer = begin / op.count; outer * op.count < end; ++outer) {
    const int64_t stop = std::min(op.count, end - outer * op.count);
    int64_t i = std::max<int64_t>(begin - outer * op.count, 0);
    // An empty x or y has no address.
    const bool has_rows = size > 0 && op.x != nullptr;
    const auto* x =
        has_rows ? static_cast<const std::byte*>(op.x) + outer * op.rows * stride + start : nullptr;
    if (indices == nullptr) {
      int64_t row = op.rows - 1 - i;
      if constexpr (!std::is_integral_v<Size>) {
        // A block's moves become a few shuffles of vectors.
        constexpr int64_t kBlock = 32 / Size();
        for (; i + kBlock <= stop; i += kBlock, row -= kBlock, to += kBlock * size) {
          std::array<std::array<std::byte, Size::value>, kBlock> block;
          std::memcpy(&block, x + (row + 1 - kBlock) * size, sizeof(block));
          MATLANE_UNROLL for (int64_t j = 0; j < kBlock; ++j) {
            std::memcpy(to + j * size, &block[kBlock - 1 - j], size);
          }
        }
      }
      for (; i < stop; ++i, --row, to += stride) {
        std::memcpy(to, x + row * stride, size);
      }
    }
    if constexpr (!std::is_integral_v<Size>) {
      // A union of patterns asks for zeros at random, so no branch depends on an index.
      static constexpr std::byte kZeros[Size::value] = {};
      const std::byte* const sources[] = {x, kZeros};
      for (; !checked && i < stop; ++i, to += stride) {
        const int64_t row = indices[i];
        const int64_t absent = row >> 63;
        std::memcpy(to, sources[-absent] + (row & ~absent) * stride, size);
      }
    }
    for (; i < stop; ++i, to += stride) {
      const int64_t row = indices[i] + (indices[i] < 0 ? wrap : 0);
      if (static_cast<uint64_t>(row) >= limit) [[unlikely]] {
        fault = std::min(fault, i);
        if (size > 0) std::memset(to, 0, size);
      } else if (size > 0) {
        std::memcpy(to, x + row * stride, size);
      }
    }
  }
  return fault;
}

template <int64_t kSize>
using Bytes = std::integral_constant<int64_t, kSize>;

int64_t CopyUnits(const Gather& op, int64_t begin, int64_t end) {
  const int64_t size = RowBytes(op);
  if (size == 1) return CopyRows(op, begin, end, 0, Bytes<1>());
  if (size == 2) return CopyRows(op, begin, end, 0, Bytes<2>());
  if (size == 4) return CopyRows(op, begin, end, 0, Bytes<4>());
  if (size == 8) return CopyRows(op, begin, end, 0, Bytes<8>());
  if (size <= kSliceBytes) return CopyRows(op, begin, end, 0, size);
  const int64_t slices = SlicesPerRow(op);
  int64_t fault = kNoFault;
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t row = unit / slices;
    const int64_t start = unit % slices * kSliceBytes;
    fault = std::min(fault, CopyRows(op, row, row + 1, start, std::min(kSliceBytes, size - start)));
  }
  return fault;
}

}  // namespace

Job MakeJob(const Gather& op) {
  const int64_t rows = op.outer * op.count;
  const auto log = op.fault != nullptr ? std::make_shared<FaultLog>() : nullptr;
  return Streaming({rows * SlicesPerRow(op),
                    rows * (kNanosecondsPerRow + kNanosecondsPerByte * RowBytes(op)),
                    [&op, log](int64_t begin, int64_t end, Worker& /*worker*/) {
                      const int64_t fault = CopyUnits(op, begin, end);
                      if (log != nullptr) log->Report(op, fault);
                    }});
}

}  // namespace matlane::kernels::cpu
