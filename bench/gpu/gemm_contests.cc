// Gemm, on each of its routes.

#include <algorithm>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/gpu/contest.h"
#include "bench/gpu/inputs.h"

namespace matlane::kernels::cuda {
namespace {

struct GemmShape {
  int64_t count, m, n, k;
};

struct GemmForm {
  DType a;
  DType b = a;
  DType y = a;
  bool trans_b = false;
  bool bias = false;
  Activation activation = Activation::kNone;
  bool reproducible = false;
  bool allow_tf32 = false;
};

Work GemmWork(const GemmForm& form, const GemmShape& s) {
  Work work = {.reproducible = form.reproducible};
  GemmGroup g = {.count = s.count,
                 .m = s.m,
                 .n = s.n,
                 .k = s.k,
                 .a = {AddInput(work, form.a, s.count * s.m * s.k), form.a, s.k, 1, s.m * s.k},
                 .b = {AddInput(work, form.b, s.count * s.k * s.n), form.b, form.trans_b ? 1 : s.n,
                       form.trans_b ? s.k : 1, s.k * s.n},
                 .y = {AddOutput(work, form.y, s.count * s.m * s.n), form.y, s.n, 1, s.m * s.n},
                 .activation = form.activation,
                 .allow_tf32 = form.allow_tf32};
  if (form.bias) g.bias = {AddInput(work, form.y, s.n), form.y};
  if (IsFloat(form.y) && !IsFloat(form.b)) {
    g.scale = {AddInput(work, DType::kFloat32, s.n), DType::kFloat32};
  }
  work.steps.emplace_back(Gemm{{g}});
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
  InputRef a = AddInput(work, kHalf, scores ? token_size : score_size);
  InputRef b = AddInput(work, kHalf, token_size);
  OutputRef y = AddOutput(work, kHalf, scores ? score_size : token_size);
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
    a = a.Advanced(SizeOf(kHalf) * (scores ? s * hidden : heads * s * s));
    b = b.Advanced(SizeOf(kHalf) * (s * hidden));
    y = y.Advanced(SizeOf(kHalf) * (scores ? heads * s * s : s * hidden));
  }
  work.steps.emplace_back(std::move(gemm));
  return work;
}

class GemmList {
 public:
  explicit GemmList(Scale scale) : tiny_(scale == Scale::kTiny) {}

  // A contest for each shape. Where `own_kernel` is false, Matlane calls cuBLAS and nothing else.
  void Add(const char* group, const GemmForm& form, std::vector<GemmShape> shapes, bool own_kernel,
           double target = 0) {
    if (tiny_) shapes = {{std::min<int64_t>(shapes.back().count, 3), 12, 16, 8}};
    for (const GemmShape& s : shapes) {
      contests_.push_back({.group = group,
                           .name = absl::StrFormat("%s by %s, %d of %dx%dx%d", DTypeName(form.a),
                                                   DTypeName(form.b), s.count, s.m, s.n, s.k),
                           .make_batch = [=] { return std::vector{GemmWork(form, s)}; },
                           .dtype = form.y,
                           .peers = CublasPeers,
                           .target = target,
                           .kernels_alone = own_kernel,
                           .precision = form.allow_tf32 ? DType::kBFloat16 : form.y});
    }
  }

  // Lengths in multiples of 8 keep every member aligned, as cuBLAS's grouped call demands.
  void AddPacked(int64_t length_multiple) {
    std::minstd_rand random(1);
    std::vector<int64_t> lengths(tiny_ ? 3 : 32);
    for (int64_t& length : lengths) {
      length = 16 + static_cast<int64_t>(random() % (tiny_ ? 16 : 497));
      length -= length % length_multiple;
    }
    for (const bool scores : {true, false}) {
      const auto make = [=, heads = tiny_ ? 2 : 12, depth = tiny_ ? 8 : 64] {
        return std::vector{PackedGemm(lengths, heads, depth, scores)};
      };
      contests_.push_back({"Packed Gemm",
                           absl::StrFormat("%s, lengths in multiples of %d",
                                           scores ? "bmm1" : "bmm2", length_multiple),
                           make, DType::kFloat16, CublasPeers});
    }
  }

  void AddQueued(const char* group, const Peers& peers, double target) {
    const int count = tiny_ ? 4 : 1024;
    const auto make = [count] {
      std::vector<Work> works(count);
      for (Work& work : works) work = GemmWork({DType::kFloat32}, {1, 32, 32, 32});
      return works;
    };
    contests_.push_back({group, absl::StrFormat("%d calls of 32x32x32", count), make,
                         DType::kFloat32, peers, target, /*kernels_alone=*/false});
  }

  const std::vector<Contest>& contests() const { return contests_; }

 private:
  bool tiny_;
  std::vector<Contest> contests_;
};

}  // namespace

std::vector<Contest> GemmContests(Scale scale) {
  constexpr GemmShape kSquare = {1, 2048, 2048, 2048};
  constexpr GemmShape kLayer = {1, 2048, 1536, 384};
  constexpr GemmShape kOneRow = {1, 1, 4096, 4096};
  constexpr GemmShape kFewRows = {1, 16, 4096, 4096};
  GemmList list(scale);
  for (const DType dtype : kFloatDTypes) {
    list.Add("Gemm", {dtype},
             {kSquare, kLayer, kOneRow, kFewRows, {1024, 16, 16, 16}, {96, 128, 128, 64}},
             /*own_kernel=*/false, 0.95);
    list.Add("Gemm with bias", {.a = dtype, .bias = true}, {kLayer, kFewRows}, false);
    list.Add("Gemm with bias and GELU", {.a = dtype, .bias = true, .activation = Activation::kGelu},
             {kLayer}, true);
    list.Add("Reproducible Gemm", {.a = dtype, .reproducible = true}, {kSquare, kFewRows}, true);
  }
  list.Add("Gemm in TF32", {.a = DType::kFloat32, .allow_tf32 = true}, {kSquare}, false, 0.95);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const GemmForm form = {.a = dtype, .b = DType::kInt8, .trans_b = true};
    list.Add("Weight-only int8 Gemm", form, {kOneRow, kFewRows}, true, 1.5);
    list.Add("Weight-only int8 Gemm of many rows", form, {kLayer}, true);
  }
  for (const DType a : {DType::kInt8, DType::kUInt8}) {
    list.Add("8-bit Gemm", {a, DType::kInt8, DType::kInt32, /*trans_b=*/true}, {kSquare, kFewRows},
             /*own_kernel=*/a == DType::kUInt8);
  }
  list.AddPacked(1);
  list.AddPacked(8);
  list.AddQueued("Queued Gemms beside a launch each", CublasCallPerGroup, 10);
  list.AddQueued("Queued Gemms", CublasPeers, 0);
  return list.contests();
}

}  // namespace matlane::kernels::cuda
