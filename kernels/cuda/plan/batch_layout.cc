#include "kernels/cuda/plan/batch_layout.h"

#include <utility>

#include "kernels/cuda/plan/first_occurrences.h"
#include "tensor/storage.h"

namespace matlane::kernels::cuda {

BatchLayout::BatchLayout(std::span<Work* const> batch) : batch_(batch), firsts_(batch.size()) {
  size_t values = 0;
  size_t input_count = 0;
  size_t output_count = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Work& work = *batch[i];
    // A large batch's works lie scattered, and out of the nearest caches.
    for (const auto* buffers : {&work.inputs, &work.outputs}) __builtin_prefetch(buffers->data());
    firsts_[i] = values;
    values += work.inputs.size() + work.scratch.size() + work.outputs.size();
    input_count += work.inputs.size();
    output_count += work.outputs.size();
  }
  locations_.resize(values);

  // A value that is in the block, and whose offset is still to be found.
  struct Unplaced {
    std::byte* host;
    Location* location;
  };
  std::vector<Unplaced> inputs;
  std::vector<Unplaced> scratch;
  std::vector<Unplaced> outputs;
  inputs.reserve(input_count);
  outputs.reserve(output_count);
  Location* next = locations_.data();
  const auto locate = [&](const std::vector<Buffer>& buffers, std::vector<Unplaced>& unplaced) {
    for (const Buffer& buffer : buffers) {
      Location& at = *next++;
      at = {DeviceAddress(buffer), 0, buffer.size()};
      if (at.resident == nullptr && at.size > 0) unplaced.emplace_back() = {buffer.data(), &at};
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
  downloads_.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) downloads_[i] = place(outputs[i]);
  for (const Unplaced& value : scratch) place(value);

  const std::vector<size_t> originals = FirstOccurrences(
      inputs.size(), [&](size_t i) { return BufferId(inputs[i].host, inputs[i].location->size); });
  std::vector<bool> shared(inputs.size());
  size_t distinct = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (originals[i] == i) {
      ++distinct;
    } else {
      shared[originals[i]] = true;
    }
  }
  uploads_.resize(distinct);
  auto upload = uploads_.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (shared[i]) *upload++ = place(inputs[i]);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (shared[originals[i]]) {
      inputs[i].location->offset = inputs[originals[i]].location->offset;
    } else {
      *upload++ = place(inputs[i]);
    }
  }
}

int64_t BatchLayout::Append(int64_t bytes) {
  return std::exchange(size_, size_ + PaddedSize(bytes));
}

}  // namespace matlane::kernels::cuda
