// Gemm beside direct cuBLAS calls.

#include <algorithm>
#include <chrono>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/gpu/contest.h"

namespace matlane::kernels::cuda {
namespace {

struct GemmShape {
  int64_t count, m, n, k;
};

Work PlainGemm(DType dtype, const GemmShape& s) {
  Work work;
  work.steps.emplace_back(Gemm{{{
      .count = s.count,
      .m = s.m,
      .n = s.n,
      .k = s.k,
      .a = {AddInput(work, dtype, s.count * s.m * s.k), dtype, s.k, 1, s.m * s.k},
      .b = {AddInput(work, dtype, s.count * s.k * s.n), dtype, s.n, 1, s.k * s.n},
      .y = {AddOutput(work, dtype, s.count * s.m * s.n), dtype, s.n, 1, s.m * s.n},
  }}});
  return work;
}

// Attention over packed sequences in float16: S = Q K^T if `scores`, or else O = P V.
Work PackedGemm(const std::vector<int64_t>& lengths, int64_t heads, int64_t depth, bool scores) {
  constexpr DType kHalf = DType::kFloat16;
  const int64_t hidden = heads * depth;
  int64_t token_size = 0;
  int64_t score_size = 0;
  for (const int64_t length : lengths) {
    token_size += length * hidden;
    score_size += heads * length * length;
  }
  Work work;
  const auto* a =
      static_cast<const Float16*>(AddInput(work, kHalf, scores ? token_size : score_size));
  const auto* b = static_cast<const Float16*>(AddInput(work, kHalf, token_size));
  auto* y = static_cast<Float16*>(AddOutput(work, kHalf, scores ? score_size : token_size));
  Gemm gemm;
  for (const int64_t s : lengths) {
    if (scores) {
      gemm.groups.push_back({heads,
                             s,
                             s,
                             depth,
                             {a, kHalf, hidden, 1, depth},
                             {b, kHalf, 1, hidden, depth},
                             {},
                             {y, kHalf, s, 1, s * s}});
    } else {
      gemm.groups.push_back({heads,
                             s,
                             depth,
                             s,
                             {a, kHalf, s, 1, s * s},
                             {b, kHalf, hidden, 1, depth},
                             {},
                             {y, kHalf, hidden, 1, depth}});
    }
    a += scores ? s * hidden : heads * s * s;
    b += s * hidden;
    y += scores ? heads * s * s : s * hidden;
  }
  work.steps.emplace_back(std::move(gemm));
  return work;
}

// The peer is one strided-batched call for each group.
double AgainstCublas(Bench& bench, const std::string& name, std::span<Work* const> batch,
                     bool whole_calls = false) {
  const auto prepare = [&](const PeerOperands& operands) {
    std::vector<GemmGroup> groups;
    for (const Work* work : batch) {
      for (GemmGroup g : std::get<Gemm>(work->steps[0]).groups) {
        g.a.data = operands.Translate(*work, g.a.data);
        g.b.data = operands.Translate(*work, g.b.data);
        g.y.data = operands.Translate(*work, g.y.data);
        groups.push_back(g);
      }
    }
    return [groups, handle = bench.card().context().blas()] {
      const float scalars[] = {1, 0};
      for (const GemmGroup& g : groups) {
        const cudaDataType type = LibraryType(g.y.dtype);
        MUST_CALL(cublasGemmStridedBatchedEx, handle,
                  g.b.col_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T, CUBLAS_OP_N, g.n, g.m, g.k,
                  &scalars[0], g.b.data, type, std::max(g.b.row_stride, g.b.col_stride),
                  g.b.batch_stride, g.a.data, type, g.a.row_stride, g.a.batch_stride, &scalars[1],
                  g.y.data, type, g.y.row_stride, g.y.batch_stride, g.count, CUBLAS_COMPUTE_32F,
                  CUBLAS_GEMM_DEFAULT);
      }
    };
  };
  const DType dtype = std::get<Gemm>(batch[0]->steps[0]).groups[0].y.dtype;
  return bench.Run({name, batch, dtype, prepare, /*same_result=*/true, whole_calls}).ratio();
}

double AloneAgainstCublas(Bench& bench, const std::string& name, Work work,
                          bool whole_calls = false) {
  Work* const batch[] = {&work};
  return AgainstCublas(bench, name, batch, whole_calls);
}

void BenchShapes(Bench& bench) {
  std::vector<GemmShape> shapes = {{1, 1024, 512, 256}, {1, 2048, 2048, 2048}, {1, 1, 4096, 4096},
                                   {1, 8, 4096, 4096},  {1, 32, 4096, 4096},   {1024, 16, 16, 16},
                                   {256, 32, 32, 32},   {96, 128, 128, 64}};
  if (bench.tiny()) shapes = {{3, 5, 6, 8}};
  std::vector<double> ratios;
  std::vector<double> call_ratios;
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    for (const GemmShape& s : shapes) {
      const std::string name =
          absl::StrFormat("Gemm %s, %d of %dx%dx%d", DTypeName(dtype), s.count, s.m, s.n, s.k);
      const Work work = PlainGemm(dtype, s);
      ratios.push_back(AloneAgainstCublas(bench, name, work));
      call_ratios.push_back(AloneAgainstCublas(bench, name + ", call", work, /*whole_calls=*/true));
    }
  }
  bench.Summarise("Gemm / cuBLAS", ratios, 0.95);
  bench.Summarise("Gemm calls, resident operands / cuBLAS", call_ratios, 0.95);
}

void BenchPacked(Bench& bench) {
  std::minstd_rand random(1);
  std::vector<int64_t> lengths(bench.tiny() ? 3 : 32);
  for (int64_t& length : lengths) length = 16 + random() % (bench.tiny() ? 8 : 497);
  const int64_t heads = bench.tiny() ? 2 : 12;
  bench.Summarise("Packed Gemm / a cuBLAS call per sequence",
                  {AloneAgainstCublas(bench, "bmm1", PackedGemm(lengths, heads, 64, true)),
                   AloneAgainstCublas(bench, "bmm2", PackedGemm(lengths, heads, 64, false))});
}

void BenchQueued(Bench& bench) {
  std::vector<Work> works(bench.tiny() ? 4 : 1024);
  std::vector<Work*> batch;
  for (Work& work : works) {
    work = PlainGemm(DType::kFloat32, {1, 32, 32, 32});
    batch.push_back(&work);
  }
  bench.Summarise("Queued small Gemms / a launch each",
                  {AgainstCublas(bench, "Queued 32x32x32 Gemms, kernels", batch)}, 10);

  const auto time = [&](size_t batch_size) {
    const auto start = std::chrono::steady_clock::now();
    for (size_t first = 0; first < batch.size(); first += batch_size) {
      bench.stream().Run(std::span(batch).subspan(first, batch_size), [] {});
      Must(batch[first]->status);
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  const Times times = bench.Alternate(
      "Queued 32x32x32 Gemms, host to host", [&] { return time(batch.size()); },
      [&] { return time(1); });
  bench.Summarise("The same with copies / a batch each", {times.ratio()}, 10);
}

}  // namespace

void BenchDense(Bench& bench) {
  BenchShapes(bench);
  BenchPacked(bench);
  BenchQueued(bench);
}

}  // namespace matlane::kernels::cuda
