// Takes a team through the edges of a strand, and computes each one's terms.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_EDGES_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_EDGES_CUH_

#include "kernels/cuda/device/edge_problem.h"
#include "kernels/cuda/device/strands.cuh"
#include "kernels/random.h"

namespace matlane::kernels::cuda {

// A strand's row in an array [batch, tokens, heads, ...] whose tokens are the pattern's rows.
__device__ __forceinline__ int64_t OwnRow(const EdgeProblem& p, const Strand& strand) {
  const int64_t tokens = p.rows.member_rows * p.rows.block_rows;
  return (strand.member / p.heads * tokens + strand.row) * p.heads + strand.member % p.heads;
}

// A lane's share of one slice of a row: columns that are a team apart.
struct LaneColumns {
  __device__ __forceinline__ LaneColumns(const EdgeProblem& p, const Team& team)
      : first(team.index % p.slices * team.lanes * kColumnsPerLane + team.lane), step(team.lanes) {}

  __device__ __forceinline__ int64_t operator[](int j) const { return first + j * step; }

  int64_t first;
  int step;
};

template <typename T>
class Edge {
 public:
  using Real = Accumulator<T>;

  // Before the strand's first.
  __device__ __forceinline__ Edge(const EdgeProblem& p, const Team& team, const Strand& strand)
      : p_(p),
        team_(team),
        own_(OwnRow(p, strand)),
        head_(strand.member % p.heads),
        first_other_(strand.member / p.heads * p.cols),
        entry_(strand.unit.begin),
        end_(strand.unit.end) {
    if (p.by_keys && !IsKept(own_ / p.heads)) end_ = entry_;
  }

  // Moves to the next whose key is kept, if there is one.
  __device__ __forceinline__ bool Next() {
    while (entry_ < end_) {
      const int64_t other =
          first_other_ + Read(p_.rows.columns + entry_) * p_.rows.block_cols + col_;
      id_ = p_.edge_ids != nullptr ? Read(p_.edge_ids + entry_) : entry_;
      if (++col_ == p_.rows.block_cols) {
        col_ = 0;
        ++entry_;
      }
      other_ = other * p_.heads + head_;
      if (p_.by_keys || IsKept(other)) return true;
    }
    return false;
  }

  // Rows of arrays whose last axis is a head's columns.
  __device__ __forceinline__ int64_t query() const { return p_.by_keys ? other_ : own_; }
  __device__ __forceinline__ int64_t key() const { return p_.by_keys ? own_ : other_; }
  __device__ __forceinline__ int64_t position() const { return id_ * p_.heads + head_; }

  __device__ __forceinline__ Real Query(int64_t d) const {
    return Load<T>(p_.q, query() * p_.depth + d);
  }
  __device__ __forceinline__ Real Key(int64_t d) const { return Sum(p_.k, p_.edge_k, p_.depth, d); }
  __device__ __forceinline__ Real Value(int64_t d) const {
    return Sum(p_.v, p_.edge_v, p_.value_depth, d);
  }
  __device__ __forceinline__ Real G(int64_t d) const {
    return Load<T>(p_.g, query() * p_.value_depth + d);
  }

  // The leaky ReLU's, at z.
  __device__ __forceinline__ Real Slope(Real z) const {
    return z > 0 ? 1 : static_cast<Real>(p_.negative_slope);
  }
  __device__ __forceinline__ Real Weight(int64_t d) const {
    return p_.weight != nullptr ? Load<Real>(p_.weight, head_ * p_.depth + d) : 1;
  }

  // What dropout multiplies the softmax's weight by.
  __device__ __forceinline__ Real Factor() const {
    if (p_.seed == nullptr) return 1;
    const bool kept = DropoutMask(Read(p_.seed), p_.dropout).Keeps(position());
    return kept ? static_cast<Real>(p_.kept_factor) : 0;
  }

  // The whole team must ask for these two. Explicit FMAs give them the same bits in every kernel.
  __device__ __forceinline__ Real Score() const {
    const Real sum = TeamSum(p_.depth, [&](int64_t d, Real so_far) {
      const Real q = Query(d);
      const Real k = Key(d);
      return p_.additive ? std::fma(Slope(q + k) * (q + k), Weight(d), so_far)
                         : std::fma(q, k, so_far);
    });
    const Real bias =
        p_.bias != nullptr ? Load<Real>(p_.bias, p_.shared_bias ? id_ : position()) : 0;
    return std::fma(sum, p_.additive ? 1 : static_cast<Real>(p_.scale), bias);
  }
  __device__ __forceinline__ Real GDotValue() const {
    return TeamSum(p_.value_depth,
                   [&](int64_t d, Real so_far) { return std::fma(G(d), Value(d), so_far); });
  }

 private:
  __device__ __forceinline__ bool IsKept(int64_t key) const {
    return p_.key_keep == nullptr || Read(p_.key_keep + key) != 0;
  }

  __device__ __forceinline__ Real Sum(const void* of_key, const void* of_edge, int64_t depth,
                                      int64_t d) const {
    const Real x = Load<T>(of_key, key() * depth + d);
    return of_edge != nullptr ? x + Load<T>(of_edge, position() * depth + d) : x;
  }

  template <typename AddTerm>
  __device__ __forceinline__ Real TeamSum(int64_t depth, AddTerm add_term) const {
    Real sum = 0;
    Real total = 0;
    CarryCounter carry;
#pragma unroll 1
    for (int64_t d = team_.lane; d < depth; d += team_.lanes) {
      sum = add_term(d, sum);
      if (carry.Due()) Carry(sum, total);
    }
    return team_.Sum(sum + total);
  }

  const EdgeProblem& p_;
  const Team& team_;
  const int64_t own_;
  const int64_t head_;
  const int64_t first_other_;
  int64_t entry_;
  int64_t end_;
  int col_ = 0;
  int64_t other_ = 0;
  int64_t id_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_EDGES_CUH_
