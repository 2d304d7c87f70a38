// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// Every operator's gradient. A rule gets the arguments of a call that has been checked, and gives
// `backward` the gradients of the operands that affect the result.

#ifndef MATLANE_GRAPH_GRADIENTS_RULES_H_
#define MATLANE_GRAPH_GRADIENTS_RULES_H_

#include <cstdint>
#include <vector>

#include "graph/gradients/backward.h"
#include "graph/ops/map.h"
#include "matlane/options.h"

namespace matlane::graph {

void DifferentiateMap(Backward& backward, MapFunction function, const Tensor& a,
                      const MapOptions& options);

void DifferentiateGemm(Backward& backward, const Tensor& a, const Tensor& b,
                       const GemmOptions& options);
void DifferentiateStridedBatchMatmul(Backward& backward, const Tensor& a, const Tensor& b,
                                     const StridedBatchMatmulOptions& options);
void DifferentiateMaskedMatmul(Backward& backward, const Tensor& x, const Tensor& y,
                               const Tensor& mask, const MaskedMatmulOptions& options);
void DifferentiateSoftmax(Backward& backward, const Tensor& x, int64_t axis);
void DifferentiateSparseMatmul(Backward& backward, const Tensor& a, const Tensor& b,
                               const SparseMatmulOptions& options);
void DifferentiateSparseAttention(Backward& backward, const Tensor& q, const Tensor& k,
                                  const Tensor& v, const Tensor& mask,
                                  const SparseAttentionOptions& options);
void DifferentiateSparseCompressedTensor(Backward& backward, const Tensor& compressed_indices,
                                         const Tensor& plain_indices, const Tensor& values,
                                         const SparseCompressedTensorOptions& options);
void DifferentiateSparseCooTensor(Backward& backward, const Tensor& indices, const Tensor& values,
                                  const SparseCooTensorOptions& options);
void DifferentiateConvert(Backward& backward, const Tensor& x, const ConvertOptions& options);
void DifferentiateLayerNorm(Backward& backward, const Tensor& x, const LayerNormOptions& options);
void DifferentiateReshape(Backward& backward, const Tensor& x, const std::vector<int64_t>& shape);
void DifferentiateValues(Backward& backward, const Tensor& x);
void DifferentiateWithValues(Backward& backward, const Tensor& x, const Tensor& values);
void DifferentiatePermuteDims(Backward& backward, const Tensor& x,
                              const std::vector<int64_t>& axes);
void DifferentiateSlice(Backward& backward, const Tensor& x, const SliceOptions& options);
void DifferentiateConcat(Backward& backward, const std::vector<Tensor>& tensors, int64_t axis);
void DifferentiateBroadcastTo(Backward& backward, const Tensor& x,
                              const std::vector<int64_t>& shape);
void DifferentiateTake(Backward& backward, const Tensor& x, const Tensor& indices, int64_t axis);
void DifferentiateSum(Backward& backward, const Tensor& x, const SumOptions& options);
void DifferentiateMean(Backward& backward, const Tensor& x, const MeanOptions& options);
void DifferentiateMax(Backward& backward, const Tensor& x, const MaxOptions& options);
void DifferentiateMin(Backward& backward, const Tensor& x, const MinOptions& options);
void DifferentiateTopK(Backward& backward, const Tensor& x, const TopKOptions& options);
void DifferentiateRmsNorm(Backward& backward, const Tensor& x, const RmsNormOptions& options);
void DifferentiateLogSoftmax(Backward& backward, const Tensor& x, int64_t axis);
void DifferentiateDropout(Backward& backward, const Tensor& x, const DropoutOptions& options);
void DifferentiateAttention(Backward& backward, const Tensor& q, const Tensor& k, const Tensor& v,
                            const AttentionOptions& options);
void DifferentiateGraphAttention(Backward& backward, const Tensor& q, const Tensor& k,
                                 const Tensor& v, const Tensor& edges,
                                 const GraphAttentionOptions& options);
void DifferentiateSegmentReduce(Backward& backward, const Tensor& x, const Tensor& index,
                                const SegmentReduceOptions& options);
void DifferentiateEliminateZeros(Backward& backward, const Tensor& x);
void DifferentiateStopGradient(Backward& backward, const Tensor& x);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRADIENTS_RULES_H_
