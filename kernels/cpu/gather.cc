#include <cstring>

#include "kernels/cpu/jobs.h"

namespace matlane::kernels::cpu {
namespace {

// Longer rows are copied in slices, each a unit of its own.
constexpr int64_t kSliceBytes = 1 << 16;

constexpr double kNanosecondsPerRow = 1.5;
constexpr double kNanosecondsPerByte = 0.08;

int64_t RowBytes(const Gather& op) { return op.width * SizeOf(op.dtype); }

// Copies `size` bytes from `start` on in each of the rows. A constant `size` makes that one move.
template <typename Size>
void CopyRows(const Gather& op, int64_t begin, int64_t end, int64_t start, Size size) {
  const int64_t stride = RowBytes(op);
  const int64_t* indices = op.indices;
  const auto* x = static_cast<const std::byte*>(op.x);
  std::byte* to = static_cast<std::byte*>(op.y) + begin * stride + start;
  for (int64_t row = begin; row < end; ++row, to += stride) {
    if (indices[row] < 0) {
      std::memset(to, 0, size);
    } else {
      std::memcpy(to, x + indices[row] * stride + start, size);
    }
  }
}

template <int64_t kSize>
using Bytes = std::integral_constant<int64_t, kSize>;

void CopyUnits(const Gather& op, int64_t begin, int64_t end, Worker& /*worker*/) {
  const int64_t size = RowBytes(op);
  if (size == 1) return CopyRows(op, begin, end, 0, Bytes<1>());
  if (size == 2) return CopyRows(op, begin, end, 0, Bytes<2>());
  if (size == 4) return CopyRows(op, begin, end, 0, Bytes<4>());
  if (size == 8) return CopyRows(op, begin, end, 0, Bytes<8>());
  if (size <= kSliceBytes) return CopyRows(op, begin, end, 0, size);
  const int64_t slices = CeilDiv(size, kSliceBytes);
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t start = unit % slices * kSliceBytes;
    CopyRows(op, unit / slices, unit / slices + 1, start, std::min(kSliceBytes, size - start));
  }
}

}  // namespace

Job MakeJob(const Gather& op) {
  return {op.count * CeilDiv(RowBytes(op), kSliceBytes),
          op.count * (kNanosecondsPerRow + kNanosecondsPerByte * RowBytes(op)),
          std::bind_front(CopyUnits, std::cref(op))};
}

}  // namespace matlane::kernels::cpu
