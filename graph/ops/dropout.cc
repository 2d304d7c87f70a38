#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/seed.h"

namespace matlane::graph {
namespace {

absl::StatusOr<DenseTensor> Dropped(Lowering& lowering, const DenseTensor& x,
                                    const DropoutOptions& options) {
  if (options.p == 0 || x.size() == 0) return x;
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), x.shape()));
  ASSIGN_OR_RETURN(const auto seed, SeedRef(lowering, *options.seed));
  lowering.Add(Dropout{x.size(), x.dtype(), options.p, seed, lowering.RefTo(x), lowering.RefTo(y)});
  return y;
}

}  // namespace

absl::StatusOr<Plan> PlanDropout(const Tensor& x, const DropoutOptions& options) {
  ASSIGN_OR_RETURN(const std::optional<SparseForm> form, RequireDenseOrSparse("x", x));
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"x", x}}));
  RETURN_IF_ERROR(CheckDropout("p", options.p, options.seed));
  return Plan{.results = {TypeLike(x, dtype)},
              .batch_key = BatchKey<Dropout>(dtype),
              .result_bytes = BytesAs(dtype, x),
              .lower = [=](Lowering& lowering) -> Results {
                if (!form) {
                  ASSIGN_OR_RETURN(const DenseTensor y, Dropped(lowering, *x.dense(), options));
                  return ResultsOf(y);
                }
                ASSIGN_OR_RETURN(SparseTensor y,
                                 Promoted(lowering, "x", *x.sparse(), *form, dtype));
                ASSIGN_OR_RETURN(y.values, Dropped(lowering, y.values, options));
                return Rounded(lowering, dtype, {y});
              }};
}

}  // namespace matlane::graph
