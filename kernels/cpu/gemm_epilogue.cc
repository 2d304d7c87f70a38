#include "kernels/cpu/gemm_epilogue.h"

#include <algorithm>

#include "kernels/cpu/simd/elementwise.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

// Each stage is a pass of its own, over a part small enough to stay in the L1 cache.
constexpr int64_t kPartCols = 512;
constexpr int64_t kPartElements = 4096;

// Calls finish(part, its sums).
template <typename T, typename FinishPart>
void ForEachPart(const Region& region, Rows<T> sums, FinishPart finish) {
  for (int64_t j = 0; j < region.cols; j += kPartCols) {
    const int64_t cols = std::min(kPartCols, region.cols - j);
    const int64_t step = kPartElements / cols;
    for (int64_t i = 0; i < region.rows; i += step) {
      finish(Region{region.member, region.row + i, region.col + j, std::min(step, region.rows - i),
                    cols},
             sums.From(i, j));
    }
  }
}

template <typename T>
void FinishPart(const GemmGroup& g, const Region& part, Rows<T> sums) {
  const ElementwiseKernels<T>& kernels = Elementwise<T>();
  T buffer[kPartCols];
  const auto apply = [&](MapFunction function, const VectorView& per_column) {
    const T* operand = per_column.data == nullptr
                           ? nullptr
                           : ReadAs(Source{per_column.data, per_column.dtype}.From(0, part.col),
                                    part.cols, buffer);
    kernels.map(function, 0, sums, {operand, 0}, part.rows, part.cols, sums);
  };
  if (g.scale.data != nullptr) apply(MapFunction::kMultiply, g.scale);
  if (g.beta != 0) {
    for (int64_t i = 0; i < part.rows; ++i) {
      const T* c = ReadRow(g.c, part.member, part.row + i, part.col, part.cols, buffer);
      kernels.scale_add(g.alpha, sums[i], g.beta, c, part.cols, sums[i]);
    }
  } else if (g.alpha != 1) {
    kernels.map(MapFunction::kScale, g.alpha, sums, {}, part.rows, part.cols, sums);
  }
  if (g.bias.data != nullptr) apply(MapFunction::kAdd, g.bias);
  if (g.activation != Activation::kNone) apply(FunctionOf(g.activation), {});
  ApplyChain(g.chain, part, sums);
  const Sink y = ResultAt(g, part);
  if (y.data != sums.data) Converters<T>().narrow(sums, part.rows, part.cols, y);
}

template <typename T>
void FinishFloats(const GemmGroup& g, const Region& region, Rows<T> sums) {
  if (!ChangesSums(g) && ResultAt(g, region).data == sums.data) return;
  ForEachPart(region, sums, [&](const Region& part, Rows<T> at) { FinishPart(g, part, at); });
}

void FinishIntegers(const GemmGroup& g, const Region& region, Rows<int32_t> sums) {
  const Rows<int32_t> y = {static_cast<int32_t*>(ResultAt(g, region).data), g.y.row_stride};
  if (!ChangesSums(g) && y.data == sums.data) return;
  const auto* c = static_cast<const uint32_t*>(g.c.data);
  const auto* bias = static_cast<const uint32_t*>(g.bias.data);
  const int32_t floor = g.activation == Activation::kRelu ? 0 : INT32_MIN;
  for (int64_t i = 0; i < region.rows; ++i) {
    for (int64_t j = 0; j < region.cols; ++j) {
      auto sum = static_cast<uint32_t>(sums[i][j]);
      if (g.beta != 0) sum += c[g.c.Index(region.member, region.row + i, region.col + j)];
      if (bias != nullptr) sum += bias[region.col + j];
      y[i][j] = std::max(static_cast<int32_t>(sum), floor);
    }
  }
}

}  // namespace

void Finish(const GemmGroup& group, const Region& region, Rows<double> sums) {
  FinishFloats(group, region, sums);
}

void Finish(const GemmGroup& group, const Region& region, Rows<float> sums) {
  FinishFloats(group, region, sums);
}

void Finish(const GemmGroup& group, const Region& region, Rows<int32_t> sums) {
  if (group.y.dtype == DType::kInt32) return FinishIntegers(group, region, sums);
  ForEachPart(region, sums, [&](const Region& part, Rows<int32_t> at) {
    float floats[kPartElements];
    Converters<float>().widen({at.data, DType::kInt32, at.stride}, part.rows, part.cols, 0,
                              {floats, part.cols});
    FinishPart<float>(group, part, {floats, part.cols});
  });
}

}  // namespace matlane::kernels::cpu
