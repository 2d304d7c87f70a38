#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_ATTENTION_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_ATTENTION_CUH_

#include "kernels/cuda/device/lean/warp_team.cuh"
#include "kernels/cuda/device/running_softmax.cuh"
#include "kernels/random.h"

namespace matlane::kernels::cuda {

// Scores, softmax and the weighted sum in one pass. A team takes a strand, and keeps its query in
// registers. Only an edge's owner finds its bias, its exponential and its dropout.
template <typename T>
class AttentionLeanKernel {
 public:
  // 96 registers.
  static constexpr int kResidentBlocks = 5;

  static __device__ __forceinline__ void Run(const LeanAttentionProblem& problem, int64_t block) {
    AttentionLeanKernel kernel(problem, block);
#pragma unroll 1
    for (int first = 0; AnyLane(first < kernel.strand_.length); first += kQuad)
      kernel.AddEdges(first);
    kernel.Finish();
  }

 private:
  static constexpr int N = kVectorSize<T>;
  using Values = Vector<float, N>;

  __device__ __forceinline__ AttentionLeanKernel(const LeanAttentionProblem& p, int64_t block)
      : p_(p), team_(block, p.lanes), strand_(p.rows, team_.index) {
    const Divisor::Result member = p.heads.Divide(strand_.member);
    head_ = member.remainder;
    first_key_ = member.quotient * p.keys;
    query_ = (member.quotient * p.rows.member_rows.value() + strand_.row) * p.heads.value() + head_;
    if (p.depth == 1) q_[0][0] = Load<T>(p.q, query_);
#pragma unroll
    for (int v = 0; v < kVectorsPerLane<T>; ++v) {
      if (Column(v) + N > p.depth) continue;
      q_[v] = LoadVector<T, N>(p.q, int64_t{query_} * p.depth + Column(v));
    }
  }

  // Of this lane's vector `v`.
  __device__ __forceinline__ int Column(int v) const { return (team_.lane + v * team_.lanes) * N; }

  // The strand's edges from `first` on.
  __device__ __forceinline__ void AddEdges(int first) {
    const int entry = strand_.begin + first + team_.own();
    const int key = first + team_.own() < strand_.length ? KeyRow(entry) : -1;
    const Vector<int, kQuad> keys = team_.FromOwners(key);
    float score = p_.depth == 1 ? ScalarScore(key) : team_.OwnSum(ScoreParts(keys));
    float factor = 1;
    if (key >= 0) {
      any_key_ = true;
      score = std::fma(score, p_.scale, p_.bias != nullptr ? Bias(entry) : 0);
      if (p_.seed != nullptr) factor = DropoutFactor(entry);
    } else {
      score = -INFINITY;
    }
    const float pair = std::fmax(score, Exchange(score, 1));
    const float shrink = softmax_.Raise(std::fmax(pair, Exchange(pair, 2)));
    const float weight = softmax_.Weight(score);
    softmax_.sum += weight;
    const Vector<float, kQuad> weights = team_.FromOwners(weight * factor);
#pragma unroll
    for (int v = 0; v < kVectorsPerLane<T>; ++v) {
      if (Column(v) >= p_.value_depth) continue;
#pragma unroll
      for (int j = 0; j < N; ++j) sums_[v][j] *= shrink;
      AddRows<T>(
          Opaque(static_cast<const T*>(p_.v) + Column(v)), p_.value_depth * sizeof(T), keys,
          [&](int i) { return keys[i] >= 0; }, weights, sums_[v]);
    }
  }

  // The row of k and v that an entry names, or -1 if its key is excluded.
  __device__ __forceinline__ int KeyRow(int entry) const {
    const uint32_t key = first_key_ + Read(p_.rows.columns + entry);
    if (p_.key_keep != nullptr && Read(p_.key_keep + key) == 0) return -1;
    return static_cast<int>(key * p_.heads.value() + head_);
  }

  __device__ __forceinline__ float LeakyRelu(float z) const {
    return z > 0 ? z : p_.negative_slope * z;
  }

  __device__ __forceinline__ float ScalarScore(int key) const {
    const float k = key >= 0 ? Load<T>(p_.k, key) : 0;
    if (!p_.additive) return q_[0][0] * k;
    return LeakyRelu(q_[0][0] + k) * (p_.weight != nullptr ? Read(p_.weight + head_) : 1);
  }

  // This lane's terms of each score. Those of a negative key mean nothing.
  __device__ __forceinline__ Vector<float, kQuad> ScoreParts(const Vector<int, kQuad>& keys) const {
    Vector<float, kQuad> parts = {};
#pragma unroll
    for (int v = 0; v < kVectorsPerLane<T>; ++v) {
      if (Column(v) >= p_.depth) continue;
      const T* first = Opaque(static_cast<const T*>(p_.k) + Column(v));
      uint4 packed[kQuad];
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        packed[i] = ReadRow(first, std::max(keys[i], 0), p_.depth * sizeof(T));
      }
      const auto add_terms = [&](auto add_term) {
#pragma unroll
        for (int i = 0; i < kQuad; ++i) {
          const Values k = Unpack<T, N>(packed[i]);
#pragma unroll
          for (int j = 0; j < N; ++j) parts[i] = add_term(j, k[j], parts[i]);
        }
      };
      if (p_.additive) {
        const Values weights = ScoreWeights(Column(v));
        add_terms([&](int j, float k, float sum) {
          return std::fma(LeakyRelu(q_[v][j] + k), weights[j], sum);
        });
      } else {
        add_terms([&](int j, float k, float sum) { return std::fma(q_[v][j], k, sum); });
      }
    }
    return parts;
  }

  __device__ __forceinline__ Values ScoreWeights(int column) const {
    constexpr int kFloats = kVectorSize<float>;
    Values weights;
#pragma unroll
    for (int first = 0; first < N; first += kFloats) {
      Vector<float, kFloats> some = {1, 1, 1, 1};
      if (p_.weight != nullptr) {
        some = LoadVector<float, kFloats>(p_.weight, int64_t{head_} * p_.depth + column + first);
      }
#pragma unroll
      for (int j = 0; j < kFloats; ++j) weights[first + j] = some[j];
    }
    return weights;
  }

  __device__ __forceinline__ int64_t EdgeOf(int entry) const {
    return p_.edge_ids != nullptr ? Read(p_.edge_ids + entry) : entry;
  }

  __device__ __forceinline__ int64_t PositionOf(int64_t edge) const {
    return edge * p_.heads.value() + head_;
  }

  __device__ __forceinline__ float Bias(int entry) const {
    const int64_t edge = EdgeOf(entry);
    return Read(p_.bias + (p_.shared_bias ? edge : PositionOf(edge)));
  }

  __device__ __forceinline__ float DropoutFactor(int entry) const {
    const DropoutMask mask(Read(p_.seed), p_.dropout);
    return mask.Keeps(PositionOf(EdgeOf(entry))) ? p_.kept_factor : 0;
  }

  __device__ __forceinline__ void Finish() {
    int any_key = any_key_ ? 1 : 0;
#pragma unroll
    for (int step = 1; step < kQuad; step *= 2) {
      softmax_.sum += Exchange(softmax_.sum, step);
      any_key |= Exchange(any_key, step);
    }
    if (strand_.idle) return;
    const int width = p_.value_depth;
    float* partial = strand_.is_piece
                         ? p_.partials + int64_t{team_.index} * (width + kAttentionStatistics)
                         : nullptr;
    if (strand_.is_piece && team_.lane == 0) softmax_.StoreWith(any_key, partial + width, 0);
    const float reciprocal = any_key != 0 ? 1 / softmax_.sum : 0;
#pragma unroll
    for (int v = 0; v < kVectorsPerLane<T>; ++v) {
      if (Column(v) >= width) continue;
      if (strand_.is_piece) {
#pragma unroll
        for (int j = 0; j < N; ++j) partial[Column(v) + j] = sums_[v][j];
      } else {
#pragma unroll
        for (int j = 0; j < N; ++j) sums_[v][j] *= reciprocal;
        StoreVector<T, N>(p_.y, int64_t{query_} * width + Column(v), sums_[v]);
      }
    }
  }

  const LeanAttentionProblem& p_;
  const QuadTeam team_;
  const LeanStrand strand_;
  uint32_t head_;
  // The batch member's first token among the keys, and the row of q and y.
  uint32_t first_key_;
  uint32_t query_;
  Values q_[kVectorsPerLane<T>] = {};
  // Until Finish, its sum and any_key_ cover only the edges that this lane owns.
  RunningSoftmax<float> softmax_;
  bool any_key_ = false;
  Values sums_[kVectorsPerLane<T>] = {};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_ATTENTION_CUH_
