#include "kernels/cuda/plan/batch_key.h"

#include <algorithm>
#include <bit>
#include <type_traits>
#include <variant>

#include "tensor/storage.h"

namespace matlane::kernels::cuda {
namespace {

// Binds every member of an aggregate, so one that gains a member does not compile until it is
// listed.
#define WRITE_ALL_MEMBERS(aggregate, ...) \
  const auto& [__VA_ARGS__] = aggregate;  \
  Write(__VA_ARGS__)

// Writes works as words, in such a way that different works never give the same.
class KeyWriter {
 public:
  KeyWriter(const BatchLayout& layout, size_t most_words)
      : layout_(layout), most_words_(most_words) {}

  template <typename... Values>
  void Write(const Values&... values) {
    (Add(values), ...);
  }

  void AddWork(const Work& work) {
    work_ = &work;
    Write(work.reproducible, work.inputs.size(), work.scratch.size(), work.outputs.size(),
          work.origins, work.steps.size());
    for (const Step& step : work.steps) {
      if (!fits()) return;
      Add(step.index());
      std::visit([this](const auto& primitive) { Add(primitive); }, step);
    }
  }

  bool fits() const { return key.words.size() <= most_words_; }

  BatchKey key;

 private:
  template <typename T>
  requires std::is_scalar_v<T>
  void Add(T value) {
    if constexpr (std::is_floating_point_v<T> || std::is_pointer_v<T>) {
      key.words.push_back(std::bit_cast<int64_t>(value));
    } else {
      key.words.push_back(static_cast<int64_t>(value));
    }
  }

  template <typename T>
  void Add(const std::vector<T>& list) {
    Add(list.size());
    for (const T& element : list) Add(element);
  }

  void Add(const Extents& extents) {
    key.words.insert(key.words.end(), extents.begin(), extents.end());
  }
  void Add(const std::optional<int64_t>& value) { Write(value.has_value(), value.value_or(0)); }

  template <typename T>
  void Add(const Ref<T>& ref) {
    Add(ref.value.role);
    if (ref.present()) Write(ref.value.index, ref.offset);
  }

  void Add(const std::shared_ptr<const Pattern>& pattern) {
    Add(pattern.get());
    if (pattern == nullptr) return;
    key.subjects.emplace_back(pattern);
    // An array that is an input too is read from there.
    const std::vector<Extent>& inputs = layout_.uploads();
    for (const Buffer* array : {&pattern->offset_buffer, &pattern->column_buffer}) {
      if (DeviceAddress(*array) != nullptr) continue;
      const auto is_array = [&](const Extent& input) {
        return input.host == array->data() && input.size == array->size();
      };
      Add(std::ranges::find_if(inputs, is_array) - inputs.begin());
    }
  }

  // For offsets, which are the only values whose contents planning reads.
  void AddContents(const Ref<const int64_t>& offsets) {
    if (!offsets.present()) return;
    const Buffer& buffer = work_->value(offsets.value);
    const Storage* resident = ResidentStorage(buffer);
    Add(resident);
    if (resident != nullptr) {
      key.subjects.emplace_back(buffer.owner());
      return;
    }
    for (const int64_t offset : buffer.as<const int64_t>()) {
      if (!fits()) return;
      Add(offset);
    }
  }

  // Most views of a step are absent, and planning looks at nothing else of those.
  template <typename Void>
  void Add(const BasicMatrixView<Void>& view) {
    if (!view.data.present()) return Write(view.data, view.dtype);
    WRITE_ALL_MEMBERS(view, data, dtype, row_stride, col_stride, batch_stride);
  }

  template <typename Void>
  void Add(const BasicStridedView<Void>& view) {
    if (!view.data.present()) return Write(view.data, view.dtype);
    WRITE_ALL_MEMBERS(view, data, dtype, strides);
  }

  void Add(const VectorView& view) { WRITE_ALL_MEMBERS(view, data, dtype); }

  template <typename View>
  void Add(const Link<View>& link) {
    WRITE_ALL_MEMBERS(link, function, parameter, operand, third, position);
  }

  void Add(const GemmGroup& group) {
    WRITE_ALL_MEMBERS(group, count, m, n, k, a, b, c, y, alpha, beta, offset_a, offset_b, scale,
                      bias, activation, allow_tf32, packed_b, chain);
  }

  void Add(const Gemm& op) { WRITE_ALL_MEMBERS(op, groups); }
  void Add(const Ties& ties) { WRITE_ALL_MEMBERS(ties, use, extremes, factors); }

  void Add(const Sddmm& op) {
    WRITE_ALL_MEMBERS(op, pattern, count, width, a, b, c, y, alpha, beta, ties);
  }

  void Add(const Spmm& op) {
    WRITE_ALL_MEMBERS(op, pattern, count, width, values, values_stride, b, c, y, alpha, beta, chain,
                      reduce, ties);
  }

  void Add(const Spgemm& op) {
    WRITE_ALL_MEMBERS(op, mode, a, b, sampled, dtype, a_values, b_values, alpha, terms, offsets,
                      counts, columns, values);
    AddContents(offsets);
  }

  void Add(const Segments& segments) {
    WRITE_ALL_MEMBERS(segments, count, offsets, length, width);
    AddContents(offsets);
  }

  void Add(const Softmax& op) { WRITE_ALL_MEMBERS(op, segments, dtype, x, y, logarithm); }
  void Add(const SoftmaxGrad& op) { WRITE_ALL_MEMBERS(op, segments, dtype, y, g, dx); }

  void Add(const Attention& op) {
    WRITE_ALL_MEMBERS(op, pattern, batch, heads, depth, value_depth, dtype, q, k, v, key_keep, y,
                      scale, graph, additive, negative_slope, weight, edge_ids, bias, shared_bias,
                      edge_k, edge_v, dropout, seed);
  }

  void Add(const AttentionGrad& op) {
    WRITE_ALL_MEMBERS(op, pass, forward, g, statistics_out, statistics, dq, dweight_parts,
                      queries_per_part, dbias, dedge_k, dedge_v, dk, dv);
  }

  void Add(const DenseAttention& op) {
    WRITE_ALL_MEMBERS(op, batch, queries, keys, heads, kv_heads, depth, value_depth, q, k, v, y,
                      scale, causal, window, sequences, offsets, bias);
    AddContents(offsets);
  }

  void Add(const DenseAttentionGrad& op) {
    WRITE_ALL_MEMBERS(op, pass, forward, g, statistics_out, statistics, dq, dscores, dk, dv);
  }

  void Add(const Gather& op) {
    WRITE_ALL_MEMBERS(op, count, width, dtype, indices, x, y, outer, rows, fault);
  }

  void Add(const Map& op) { WRITE_ALL_MEMBERS(op, rank, shape, a, chain, y); }

  void Add(const Reduce& op) {
    WRITE_ALL_MEMBERS(op, outer, length, inner, dtype, x, y, kind, scale, k, indices);
  }

  void Add(const LayerNorm& op) {
    WRITE_ALL_MEMBERS(op, rows, width, dtype, x, weight, bias, y, epsilon, centered);
  }

  void Add(const Dropout& op) { WRITE_ALL_MEMBERS(op, count, dtype, probability, seed, x, y); }

  const BatchLayout& layout_;
  const size_t most_words_;
  const Work* work_ = nullptr;
};

#undef WRITE_ALL_MEMBERS

}  // namespace

std::optional<BatchKey> BatchKey::Of(const BatchLayout& layout, const Routing& routing,
                                     size_t most_words) {
  KeyWriter writer(layout, most_words);
  const auto& [switched_off, as_if_large, demanded] = routing;
  writer.Write(as_if_large, demanded.has_value(), demanded.value_or(Method()), switched_off.size(),
               layout.batch().size());
  for (const Route& route : switched_off) writer.Write(route.method, route.dtype);
  for (const Work* work : layout.batch()) {
    writer.AddWork(*work);
    if (!writer.fits()) return std::nullopt;
  }
  for (const auto& [resident, offset, size] : layout.locations()) {
    writer.Write(resident, offset, size);
  }
  return writer.fits() ? std::optional(std::move(writer.key)) : std::nullopt;
}

}  // namespace matlane::kernels::cuda
