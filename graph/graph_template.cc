#include "graph/graph_template.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "tensor/arrays.h"

namespace matlane::graph {
namespace {

// Comparing more with each run's inputs, or keeping more, would cost what lowering them does.
constexpr int64_t kMostDataBytes = 1 << 20;

int64_t LinkBytes(const auto& op) {
  if constexpr (requires { op.chain; }) return op.chain.capacity() * sizeof(op.chain[0]);
  return 0;
}

int64_t BytesOf(const Step& step) {
  int64_t bytes = sizeof(Step) + sizeof(int32_t) +
                  std::visit([](const auto& op) { return LinkBytes(op); }, step);
  if (const auto* gemm = std::get_if<Gemm>(&step)) {
    for (const GemmGroup& group : gemm->groups) bytes += sizeof(GemmGroup) + LinkBytes(group);
  }
  return bytes;
}

bool HasResidentArray(const Pattern& pattern) {
  return pattern.offset_buffer.storage() != nullptr || pattern.column_buffer.storage() != nullptr;
}

}  // namespace

std::string SignatureOf(std::span<const Tensor> inputs) {
  std::string signature;
  const auto add = [&](int64_t number) {
    signature.append(reinterpret_cast<const char*>(&number), sizeof(number));
  };
  const auto add_shape = [&](const Shape& shape) {
    add(std::ssize(shape));
    for (const int64_t dim : shape) add(dim);
  };
  // Each buffer's number, in order of appearance.
  absl::flat_hash_map<BufferId, int> seen(inputs.size());
  for (const Tensor& input : inputs) {
    signature += {static_cast<char>(input.layout()),
                  static_cast<char>(input.compressed_weights() != nullptr)};
    if (input.dense() == nullptr) add_shape(input.shape());
    for (const DenseTensor* array : ArraysOf(input)) {
      const Buffer& buffer = array->buffer();
      signature += {static_cast<char>(array->dtype()),
                    static_cast<char>(ResidentStorage(buffer) != nullptr)};
      add_shape(array->shape());
      add(seen.try_emplace(IdentityOf(buffer), seen.size()).first->second);
    }
  }
  return signature;
}

class GraphTemplate::Builder {
 public:
  Builder(GraphTemplate& made, std::span<const Tensor> inputs, std::span<const BufferId> inspected)
      : made_(made) {
    const absl::flat_hash_set<BufferId> read(inspected.begin(), inspected.end());
    for (int input = 0; input < std::ssize(inputs); ++input) {
      const auto arrays = ArraysOf(inputs[input]);
      for (int array = 0; array < std::ssize(arrays); ++array) {
        const Buffer& buffer = arrays[array]->buffer();
        if (buffer.size() == 0) continue;
        slots_.try_emplace(IdentityOf(buffer), Slot{input, array});
        if (arrays[array] != &inputs[input].stored_values() || read.contains(IdentityOf(buffer))) {
          made.conditions_.emplace_back(Slot{input, array}, Hold(buffer));
        }
      }
    }
  }

  // Takes the buffer's memory away, and says where to find it again.
  Source Strip(Buffer& buffer) {
    const auto slot = slots_.find(IdentityOf(buffer));
    Source source = slot != slots_.end() ? slot->second : Hold(buffer);
    buffer = Buffer(nullptr, nullptr, buffer.size());
    return source;
  }

  void StripPatterns(Step& step) {
    ForEachPattern(step, [&](std::shared_ptr<const Pattern>& pattern) {
      if (pattern != nullptr && HasResidentArray(*pattern)) {
        made_.resident_patterns_.emplace_back(patterns_, std::exchange(pattern, nullptr));
      } else if (pattern != nullptr) {
        made_.data_bytes_ += pattern->offset_buffer.size() + pattern->column_buffer.size();
      }
      ++patterns_;
    });
  }

 private:
  Source Hold(const Buffer& buffer) {
    if (IsPending(buffer)) return buffer;
    if (buffer.storage() != nullptr) return buffer.storage()->weak_from_this();
    made_.data_bytes_ += buffer.size();
    return buffer;
  }

  GraphTemplate& made_;
  size_t patterns_ = 0;
  absl::flat_hash_map<BufferId, Slot> slots_;
};

std::unique_ptr<const GraphTemplate> GraphTemplate::Of(const Graph& graph,
                                                       std::span<const Tensor> inputs,
                                                       std::span<const BufferId> inspected) {
  auto made = std::make_unique<GraphTemplate>();
  Builder builder(*made, inputs, inspected);
  // Nothing tells which bytes lowering saw in an exposed input.
  const auto is_exposed = [&](const auto& condition) {
    return IsExposed(*Resolve(condition.first, inputs));
  };
  if (made->data_bytes_ > kMostDataBytes || std::ranges::any_of(made->conditions_, is_exposed))
    return nullptr;
  made->graph_ = graph;
  Work& work = made->graph_.work;
  for (Buffer& input : work.inputs) made->input_sources_.push_back(builder.Strip(input));
  for (Tensor& result : made->graph_.results) {
    result = *WithBuffers(std::move(result), [&](const DenseTensor& array) {
      Buffer buffer = array.buffer();
      made->result_sources_.push_back(builder.Strip(buffer));
      return buffer;
    });
  }
  for (Step& step : work.steps) {
    builder.StripPatterns(step);
    made->graph_bytes_ += BytesOf(step);
  }
  // With what each refers to, such as a storage or a shape.
  constexpr int64_t kBytesPerBuffer = 256;
  made->graph_bytes_ += sizeof(GraphTemplate) + sizeof(Tensor) * graph.results.size() +
                        sizeof(int32_t) * graph.steps_worth_saving.size() +
                        kBytesPerBuffer * (work.inputs.size() + made->result_sources_.size() +
                                           made->conditions_.size());
  return made->data_bytes_ > kMostDataBytes ? nullptr : std::move(made);
}

std::optional<Buffer> GraphTemplate::Resolve(const Source& source, std::span<const Tensor> inputs) {
  if (const auto* slot = std::get_if<Slot>(&source))
    return ArraysOf(inputs[slot->input])[slot->array]->buffer();
  if (const auto* buffer = std::get_if<Buffer>(&source)) return *buffer;
  const std::shared_ptr<Storage> storage = std::get<std::weak_ptr<Storage>>(source).lock();
  return storage != nullptr ? std::optional(storage->buffer()) : std::nullopt;
}

std::optional<Graph> GraphTemplate::Instantiate(std::span<const Tensor> inputs) const {
  for (const auto& [slot, source] : conditions_) {
    const Buffer given = *Resolve(slot, inputs);
    const std::optional<Buffer> wanted = Resolve(source, inputs);
    if (!wanted || wanted->storage() != given.storage()) return std::nullopt;
    if (given.storage() == nullptr &&
        !std::ranges::equal(given.as<const char>(), wanted->as<const char>())) {
      return std::nullopt;
    }
  }
  Graph graph = graph_;
  bool complete = true;
  auto resident = resident_patterns_.begin();
  size_t position = 0;
  for (Step& step : graph.work.steps) {
    ForEachPattern(step, [&](std::shared_ptr<const Pattern>& pattern) {
      if (resident == resident_patterns_.end() || resident->first != position++) return;
      pattern = resident++->second.lock();
      complete = complete && pattern != nullptr;
    });
  }
  const auto find = [&](const Source& source) {
    std::optional<Buffer> buffer = Resolve(source, inputs);
    complete = complete && buffer;
    return std::move(buffer).value_or(Buffer());
  };
  std::ranges::transform(input_sources_, graph.work.inputs.begin(), find);
  auto source = result_sources_.begin();
  for (Tensor& result : graph.results) {
    absl::StatusOr<Tensor> found =
        WithBuffers(std::move(result), [&](const DenseTensor&) { return find(*source++); });
    if (!found.ok()) return std::nullopt;
    result = *std::move(found);
  }
  return complete ? std::optional(std::move(graph)) : std::nullopt;
}

}  // namespace matlane::graph
