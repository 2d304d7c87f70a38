#include "tests/support/test_allocator.h"

#include <set>

#include "base/status.h"

namespace matlane::kernels {
namespace {

// Doing it twice restores the bytes.
void Garble(std::span<Trial> trials) {
  std::set<const void*> spared;
  for (Trial& trial : trials) {
    for (const Step& step : trial.work().steps) {
      std::visit(
          [&](const auto& op) {
            if constexpr (requires { op.segments; }) spared.insert(op.segments.offsets);
          },
          step);
    }
    for (const Buffer& input : trial.work().inputs) {
      if (input.storage() == nullptr || !spared.insert(input.data()).second) continue;
      for (std::byte& byte : input.as<std::byte>()) byte = ~byte;
    }
  }
}

}  // namespace

absl::StatusOr<Buffer> TestAllocator::MakeResident(Buffer buffer, Readers /*readers*/) {
  if (buffer.size() == 0 || buffer.storage() != nullptr) return buffer;
  if (full_) return Exhausted("the allocator is full");
  ASSIGN_OR_RETURN(auto device, backend_.AllocateOnDevice(buffer.size()));
  if (device != nullptr) RETURN_IF_ERROR(device->Upload(buffer.as<const std::byte>()));
  ++made_resident_;
  return Storage::New(
      buffer.size(),
      {.host = buffer, .device = std::move(device), .allocator = shared_from_this()});
}

absl::StatusOr<Buffer> TestAllocator::AllocateIfFree(int64_t bytes) {
  if (full_) return Exhausted("the allocator is full");
  return Buffer::Allocate(bytes);
}

void TestAllocator::MakeOperandsResident(Work& work) {
  for (Buffer& input : work.inputs) input = MakeResident(input).value();
  for (Step& step : work.steps) {
    std::visit(
        [&](auto& op) {
          if constexpr (requires { op.pattern; }) {
            Pattern pattern = *op.pattern;
            pattern.offset_buffer = MakeResident(pattern.offset_buffer).value();
            pattern.column_buffer = MakeResident(pattern.column_buffer).value();
            op.pattern = std::make_shared<const Pattern>(std::move(pattern));
          }
        },
        step);
  }
}

Buffer TestAllocator::Keep(const Buffer& buffer) {
  return Storage::New(buffer.size(), {.host = buffer,
                                      .device = backend_.AllocateOnDevice(buffer.size()).value(),
                                      .allocator = shared_from_this()});
}

absl::Status Download(const Buffer& kept) {
  return kept.storage()->device()->Download(kept.as<std::byte>());
}

absl::Status TestAllocator::Run(Stream& stream, std::span<Trial> trials, bool keep) {
  std::vector<Work> works;
  std::vector<Work*> batch;
  works.reserve(trials.size());
  for (Trial& trial : trials) {
    trial.Poison();
    Work& work = works.emplace_back(trial.work());
    if (keep) work.outputs[0] = Keep(work.outputs[0]);
    batch.push_back(&work);
  }
  Garble(trials);
  stream.Run(batch, [] {});
  Garble(trials);
  for (size_t i = 0; i < trials.size(); ++i) {
    RETURN_IF_ERROR(WithContext(trials[i].name(), works[i].status));
    if (keep) RETURN_IF_ERROR(Download(works[i].outputs[0]));
    RETURN_IF_ERROR(trials[i].CompareWithReference());
  }
  return absl::OkStatus();
}

void ShareB(std::span<Trial> trials) {
  for (Trial& trial : trials) {
    trial.work().inputs[1] = trials[0].work().inputs[1];
    trial.work().Bind();
  }
}

}  // namespace matlane::kernels
