// A seeded trial of each primitive, from a short description.

#ifndef MATLANE_KERNELS_CHECK_SAMPLES_H_
#define MATLANE_KERNELS_CHECK_SAMPLES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/check/trial.h"

namespace matlane::kernels {

// In every description, `skip` misaligns the inputs by that many elements, and `specials` plants
// NaN and both infinities in the first float input.

struct GemmSample {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t count = 1;
  DType a = DType::kFloat32;
  std::optional<DType> b;  // a's by default.
  std::optional<DType> y;  // a's by default.
  bool trans_a = false;
  bool trans_b = false;
  bool shared_b = false;
  // Members lie side by side in y's rows, as attention heads do.
  bool interleaved_y = false;
  // Added to the leading dimensions of a and b. If negative, their rows overlap.
  int64_t padding = 0;
  int64_t skip = 0;
  double alpha = 1;
  double beta = 0;
  // c is one row or one column, for all members; with both, a scalar.
  bool broadcast_c_rows = false;
  bool broadcast_c_cols = false;
  bool float32_addends = false;
  bool bias = false;
  bool scale = false;
  int32_t offset_a = 0;
  int32_t offset_b = 0;
  Activation activation = Activation::kNone;
  // Adds a residual, applies a leaky ReLU, and multiplies by a row and by a column.
  bool chain = false;
  bool specials = false;
};

struct PatternSample {
  enum class Fill {
    kRagged,   // Rows of 0 to 2 * row_length entries.
    kSkewed,   // The same, but one row of each member is full.
    kBanded,   // row_length neighbours of the diagonal.
    kStriped,  // Runs of row_length columns, one column apart.
    kEmpty,
  };
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t row_length = 4;
  Fill fill = Fill::kRagged;
  int64_t members = 1;
  int64_t block_rows = 1;
  int64_t block_cols = 1;
  // So many of the first columns are in nine rows of ten, and the tenth row is empty.
  int64_t global_cols = 0;
};

// For Sddmm and Spmm.
struct ProductSample {
  PatternSample pattern;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  // How many members share a pattern of one.
  int64_t repeat = 1;
  bool shared_values = false;
  bool shared_b = false;
  bool broadcast_c_rows = false;
  int64_t padding = 0;
  int64_t skip = 0;
  double alpha = 1;
  double beta = 0;
  // For Spmm, as for Gemm.
  bool chain = false;
  bool specials = false;
  // For Spmm.
  Reduction reduce = Reduction::kSum;
  bool without_values = false;
  // The operands are then small integers, of which many tie.
  Ties::Use ties = Ties::Use::kNone;
};

// For Softmax and SoftmaxGrad. The runs are the pattern's rows, or all have its row_length.
struct SegmentSample {
  PatternSample pattern;
  bool uniform = false;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  double range = 4;
  int64_t skip = 0;
  bool specials = false;
  // For Softmax.
  bool logarithm = false;
};

struct AttentionSample {
  PatternSample pattern;
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t depth = 1;
  int64_t value_depth = 1;
  DType dtype = DType::kFloat32;
  double scale = 0.5;
  // Excluded keys hold NaN.
  bool key_keep = false;
  int64_t skip = 0;
  bool specials = false;
};

struct MapSample {
  // Empty for a copy or a cast.
  std::vector<MapFunction> chain;
  std::vector<int64_t> shape;
  DType dtype = DType::kFloat32;
  std::optional<DType> y;         // dtype by default.
  std::optional<DType> operands;  // Of the links; dtype by default.
  // Of the chain's value among each function's arguments, as far as it has so many.
  int position = 0;
  double parameter = 0;
  double range = 4;
  // The last two dimensions are stored swapped.
  bool transposed_a = false;
  bool transposed_y = false;
  // The links' operands are the same along this axis.
  std::optional<int> broadcast_axis;
  int64_t skip = 0;
  bool specials = false;
};

struct DropoutSample {
  int64_t count = 1;
  DType dtype = DType::kFloat32;
  double probability = 0.5;
  int64_t skip = 0;
  bool specials = false;
};

struct GatherSample {
  int64_t count = 1;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  int64_t skip = 0;
};

struct SumSample {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  DType dtype = DType::kFloat32;
  bool specials = false;
  double scale = 1;
  int64_t skip = 0;
};

struct LayerNormSample {
  int64_t rows = 1;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  bool affine = true;
  // Added to every input. A large one defeats a variance taken as E[x^2] - E[x]^2.
  double mean = 0;
  bool specials = false;
  bool centered = true;
};

Trial GemmTrial(const GemmSample& sample, uint64_t seed);
Trial SddmmTrial(const ProductSample& sample, uint64_t seed);
Trial SpmmTrial(const ProductSample& sample, uint64_t seed);
Trial SoftmaxTrial(const SegmentSample& sample, uint64_t seed);
Trial SoftmaxGradTrial(const SegmentSample& sample, uint64_t seed);
Trial AttentionTrial(const AttentionSample& sample, uint64_t seed);
Trial MapTrial(const MapSample& sample, uint64_t seed);
Trial DropoutTrial(const DropoutSample& sample, uint64_t seed);
Trial GatherTrial(const GatherSample& sample, uint64_t seed);
Trial SumTrial(const SumSample& sample, uint64_t seed);
Trial LayerNormTrial(const LayerNormSample& sample, uint64_t seed);

// A trial of each sample, seeded by its position.
template <typename Sample>
std::vector<Trial> TrialsOf(Trial (*make)(const Sample&, uint64_t),
                            const std::vector<Sample>& samples) {
  std::vector<Trial> trials;
  trials.reserve(samples.size());
  for (const Sample& sample : samples) trials.push_back(make(sample, trials.size()));
  return trials;
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_SAMPLES_H_
