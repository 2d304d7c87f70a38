// The primitives: all that a backend implements. graph/ops lowers every operator to them, and
// kernels/reference spells out what each computes.
//
// They share these rules:
// - Arguments are valid. Strides count elements. Refs are aligned to one element, no more.
// - A primitive has at least one output element, and writes all of them without reading them.
//   Outputs overlap no input. An input may be empty, and its Ref may then be absent.
// - float64 is computed in float64 and the other floats in float32, rounding once on the way out.
// - With beta == 0, c is not read. Otherwise NaN and infinity follow IEEE 754, alpha == 0 included.

#ifndef MATLANE_KERNELS_PRIMITIVES_H_
#define MATLANE_KERNELS_PRIMITIVES_H_

#include <array>
#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "kernels/map_functions.h"
#include "kernels/pattern.h"
#include "kernels/ref.h"
#include "matlane/activation.h"
#include "matlane/dtype.h"
#include "tensor/sizes.h"

namespace matlane::kernels {

// Element (i, j) of member p is at p * batch_stride + i * row_stride + j * col_stride. Strides are
// not negative; 0 broadcasts, and an input's rows may overlap.
template <typename Void>
struct BasicMatrixView {
  Ref<Void> data;
  DType dtype = DType::kFloat32;
  int64_t row_stride = 0;
  int64_t col_stride = 1;
  int64_t batch_stride = 0;

  int64_t Index(int64_t member, int64_t row, int64_t col) const {
    return member * batch_stride + row * row_stride + col * col_stride;
  }
};
using MatrixView = BasicMatrixView<const void>;
using MutableMatrixView = BasicMatrixView<void>;

// Contiguous elements. Absent if `data` is.
struct VectorView {
  InputRef data;
  DType dtype = DType::kFloat32;
};

// x = function(x, operand, parameter). A chain applies its links in turn to each element, all in
// float64 or all in float32. Its operands are float64 in the first case, and any other float in the
// second. A product whose y is a half type starts its chain, if any, by rounding to that.
template <typename View>
struct Link {
  MapFunction function = MapFunction::kScale;
  double parameter = 0;
  // Only for a binary function.
  View operand;
};
template <typename View>
using Chain = std::vector<Link<View>>;
inline constexpr int kMaxLinks = 16;

// `count` products of one shape:
//   y = chain(activation(alpha * scale[j] * (a - offset_a)(b - offset_b) + beta * c + bias[j]))
// a is m x k and b is k x n; each has a row or column stride of 1. y has a column stride of 1.
//
// y's dtype picks the arithmetic:
//   float64      everything is float64.
//   other float  a and b are one float type, or either or both are int8 or uint8. c and bias have
//                y's dtype or float32; scale is float32.
//   int32        a and b are int8 or uint8, c and bias int32, and sums wrap. alpha is 1, beta 0 or
//                1, and there is no scale, no GELU and no chain.
// Offsets are 0 unless their operand has 8 bits, and lie in its range.
struct GemmGroup {
  int64_t count = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  MatrixView a;
  MatrixView b;
  MatrixView c;
  MutableMatrixView y;
  double alpha = 1;
  double beta = 0;
  int32_t offset_a = 0;
  int32_t offset_b = 0;
  VectorView scale;
  VectorView bias;
  Activation activation = Activation::kNone;
  // Permits, but does not demand, rounding float32 operands to TF32.
  bool allow_tf32 = false;
  // Optional: b again, as this backend's Pack wrote it. All members then share b.
  InputRef packed_b;
  Chain<MatrixView> chain;
};

// Groups that write disjoint elements, in any order.
struct Gemm {
  std::vector<GemmGroup> groups;
};

// The sampled product, for `count` members: y[i, j] = alpha * dot(a[i], b[j]) + beta * c[i, j] at
// the pattern's positions. a and b have rows of `width` contiguous elements. All have one dtype.
//
// The pattern has `count` members, and c and y hold its values. Or it has one member, which all
// share: c holds its values once, and y `count` times.
struct Sddmm {
  std::shared_ptr<const Pattern> pattern;
  int64_t count = 1;
  int64_t width = 0;
  MatrixView a;
  MatrixView b;
  InputRef c;
  OutputRef y;
  double alpha = 1;
  double beta = 0;
};

// Sparse times dense, for `count` members: y = chain(alpha * A b + beta * c). b and y have rows of
// `width` contiguous elements, and y is contiguous as a whole. All have one dtype.
//
// The pattern has `count` members, and values_stride is 0. Or it has one, which all share, and
// member p's values start at p * values_stride.
struct Spmm {
  std::shared_ptr<const Pattern> pattern;
  int64_t count = 1;
  int64_t width = 0;
  InputRef values;
  int64_t values_stride = 0;
  MatrixView b;
  MatrixView c;
  OutputRef y;
  double alpha = 1;
  double beta = 0;
  Chain<MatrixView> chain;
};

// Cuts an array [entries, width] into `count` runs of entries. Each column of a run is a group.
struct Segments {
  int64_t count = 0;
  // count + 1 offsets that start at 0 and never fall; or absent, if every run has `length` entries.
  // The host reads them too, so no step may compute them.
  Ref<const int64_t> offsets;
  int64_t length = 0;
  int64_t width = 1;

  // These two need the offsets bound.
  int64_t Begin(int64_t run) const { return offsets != nullptr ? offsets[run] : run * length; }
  int64_t entries() const { return Begin(count); }
};

// y = exp(x - max) / sum(exp(x - max)) in each group. -inf gives 0. A group that holds NaN or +inf,
// or only -inf, is all NaN.
struct Softmax {
  Segments segments;
  DType dtype = DType::kFloat32;
  InputRef x;
  OutputRef y;
};

// dx = y * (g - sum(g * y)) in each group.
struct SoftmaxGrad {
  Segments segments;
  DType dtype = DType::kFloat32;
  InputRef y;
  InputRef g;
  OutputRef dx;
};

// y = softmax(scale * q k^T at the pattern's positions) v, without storing the scores.
//
// q and k are contiguous [batch, tokens, heads, depth], and v and y [batch, tokens, heads,
// value_depth]. The pattern has 1, `batch` or batch * heads members. A key whose byte in key_keep
// [batch, keys] is 0 takes no part, whatever its k and v hold. A query with no key gives zeros.
struct Attention {
  std::shared_ptr<const Pattern> pattern;
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t depth = 0;
  int64_t value_depth = 0;
  DType dtype = DType::kFloat32;
  InputRef q;
  InputRef k;
  InputRef v;
  Ref<const uint8_t> key_keep;
  OutputRef y;
  double scale = 1;

  // The member of the pattern that a head uses.
  int64_t MemberOf(int64_t b, int64_t head) const {
    return pattern->members == 1 ? 0 : pattern->members == batch ? b : b * heads + head;
  }
};

// Row i of y is row indices[i] of x, or zeros if that is -1. Rows have `width` elements.
struct Gather {
  int64_t count = 0;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  Ref<const int64_t> indices;
  InputRef x;
  OutputRef y;
};

using Extents = std::array<int64_t, kMaxRank>;

template <typename Void>
struct BasicStridedView {
  Ref<Void> data;
  DType dtype = DType::kFloat32;
  Extents strides = {};
};
using StridedView = BasicStridedView<const void>;
using MutableStridedView = BasicStridedView<void>;

// y = chain(a), over `rank` (at least 1) strided dimensions. With an empty chain it takes any two
// dtypes, and casts as CastScalar does. Otherwise a and y are both float64, or other floats.
struct Map {
  int rank = 1;
  Extents shape = {};
  StridedView a;
  Chain<StridedView> chain;
  MutableStridedView y;
};

// Sums contiguous floats x [outer, length, inner] into y [outer, inner]. `length` may be 0.
struct Sum {
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
  DType dtype = DType::kFloat32;
  InputRef x;
  OutputRef y;
};

// y = (x - mean) / sqrt(variance + epsilon) * weight + bias along each contiguous row, with the
// biased variance. weight and bias have `width` elements, or are absent.
struct LayerNorm {
  int64_t rows = 0;
  int64_t width = 0;
  DType dtype = DType::kFloat32;
  InputRef x;
  InputRef weight;
  InputRef bias;
  OutputRef y;
  double epsilon = 1e-5;
};

using Step =
    std::variant<Gemm, Sddmm, Spmm, Softmax, SoftmaxGrad, Attention, Gather, Map, Sum, LayerNorm>;

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_PRIMITIVES_H_
