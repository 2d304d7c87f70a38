#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_WALK_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_WALK_CUH_

#include "kernels/cuda/device/attention_reach.cuh"
#include "kernels/cuda/device/tiles/softmax.cuh"

namespace matlane::kernels::cuda {

// A block's tokens in dense attention, and the tiles of others that they meet.
template <typename T>
class DenseWalk {
 public:
  __device__ __forceinline__ DenseWalk(const DenseAttentionProblem& p, int64_t block) : p_(p) {
    const int64_t windows = CeilDiv(p.own.tokens, kOwnTokens);
    const int64_t sequence = block / windows;
    first = (block - sequence * windows) * kOwnTokens;
    member = sequence / p.own.heads;
    head = sequence - member * p.own.heads;
    count = UpTo(kOwnTokens, p.own.tokens - first);
    // One loop, for the code's size: the lane's two rows, and the block's first and last.
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      const int token = i < 2 ? OwnToken(i) : (i - 2) * (count - 1);
      const TokenRange reach = token < count ? ReachOf(p, first + token) : TokenRange();
      const Range range = {static_cast<int>(reach.first), static_cast<int>(reach.end)};
      if (i == 0) seen_[0] = range;
      if (i == 1) seen_[1] = range;
      if (i == 2) reach_.first = range.first;
      if (i == 3) reach_.end = range.end;
    }
  }

  __device__ __forceinline__ void ReachAll() { reach_ = {0, static_cast<int>(p_.other.tokens)}; }
  __device__ __forceinline__ int tiles() const {
    return Start(0) < reach_.end ? (reach_.end - Start(0) - 1) / kTileTokens + 1 : 0;
  }
  // A tile's first token.
  __device__ __forceinline__ int Start(int tile) const { return reach_.first + tile * kTileTokens; }

  __device__ __forceinline__ void Fetch(int tile, int64_t other_head, AttentionStage& stage) const {
    const int token = Start(tile) + TokenPanel::ThreadLine();
    stage.factors.Fill({p_.other.factors, member, other_head, p_.depth}, token, token < reach_.end);
    stage.values.Fill({p_.other.values, member, other_head, p_.value_depth}, token,
                      token < reach_.end);
  }

  // Before the bias.
  __device__ __forceinline__ PairMasks Masks(int tile) const {
    const auto below = [&](int token) {
      return static_cast<uint32_t>((uint64_t{1} << UpTo(kTileTokens, token - Start(tile))) - 1);
    };
    return {{below(seen_[0].end) & ~below(seen_[0].first),
             below(seen_[1].end) & ~below(seen_[1].first)}};
  }

  // Turns dot products into scores, with -inf for the pairs that take no part.
  __device__ __forceinline__ void Score(int tile, int64_t query_head, const PairMasks& masks,
                                        Pairs& dots) const {
    const auto scale = static_cast<float>(p_.scale);
    if (p_.bias == nullptr) {
      ForEachPair([&](int row, int i) { dots(row, i) *= scale; });
    } else {
      const Pairs bias = Bias(tile, query_head, masks);
      ForEachPair([&](int row, int i) {
        const float score = std::fma(dots(row, i), scale, bias(row, i));
        dots(row, i) = bias(row, i) == -INFINITY ? -INFINITY : score;
      });
    }
    Exclude(masks, dots);
  }

  // Of this lane's pairs alone.
  static __device__ __forceinline__ PairMasks TakingPart(const Pairs& scores) {
    PairMasks masks = {};
    ForEachPair([&](int row, int i) {
      masks.bits[row] |= scores(row, i) == -INFINITY ? 0 : 1U << (i / 2 * 8 + i % 2);
    });
    return {{masks.bits[0] << LaneColumn(), masks.bits[1] << LaneColumn()}};
  }

  // To contiguous y [batch, own tokens, own heads * depth].
  __device__ __forceinline__ void Store(const WeightedSums<T>& sums, const RowValues& factors,
                                        void* y, int depth) const {
    sums.Store(factors, y, ((member * p_.own.tokens + first) * p_.own.heads + head) * depth,
               p_.own.heads * depth, count, depth);
  }

  int64_t member, head;
  // The block's tokens.
  int64_t first;
  int count;

 private:
  struct Range {
    int first, end;
  };

  __device__ __forceinline__ Pairs Bias(int tile, int64_t query_head,
                                        const PairMasks& masks) const {
    const auto own_stride = static_cast<uint32_t>(p_.own.bias_stride);
    const auto other_stride = static_cast<uint32_t>(p_.other.bias_stride);
    const int64_t corner = member * p_.bias_member_stride + query_head * p_.bias_head_stride +
                           first * own_stride + int64_t{Start(tile)} * other_stride;
    // A pair outside the masks, which may not exist, reads the corner.
    Vector<uint32_t, Pairs::kCount> offsets[2];
    ForEachPair([&](int row, int i) {
      const uint32_t offset = OwnToken(row) * own_stride + Pairs::Column(i) * other_stride;
      offsets[row][i] = masks.Has(row, i) ? offset : 0;
    });
    Pairs bias;
    const auto read = [&](auto element, auto widen) {
      const auto* at = static_cast<const decltype(element)*>(p_.bias) + corner;
      ForEachPair([&](int row, int i) { bias(row, i) = widen(Read(at + offsets[row][i])); });
    };
    if (p_.bias_dtype == DType::kBool) {
      read(uint8_t{}, [](uint8_t keep) { return keep != 0 ? 0 : -INFINITY; });
    } else if (p_.bias_dtype == DType::kFloat32) {
      read(float{}, [](float x) { return x; });
    } else {
      read(uint16_t{}, [](uint16_t bits) { return Unpack<T, 1>(bits)[0]; });
    }
    return bias;
  }

  const DenseAttentionProblem& p_;
  Range reach_ = {};
  Range seen_[2] = {};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_WALK_CUH_
