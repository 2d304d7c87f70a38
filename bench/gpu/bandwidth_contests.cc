// The primitives that memory bounds, beside a copy.

#include <array>
#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "bench/gpu/contest.h"
#include "bench/gpu/inputs.h"

namespace matlane::kernels::cuda {
namespace {

// Every operand is a matrix of this shape, and has this dtype.
struct Operands {
  int64_t size() const { return rows * width; }

  Step MapStep(Work& work, std::optional<MapFunction> function, DType to,
               bool transposed = false) const {
    Map map = {.rank = 2, .shape = {rows, width}};
    map.a = {AddInput(work, dtype, size()), dtype,
             transposed ? Extents{1, rows} : Extents{width, 1}};
    if (function) map.chain = {{*function, 0.5}};
    if (function && InfoOf(*function).binary()) {
      map.chain[0].operand = {AddInput(work, dtype, size()), dtype, {width, 1}};
    }
    map.y = {AddOutput(work, to, size()), to, {width, 1}};
    return map;
  }

  Step GatherStep(Work& work) const {
    std::minstd_rand random(1);
    std::vector<int64_t> indices(rows);
    for (int64_t& index : indices) index = static_cast<int64_t>(random() % rows);
    const auto kept = work.Add(ValueId::Role::kInput, Buffer::Adopt(std::move(indices)));
    return Gather{
        rows, width, dtype, kept, AddInput(work, dtype, size()), AddOutput(work, dtype, size())};
  }

  Step SumStep(Work& work, int64_t outer, int64_t inner) const {
    return Reduce{outer, size() / (outer * inner),      inner,
                  dtype, AddInput(work, dtype, size()), AddOutput(work, dtype, outer * inner)};
  }

  Step LayerNormStep(Work& work) const {
    return LayerNorm{rows,
                     width,
                     dtype,
                     AddInput(work, dtype, size()),
                     AddInput(work, dtype, width),
                     AddInput(work, dtype, width),
                     AddOutput(work, dtype, size())};
  }

  int64_t rows, width;
  DType dtype;
};

constexpr double kShareOfBandwidth = 0.75;

constexpr std::array kTimedFunctions = {MapFunction::kScale, MapFunction::kRelu, MapFunction::kGelu,
                                        MapFunction::kAdd, MapFunction::kMultiply};

}  // namespace

std::vector<Contest> BandwidthContests(Scale scale) {
  std::vector<Contest> contests;
  for (const DType dtype : kAllDTypes) {
    // 64 MiB, which outgrows the card's cache together with a result.
    const Operands x = scale == Scale::kTiny ? Operands{12, 16, dtype}
                                             : Operands{65536 / SizeOf(dtype), 1024, dtype};
    const auto add = [&](const char* group, const char* name, DType result, double target,
                         const std::function<Step(Work&)>& step) {
      const auto make = [step] {
        Work work;
        work.steps.push_back(step(work));
        return std::vector{work};
      };
      contests.push_back(
          {group, absl::StrCat(DTypeName(dtype), " ", name), make, result, CopyPeer, target});
    };
    const DType other = dtype == DType::kFloat32 ? DType::kFloat16 : DType::kFloat32;
    add("Cast", "cast", other, kShareOfBandwidth,
        [=](Work& work) { return x.MapStep(work, std::nullopt, other); });
    add("Gather", "rows", dtype, 0, [=](Work& work) { return x.GatherStep(work); });
    if (!IsFloat(dtype)) continue;
    for (const MapFunction function : kTimedFunctions) {
      add("Map", InfoOf(function).name, dtype, kShareOfBandwidth,
          [=](Work& work) { return x.MapStep(work, function, dtype); });
    }
    add("Transpose", "matrix", dtype, 0,
        [=](Work& work) { return x.MapStep(work, std::nullopt, dtype, true); });
    add("Sum", "of each row", dtype, 0, [=](Work& work) { return x.SumStep(work, x.rows, 1); });
    add("Sum", "of each column", dtype, 0, [=](Work& work) { return x.SumStep(work, 1, x.width); });
    add("LayerNorm", "rows", dtype, kShareOfBandwidth,
        [=](Work& work) { return x.LayerNormStep(work); });
  }
  return contests;
}

}  // namespace matlane::kernels::cuda
