#include "tests/kernels/cuda/test_housing.h"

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
      if (Residency::Of(input) == nullptr || !spared.insert(input.data()).second) continue;
      for (std::byte& byte : input.as<std::byte>()) byte = ~byte;
    }
  }
}

}  // namespace

absl::StatusOr<Buffer> TestHousing::Settle(Buffer buffer) {
  if (buffer.size() == 0 || Residency::Of(buffer) != nullptr) return buffer;
  if (full_) return Exhausted("the housing is full");
  ASSIGN_OR_RETURN(auto copy, backend_.NewDeviceCopy(buffer.size()));
  RETURN_IF_ERROR(copy->Upload(buffer.as<const std::byte>()));
  ++settled_;
  return Residency::Attach(buffer, {.housing = shared_from_this(), .device_copy = std::move(copy)});
}

void TestHousing::SettleOperands(Work& work) {
  for (Buffer& input : work.inputs) input = Settle(input).value();
  for (Step& step : work.steps) {
    std::visit(
        [&](auto& op) {
          if constexpr (requires { op.pattern; }) {
            Pattern pattern = *op.pattern;
            pattern.offset_buffer = Settle(pattern.offset_buffer).value();
            pattern.column_buffer = Settle(pattern.column_buffer).value();
            op.pattern = std::make_shared<const Pattern>(std::move(pattern));
          }
        },
        step);
  }
}

Buffer TestHousing::Keep(const Buffer& buffer) {
  return Residency::Attach(buffer, {.housing = shared_from_this(),
                                    .device_copy = backend_.NewDeviceCopy(buffer.size()).value(),
                                    .device_only = true});
}

absl::Status TestHousing::Run(Stream& stream, std::span<Trial> trials, bool keep) {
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
    if (keep) RETURN_IF_ERROR(Residency::Of(works[i].outputs[0])->Fetch());
    RETURN_IF_ERROR(trials[i].CompareWithReference());
  }
  return absl::OkStatus();
}

void ShareB(std::span<Trial> trials) {
  for (Trial& trial : trials) {
    trial.work().inputs[1] = trials[0].work().inputs[1];
    std::get<Gemm>(trial.work().steps[0]).groups[0].b.data = trial.work().inputs[1].data();
  }
}

}  // namespace matlane::kernels
