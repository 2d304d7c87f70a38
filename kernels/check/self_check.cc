#include "kernels/check/self_check.h"

#include <vector>

#include "kernels/check/samples.h"
#include "tensor/status.h"

namespace matlane::kernels {
namespace {

std::vector<Trial> TrialsFor(DType dtype) {
  const PatternSample pattern = {.rows = 12, .cols = 40, .fill = PatternSample::Fill::kSkewed};
  std::vector<Trial> trials;
  const auto add = [&](auto make, const auto& sample) {
    trials.push_back(make(sample, trials.size()));
  };
  add(GemmTrial, GemmSample{.m = 8, .n = 16, .k = 8, .count = 2, .a = dtype});
  add(GemmTrial, GemmSample{.m = 5, .n = 7, .k = 9, .a = dtype, .beta = 2, .bias = true});
  add(GemmTrial, GemmSample{.m = 72, .n = 80, .k = 64, .a = dtype, .trans_b = true});
  add(SddmmTrial, ProductSample{.pattern = pattern, .width = 16, .dtype = dtype});
  add(SpmmTrial, ProductSample{.pattern = pattern, .width = 16, .dtype = dtype});
  add(SoftmaxTrial, SegmentSample{.pattern = pattern, .dtype = dtype});
  add(SoftmaxGradTrial, SegmentSample{.pattern = pattern, .dtype = dtype});
  add(AttentionTrial,
      AttentionSample{.pattern = pattern, .depth = 16, .value_depth = 16, .dtype = dtype});
  add(GatherTrial, GatherSample{.count = 9, .width = 3, .dtype = dtype});
  add(MapTrial, MapSample{.shape = {5, 9}, .dtype = dtype, .transposed_a = true});
  add(MapTrial, MapSample{.function = Map::Function::kGelu, .shape = {37}, .dtype = dtype});
  add(SumTrial, SumSample{.outer = 2, .length = 9, .inner = 5, .dtype = dtype});
  add(LayerNormTrial, LayerNormSample{.rows = 3, .width = 20, .dtype = dtype});
  if (dtype == DType::kFloat32) {
    add(GemmTrial,
        GemmSample{
            .m = 8, .n = 8, .k = 64, .a = DType::kUInt8, .b = DType::kInt8, .y = DType::kInt32});
  }
  return trials;
}

}  // namespace

absl::Status SelfCheck(Backend& backend) {
  for (DType dtype : kAllDTypes) {
    if (!IsFloat(dtype)) continue;
    std::vector<Trial> trials = TrialsFor(dtype);
    for (int stream = 0; stream < backend.info().streams; ++stream) {
      RETURN_IF_ERROR(RunTrials(backend.stream(stream), trials));
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane::kernels
