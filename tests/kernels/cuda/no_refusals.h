#ifndef MATLANE_TESTS_KERNELS_CUDA_NO_REFUSALS_H_
#define MATLANE_TESTS_KERNELS_CUDA_NO_REFUSALS_H_

#include <memory>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/gpu_backend.h"

namespace matlane::kernels {

// Passes everything on to a backend, and fails the test that destroys it if any route was refused.
// Right results alone would not show that, since the next route computes them.
class NoRefusals final : public GpuBackend {
 public:
  explicit NoRefusals(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}
  ~NoRefusals() override {
    for (const RouteStats& route : inner_->routes()) {
      EXPECT_EQ(route.refusals, 0) << route.name << " was refused: " << route.last_refusal;
    }
  }

  const DeviceInfo& info() const override { return inner_->info(); }
  Stream& stream(int index) override { return inner_->stream(index); }
  absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t bytes) override {
    return inner_->AllocateOnDevice(bytes);
  }
  int64_t memory_in_use() const override { return inner_->memory_in_use(); }
  int64_t HostBytesToRun(const Work& work) const override { return inner_->HostBytesToRun(work); }
  std::vector<RouteStats> routes() const override { return inner_->routes(); }
  absl::Status health() const override { return inner_->health(); }
  std::shared_ptr<void> Pin(std::span<std::byte> pages) override { return gpu_->Pin(pages); }
  GpuStats stats() const override { return gpu_->stats(); }

 private:
  std::unique_ptr<Backend> inner_;
  GpuBackend* const gpu_ = From(*inner_);
};

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_CUDA_NO_REFUSALS_H_
