#include "kernels/cpu/gemm_library.h"

#include <dnnl.h>

// <omp.h> belongs to one compiler, and clang-tidy may not find it.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int threads);

namespace matlane::kernels::cpu {
namespace {

static_assert(DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_OMP ||
                  DNNL_CPU_THREADING_RUNTIME == DNNL_RUNTIME_SEQ,
              "only these builds of oneDNN can be kept from starting threads");

constexpr int64_t kShortestSide = 128;

// The most multiply-adds in one call: about 3 ms on one AVX2 core.
constexpr int64_t kOperationsPerCall = int64_t{1} << 27;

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

}  // namespace

bool SuitsLibrary(const Tile<float>& tile) {
  return std::min({tile.rows, tile.cols, tile.depth}) >= kShortestSide && !tile.accumulate &&
         IsPlainFloat32(tile.a, tile.rows, tile.depth) &&
         IsPlainFloat32(tile.b, tile.cols, tile.depth) && tile.sums.stride >= tile.cols;
}

LibraryOutcome MultiplyByLibrary(const Tile<float>& tile, Worker& worker) {
  const int64_t area = tile.rows * tile.cols;
  const int64_t step =
      std::max(kOperationsPerCall / area / kShortestSide, int64_t{1}) * kShortestSide;
  for (int64_t l = 0; l < tile.depth; l += step) {
    const int64_t depth = std::min(step, tile.depth - l);
    const Source a = tile.a.From(0, l).lines;
    const Source b = tile.b.From(0, l).lines;
    const SingleThreaded single_threaded;
    // alpha is left to the epilogue: given 0, the library would not pass NaN on.
    const dnnl_status_t status = dnnl_sgemm(
        tile.a.along_depth ? 'N' : 'T', tile.b.along_depth ? 'T' : 'N', tile.rows, tile.cols, depth,
        1, static_cast<const float*>(a.data), a.stride, static_cast<const float*>(b.data), b.stride,
        l > 0 ? 1 : 0, tile.sums.data, tile.sums.stride);
    if (status != dnnl_success) return LibraryOutcome::kFailed;
    if (!worker.Continue(area * depth)) return LibraryOutcome::kCancelled;
  }
  return LibraryOutcome::kDone;
}

}  // namespace matlane::kernels::cpu
