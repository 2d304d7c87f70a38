#include <algorithm>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "tensor/scalar.h"
#include "tensor/tiles.h"

namespace matlane::graph {
namespace {

using enum DType;

bool IsEightBit(DType dtype) { return dtype == kInt8 || dtype == kUInt8; }
bool IsGemmInteger(DType dtype) { return IsEightBit(dtype) || dtype == kInt32; }

absl::StatusOr<DType> ProductDType(const Tensor& a, const Tensor& b, std::optional<DType> wanted) {
  const auto refuse = [&](const char* choices) {
    return Invalid("dst_dtype is ", wanted ? DTypeName(*wanted) : "missing", ", but ",
                   DTypeName(a.dtype()), " times ", DTypeName(b.dtype()), " gives ", choices);
  };
  if (IsFloat(a.dtype()) || IsFloat(b.dtype())) {
    ASSIGN_OR_RETURN(const DType own, ResultDType({{"a", a}, {"b", b}}));
    const DType y = wanted.value_or(own);
    if (y == own || (IsHalf(own) && y == kFloat32) || (own == kFloat32 && IsHalf(y))) return y;
    if (own == kFloat64) return refuse("float64");
    return refuse(own == kFloat32 ? "float32, float16 or bfloat16" : "that half type or float32");
  }
  if (!IsGemmInteger(a.dtype()) || !IsGemmInteger(b.dtype())) {
    return Invalid("a is ", DTypeName(a.dtype()), " and b is ", DTypeName(b.dtype()),
                   ", but Gemm needs a float operand, or any two of int8, uint8 and int32");
  }
  const bool exact = IsEightBit(a.dtype()) && IsEightBit(b.dtype());
  if (wanted == kFloat16 || wanted == kFloat32 || (exact && wanted == kInt32)) return *wanted;
  return refuse(exact ? "int32, float32 or float16" : "float32 or float16");
}

absl::Status CheckOffset(const char* name, int32_t offset, DType dtype) {
  if (offset == 0) return absl::OkStatus();
  if (!IsEightBit(dtype)) {
    return Invalid(name, " is ", offset, ", but only int8 and uint8 operands have a zero point");
  }
  const int lowest = dtype == kInt8 ? -128 : 0;
  if (offset >= lowest && offset <= lowest + 255) return absl::OkStatus();
  return Invalid(name, " is ", offset, ", which is outside the range of ", DTypeName(dtype));
}

absl::Status CheckEpilogue(const GemmOptions& o, DType dtype, const Shape& shape, int64_t n) {
  const Shape columns = {n};
  RETURN_IF_ERROR(CheckParameter("alpha", o.alpha, dtype));
  if (o.c) {
    RETURN_IF_ERROR(CheckNotSparse("c", *o.c));
    RETURN_IF_ERROR(CheckParameter("beta", o.beta, dtype));
    RETURN_IF_ERROR(RequireBroadcastsTo("c", o.c->shape(), shape));
  }
  if (o.bias) {
    ASSIGN_OR_RETURN(const DenseTensor bias, RequireDense("bias", *o.bias));
    if (bias.shape() != columns) {
      return Invalid(HasShape("bias", bias.shape()), ", but must be ", FormatShape(columns));
    }
  }
  if (o.scale) {
    ASSIGN_OR_RETURN(const DenseTensor scale, RequireDense("scale", *o.scale));
    RETURN_IF_ERROR(RequireBroadcastsTo("scale", scale.shape(), columns));
  }
  if (dtype == kInt32 && (o.alpha != 1 || (o.c && o.beta != 0 && o.beta != 1) || o.scale ||
                          o.activation > Activation::kRelu)) {
    return Invalid(
        "dst_dtype is int32, which needs alpha 1, beta 0 or 1, no scale, and no activation but "
        "ReLU");
  }
  if (IsSparse(o.format_out)) {
    return Invalid("format_out is ", LayoutName(o.format_out), ", but must be dense, nz, zz or zn");
  }
  return absl::OkStatus();
}

// Which factors are vectors. As in numpy.matmul, a is then one row and b one column, and the result
// lacks that axis.
struct Vectors {
  // The shape of the result or of c, with those axes.
  Shape Restored(Shape shape) const {
    if (b) shape.push_back(1);
    if (a && !shape.empty()) shape.insert(shape.end() - 1, 1);
    return shape;
  }

  Shape Removed(Shape shape) const {
    if (a) shape.erase(shape.end() - 2);
    if (b) shape.pop_back();
    return shape;
  }

  bool a;
  bool b;
};

// A run of batch dimensions along which every operand has one stride.
struct BatchAxis {
  int64_t length = 1;
  // Of a, b, c and y.
  std::array<int64_t, 4> strides = {};
};

// The longest comes last.
std::vector<BatchAxis> BatchAxes(const std::array<const DenseTensor*, 4>& operands) {
  const DenseTensor& y = *operands[3];
  std::array<Extents, 4> strides;
  for (int i = 0; i < 4; ++i) strides[i] = BroadcastStrides(operands[i]->shape(), y.rank());
  std::vector<BatchAxis> axes;
  for (int axis = 0; axis < y.rank() - 2; ++axis) {
    if (y.dim(axis) == 1) continue;
    BatchAxis next = {y.dim(axis)};
    bool joins = !axes.empty();
    for (int i = 0; i < 4; ++i) {
      next.strides[i] = strides[i][axis];
      joins = joins && axes.back().strides[i] == next.strides[i] * next.length;
    }
    if (joins) {
      next.length *= axes.back().length;
      axes.pop_back();
    }
    axes.push_back(next);
  }
  if (axes.empty()) axes.emplace_back();
  std::sort(axes.begin(), axes.end(),
            [](const BatchAxis& p, const BatchAxis& q) { return p.length < q.length; });
  return axes;
}

template <typename View>
void Advance(View& view, int64_t elements) {
  view.data = view.data.Advanced(elements * SizeOf(view.dtype));
}

// Runs `group` along the longest batch axis, and repeats it for the others.
absl::Status AddGroups(Lowering& lowering, GemmGroup group, std::vector<BatchAxis> axes) {
  const BatchAxis inner = axes.back();
  axes.pop_back();
  group.count = inner.length;
  group.a.batch_stride = inner.strides[0];
  group.b.batch_stride = inner.strides[1];
  group.c.batch_stride = inner.strides[2];
  group.y.batch_stride = inner.strides[3];
  int64_t repeats = 1;
  for (const BatchAxis& axis : axes) repeats *= axis.length;
  RETURN_IF_ERROR(lowering.reserve()(SatMul(repeats - 1, kBytesPerGemmGroup)));
  Gemm gemm = {std::vector<GemmGroup>(repeats, group)};
  for (int64_t i = 0; i < repeats; ++i) {
    int64_t rest = i;
    for (const BatchAxis& axis : axes) {
      const int64_t index = rest % axis.length;
      rest /= axis.length;
      Advance(gemm.groups[i].a, index * axis.strides[0]);
      Advance(gemm.groups[i].b, index * axis.strides[1]);
      Advance(gemm.groups[i].c, index * axis.strides[2]);
      Advance(gemm.groups[i].y, index * axis.strides[3]);
    }
  }
  lowering.Add(std::move(gemm));
  return absl::OkStatus();
}

// Kernels read floats and 8-bit integers. Other integers take the arithmetic's dtype.
bool NeedsCast(DType factor) { return !IsFloat(factor) && !IsEightBit(factor); }

// Resident tiles keep a plain copy, so that they are not unpacked for every call, and calls that
// share them stack. Compressed weights stay small instead.
Storage* KeeperOfPlainCopy(const Tensor& operand) {
  return operand.tiled() != nullptr ? ResidentStorage(operand.stored_values().buffer()) : nullptr;
}

absl::StatusOr<DenseTensor> Unpacked(Lowering& lowering, const char* name, const Tensor& operand) {
  Storage* keeper = KeeperOfPlainCopy(operand);
  if (keeper == nullptr) return Materialize(lowering, name, operand);
  const auto unpack = [&]() -> absl::StatusOr<Buffer> {
    ASSIGN_OR_RETURN(const DenseTensor dense, UnpackedOnHost(lowering, operand));
    return dense.buffer();
  };
  ASSIGN_OR_RETURN(Buffer plain, lowering.Derived<Buffer>(keeper, {"plain", {}}, unpack));
  return DenseTensor::CreateUnfilled(operand.dtype(), operand.shape(), std::move(plain));
}

// `other` is the dtype of the other factor, which a half type must follow into float32.
absl::StatusOr<DenseTensor> Factor(Lowering& lowering, const char* name, const Tensor& operand,
                                   DType other, DType result) {
  ASSIGN_OR_RETURN(const DenseTensor x, Unpacked(lowering, name, operand));
  if (NeedsCast(x.dtype())) return ImplicitlyCasted(lowering, name, x, ArithmeticDType(result));
  return NeedsCast(other) ? Widened(lowering, x) : x;
}

// Puts `scale` into `group`, as part of alpha if it is one number.
absl::Status SetScale(Lowering& lowering, const DenseTensor& scale, GemmGroup& group) {
  const DType dtype = ArithmeticDType(group.y.dtype);
  if (scale.size() != 1) {
    ASSIGN_OR_RETURN(const DenseTensor cast, ImplicitlyCasted(lowering, "scale", scale, dtype));
    group.scale = {lowering.RefTo(cast), dtype};
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const DenseTensor on_host, lowering.OnHost(scale));
  const double number = LoadScalar(on_host.buffer().data(), scale.dtype(), 0);
  RETURN_IF_ERROR(CheckParameter("scale", number, dtype));
  group.alpha *= number;
  return CheckParameter("alpha times scale", group.alpha, dtype);
}

MatrixView FactorView(Lowering& lowering, const DenseTensor& x, bool transposed) {
  MatrixView view = MatricesOf(lowering, x);
  if (transposed) std::swap(view.row_stride, view.col_stride);
  return view;
}

absl::Status Multiply(Lowering& lowering, const Tensor& a_operand, const Tensor& b_operand,
                      const GemmOptions& o, Vectors vectors, const DenseTensor& y) {
  ASSIGN_OR_RETURN(const DenseTensor a,
                   Factor(lowering, "a", a_operand, b_operand.dtype(), y.dtype()));
  ASSIGN_OR_RETURN(const DenseTensor b,
                   Factor(lowering, "b", b_operand, a_operand.dtype(), y.dtype()));
  GemmGroup group = {
      .m = y.dim(-2),
      .n = y.dim(-1),
      .k = a.dim(o.trans_a ? -2 : -1),
      .a = FactorView(lowering, a, o.trans_a),
      .b = FactorView(lowering, b, o.trans_b),
      .y = {lowering.RefTo(y), y.dtype(), y.dim(-1)},
      .alpha = o.alpha,
      .offset_a = o.offset_a,
      .offset_b = o.offset_b,
      .activation = o.activation,
      .allow_tf32 = o.allow_tf32 && IsFloat(a_operand.dtype()) && IsFloat(b_operand.dtype())};
  DenseTensor c;
  if (o.c && o.beta != 0) {
    ASSIGN_OR_RETURN(c, PromotedNumbers(lowering, "c", *o.c, y.dtype()));
    ASSIGN_OR_RETURN(c, c.Reshaped(vectors.Restored(c.shape())));
    const Extents strides = BroadcastStrides(c.shape(), y.rank());
    group.c = {lowering.RefTo(c), c.dtype(), strides[y.rank() - 2], strides[y.rank() - 1]};
    group.beta = o.beta;
  }
  if (o.bias) {
    ASSIGN_OR_RETURN(const DenseTensor bias, PromotedNumbers(lowering, "bias", *o.bias, y.dtype()));
    group.bias = {lowering.RefTo(bias), bias.dtype()};
  }
  if (o.scale) RETURN_IF_ERROR(SetScale(lowering, *o.scale->dense(), group));
  return AddGroups(lowering, group, BatchAxes({&a, &b, &c, &y}));
}

// A checked factor, with a vector as one row or one column.
absl::StatusOr<Tensor> AsMatrices(const Tensor& factor, bool is_row) {
  if (factor.shape().size() > 1) return factor;
  const int64_t length = factor.shape()[0];
  return factor.dense()->Reshaped(is_row ? Shape{1, length} : Shape{length, 1});
}

// An empty result reads no operand, but bad input is refused all the same.
absl::Status CheckUnused(const Tensor& a, const Tensor& b) {
  if (const auto* weights = a.compressed_weights())
    RETURN_IF_ERROR(CheckCompressIndex("a", *weights));
  if (const auto* weights = b.compressed_weights())
    RETURN_IF_ERROR(CheckCompressIndex("b", *weights));
  return absl::OkStatus();
}

absl::Status CheckFactor(const char* name, const Tensor& x) {
  if (x.sparse() == nullptr) return CheckNotSparse(name, x, 1);
  return Invalid(name, " is ", LayoutName(x.layout()),
                 ", but cannot be sparse; use sparse_matmul, or convert it");
}

}  // namespace

absl::StatusOr<Plan> PlanGemm(const Tensor& given_a, const Tensor& given_b,
                              const GemmOptions& options) {
  RETURN_IF_ERROR(CheckFactor("a", given_a));
  RETURN_IF_ERROR(CheckFactor("b", given_b));
  const Vectors vectors = {given_a.shape().size() == 1, given_b.shape().size() == 1};
  ASSIGN_OR_RETURN(const Tensor a, AsMatrices(given_a, /*is_row=*/!options.trans_a));
  ASSIGN_OR_RETURN(const Tensor b, AsMatrices(given_b, /*is_row=*/options.trans_b));
  ASSIGN_OR_RETURN(const DType dtype, ProductDType(a, b, options.dst_dtype));
  RETURN_IF_ERROR(CheckOffset("offset_a", options.offset_a, a.dtype()));
  RETURN_IF_ERROR(CheckOffset("offset_b", options.offset_b, b.dtype()));

  const auto a_dims = a.shape().rbegin();
  const auto b_dims = b.shape().rbegin();
  const int64_t k = a_dims[options.trans_a ? 1 : 0];
  const int64_t b_k = b_dims[options.trans_b ? 0 : 1];
  const auto refuse = [&](const auto&... reason) {
    return Invalid(HasShape("a", given_a.shape()), " and ", HasShape("b", given_b.shape()), ": ",
                   reason...);
  };
  if (k != b_k) return refuse("the inner dimensions, ", k, " and ", b_k, ", differ");
  const std::optional<Shape> batch = Broadcast(BatchShape(a.shape()), BatchShape(b.shape()));
  if (!batch) return refuse("the batch dimensions do not broadcast");
  Shape shape =
      WithMatrix(*batch, a_dims[options.trans_a ? 0 : 1], b_dims[options.trans_b ? 1 : 0]);
  Shape result_shape = vectors.Removed(shape);
  RETURN_IF_ERROR(CheckEpilogue(options, dtype, result_shape, shape.back()));
  if (IsTiled(options.format_out) && (vectors.a || vectors.b)) {
    return refuse("format_out is ", LayoutName(options.format_out), ", which needs two matrices");
  }

  Plan plan = {.results = {TensorType{dtype, std::move(result_shape)}},
               .batch_key = BatchKey<Gemm>(a.dtype()),
               .flops = 2.0 * SatProduct(shape) * k,
               .result_bytes = BytesOf(dtype, shape)};
  if (IsTiled(options.format_out)) {
    plan.results = {std::nullopt};
    plan.result_bytes = BytesOf(dtype, Tiling(options.format_out, dtype, shape).stored_shape);
  }
  plan.lower = [a, b, options, vectors, dtype,
                shape = std::move(shape)](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(dtype, shape));
    RETURN_IF_ERROR(y.size() > 0 ? Multiply(lowering, a, b, options, vectors, y)
                                 : CheckUnused(a, b));
    if (!IsTiled(options.format_out)) {
      ASSIGN_OR_RETURN(const DenseTensor result, y.Reshaped(vectors.Removed(shape)));
      return ResultsOf(result);
    }
    ASSIGN_OR_RETURN(const TiledTensor tiled, Tiled(lowering, y, options.format_out));
    return ResultsOf(tiled);
  };
  return plan;
}

}  // namespace matlane::graph
