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

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

#include "kernels/attention.h"
#include "kernels/map_functions.h"
#include "kernels/pattern.h"
#include "kernels/views.h"
#include "matlane/activation.h"
#include "matlane/choices.h"

namespace matlane::kernels {

// x = function(x, operand, third, parameter). A chain applies its links in turn to each element,
// all in one type, to which its operands are cast. That of a product is its arithmetic's, and its
// operands are no wider floats. One whose y is a half type starts its chain by rounding to that.
template <typename View>
struct Link {
  MapFunction function = MapFunction::kScale;
  double parameter = 0;
  // For a function of two operands or more, and for one of three.
  View operand;
  View third;
  // Which of the function's arguments x is. It changes places with the one that would be there.
  int position = 0;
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
//                1, and there is no scale, no chain, and no activation but ReLU.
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

// Makes a sparse product a part of the gradient of Spmm's max or min, which flows only through the
// terms that tie with the result, `extremes`. Such a step is in float64 or float32, and a product
// is rounded to that before it is compared. Both views have rows of contiguous elements.
struct Ties {
  enum class Use {
    kNone,
    // For Spmm: term (i, j, l) is 1 if A[i, j] * b[j, l] == extremes[i, l], and otherwise 0.
    kCount,
    // For Spmm, on the transpose: A[i, j] counts as 0 in the terms of column l unless
    // A[i, j] * factors[i, l] == extremes[j, l].
    // For Sddmm: b[j, l] counts as 0 unless c[i, j] * b[j, l] == extremes[i, l]. That is c's only
    // use: beta is 0, and alpha is 1.
    kSelect,
  };
  Use use = Use::kNone;
  MatrixView extremes;
  MatrixView factors;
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
  Ties ties;
};

// Sparse times dense, for `count` members: y = chain(alpha * A b + beta * c). b and y have rows of
// `width` contiguous elements, and y is contiguous as a whole. All have one dtype.
//
// The pattern has `count` members, and values_stride is 0. Or it has one, which all share, and
// member p's values start at p * values_stride. Absent values are all 1.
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
  // How a row's products are combined in A b. An empty row gives 0, and max and min keep NaN.
  Reduction reduce = Reduction::kSum;
  // Only with kSum.
  Ties ties;
};

// Sparse times sparse: alpha * a b, which has an entry wherever it has a term. Each sum is taken in
// float64, and rounded once. kFill and kTopK add its terms in the order of a's entries.
//
// The patterns have no blocks. Each has members() members, or one which all share. The members'
// rows are stacked in the outputs. Except in kSampleDots, a's rows need not be sorted, and may
// repeat a column; in that mode the same goes for `sampled` instead.
struct Spgemm {
  enum class Mode {
    // Writes each row's number of entries to `counts`, and reads no values.
    kCount,
    // Writes row i's columns, rising, and values from `offsets`[i] on, as the counts add up to.
    kFill,
    // The same for as many of the row's largest entries as there is room for, and zeros after them.
    // They are ranked once rounded: NaN first, and of equals the lower column. Writes their number
    // to `counts`, if that is present.
    kTopK,
    // Writes each member's values at the positions of `sampled`, with 0 where it has none.
    kSample,
    // The same for alpha * a b^T.
    kSampleDots,
  };
  Mode mode = Mode::kCount;
  std::shared_ptr<const Pattern> a;
  std::shared_ptr<const Pattern> b;
  std::shared_ptr<const Pattern> sampled;
  DType dtype = DType::kFloat32;
  InputRef a_values;
  InputRef b_values;
  double alpha = 1;
  // About how many products it adds up. It only estimates the cost.
  int64_t terms = 0;
  // rows() + 1 of them. The host reads them too, so no step may compute them.
  Ref<const int64_t> offsets;
  // int64, int32 and `dtype`.
  OutputRef counts;
  OutputRef columns;
  OutputRef values;

  int64_t members() const { return a->members == 1 ? b->members : a->members; }
  int64_t rows() const { return members() * a->rows; }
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
  // Gives the logarithm instead: x - max - log(sum(exp(x - max))).
  bool logarithm = false;
};

// dx = y * (g - sum(g * y)) in each group.
struct SoftmaxGrad {
  Segments segments;
  DType dtype = DType::kFloat32;
  InputRef y;
  InputRef g;
  OutputRef dx;
};

// From x [outer, rows, width] to y [outer, count, width]: row i of y is row indices[i] of x, or
// zeros if that is -1. Without indices, it is row rows - 1 - i.
struct Gather {
  int64_t count = 0;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  Ref<const int64_t> indices;
  InputRef x;
  OutputRef y;
  int64_t outer = 1;
  // Only needed if `outer` is not 1, there is a `fault`, or there are no indices.
  int64_t rows = 0;
  // If present, the indices may be anything. Negative ones count from the end, and one that is out
  // of range gives zeros. It gets two int64: the first such index's position or -1, and its value.
  // y may then be empty.
  OutputRef fault;
};

// y = chain(a), over `rank` (at least 1) strided dimensions. With an empty chain it takes any two
// dtypes, and casts as CastScalar does. Otherwise y is a float or bool if the arithmetic is in
// floats. Integer arithmetic wraps, and so does storing its result, but as a bool.
struct Map {
  // Calls visit(dtype) for a, y and the links' operands.
  template <typename Visit>
  void ForEachDType(Visit visit) const {
    visit(a.dtype);
    visit(y.dtype);
    for (const Link<StridedView>& link : chain) {
      if (InfoOf(link.function).binary()) visit(link.operand.dtype);
      if (InfoOf(link.function).ternary()) visit(link.third.dtype);
    }
  }

  // float64 if any of those is, or else float32 if any is a float, or else int64.
  DType arithmetic() const {
    DType widest = DType::kInt64;
    ForEachDType([&](DType dtype) {
      if (!IsFloat(dtype) || widest == DType::kFloat64) return;
      widest = IsHalf(dtype) ? DType::kFloat32 : dtype;
    });
    return widest;
  }

  int rank = 1;
  Extents shape = {};
  StridedView a;
  Chain<StridedView> chain;
  MutableStridedView y;
};

// Reduces contiguous x [outer, length, inner] to y [outer, k, inner].
struct Reduce {
  enum class Kind {
    // `scale` times the sum of floats; or the sum of any other dtype, as int64, which wraps.
    // `length` may be 0, and k is 1.
    kSum,
    // Of any dtype, in order, and of equals the lower index. NaN comes before all else. Without
    // `indices`, -0 is below 0.
    kLargest,
    kSmallest,
  };
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
  DType dtype = DType::kFloat32;
  InputRef x;
  OutputRef y;
  Kind kind = Kind::kSum;
  double scale = 1;
  // At most `length`. If it is above 1, `inner` is 1 and there are `indices`.
  int64_t k = 1;
  // Optional for the largest and the smallest: where along `length` each was, as int64.
  OutputRef indices;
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
  // If not, the mean counts as 0, which makes it the RMS norm.
  bool centered = true;
};

// y = x * scale() where DropoutMask keeps the position, and 0 elsewhere. Contiguous.
struct Dropout {
  // It is rounded to the arithmetic's type, so that all backends give the same bits.
  double scale() const { return 1 / (1 - probability); }

  int64_t count = 0;
  DType dtype = DType::kFloat32;
  double probability = 0;
  Ref<const int64_t> seed;
  InputRef x;
  OutputRef y;
};

using Step =
    std::variant<Gemm, Sddmm, Spmm, Spgemm, Softmax, SoftmaxGrad, Attention, AttentionGrad,
                 DenseAttention, DenseAttentionGrad, Gather, Map, Reduce, LayerNorm, Dropout>;

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_PRIMITIVES_H_
