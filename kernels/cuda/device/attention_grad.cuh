#ifndef MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_GRAD_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_GRAD_CUH_

#include "kernels/cuda/device/edges.cuh"

namespace matlane::kernels::cuda {

// The row of dweight_parts to which a strand's edges add.
__device__ __forceinline__ int64_t PartRow(const EdgeProblem& p, const Strand& strand) {
  return strand.row / p.rows_per_part * p.heads + strand.member;
}

// Either backward pass, once the statistics are known. A team takes one slice of the columns of a
// piece, or of all the uncut rows of a part in turn.
template <typename T>
struct AttentionGradKernel {
  using Real = Accumulator<T>;

  // A lane's columns of one sum.
  struct Sums {
    __device__ __forceinline__ Real operator[](int j) const { return parts[j] + totals[j]; }

    template <typename Stored>
    __device__ __forceinline__ void StoreAt(void* data, int64_t start, int64_t width,
                                            const LaneColumns& cols) const {
#pragma unroll
      for (int j = 0; j < kColumnsPerLane; ++j) {
        if (cols[j] < width) Store<Stored>(data, start + cols[j], (*this)[j]);
      }
    }

    Vector<Real, kColumnsPerLane> parts = {};
    Vector<Real, kColumnsPerLane> totals = {};
  };

  static __device__ __forceinline__ void Run(const EdgeProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    int64_t index = team.index / p.slices;
    if (index >= p.gradient_strands()) return;
    const LaneColumns cols(p, team);
    const int64_t stride = p.rows.strands_per_unit();
    int rows = 1;
    if (const int64_t uncut = index - p.rows.piece_strands(); uncut >= 0) {
      const int64_t first_row = uncut / stride * p.rows_per_part;
      index = p.rows.piece_strands() + first_row * stride + uncut % stride;
      rows = static_cast<int>(std::min(p.rows_per_part, p.rows.partition.rows - first_row));
    }

    Sums second;
    CarryCounter carry;
    for (; rows > 0; --rows, index += stride) {
      const Strand strand(p.rows, index);
      Sums first;
      for (Edge<T> edge(p, team, strand); !strand.unit.idle && edge.Next();) {
        Add(p, edge, cols, first, second);
        if (!carry.Due()) continue;
        Carry(first.parts, first.totals);
        Carry(second.parts, second.totals);
      }
      if (strand.unit.is_piece) {
        const int64_t start = index * (p.first_width + p.second_width);
        first.template StoreAt<Real>(p.partials, start, p.first_width, cols);
        second.template StoreAt<Real>(p.partials, start + p.first_width, p.second_width, cols);
        return;
      }
      // The merge replaces the zeros that a cut row gets here.
      const int64_t row = OwnRow(p, strand);
      first.template StoreAt<T>(p.first, row * p.first_width, p.first_width, cols);
      if (p.by_keys) {
        second.template StoreAt<T>(p.second, row * p.second_width, p.second_width, cols);
      } else if (rows == 1) {
        second.template StoreAt<Real>(p.second, PartRow(p, strand) * p.second_width, p.second_width,
                                      cols);
      }
    }
  }

  // Adds an edge to the sums, and stores the gradients of its own operands.
  static __device__ __forceinline__ void Add(const EdgeProblem& p, const Edge<T>& edge,
                                             const LaneColumns& cols, Sums& first, Sums& second) {
    const int64_t known = edge.query() * kAttentionStatistics;
    const Real weight = std::exp(edge.Score() - Load<Real>(p.statistics, known)) /
                        Load<Real>(p.statistics, known + 1);
    const Real factor = edge.Factor();
    const Real dscore = weight * (factor * edge.GDotValue() - Load<Real>(p.statistics, known + 2));
    if (p.dbias != nullptr && cols[0] == 0) Store<Real>(p.dbias, edge.position(), dscore);
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      const int64_t d = cols[j];
      if (d < p.depth) {
        const Real q = edge.Query(d);
        const Real k = edge.Key(d);
        const Real shared = dscore * (p.additive ? edge.Slope(q + k) : static_cast<Real>(p.scale));
        const Real dkey = shared * (p.additive ? edge.Weight(d) : q);
        first.parts[j] += p.by_keys || p.additive ? dkey : shared * k;
        if (!p.by_keys) second.parts[j] += shared * (q + k);
        if (p.dedge_k != nullptr) Store<T>(p.dedge_k, edge.position() * p.depth + d, dkey);
      }
      if (d < p.value_depth) {
        const Real dvalue = weight * factor * edge.G(d);
        if (p.by_keys) second.parts[j] += dvalue;
        if (p.dedge_v != nullptr) Store<T>(p.dedge_v, edge.position() * p.value_depth + d, dvalue);
      }
    }
  }
};

// A thread per piece strand and column of the two sums. Those of the first piece of a row, or of a
// part, add up its pieces in order.
template <typename T>
struct AttentionGradMergeKernel {
  using Real = Accumulator<T>;

  static __device__ __forceinline__ void Run(const EdgeProblem& p, int64_t block) {
    const int64_t width = p.first_width + p.second_width;
    const int64_t index = ThreadIndex(block) / width;
    const int64_t col = ThreadIndex(block) % width;
    if (index >= p.rows.piece_strands()) return;
    const Partition& partition = p.rows.partition;
    const int64_t rows = col < p.first_width ? 1 : p.rows_per_part;
    const auto group_of = [&](int64_t piece) { return Read(&partition.pieces[piece].row) / rows; };
    int64_t piece = index / p.rows.strands_per_unit();
    const int64_t group = group_of(piece);
    if (piece > 0 && group_of(piece - 1) == group) return;

    Real sum = 0;
    Real total = 0;
    for (int64_t at = ThreadIndex(block); piece < partition.piece_count && group_of(piece) == group;
         ++piece, at += p.rows.strands_per_unit() * width) {
      sum += Load<Real>(p.partials, at);
      Carry(sum, total);
    }
    const Strand strand(p.rows, index);
    const int64_t second_col = col - p.first_width;
    if (second_col < 0) {
      Store<T>(p.first, OwnRow(p, strand) * p.first_width + col, total + sum);
    } else if (p.by_keys) {
      Store<T>(p.second, OwnRow(p, strand) * p.second_width + second_col, total + sum);
    } else {
      static_cast<Real*>(p.second)[PartRow(p, strand) * p.second_width + second_col] += total + sum;
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_GRAD_CUH_
