// Plans the map functions. Each is one Map step, which casts its operands as it reads them.

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "graph/ops/alignment.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

using enum DType;
using enum MapFunction;
using kernels::MapKind;

struct Operand {
  enum class Role {
    // It helps to decide the dtype.
    kLeads,
    // It takes part as a plain number does.
    kYields,
    // Only whether it is zero counts.
    kTested,
  };

  const char* name;
  Tensor tensor;
  Role role = Role::kLeads;
  // Set if it is sparse.
  std::optional<SparseForm> form;
};

using Elements = absl::InlinedVector<DenseTensor, 3>;

struct MapCall {
  bool predicate() const { return InfoOf(function).predicate(); }
  DType result() const { return predicate() ? kBool : dtype; }

  MapFunction function;
  double parameter = 0;
  // In the function's order.
  absl::InlinedVector<Operand, 3> operands;
  // What the operands meet in.
  DType dtype = kBool;
};

bool IsLogical(MapFunction function) {
  return function == kLogicalAnd || function == kLogicalOr || function == kLogicalXor ||
         function == kLogicalNot;
}

// Which function a request comes to, and of what.
MapCall CallOf(MapFunction function, const Tensor& a, const MapOptions& o) {
  using enum Operand::Role;
  const Operand::Role role = IsLogical(function) ? kTested : o.dst_dtype ? kYields : kLeads;
  MapCall call = {function, o.parameter, {{"a", a, role}}};
  if (o.b) call.operands.push_back({"b", *o.b, role});
  if (o.condition) call.operands.push_back({"condition", *o.condition, kTested});
  if (o.approximate == Approximation::kTanh) call.function = kGeluTanh;
  if (function == kClip) {
    const Operand::Role of_bounds = IsFloat(a.dtype()) ? kYields : kLeads;
    if (o.min) call.operands.push_back({"min", *o.min, of_bounds});
    if (o.max) call.operands.push_back({"max", *o.max, of_bounds});
    if (!o.min && !o.max) call.operands.push_back({"a", a});
    if (!o.min || !o.max) call.function = o.min ? kMaximum : kMinimum;
  }
  return call;
}

// PyTorch's activations refuse integers, or keep them so, and its pow keeps them so.
bool MakesFloatsOfIntegers(MapFunction function) {
  constexpr MapFunction kOthers[] = {kRelu, kGelu, kGeluTanh, kSilu, kElu, kPow};
  return std::ranges::count(kOthers, function) == 0;
}

absl::StatusOr<DType> DTypeOf(const MapCall& call) {
  if (IsLogical(call.function)) return kBool;
  absl::InlinedVector<NamedOperand, 3> leads;
  bool dense_integers = true;
  for (const Operand& x : call.operands) {
    if (x.role != Operand::Role::kLeads) continue;
    leads.push_back({x.name, x.tensor});
    dense_integers = dense_integers && !IsFloat(x.tensor.dtype()) && !x.form;
  }
  if (call.predicate()) return ComparedDType(leads);
  if (dense_integers && InfoOf(call.function).takes_integers()) return IntegerDType(leads);
  if (dense_integers && MakesFloatsOfIntegers(call.function)) return kFloat32;
  return ResultDType(leads);
}

// Where NeedsAlignment does not hold, the values of a sparse operand go with a scalar, or with a
// sparse tensor of the same pattern. A larger dense operand could be meant for either.
absl::Status CheckBesideSparse(const MapCall& call, const Operand& sparse) {
  for (const Operand& x : call.operands) {
    if (x.form || x.tensor.dense()->size() == 1) continue;
    return Invalid(HasShape(x.name, x.tensor.shape()), ", but with a sparse ", sparse.name,
                   " it must be a scalar or have the same pattern; to work on the values as an "
                   "array, use Values and WithValues");
  }
  return absl::OkStatus();
}

absl::StatusOr<Shape> BroadcastShape(const MapCall& call) {
  Shape shape;
  for (const Operand& x : call.operands) {
    // Shapes that broadcast in pairs do so all together.
    for (const Operand& earlier : std::span(call.operands.data(), &x)) {
      if (Broadcast(earlier.tensor.shape(), x.tensor.shape())) continue;
      return Invalid(HasShape(earlier.name, earlier.tensor.shape()), " and ",
                     HasShape(x.name, x.tensor.shape()), ", which do not broadcast");
    }
    shape = *Broadcast(shape, x.tensor.shape());
  }
  return shape;
}

// An integer scalar does not widen the result, so one that may be selected must fit it.
absl::Status CheckFits(Lowering& lowering, const Operand& scalar, DType dtype) {
  if (IntegerDTypeOfBoth(scalar.tensor.dtype(), dtype) == dtype) return absl::OkStatus();
  ASSIGN_OR_RETURN(const DenseTensor x, lowering.OnHost(*scalar.tensor.dense()));
  const auto value = LoadScalar<int64_t>(x.buffer().data(), x.dtype(), 0);
  const bool fits = VisitDType(
      dtype, [&]<typename T>(T) { return CastScalar<int64_t>(CastScalar<T>(value)) == value; });
  if (fits) return absl::OkStatus();
  return Invalid(scalar.name, " is ", value, ", which ", DTypeName(dtype),
                 " cannot hold; cast the other operands to int64");
}

// An operand's elements, in a dtype that the step reads as the rules would cast them.
absl::StatusOr<DenseTensor> DenseElements(Lowering& lowering, const MapCall& call,
                                          const Operand& x) {
  const DenseTensor& elements = *x.tensor.dense();
  const DType own = elements.dtype();
  if (x.role == Operand::Role::kTested) return elements;
  if (!IsFloat(call.dtype)) {
    if (InfoOf(call.function).kind == MapKind::kSelection) {
      RETURN_IF_ERROR(CheckFits(lowering, x, call.dtype));
    }
    return elements;
  }
  if (own == kFloat64) return PromotedNumbers(lowering, x.name, x.tensor, call.dtype);
  const bool rounds_to_half = IsHalf(call.dtype) && !IsFloat(own) && SizeOf(own) > 1 &&
                              x.role == Operand::Role::kLeads && elements.rank() > 0;
  return rounds_to_half ? ImplicitlyCasted(lowering, x.name, elements, call.dtype) : elements;
}

absl::StatusOr<SparseTensor> SparseElements(Lowering& lowering, const MapCall& call,
                                            const Operand& x) {
  const SparseTensor& sparse = *x.tensor.sparse();
  if (x.role == Operand::Role::kTested || !IsFloat(call.dtype)) {
    return Sorted(lowering, x.name, sparse, *x.form, kInt64);
  }
  return Promoted(lowering, x.name, sparse, *x.form, call.dtype);
}

// The links that do a power's work faster, if its exponent is a common plain number.
absl::StatusOr<Chain<StridedView>> SimplePower(Lowering& lowering, const Tensor& exponent,
                                               const StridedView& base) {
  using Links = Chain<StridedView>;
  const DenseTensor* given = exponent.dense();
  if (given == nullptr || given->rank() > 0 || IsPending(given->buffer()) ||
      (given->dtype() != kFloat64 && given->dtype() != kInt64)) {
    return Links();
  }
  ASSIGN_OR_RETURN(const DenseTensor on_host, lowering.OnHost(*given));
  const double number = LoadScalar(on_host.buffer().data(), on_host.dtype(), 0);
  if (number == 2) return Links{{kSquare}};
  if (number == 3) return Links{{kSquare}, {kMultiply, 0, base}};
  if (number == 0.5) return Links{{kSqrt}};
  if (number == -0.5) return Links{{kRsqrt}};
  if (number == -1) return Links{{kReciprocal}};
  if (number == -2) return Links{{kReciprocal}, {kSquare}};
  return Links();
}

absl::StatusOr<DenseTensor> Applied(Lowering& lowering, const MapCall& call, const Shape& shape,
                                    Elements elements) {
  // A condition must not decide what the step computes in.
  if (call.function == kWhere && IsFloat(elements[2].dtype()) &&
      elements[2].dtype() != call.dtype) {
    ASSIGN_OR_RETURN(elements[2], Casted(lowering, elements[2], kBool));
  }
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(call.result(), shape));
  StridedView views[3];
  for (size_t i = 0; i < elements.size(); ++i) {
    const DenseTensor& x = elements[i];
    views[i] = {lowering.RefTo(x), x.dtype(), BroadcastStrides(x.shape(), y.rank())};
  }
  Map map = {.rank = y.rank(),
             .a = views[0],
             .y = {lowering.RefTo(y), y.dtype(), BroadcastStrides(shape, y.rank())}};
  std::ranges::copy(shape, map.shape.begin());
  if (call.function == kPow) {
    ASSIGN_OR_RETURN(map.chain, SimplePower(lowering, call.operands[1].tensor, map.a));
  }
  if (map.chain.empty()) map.chain = {{call.function, call.parameter, views[1], views[2]}};
  AddMap(lowering, std::move(map));
  return y;
}

Results LowerDense(Lowering& lowering, const MapCall& call, const Shape& shape) {
  Elements elements;
  for (const Operand& x : call.operands) {
    ASSIGN_OR_RETURN(elements.emplace_back(), DenseElements(lowering, call, x));
  }
  ASSIGN_OR_RETURN(const DenseTensor y, Applied(lowering, call, shape, std::move(elements)));
  return ResultsOf(y);
}

// `first` names the first operand that is sparse.
Results LowerOnValues(Lowering& lowering, const MapCall& call, const char* first) {
  std::optional<SparseTensor> y;
  Elements elements;
  for (const Operand& x : call.operands) {
    DenseTensor values;
    if (x.form) {
      ASSIGN_OR_RETURN(const SparseTensor sparse, SparseElements(lowering, call, x));
      if (y && !SameIndices(*y, sparse)) {
        return Invalid(first, " and ", x.name,
                       " are both sparse, so they need the same layout, shape and indices");
      }
      if (!y) y = sparse;
      values = sparse.values;
    } else {
      ASSIGN_OR_RETURN(values, DenseElements(lowering, call, x));
    }
    ASSIGN_OR_RETURN(elements.emplace_back(), values.Reshaped({values.size()}));
  }
  ASSIGN_OR_RETURN(const DenseTensor values,
                   Applied(lowering, call, {y->values.size()}, std::move(elements)));
  ASSIGN_OR_RETURN(y->values, values.Reshaped(y->values.shape()));
  return ResultsOf(*y);
}

Results LowerAligned(Lowering& lowering, const MapCall& call) {
  absl::InlinedVector<Tensor, 2> promoted;
  for (const Operand& x : call.operands) {
    if (x.form) {
      ASSIGN_OR_RETURN(promoted.emplace_back(), SparseElements(lowering, call, x));
    } else {
      ASSIGN_OR_RETURN(promoted.emplace_back(), DenseElements(lowering, call, x));
    }
  }
  ASSIGN_OR_RETURN(const Aligned in, Align(lowering, call.function, promoted[0], promoted[1]));
  ASSIGN_OR_RETURN(DenseTensor y, Applied(lowering, call, in.shape, {in.a, in.b}));
  if (!in.positions) return ResultsOf(y);
  ASSIGN_OR_RETURN(y, y.Reshaped(in.positions->values.shape()));
  return ResultsOf(WithValues(*in.positions, y));
}

}  // namespace

absl::StatusOr<Plan> PlanMap(MapFunction function, const Tensor& a, const MapOptions& options) {
  MapCall call = CallOf(function, a, options);
  for (Operand& x : call.operands) {
    ASSIGN_OR_RETURN(x.form, RequireDenseOrSparse(x.name, x.tensor));
  }
  if (options.dst_dtype) RETURN_IF_ERROR(RequireFloat("dst_dtype", *options.dst_dtype));
  ASSIGN_OR_RETURN(call.dtype, options.dst_dtype ? *options.dst_dtype : DTypeOf(call));
  RETURN_IF_ERROR(CheckParameter(InfoOf(function).parameter, call.parameter, call.dtype));
  if (call.dtype == kBool && (function == kSubtract || function == kNegative)) {
    return Invalid("a is bool, which ", InfoOf(function).name, " does not take; use logical_",
                   function == kSubtract ? "xor" : "not", ", or cast it to an integer type");
  }
  if (call.dtype == kBool && function == kAdd) call.function = kLogicalOr;
  if (call.dtype == kBool && function == kMultiply) call.function = kLogicalAnd;
  const DType result = call.result();
  Plan plan = {.batch_key = BatchKey<Map>(call.dtype)};
  if (options.b && NeedsAlignment(function, a, *options.b)) {
    ASSIGN_OR_RETURN(const std::optional<Shape> dense, CheckAlignment(function, a, *options.b));
    plan.results = {dense ? ResultType({result, *dense}) : std::nullopt};
    plan.result_bytes =
        dense ? BytesOf(result, *dense) : BytesAs(result, a.sparse() != nullptr ? a : *options.b);
    plan.lower = [call = std::move(call)](Lowering& lowering) {
      return LowerAligned(lowering, call);
    };
    return plan;
  }
  const auto sparse =
      std::ranges::find_if(call.operands, [](const Operand& x) { return x.form.has_value(); });
  if (sparse != call.operands.end()) {
    RETURN_IF_ERROR(CheckBesideSparse(call, *sparse));
    const char* first = sparse->name;
    plan.results = {std::nullopt};
    plan.result_bytes = BytesAs(result, sparse->tensor);
    plan.lower = [call = std::move(call), first](Lowering& lowering) {
      return LowerOnValues(lowering, call, first);
    };
    return plan;
  }
  ASSIGN_OR_RETURN(Shape shape, BroadcastShape(call));
  plan.results = {TensorType{result, shape}};
  plan.result_bytes = BytesOf(result, shape);
  plan.lower = [call = std::move(call), shape = std::move(shape)](Lowering& lowering) {
    return LowerDense(lowering, call, shape);
  };
  return plan;
}

}  // namespace matlane::graph
