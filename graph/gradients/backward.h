// What gradient rules are written with: operators that are lowered as they are called.

#ifndef MATLANE_GRAPH_GRADIENTS_BACKWARD_H_
#define MATLANE_GRAPH_GRADIENTS_BACKWARD_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "graph/plan.h"
#include "matlane/choices.h"

namespace matlane::graph {

class Backward;

// A tensor inside a rule. After an error it is a placeholder, so a rule takes its shapes from the
// forward call's operands and results.
struct Term {
  Backward* backward;
  Tensor tensor;
};

// One operator's backward step. The first error sticks, and later operators then do nothing.
//
// A rule must not make the host read what the rule itself computes. It may read the forward call's
// operands and results, and `grad`.
class Backward : public FirstError {
 public:
  // `wanted` names the operands whose gradients are needed. All four must outlive it.
  Backward(Lowering& lowering, std::span<const std::string> wanted, std::span<const Tensor> results,
           const Tensor& grad);

  Lowering& lowering() { return lowering_; }
  const Tensor& result(int index = 0) const { return results_[index]; }
  // The first result's gradient, with that result's dtype. If the result is sparse, so is this.
  const Tensor& grad() const { return grad_; }
  // What the forward call computed in.
  DType arithmetic() const;

  // Gives an operand its gradient, if that is wanted. It may have any dtype and layout, and the
  // shape that the operand was broadcast to. A sparse operand's is read at its positions.
  void Give(const std::string& operand, absl::FunctionRef<Term()> gradient);
  // Gives operands the results of one plan, in order. A rule does nothing after this.
  void GiveAll(const std::vector<std::string>& operands, const absl::StatusOr<Plan>& plan);
  bool Wants(const std::string& operand) const { return PlaceOf(operand).has_value(); }

  Term Of(Tensor tensor) { return {this, std::move(tensor)}; }
  // An operator's first result.
  Term Apply(const absl::StatusOr<Plan>& plan);
  // A scalar of the arithmetic's dtype.
  Term Number(double value);
  // With its elements in the arithmetic's dtype. Tiles become dense.
  Term Wide(const Tensor& tensor);
  // The same, and dense.
  Term Dense(const Tensor& tensor);
  Term Grad() { return Wide(grad_); }
  // Host memory for so many indices, or nothing after an error.
  std::vector<int64_t> NewIndices(int64_t count);

  // A gradient for each wanted operand, which is empty if the rule gave it none.
  Results Finish() &&;

 private:
  std::optional<size_t> PlaceOf(const std::string& operand) const;

  Lowering& lowering_;
  const std::span<const Tensor> results_;
  const Tensor& grad_;
  absl::flat_hash_map<std::string_view, size_t> places_;
  std::vector<Tensor> gradients_;
  // What the plan of GiveAll has lowered to, and for each of its results the place it goes to.
  std::optional<std::vector<Tensor>> all_;
  std::vector<std::optional<size_t>> places_of_all_;
};

// A map's operand: a term, or a number.
class TermOrNumber {
 public:
  TermOrNumber(Term term) : term_(std::move(term)) {}
  TermOrNumber(double number) : number_(number) {}

  Term In(Backward& backward) const { return term_ ? *term_ : backward.Number(number_); }

 private:
  std::optional<Term> term_;
  double number_ = 0;
};

Term Map1(MapFunction function, const Term& x, double parameter = 0);
Term Map2(MapFunction function, const Term& a, const TermOrNumber& b);
Term Where(const Term& condition, const TermOrNumber& a, const TermOrNumber& b);

inline Term operator-(const Term& x) { return Map1(MapFunction::kNegative, x); }
inline Term operator+(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kAdd, a, b);
}
inline Term operator-(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kSubtract, a, b);
}
inline Term operator*(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kMultiply, a, b);
}
inline Term operator/(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kDivide, a, b);
}
inline Term operator<(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kLess, a, b);
}
inline Term operator>(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kGreater, a, b);
}
inline Term operator<=(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kLessEqual, a, b);
}
inline Term operator>=(const Term& a, const TermOrNumber& b) {
  return Map2(MapFunction::kGreaterEqual, a, b);
}
inline Term operator&(const Term& a, const Term& b) { return Map2(MapFunction::kLogicalAnd, a, b); }
inline Term operator|(const Term& a, const Term& b) { return Map2(MapFunction::kLogicalOr, a, b); }
inline Term Equal(const Term& a, const TermOrNumber& b) { return Map2(MapFunction::kEqual, a, b); }

Term Reshape(const Term& x, Shape shape);
Term BroadcastTo(const Term& x, Shape shape);
// Exchanges two axes of a tensor of `rank` dimensions.
Term SwapAxes(const Term& x, int rank, int first, int second);
// These two keep the axes. Without any, they reduce all.
Term Sum(const Term& x, const std::optional<Shape>& axes);
Term Mean(const Term& x, const std::optional<Shape>& axes);
Term Take(const Term& x, const Tensor& indices);
Term SegmentSum(const Term& x, const Tensor& index, int64_t size);

// The derivative of a function of one operand at x, times g.
Term Chained(MapFunction function, double parameter, const Term& x, const Term& g);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRADIENTS_BACKWARD_H_
