// The frame of the kernels that reduce each group of a SegmentProblem. A Rule supplies:
//   State             what the reduction keeps; it starts as State{}
//   kPadding          an x that changes no state, when g is 0
//   kReadsG           whether there is a second input
//   Add(state, x, g)  takes in a vector of entries
//   Merge(state, other), MergeLanes(team, state)
//   Result(state, x, g)

#ifndef MATLANE_KERNELS_CUDA_DEVICE_SEGMENTS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SEGMENTS_CUH_

#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// A team per unit and column. Its lanes take the aligned vectors that cover the unit, so only the
// vectors at its two ends are moved an element at a time.
template <typename T, typename Rule>
struct SegmentKernel {
  static constexpr int N = kVectorSize<T>;
  using Values = Vector<Accumulator<T>, N>;
  using State = typename Rule::State;
  using Phase = SegmentProblem::Phase;
  static_assert(sizeof(State) <= kSegmentStateBytes);

  static __device__ __forceinline__ void Run(const SegmentProblem& problem, int64_t block) {
    const SegmentProblem p = problem;
    const Team team(block, p.lanes);
    if (team.index >= p.teams()) return;
    const Group group = {p, Unit(p.partition, team.index / p.width), team.index % p.width};
    const Unit& unit = group.unit;
    if (unit.idle || (p.phase == Phase::kMerge && unit.piece != 0)) return;
    auto* states = static_cast<State*>(p.states);
    const int64_t first = (unit.begin / N + team.lane) * N;

    State state = {};
    if (p.phase == Phase::kReduce) {
      for (int64_t entry = first; entry < unit.end; entry += team.lanes * N) {
        Rule::Add(state, group.X(entry), group.G(entry));
      }
      Rule::MergeLanes(team, state);
    } else if (p.phase == Phase::kMerge) {
      const int64_t pieces = CeilDiv(unit.row_length, p.partition.piece_length);
      // In two levels, so that no running sum takes very many terms.
      constexpr int kPiecesPerPart = 256;
      for (int64_t i = team.lane; i < pieces;) {
        State part = {};
        for (int n = 0; n < kPiecesPerPart && i < pieces; ++n, i += team.lanes) {
          Rule::Merge(part, states[team.index + i * p.width]);
        }
        Rule::Merge(state, part);
      }
      Rule::MergeLanes(team, state);
    } else {
      state = states[team.index - unit.piece * p.width];
    }

    if (unit.is_piece && p.phase != Phase::kFinish) {
      if (team.lane == 0) states[team.index] = state;
    } else {
      for (int64_t entry = first; entry < unit.end; entry += team.lanes * N) {
        group.Write(entry, Rule::Result(state, group.X(entry), group.G(entry)));
      }
    }
  }

  // One column of a unit, moved N entries at a time.
  struct Group {
    __device__ __forceinline__ Values X(int64_t entry) const {
      return Fetch(p.x, entry, Rule::kPadding);
    }

    __device__ __forceinline__ Values G(int64_t entry) const {
      return Rule::kReadsG ? Fetch(p.g, entry, 0) : Values{};
    }

    __device__ __forceinline__ Values Fetch(const void* data, int64_t entry, float padding) const {
      if (HasVector(entry)) return LoadVector<T, N>(data, entry);
      Values values;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        values[i] = Has(entry + i) ? Load<T>(data, (entry + i) * p.width + column) : padding;
      }
      return values;
    }

    __device__ __forceinline__ void Write(int64_t entry, const Values& values) const {
      if (HasVector(entry)) return StoreVector<T, N>(p.y, entry, values);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (Has(entry + i)) Store<T>(p.y, (entry + i) * p.width + column, values[i]);
      }
    }

    __device__ __forceinline__ bool Has(int64_t entry) const {
      return entry >= unit.begin && entry < unit.end;
    }

    __device__ __forceinline__ bool HasVector(int64_t entry) const {
      return p.vectorized && entry >= unit.begin && entry + N <= unit.end;
    }

    const SegmentProblem& p;
    Unit unit;
    int64_t column;
  };
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SEGMENTS_CUH_
