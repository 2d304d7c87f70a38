#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_STRAND_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_STRAND_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/lean/problems.h"

namespace matlane::kernels::cuda {

// The resident blocks that leave a thread 48 registers, on the cards that they were counted for.
// Turing cannot hold so many blocks, and later cards would spill, so those get 64 registers.
#if defined(__CUDA_ARCH__) && (__CUDA_ARCH__ < 800 || __CUDA_ARCH__ > 900)
inline constexpr int kLeanestBlocks = 8;
#else
inline constexpr int kLeanestBlocks = 10;
#endif

// This thread's number within its problem.
__device__ __forceinline__ uint32_t LeanThreadIndex(int64_t block) {
  return static_cast<uint32_t>(block) * kBlockThreads + threadIdx.x;
}

// Hides where a value came from. nvcc would otherwise keep the parts of an address in registers,
// and add them up again for each load.
template <typename Value>
__device__ __forceinline__ Value Opaque(Value value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Value) == sizeof(uint64_t)) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
#endif
  return value;
}

// A row or a piece of one, in one repeat. Past the last strand it is idle.
struct LeanStrand {
  __device__ __forceinline__ LeanStrand(const LeanRows& rows, uint32_t strand) {
    const bool exists = strand < rows.strands;
    const Divisor::Result unit = rows.repeats.Divide(exists ? strand : 0);
    is_piece = unit.quotient < rows.piece_count;
    uint32_t stacked_row = unit.quotient - rows.piece_count;
    int skipped = 0;
    if (is_piece) {
      stacked_row = static_cast<uint32_t>(Read(&rows.pieces[unit.quotient].row));
      skipped = static_cast<int>(Read(&rows.pieces[unit.quotient].index)) * rows.piece_length;
    }
    begin = static_cast<int>(Read(rows.offsets + stacked_row));
    length = static_cast<int>(Read(rows.offsets + stacked_row + 1)) - begin;
    idle = !exists || (!is_piece && length > rows.piece_length);
    begin += skipped;
    length = idle ? 0 : std::min(length - skipped, rows.piece_length);
    const Divisor::Result place = rows.member_rows.Divide(stacked_row);
    repeat = unit.remainder;
    member = place.quotient * rows.repeats.value() + repeat;
    row = place.remainder;
  }

  bool is_piece;
  // It writes nothing.
  bool idle;
  // Its entries.
  int begin, length;
  uint32_t repeat;
  // Of the dense operands.
  uint32_t member, row;
};

// The address of one vector of a matrix.
__device__ __forceinline__ char* VectorAt(const LeanMatrix& matrix, uint32_t member, uint32_t row,
                                          uint32_t vector) {
  return static_cast<char*>(matrix.data) + member * matrix.member_bytes +
         uint64_t{row} * matrix.row_bytes + vector * kVectorBytes;
}

// The vector that lies `rows` rows after `first`.
__device__ __forceinline__ uint4 ReadRow(const void* first, uint32_t rows, uint32_t row_bytes) {
  return Read(
      reinterpret_cast<const uint4*>(static_cast<const char*>(first) + uint64_t{rows} * row_bytes));
}

// Adds weights[i] times the vector in row rows[i] to `sum`, in order. Unless has(i), the row is not
// read and counts as zeros.
template <typename T, typename Has>
__device__ __forceinline__ void AddRows(const void* first, uint32_t row_bytes,
                                        const Vector<int, kQuad>& rows, Has has,
                                        const Vector<float, kQuad>& weights,
                                        Vector<float, kVectorSize<T>>& sum) {
  uint4 packed[kQuad] = {};
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    if (has(i)) packed[i] = ReadRow(first, rows[i], row_bytes);
  }
#pragma unroll
  for (int i = 0; i < kQuad; ++i) {
    const auto row = Unpack<T, kVectorSize<T>>(packed[i]);
#pragma unroll
    for (int j = 0; j < kVectorSize<T>; ++j) sum[j] += weights[i] * row[j];
  }
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_STRAND_CUH_
