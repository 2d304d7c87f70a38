// Finds a thread's share of a partitioned pattern, and walks it.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_STRANDS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_STRANDS_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/long_sums.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// A whole row or a piece of one.
struct Unit {
  __device__ __forceinline__ Unit(const Partition& partition, int64_t unit)
      : is_piece(unit < partition.piece_count),
        row(is_piece ? Read(&partition.pieces[unit].row) : unit - partition.piece_count),
        piece(is_piece ? Read(&partition.pieces[unit].index) : 0) {
    const int64_t* offsets = partition.offsets;
    begin = offsets != nullptr ? Read(offsets + row) : row * partition.row_length;
    end = offsets != nullptr ? Read(offsets + row + 1) : begin + partition.row_length;
    row_length = end - begin;
    idle = !is_piece && row_length > partition.piece_length;
    begin += piece * partition.piece_length;
    if (end - begin > partition.piece_length) end = begin + partition.piece_length;
  }

  bool is_piece;
  int64_t row;
  int64_t piece;
  // Its entries.
  int64_t begin, end;
  int64_t row_length;
  // A row that was cut: its pieces do its work.
  bool idle;
};

// How many of a row's entries a thread fetches before it uses the first, to hide their latency.
inline constexpr int kFetch = 4;

// The next kFetch elements of a strand. Past its end, the column is -1.
struct Fetched {
  Vector<int64_t, kFetch> columns;
  Vector<int64_t, kFetch> values;
};

// One row of elements of a unit, in one member of the dense operands. Blocks are seen as their
// elements, so the kernels need not know about them.
class Strand {
 public:
  __device__ __forceinline__ Strand(const SparseRows& rows, int64_t strand)
      : unit(rows.partition, strand / rows.strands_per_unit()), rows_(rows), entry_(unit.begin) {
    const int64_t within_unit = strand % rows.strands_per_unit();
    const int64_t within_block = within_unit % rows.block_rows;
    repeat = within_unit / rows.block_rows;
    member = unit.row / rows.member_rows * rows.repeats + repeat;
    row = unit.row % rows.member_rows * rows.block_rows + within_block;
    value_ = (entry_ * rows.block_rows + within_block) * rows.block_cols;
  }

  __device__ __forceinline__ bool done() const { return entry_ >= unit.end; }

  __device__ __forceinline__ Fetched Fetch() {
    Fetched next;
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      next.columns[i] = done() ? -1 : Read(rows_.columns + entry_) * rows_.block_cols + col_;
      next.values[i] = value_ + col_;
      if (++col_ == rows_.block_cols) {
        col_ = 0;
        ++entry_;
        value_ += rows_.block_rows * rows_.block_cols;
      }
    }
    return next;
  }

  Unit unit;
  int64_t repeat;
  // Of the dense operands.
  int64_t member;
  int64_t row;

 private:
  const SparseRows& rows_;
  int64_t entry_;
  int64_t col_ = 0;
  int64_t value_;
};

// The dot products of the row at a[a_start] with those at b[b_start + columns[i] * b_stride], in
// every lane. A negative column is not read, and its result means nothing.
template <typename T, int N>
__device__ __forceinline__ Vector<Accumulator<T>, kFetch> TeamDots(
    const Team& team, int64_t width, const void* a, int64_t a_start, const void* b, int64_t b_start,
    int64_t b_stride, const Vector<int64_t, kFetch>& columns) {
  Vector<Accumulator<T>, kFetch> dots = {};
  Vector<Accumulator<T>, kFetch> totals = {};
  CarryCounter carry;
#pragma unroll 1
  for (int64_t d = team.lane * N; d < width; d += team.lanes * N) {
    const auto left = LoadVector<T, N>(a, a_start + d);
    Packed<T, N> rows[kFetch] = {};
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      if (columns[i] >= 0) rows[i] = LoadPacked<T, N>(b, b_start + columns[i] * b_stride + d);
    }
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      const auto right = Unpack<T, N>(rows[i]);
#pragma unroll
      for (int j = 0; j < N; ++j) dots[i] += left[j] * right[j];
    }
    if (carry.Due()) Carry(dots, totals);
  }
  AddTotals(dots, totals);
#pragma unroll
  for (int i = 0; i < kFetch; ++i) dots[i] = team.Sum(dots[i]);
  return dots;
}

// Adds weights[i] times the vector at b[start + columns[i] * stride] to `sum`, in order. A negative
// column is not read, and its weight must be 0.
template <typename T, int N>
__device__ __forceinline__ void AddWeightedRows(const void* b, int64_t start, int64_t stride,
                                                const Vector<int64_t, kFetch>& columns,
                                                const Vector<Accumulator<T>, kFetch>& weights,
                                                Vector<Accumulator<T>, N>& sum) {
  Packed<T, N> rows[kFetch] = {};
#pragma unroll
  for (int i = 0; i < kFetch; ++i) {
    if (columns[i] >= 0) rows[i] = LoadPacked<T, N>(b, start + columns[i] * stride);
  }
#pragma unroll
  for (int i = 0; i < kFetch; ++i) {
    const auto row = Unpack<T, N>(rows[i]);
#pragma unroll
    for (int j = 0; j < N; ++j) sum[j] += weights[i] * row[j];
  }
}

// Calls Kernel::Compute<N> with whole vectors if the problem allows, or else with single elements.
// It copies the problem, so that stores do not force its fields to be loaded again.
template <typename T, typename Kernel>
struct Vectorizing {
  template <typename Problem>
  static __device__ __forceinline__ void Run(const Problem& problem, int64_t block) {
    const Problem copy = problem;
    if (copy.vectorized) {
      Kernel::template Compute<kVectorSize<T>>(copy, block);
    } else {
      Kernel::template Compute<1>(copy, block);
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_STRANDS_CUH_
