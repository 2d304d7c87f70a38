#include "kernels/cpu/gemm_pack.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "kernels/cpu/gemm_operand.h"
#include "kernels/cpu/simd/gemm_block.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cpu {
namespace {

// A smaller b stays in the cache, where packing it anew costs little.
constexpr int64_t kFewestPackedBytes = 64 << 10;
// Two 8-bit operands gain only where b comes from afar, since it is interleaved on every call.
constexpr int64_t kFewestPackedBytesForIntegers = 256 << 10;
// A shallower product spends its time on y, which panels cut into short runs.
constexpr int64_t kShallowestPackedB = 64;
// The padding of the last panel may add at most one part in so many.
constexpr int64_t kColsPerPaddedCol = 4;

int64_t PanelWidthFor(const GemmGroup& g) {
  return VisitArithmetic(
      g, []<typename T>(T) { return std::get<GemmKernels<T>>(AllGemmKernels()).panel_width; });
}

}  // namespace

PackedPanels PanelsOf(const GemmGroup& g) {
  const void* data = g.packed_b;
  if (data == nullptr) return {};
  return {{data, g.b.dtype, PanelWidthFor(g)}, g.k};
}

int64_t PackedBytes(const GemmGroup& g) {
  const int64_t width = PanelWidthFor(g);
  const int64_t cols = CeilDiv(g.n, width) * width;
  const int64_t fewest_bytes =
      ArithmeticOf(g) == DType::kInt32 ? kFewestPackedBytesForIntegers : kFewestPackedBytes;
  const bool pays = g.n * g.k * SizeOf(g.b.dtype) >= fewest_bytes && g.k >= kShallowestPackedB &&
                    (cols - g.n) * kColsPerPaddedCol <= g.n;
  return pays ? cols * g.k * SizeOf(g.b.dtype) : 0;
}

void Pack(const GemmGroup& g, std::span<std::byte> packed, Pacer& pacer) {
  // The lines that a copy touches, in b and in the panel, stay in the cache.
  constexpr int64_t kDepthAtOnce = 128;
  constexpr int64_t kColsAtOnce = 256;
  assert(std::ssize(packed) == PackedBytes(g));
  const int64_t width = PanelWidthFor(g);
  const Operand b = RightOf(g, 0);
  const Sink panels = {packed.data(), g.b.dtype, width};
  for (int64_t first = 0; first < g.n; first += kColsAtOnce) {
    for (int64_t term = 0; term < g.k; term += kDepthAtOnce) {
      const int64_t depth = std::min(kDepthAtOnce, g.k - term);
      for (int64_t col = first; col < std::min(first + kColsAtOnce, g.n); col += width) {
        const Sink to = panels.From(term, col * g.k);
        const int64_t cols = std::min(width, g.n - col);
        if (cols < width) std::memset(to.data, 0, depth * width * SizeOf(to.dtype));
        CopyOriented(b.From(col, term), cols, depth, /*along_depth=*/false, to);
      }
      pacer.PauseIfDue();
    }
  }
}

}  // namespace matlane::kernels::cpu
