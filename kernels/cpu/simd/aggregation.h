// What Spmm needs for its mean, max and min, and the sparse products for their Ties.

#ifndef MATLANE_KERNELS_CPU_SIMD_AGGREGATION_H_
#define MATLANE_KERNELS_CPU_SIMD_AGGREGATION_H_

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// The factors of a batch's terms.
template <typename S>
struct Terms {
  RowBatch batch;
  // One for each entry.
  const Arithmetic<S>* weights = nullptr;
  Rows<const S> b;
  int64_t width = 0;
};

// With `resume`, y holds what a row's earlier terms gave, and the batch's are combined with that.
// An operand that goes by the pattern's rows starts at the batch's first.
template <typename S>
struct AggregationKernels {
  using T = Arithmetic<S>;

  // The largest term, or with a `sign` of -1 the smallest.
  void (*extremes)(const Terms<S>& terms, T sign, bool resume, Rows<T> y);
  // Divides each row of y by its own divisor.
  void (*divide)(const T* divisors, int64_t rows, int64_t width, Rows<T> y);

  // The rest are null for the half types.
  void (*count_ties)(const Terms<S>& terms, Rows<const S> extremes, bool resume, Rows<T> y);
  void (*sum_ties)(const Terms<S>& terms, Rows<const S> factors, Rows<const S> extremes,
                   bool resume, Rows<T> y);
  // `dots` has an element per entry.
  void (*dot_ties)(const Terms<S>& terms, Rows<const S> a, Rows<const S> extremes, T* dots);
};

const PerStorageType<AggregationKernels>& AllAggregationKernels();

template <typename S>
const AggregationKernels<S>& Aggregation() {
  return std::get<AggregationKernels<S>>(AllAggregationKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_AGGREGATION_H_
