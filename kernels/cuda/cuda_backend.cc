#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <vector>

#include "kernels/cuda/plan/batch_plan.h"
#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/errors.h"
#include "kernels/cuda/runtime/health.h"
#include "kernels/cuda/runtime/resident_memory.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int kLeastComputeCapability = 75;
constexpr int kMostStreams = 64;
constexpr double kDefaultMemoryShare = 0.8;
// Guesses for sizing batches. Bytes are bound by the host's copy into pinned memory.
constexpr double kFlopsPerMultiprocessor = 2e11;
constexpr double kBytesPerSecond = 1e10;

class CudaStream final : public Stream {
 public:
  CudaStream(const CudaOptions& options, std::unique_ptr<Context> context, Health& health)
      : options_(options), context_(std::move(context)), health_(health) {}

  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> /*pause*/) override {
    const ProfilerRange range("batch");
    std::vector<Work*> wanted;
    for (Work* work : batch) {
      if (!work->name.empty()) nvtxMarkA(work->name.c_str());
      work->status = work->cancelled() ? absl::CancelledError("cancelled") : absl::OkStatus();
      if (work->status.ok() && !work->steps.empty()) wanted.push_back(work);
    }
    if (!wanted.empty()) Isolate(wanted);
  }

 private:
  // A batch that fails is run again in halves, until the error lies with the works that cause it.
  void Isolate(std::span<Work* const> batch) {
    absl::Status status = health_.Get();
    if (status.ok()) status = Execute(batch);
    if (status.ok()) return;
    health_.Examine(status, context_->staging());
    if (!health_.Get().ok()) {
      for (Work* work : batch) work->status = health_.Get();
    } else if (batch.size() == 1) {
      batch[0]->status = status;
    } else {
      Isolate(batch.first(batch.size() / 2));
      Isolate(batch.subspan(batch.size() / 2));
    }
  }

  absl::Status Execute(std::span<Work* const> batch) {
    RETURN_IF_CUDA_ERROR(cudaSetDevice, options_.device);
    BatchPlan plan(batch, options_.sparse_kernels);
    ASSIGN_OR_RETURN(const MemoryPool::Block block,
                     context_->pool().Allocate(plan.device_bytes(), context_->stream()));
    RETURN_IF_ERROR(plan.Upload(*context_, block.get()));
    RETURN_IF_ERROR(plan.Launch(*context_));
    return plan.Download(*context_);
  }

  const CudaOptions options_;
  const std::unique_ptr<Context> context_;
  Health& health_;
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int device) : device_(device) {}
  // The members free what they hold on the current device.
  ~CudaBackend() override { cudaSetDevice(device_); }

  absl::Status Init(const CudaOptions& options) {
    RETURN_IF_CUDA_ERROR(cudaSetDevice, device_);
    cudaDeviceProp card = {};
    RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties, &card, device_);
    if (card.major * 10 + card.minor < kLeastComputeCapability) {
      return absl::FailedPreconditionError(absl::StrCat(card.name, " has compute capability ",
                                                        card.major, ".", card.minor,
                                                        ", but 7.5 or later is needed"));
    }
    const auto card_bytes = static_cast<int64_t>(card.totalGlobalMem);
    info_ = {.backend = "cuda",
             .description = absl::StrCat(card.name, ", ", FormatBytes(card_bytes)),
             .streams = options.streams,
             .memory_limit = options.memory_limit > 0
                                 ? std::min(options.memory_limit, card_bytes)
                                 : static_cast<int64_t>(card_bytes * kDefaultMemoryShare),
             .flops_per_second = card.multiProcessorCount * kFlopsPerMultiprocessor,
             .bytes_per_second = kBytesPerSecond};
    ASSIGN_OR_RETURN(pool_, MemoryPool::Create(device_, info_.memory_limit, options.streams));
    for (int i = 0; i < options.streams; ++i) {
      ASSIGN_OR_RETURN(auto context, Context::Create(*pool_, options.staging_bytes));
      streams_.push_back(std::make_unique<CudaStream>(options, std::move(context), health_));
    }
    ASSIGN_OR_RETURN(residents_, ResidentMemory::Create(options, *pool_, health_));
    return absl::OkStatus();
  }

  const DeviceInfo& info() const override { return info_; }
  Stream& stream(int index) override { return *streams_[index]; }
  absl::StatusOr<std::unique_ptr<DeviceCopy>> NewDeviceCopy(int64_t bytes) override {
    return residents_->NewCopy(bytes);
  }
  int64_t memory_in_use() const override { return pool_->in_use(); }
  absl::Status health() const override { return health_.Get(); }

 private:
  const int device_;
  DeviceInfo info_;
  Health health_;
  std::unique_ptr<MemoryPool> pool_;
  std::vector<std::unique_ptr<CudaStream>> streams_;
  std::unique_ptr<ResidentMemory> residents_;
};

}  // namespace
}  // namespace matlane::kernels::cuda

namespace matlane::kernels {

absl::StatusOr<std::unique_ptr<Backend>> NewCudaBackend(const CudaOptions& options) {
  if (options.streams < 1 || options.streams > cuda::kMostStreams) {
    return Invalid("streams is ", options.streams, ", but must be 1 to ", cuda::kMostStreams);
  }
  if (options.memory_limit < 0 || options.staging_bytes < 1) {
    return Invalid("the device memory limit and the staging size must be positive");
  }
  auto backend = std::make_unique<cuda::CudaBackend>(options.device);
  RETURN_IF_ERROR(
      WithContext(absl::StrCat("CUDA device ", options.device), backend->Init(options)));
  return backend;
}

}  // namespace matlane::kernels
