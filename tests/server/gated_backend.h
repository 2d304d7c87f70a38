#ifndef MATLANE_TESTS_SERVER_GATED_BACKEND_H_
#define MATLANE_TESTS_SERVER_GATED_BACKEND_H_

#include <condition_variable>
#include <memory>
#include <mutex>

#include "kernels/backend.h"

namespace matlane::server {

// A backend of one stream that a test can keep busy, or make fail.
class GatedBackend final : public kernels::Backend, kernels::Stream {
 public:
  explicit GatedBackend(std::unique_ptr<kernels::Backend> inner)
      : inner_(std::move(inner)), info_(inner_->info()) {
    info_.streams = 1;
    info_.never_waits = false;
  }

  const kernels::DeviceInfo& info() const override { return info_; }
  kernels::DeviceInfo& mutable_info() { return info_; }
  kernels::Stream& stream(int /*index*/) override { return *this; }

  absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t bytes) override {
    return inner_->AllocateOnDevice(bytes);
  }

  int64_t memory_in_use() const override { return inner_->memory_in_use(); }

  absl::Status health() const override {
    const std::lock_guard lock(mutex_);
    return fault_.ok() ? inner_->health() : fault_;
  }

  void Fail(const absl::Status& fault) {
    const std::lock_guard lock(mutex_);
    fault_ = fault;
  }

  // While the gate is closed, a batch waits at it.
  void SetOpen(bool open) {
    const std::lock_guard lock(mutex_);
    open_ = open;
    changed_.notify_all();
  }

  // So many batches pass the closed gate.
  void LetThrough(int batches) {
    const std::lock_guard lock(mutex_);
    passes_ += batches;
    changed_.notify_all();
  }

  void AwaitBatchAtGate() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return waiting_; });
  }

 private:
  void Run(std::span<kernels::Work* const> batch, absl::FunctionRef<void()> pause) override {
    std::unique_lock lock(mutex_);
    waiting_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return open_ || passes_ > 0; });
    if (!open_) --passes_;
    waiting_ = false;
    lock.unlock();
    inner_->stream(0).Run(batch, pause);
  }

  std::unique_ptr<kernels::Backend> inner_;
  kernels::DeviceInfo info_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  bool open_ = true;
  int passes_ = 0;
  bool waiting_ = false;
  absl::Status fault_;
};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SERVER_GATED_BACKEND_H_
