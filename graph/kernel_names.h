// The names of kernels/ that a graph is written in.

#ifndef MATLANE_GRAPH_KERNEL_NAMES_H_
#define MATLANE_GRAPH_KERNEL_NAMES_H_

#include "kernels/backend.h"

namespace matlane::graph {

using kernels::Attention, kernels::AttentionGrad, kernels::BackwardPass, kernels::DenseAttention,
    kernels::DenseAttentionGrad, kernels::Dropout, kernels::Gather, kernels::Gemm,
    kernels::GemmGroup, kernels::LayerNorm, kernels::Map, kernels::Reduce, kernels::Sddmm,
    kernels::Softmax, kernels::SoftmaxGrad, kernels::Spgemm, kernels::Spmm, kernels::Step;
using kernels::Backend, kernels::DeviceInfo, kernels::Work;
using kernels::Chain, kernels::Extents, kernels::Link, kernels::MapFunction, kernels::MatrixView,
    kernels::MutableMatrixView, kernels::MutableStridedView, kernels::Pattern, kernels::Segments,
    kernels::StridedView;
using kernels::InputRef, kernels::OutputRef, kernels::ValueId;

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_KERNEL_NAMES_H_
