// What dense attention's kernels share: the products of a block's tile of tokens with a tile of
// the other side's, through shared memory.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_TILE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_TILE_CUH_

#include "kernels/cuda/device/attention_reach.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/long_sums.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// A team of lanes has kTeamRows of the block's tokens. Each lane has every kTeamLanes-th of the
// other tokens, and of a slice's columns.
inline constexpr int kTeamLanes = 8;
inline constexpr int kTeamRows = kAttentionTile * kTeamLanes / kBlockThreads;
inline constexpr int kLanePairs = kAttentionTile / kTeamLanes;
inline constexpr int kLaneColumns = kAttentionSlice / kTeamLanes;

// The padding keeps a column's elements in different banks.
template <typename Real>
struct AttentionShared {
  using Square = Real[kAttentionTile][kAttentionTile + 1];
  Square staged[2];
  Square weights;
};

// All of a block's threads must call each function that is not const, with the same arguments but
// for their own registers.
template <typename Real>
class AttentionTile {
 public:
  // A thread's part of a matrix [own tokens, other tokens] and of one [own tokens, slice], by rows.
  using Pairs = Vector<Real, kTeamRows * kLanePairs>;
  using Columns = Vector<Real, kTeamRows * kLaneColumns>;

  __device__ __forceinline__ AttentionTile(const DenseAttentionProblem& p, int64_t block)
      : team(0, kTeamLanes), p_(p) {
    slice = block % p.slices();
    block /= p.slices();
    first_ = block % p.tiles() * kAttentionTile;
    block /= p.tiles();
    head = block % p.own.heads;
    member = block / p.own.heads;
    rows_ = Clipped(p.own.tokens - first_);
    reach = {ReachOf(p, first_).first, ReachOf(p, first_ + rows_ - 1).end};
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) seen_[i] = HasRow(i) ? ReachOf(p, Token(i)) : TokenRange();
  }

  // Of the team's rows, and of a lane's pairs in the tile of others that starts at `start`.
  __device__ __forceinline__ bool HasRow(int i) const { return Row(i) < rows_; }
  __device__ __forceinline__ int64_t Token(int i) const { return first_ + Row(i); }
  __device__ __forceinline__ int64_t Other(int64_t start, int j) const { return start + Lane(j); }

  // -inf for the pairs that take no part.
  __device__ __forceinline__ Pairs Scores(int64_t other_head, int64_t query_head, int64_t start) {
    Pairs scores = Dots(p_.own.factors, p_.other.factors, p_.depth, other_head, start);
    const int64_t first_bias = member * p_.bias_member_stride + query_head * p_.bias_head_stride;
#pragma unroll
    for (int n = 0; n < kTeamRows * kLanePairs; ++n) {
      const int i = n / kLanePairs;
      const int64_t other = Other(start, n % kLanePairs);
      Real bias = other >= seen_[i].first && other < seen_[i].end ? 0 : -INFINITY;
      if (p_.bias != nullptr && bias == 0) {
        bias = Bias(first_bias + Token(i) * p_.own.bias_stride + other * p_.other.bias_stride);
      }
      scores[n] = bias == -INFINITY ? bias : std::fma(scores[n], static_cast<Real>(p_.scale), bias);
    }
    return scores;
  }

  // The weights' gradients, g . v.
  __device__ __forceinline__ Pairs ValueDots(int64_t other_head, int64_t start) {
    return Dots(p_.own.values, p_.other.values, p_.value_depth, other_head, start);
  }

  // sums += weights x, for the slice of x's head from `col` on. A weight of -0 marks an excluded
  // pair, which adds nothing whatever x holds.
  __device__ __forceinline__ void AddProduct(const Pairs& weights, const Matrix& x, int64_t depth,
                                             int64_t other_head, int64_t start, int64_t col,
                                             Columns& sums) {
    AttentionShared<Real>& shared = SharedMemory<AttentionShared<Real>>();
    const int count = Clipped(reach.end - start);
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kTeamRows * kLanePairs; ++n) {
      shared.weights[Row(n / kLanePairs)][Lane(n % kLanePairs)] = weights[n];
    }
#pragma unroll 1
    for (int half = 0; half < 2; ++half, col += kAttentionTile) {
      Stage(x, At(x, start, other_head * depth + col), count, Clipped(depth - col), half);
    }
    __syncthreads();
    if (!HasRow(0)) return;
#pragma unroll 1
    for (int l = 0; l < count; ++l) {
      Vector<Real, kLaneColumns> row;
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) {
        row[j] = shared.staged[j / kLanePairs][l][Lane(j % kLanePairs)];
      }
#pragma unroll
      for (int i = 0; i < kTeamRows; ++i) {
        const Real weight = shared.weights[Row(i)][l];
        if (weight == 0 && std::copysign(Real{1}, weight) < 0) continue;
#pragma unroll
        for (int j = 0; j < kLaneColumns; ++j) sums[i * kLaneColumns + j] += weight * row[j];
      }
    }
  }

  // Writes a slice of contiguous y [batch, own tokens, own heads * depth].
  __device__ __forceinline__ void Store(const Columns& sums, void* y, int64_t depth, int64_t col) {
    AttentionShared<Real>& shared = SharedMemory<AttentionShared<Real>>();
    __syncthreads();
#pragma unroll
    for (int n = 0; n < kTeamRows * kLaneColumns; ++n) {
      const int j = n % kLaneColumns;
      shared.staged[j / kLanePairs][Row(n / kLaneColumns)][Lane(j % kLanePairs)] = sums[n];
    }
    __syncthreads();
    const int c = static_cast<int>(threadIdx.x % kAttentionSlice);
    if (col + c >= depth) return;
#pragma unroll 1
    for (int row = threadIdx.x / kAttentionSlice; row < rows_;
         row += kBlockThreads / kAttentionSlice) {
      StoreElement(
          y, ((member * p_.own.tokens + first_ + row) * p_.own.heads + head) * depth + col + c,
          shared.staged[c / kAttentionTile][row][c % kAttentionTile]);
    }
  }

  // In the operands' dtype.
  __device__ __forceinline__ void StoreElement(void* y, int64_t index, Real value) const {
    VisitType(p_.own.factors.dtype,
              [&](auto element) { cuda::Store<decltype(element)>(y, index, value); });
  }

  const Team team;
  int64_t member, head, slice;
  // The other tokens that any of the block's may meet.
  TokenRange reach;

 private:
  template <typename Visit>
  static __device__ __forceinline__ void VisitType(DType dtype, Visit visit) {
    if constexpr (std::is_same_v<Real, float>) {
      if (dtype == DType::kFloat16) return visit(__half());
      if (dtype == DType::kBFloat16) return visit(__nv_bfloat16());
    }
    visit(Real());
  }

  static __device__ __forceinline__ int Clipped(int64_t count) {
    return static_cast<int>(count < 0 ? 0 : count < kAttentionTile ? count : kAttentionTile);
  }

  __device__ __forceinline__ int Row(int i) const {
    return static_cast<int>(threadIdx.x) / kTeamLanes * kTeamRows + i;
  }
  __device__ __forceinline__ int Lane(int j) const { return team.lane + j * kTeamLanes; }
  __device__ __forceinline__ int64_t At(const Matrix& x, int64_t token, int64_t col) const {
    return member * x.batch_stride + token * x.row_stride + col;
  }

  __device__ __forceinline__ Real Bias(int64_t index) const {
    if (p_.bias_dtype == DType::kBool) {
      return Read(static_cast<const uint8_t*>(p_.bias) + index) != 0 ? 0 : -INFINITY;
    }
    Real bias;
    VisitType(p_.bias_dtype, [&](auto element) { bias = Load<decltype(element)>(p_.bias, index); });
    return bias;
  }

  // Copies rows x cols elements to a square, each row by one warp, and fills the rest with zeros.
  __device__ __forceinline__ void Stage(const Matrix& x, int64_t first, int rows, int cols,
                                        int square) const {
    constexpr int kWarps = kBlockThreads / kWarpLanes;
    auto& to = SharedMemory<AttentionShared<Real>>().staged[square];
    const int col = static_cast<int>(threadIdx.x % kWarpLanes);
    const void* const data = x.data;
    const int64_t stride = x.row_stride;
    VisitType(x.dtype, [&](auto element) {
#pragma unroll 2
      for (int row = threadIdx.x / kWarpLanes; row < kAttentionTile; row += kWarps) {
        to[row][col] = row < rows && col < cols
                           ? Load<decltype(element)>(data, first + row * stride + col)
                           : 0;
      }
    });
  }

  // Either side adds the terms in the same order, so all passes get the same scores.
  __device__ __forceinline__ Pairs Dots(const Matrix& own, const Matrix& other, int64_t depth,
                                        int64_t other_head, int64_t start) {
    const AttentionShared<Real>& shared = SharedMemory<AttentionShared<Real>>();
    Pairs sums = {};
    Pairs totals = {};
    CarryCounter carry;
#pragma unroll 1
    for (int64_t col = 0; col < depth; col += kAttentionTile) {
      const int cols = Clipped(depth - col);
      __syncthreads();
      Stage(own, At(own, first_, head * depth + col), rows_, cols, 0);
      Stage(other, At(other, start, other_head * depth + col), Clipped(reach.end - start), cols, 1);
      __syncthreads();
#pragma unroll 1
      for (int l = HasRow(0) ? 0 : cols; l < cols; ++l) {
#pragma unroll
        for (int n = 0; n < kTeamRows * kLanePairs; ++n) {
          sums[n] = std::fma(shared.staged[0][Row(n / kLanePairs)][l],
                             shared.staged[1][Lane(n % kLanePairs)][l], sums[n]);
        }
      }
      if (carry.Due()) Carry(sums, totals);
    }
    AddTotals(sums, totals);
    return sums;
  }

  const DenseAttentionProblem& p_;
  int64_t first_;
  int rows_;
  TokenRange seen_[kTeamRows];
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_TILE_CUH_
