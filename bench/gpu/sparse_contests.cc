// The primitives that take a pattern.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "bench/gpu/contest.h"
#include "bench/gpu/inputs.h"
#include "bench/gpu/patterns.h"

namespace matlane::kernels::cuda {
namespace {

// A square pattern, and the dense rows that go with it.
struct Workload {
  int64_t dense_size() const { return pattern->rows * pattern->block_rows * width; }
  MatrixView AddRows(Work& work) const {
    return {AddInput(work, dtype, dense_size()), dtype, width};
  }
  InputRef AddValues(Work& work) const { return AddInput(work, dtype, pattern->value_count()); }

  Segments AddSegments(Work& work) const {
    return {.count = pattern->rows,
            .offsets = work.Add(ValueId::Role::kInput, pattern->offset_buffer)};
  }

  std::shared_ptr<const Pattern> pattern;
  DType dtype;
  int64_t width;
};

Step SddmmStep(const Workload& w, Work& work) {
  return Sddmm{.pattern = w.pattern,
               .width = w.width,
               .a = w.AddRows(work),
               .b = w.AddRows(work),
               .y = AddOutput(work, w.dtype, w.pattern->value_count())};
}

Step SpmmStep(const Workload& w, Work& work) {
  return Spmm{.pattern = w.pattern,
              .width = w.width,
              .values = w.AddValues(work),
              .b = w.AddRows(work),
              .y = AddOutput(work, w.dtype, w.dense_size())};
}

Step AttentionStep(const Workload& w, Work& work) {
  return Attention{.pattern = w.pattern,
                   .depth = w.width,
                   .value_depth = w.width,
                   .dtype = w.dtype,
                   .q = w.AddRows(work).data,
                   .k = w.AddRows(work).data,
                   .v = w.AddRows(work).data,
                   .y = AddOutput(work, w.dtype, w.dense_size()),
                   .scale = 1 / std::sqrt(w.width)};
}

Step SoftmaxStep(const Workload& w, Work& work) {
  return Softmax{w.AddSegments(work), w.dtype, w.AddValues(work),
                 AddOutput(work, w.dtype, w.pattern->value_count())};
}

Step SoftmaxGradStep(const Workload& w, Work& work) {
  return SoftmaxGrad{w.AddSegments(work), w.dtype, w.AddValues(work), w.AddValues(work),
                     AddOutput(work, w.dtype, w.pattern->value_count())};
}

struct SparsePrimitive {
  const char* name;
  Step (*make)(const Workload&, Work&);
  std::vector<Peer> (*peers)(const PeerOperands&);
  double target;
};

constexpr SparsePrimitive kSddmm = {"Sddmm", SddmmStep, SddmmPeers, 1.5};
constexpr SparsePrimitive kSpmm = {"Spmm", SpmmStep, SpmmPeers, 1.3};
constexpr SparsePrimitive kAttention = {"Attention", AttentionStep, AttentionPeers, 3};
constexpr SparsePrimitive kSoftmax = {"Softmax", SoftmaxStep, CopyPeer, 0.75};
constexpr SparsePrimitive kSoftmaxGrad = {"SoftmaxGrad", SoftmaxGradStep, CopyPeer, 0};

// Enough copies of a pattern to outgrow the card's cache: until there are 2^28 products, 2^24
// entries, or 2^24 elements in a dense operand.
int64_t CopiesToFillTheCard(const Pattern& pattern, int64_t width) {
  const int64_t entries = std::min((int64_t{1} << 28) / width, int64_t{1} << 24);
  return std::min(CeilDiv(entries, pattern.value_count()),
                  CeilDiv(int64_t{1} << 24, pattern.rows * pattern.block_rows * width));
}

Contest SparseContest(Scale scale, const SparsePrimitive& primitive, const NamedPattern& base,
                      DType dtype, int64_t width) {
  const auto make = [=] {
    const Pattern& pattern = base.pattern;
    const int64_t copies = scale == Scale::kTiny ? 2 : CopiesToFillTheCard(pattern, width);
    Work work;
    work.steps.push_back(primitive.make({AlongDiagonal(pattern, copies), dtype, width}, work));
    return std::vector{work};
  };
  return {absl::StrCat(primitive.name, " ", DTypeName(dtype)),
          absl::StrFormat("%s, width %d", base.name, width),
          make,
          dtype,
          primitive.peers,
          primitive.target};
}

}  // namespace

std::vector<Contest> SparseContests(Scale scale, const std::string& data) {
  const bool tiny = scale == Scale::kTiny;
  const std::vector<NamedPattern> patterns = StandardPatterns(data, tiny);
  std::vector<Contest> contests;
  const auto add = [&](const NamedPattern& pattern, DType dtype, int64_t width,
                       std::initializer_list<SparsePrimitive> primitives) {
    for (const SparsePrimitive& primitive : primitives) {
      contests.push_back(SparseContest(scale, primitive, pattern, dtype, width));
    }
  };
  // The main job comes first, in case time runs out.
  const int64_t usual_width = tiny ? 8 : 64;
  for (const DType dtype : kFloatDTypes) {
    for (const NamedPattern& pattern : patterns) {
      if (dtype != DType::kFloat32 && !pattern.representative) continue;
      add(pattern, dtype, usual_width, {kSddmm, kSpmm, kAttention});
      add(pattern, dtype, 1, {kSoftmax, kSoftmaxGrad});
    }
  }
  for (const NamedPattern& pattern : patterns) {
    if (!pattern.representative) continue;
    for (const int64_t width : {usual_width / 4, usual_width * 4}) {
      add(pattern, DType::kFloat32, width, {kSddmm, kSpmm, kAttention});
    }
    add(pattern, DType::kFloat32, 1, {kSpmm});
  }
  const NamedPattern blocks = BlockPattern(tiny);
  add(blocks, DType::kFloat16, usual_width, {kSddmm, kSpmm});
  add(blocks, DType::kFloat32, usual_width, {kSddmm, kSpmm});
  return contests;
}

}  // namespace matlane::kernels::cuda
