#include "kernels/cpu/gemm_library.h"

#include <dnnl.h>

#include <algorithm>

// <omp.h> belongs to one compiler, and clang-tidy may not find it.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);

namespace matlane::kernels::cpu {
namespace {

static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP ||
                  DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ,
              "only these builds of oneDNN can be kept from starting threads");

constexpr int64_t kShortestSide = 128;

// Keeps oneDNN from starting OpenMP's threads. The setting belongs to the calling thread.
class SingleThreaded {
 public:
  SingleThreaded() { omp_set_num_threads(1); }
  ~SingleThreaded() { omp_set_num_threads(before_); }

 private:
  const int before_ = omp_get_max_threads();
};

bool IsPlainFloat32(const Operand& operand, int64_t outer, int64_t depth) {
  return operand.lines.dtype == DType::kFloat32 &&
         operand.lines.stride >= (operand.along_depth ? depth : outer);
}

// oneDNN goes down the lines of such an operand without packing it. At a stride that is a multiple
// of a large power of two they share a few cache sets, which halves its speed.
Source WithSafeStride(const Operand& operand, int64_t outer, int64_t depth, float* buffer) {
  constexpr int64_t kAliasingStride = 128;
  if (operand.along_depth || operand.lines.stride % kAliasingStride != 0) return operand.lines;
  for (int64_t l = 0; l < depth; ++l) {
    std::copy_n(static_cast<const float*>(operand.lines.From(l).data), outer,
                buffer + l * LibraryScratch::kStride);
  }
  return {buffer, DType::kFloat32, LibraryScratch::kStride};
}

}  // namespace

bool SuitsLibrary(const Tile<float>& tile) {
  return std::min({tile.rows, tile.cols, tile.depth}) >= kShortestSide &&
         std::max(tile.rows, tile.cols) <= kTileSide && !tile.accumulate &&
         IsPlainFloat32(tile.a, tile.rows, tile.depth) &&
         IsPlainFloat32(tile.b, tile.cols, tile.depth) && tile.sums.stride >= tile.cols;
}

LibraryOutcome MultiplyByLibrary(const Tile<float>& tile, LibraryScratch& scratch, Worker& worker) {
  for (int64_t l = 0; l < tile.depth; l += LibraryScratch::kDepth) {
    const int64_t depth = std::min(LibraryScratch::kDepth, tile.depth - l);
    const Source a = WithSafeStride(tile.a.From(0, l), tile.rows, depth, scratch.a);
    const Source b = WithSafeStride(tile.b.From(0, l), tile.cols, depth, scratch.b);
    const SingleThreaded single_threaded;
    // alpha is left to the epilogue: given 0, the library would not pass NaN on.
    const dnnl_status_t status = dnnl_sgemm(
        tile.a.along_depth ? 'N' : 'T', tile.b.along_depth ? 'T' : 'N', tile.rows, tile.cols, depth,
        1, static_cast<const float*>(a.data), a.stride, static_cast<const float*>(b.data), b.stride,
        l > 0 ? 1 : 0, tile.sums.data, tile.sums.stride);
    if (status != dnnl_success) return LibraryOutcome::kFailed;
    if (!worker.Continue(tile.rows * tile.cols * depth)) return LibraryOutcome::kCancelled;
  }
  return LibraryOutcome::kDone;
}

}  // namespace matlane::kernels::cpu
