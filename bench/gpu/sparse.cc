// The own sparse kernels beside direct cuSPARSE calls. The peer gets its descriptors, buffer and
// preprocessing for free, and does not clear its result.

#include <cmath>
#include <optional>

#include "absl/strings/str_format.h"
#include "bench/gpu/contest.h"
#include "bench/gpu/patterns.h"
#include "kernels/cuda/runtime/sparse_descriptors.h"

namespace matlane::kernels::cuda {
namespace {

// Patterns grow until entries times width reaches this, so that operands outgrow the card's cache.
constexpr int64_t kProducts = int64_t{1} << 28;
constexpr float kScalars[] = {1, 0};
constexpr auto kNoTranspose = CUSPARSE_OPERATION_NON_TRANSPOSE;

// A square pattern, and the dense rows that go with it.
struct Workload {
  int64_t side() const { return pattern->rows * pattern->block_rows; }

  std::string Name(const char* primitive) const {
    return absl::StrFormat("%s %s %s, width %d, nnz %d", primitive, name, DTypeName(dtype), width,
                           pattern->value_count());
  }

  MatrixView AddRows(Work& work) const {
    return {AddInput(work, dtype, side() * width), dtype, width};
  }

  std::string name;
  std::shared_ptr<const Pattern> pattern;
  DType dtype;
  int64_t width;
};

struct Descriptors {
  Descriptors(Card& card, const Workload& w, const void* values, const void* left,
              const void* right)
      : sparse(Must(Describe(
            {w.pattern->rows, w.pattern->cols, w.pattern->entries(), w.pattern->block_rows,
             card.Upload<int32_t>({w.pattern->offsets().begin(), w.pattern->offsets().end()}),
             card.Upload<int32_t>({w.pattern->columns().begin(), w.pattern->columns().end()}),
             values, w.dtype}))),
        dense(Must(Describe(DenseOperand{w.side(), w.width, w.width, left, w.dtype}))),
        b(Must(Describe(DenseOperand{w.side(), w.width, w.width, right, w.dtype}))) {}

  SparseDescriptor sparse;
  DenseDescriptor dense;
  DenseDescriptor b;
};

Times TimeSddmm(Bench& bench, const Workload& w) {
  Work work;
  const Sddmm op = {.pattern = w.pattern,
                    .width = w.width,
                    .a = w.AddRows(work),
                    .b = w.AddRows(work),
                    .y = AddOutput(work, w.dtype, w.pattern->value_count())};
  work.steps.emplace_back(op);
  Card& card = bench.card();
  const auto prepare = [&](const PeerOperands& operands) {
    const auto call = [handle = card.context().sparse(),
                       d = std::make_shared<Descriptors>(card, w, operands.Translate(work, op.y),
                                                         operands.Translate(work, op.a.data),
                                                         operands.Translate(work, op.b.data))](
                          auto routine, auto last) {
      Must(Check(routine(handle, kNoTranspose, CUSPARSE_OPERATION_TRANSPOSE, &kScalars[0],
                         d->dense.get(), d->b.get(), &kScalars[1], d->sparse.get(), CUDA_R_32F,
                         CUSPARSE_SDDMM_ALG_DEFAULT, last),
                 "cusparseSDDMM"));
    };
    size_t bytes = 0;
    call(cusparseSDDMM_bufferSize, &bytes);
    void* buffer = card.Allocate(bytes + 1);
    call(cusparseSDDMM_preprocess, buffer);
    return [=] { call(cusparseSDDMM, buffer); };
  };
  Work* const batch[] = {&work};
  return bench.Run({w.Name("Sddmm"), batch, w.dtype, prepare});
}

Times TimeSpmm(Bench& bench, const Workload& w) {
  Work work;
  const Spmm op = {.pattern = w.pattern,
                   .width = w.width,
                   .values = AddInput(work, w.dtype, w.pattern->value_count()),
                   .b = w.AddRows(work),
                   .y = AddOutput(work, w.dtype, w.side() * w.width)};
  work.steps.emplace_back(op);
  Card& card = bench.card();
  const auto prepare = [&](const PeerOperands& operands) {
    const auto call = [handle = card.context().sparse(),
                       d = std::make_shared<Descriptors>(
                           card, w, operands.Translate(work, op.values),
                           operands.Translate(work, op.y), operands.Translate(work, op.b.data))](
                          auto routine, auto last) {
      Must(Check(
          routine(handle, kNoTranspose, kNoTranspose, &kScalars[0], d->sparse.get(), d->b.get(),
                  &kScalars[1], d->dense.get(), CUDA_R_32F, CUSPARSE_SPMM_CSR_ALG2, last),
          "cusparseSpMM"));
    };
    size_t bytes = 0;
    call(cusparseSpMM_bufferSize, &bytes);
    return [call, buffer = card.Allocate(bytes + 1)] { call(cusparseSpMM, buffer); };
  };
  Work* const batch[] = {&work};
  // cuSPARSE is known to be inaccurate in the half types.
  return bench.Run({w.Name("Spmm"), batch, w.dtype, prepare, /*same_result=*/!IsHalf(w.dtype)});
}

// The peer is a copy of the values.
Times TimeSoftmax(Bench& bench, const Workload& w) {
  Work work;
  const int64_t count = w.pattern->value_count();
  work.inputs.push_back(w.pattern->offset_buffer);
  const Softmax op = {{.count = w.pattern->rows, .offsets = w.pattern->offsets().data()},
                      w.dtype,
                      AddInput(work, w.dtype, count),
                      AddOutput(work, w.dtype, count)};
  work.steps.emplace_back(op);
  const auto prepare = [&](const PeerOperands& operands) {
    return [to = operands.Translate(work, op.y), from = operands.Translate(work, op.x),
            bytes = count * SizeOf(w.dtype), stream = bench.card().context().stream()] {
      MUST_CALL(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDeviceToDevice, stream);
    };
  };
  Work* const batch[] = {&work};
  return bench.Run({w.Name("Softmax"), batch, w.dtype, prepare, /*same_result=*/false});
}

double TimeAttention(Bench& bench, const Workload& w) {
  Work work;
  work.steps.emplace_back(Attention{.pattern = w.pattern,
                                    .depth = w.width,
                                    .value_depth = w.width,
                                    .dtype = w.dtype,
                                    .q = w.AddRows(work).data,
                                    .k = w.AddRows(work).data,
                                    .v = w.AddRows(work).data,
                                    .y = AddOutput(work, w.dtype, w.side() * w.width),
                                    .scale = 1 / std::sqrt(w.width)});
  Work* const batch[] = {&work};
  return bench.Run({w.Name("Attention"), batch, w.dtype}).ours;
}

int64_t EntriesFor(const Bench& bench, int64_t width) {
  return bench.tiny() ? 200 : kProducts / width;
}

// Only the headline case has a row for each primitive, and targets.
void BenchCase(Bench& bench, const std::vector<NamedPattern>& patterns, DType dtype, int64_t width,
               bool headline) {
  std::vector<double> sddmm;
  std::vector<double> spmm;
  std::vector<double> attention;
  for (const auto& [name, pattern] : patterns) {
    const Workload w = {name, ScaleUp(pattern, EntriesFor(bench, width)), dtype, width};
    const Times scores = TimeSddmm(bench, w);
    const Times sums = TimeSpmm(bench, w);
    sddmm.push_back(scores.ratio());
    spmm.push_back(sums.ratio());
    // cuSPARSE has no softmax, so the unfused chain borrows Matlane's.
    const double chain = scores.peer + TimeSoftmax(bench, w).ours + sums.peer;
    attention.push_back(chain / TimeAttention(bench, w));
  }
  if (headline) {
    bench.Summarise("Sddmm / cuSPARSE", sddmm, 1.5);
    bench.Summarise("Spmm / cuSPARSE", spmm, 1.5);
    bench.Summarise("Attention / the unfused cuSPARSE chain", attention, 3);
    return;
  }
  sddmm.insert(sddmm.end(), spmm.begin(), spmm.end());
  sddmm.insert(sddmm.end(), attention.begin(), attention.end());
  bench.Summarise(absl::StrFormat("Those three in %s, width %d", DTypeName(dtype), width), sddmm);
}

// The cases that kernels/cuda/plan/sparse_choice.h gives to cuSPARSE. Above 1, it should not.
void BenchChoices(Bench& bench, const NamedPattern& base) {
  Pattern blocks = base.pattern;
  blocks.block_rows = blocks.block_cols = 16;
  const Workload blocked = {base.name + " of blocks", ScaleUp(blocks, 1), DType::kFloat16,
                            bench.tiny() ? 8 : 64};
  const Workload narrow = {base.name, ScaleUp(base.pattern, EntriesFor(bench, 16)), DType::kFloat32,
                           1};
  bench.Summarise("Own kernels where the table picks cuSPARSE",
                  {TimeSddmm(bench, blocked).ratio(), TimeSpmm(bench, narrow).ratio()});
}

}  // namespace

void BenchSparse(Bench& bench, const std::string& data) {
  const std::vector<NamedPattern> patterns = StandardPatterns(data, bench.tiny());
  std::string names;
  for (const NamedPattern& pattern : patterns) absl::StrAppend(&names, " ", pattern.name);
  bench.AddRow("Sparse patterns", names.substr(1));
  BenchCase(bench, patterns, DType::kFloat32, 64, /*headline=*/true);
  BenchCase(bench, patterns, DType::kFloat32, 16, /*headline=*/false);
  if (!bench.tiny()) {
    BenchCase(bench, patterns, DType::kFloat32, 256, /*headline=*/false);
    BenchCase(bench, patterns, DType::kFloat16, 64, /*headline=*/false);
  }
  std::vector<double> softmax;
  for (const auto& [name, pattern] : patterns) {
    const Workload w = {name, ScaleUp(pattern, EntriesFor(bench, 8)), DType::kFloat32, 1};
    softmax.push_back(TimeSoftmax(bench, w).ratio());
  }
  bench.Summarise("Softmax / a copy of its values", softmax, 0.7);
  BenchChoices(bench, patterns[patterns.size() - 2]);
}

}  // namespace matlane::kernels::cuda
