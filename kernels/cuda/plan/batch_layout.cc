#include "kernels/cuda/plan/batch_layout.h"

#include <utility>

#include "kernels/cuda/plan/first_occurrences.h"
#include "tensor/storage.h"

namespace matlane::kernels::cuda {

BatchLayout::BatchLayout(std::span<Work* const> batch) : batch_(batch) {
  size_t values = 0;
  firsts_.reserve(batch.size());
  for (const Work* work : batch) {
    firsts_.push_back(values);
    values += work->inputs.size() + work->scratch.size() + work->outputs.size();
  }
  locations_.reserve(values);

  // A value that is in the block, and whose offset is still to be found.
  struct Unplaced {
    std::byte* host;
    Location* location;
    // A later input is the same host memory.
    bool shared = false;
  };
  std::vector<Unplaced> inputs;
  std::vector<Unplaced> scratch;
  std::vector<Unplaced> outputs;
  const auto locate = [&](const std::vector<Buffer>& buffers, std::vector<Unplaced>& unplaced) {
    for (const Buffer& buffer : buffers) {
      Location& at = locations_.emplace_back(Location{DeviceAddress(buffer), 0, buffer.size()});
      if (at.resident == nullptr && at.size > 0) unplaced.push_back({buffer.data(), &at});
    }
  };
  for (const Work* work : batch) {
    locate(work->inputs, inputs);
    locate(work->scratch, scratch);
    locate(work->outputs, outputs);
  }

  const auto place = [&](const Unplaced& value) {
    value.location->offset = Append(value.location->size);
    return Extent{value.host, value.location->offset, value.location->size};
  };
  downloads_.reserve(outputs.size());
  for (const Unplaced& output : outputs) downloads_.push_back(place(output));
  for (const Unplaced& value : scratch) place(value);

  const std::vector<size_t> originals = FirstOccurrences(
      inputs.size(), [&](size_t i) { return BufferId(inputs[i].host, inputs[i].location->size); });
  for (size_t i = 0; i < inputs.size(); ++i) inputs[originals[i]].shared |= originals[i] != i;
  uploads_.reserve(inputs.size());
  for (const Unplaced& input : inputs) {
    if (input.shared) uploads_.push_back(place(input));
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Unplaced& original = inputs[originals[i]];
    if (original.shared) {
      inputs[i].location->offset = original.location->offset;
    } else {
      uploads_.push_back(place(original));
    }
  }
}

int64_t BatchLayout::Append(int64_t bytes) {
  return std::exchange(size_, size_ + PaddedSize(bytes));
}

}  // namespace matlane::kernels::cuda
