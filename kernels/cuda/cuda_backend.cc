#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "kernels/cuda/cuda_stream.h"
#include "kernels/cuda/device/launchers.h"
#include "kernels/cuda/plan/estimates.h"
#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/errors.h"
#include "kernels/cuda/runtime/health.h"
#include "kernels/cuda/runtime/resident_memory.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int kMostStreams = 64;
constexpr double kDefaultMemoryShare = 0.8;
// Guesses for sizing batches. Bytes are bound by the host's copy into pinned memory.
constexpr double kFlopsPerMultiprocessor = 2e11;
constexpr double kBytesPerSecond = 1e10;
// How long a batch runs before others may have a turn.
constexpr double kSecondsPerTurn = 5e-3;

class CudaBackend final : public GpuBackend {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : options_(options),
        routes_(options.sparse_kernels),
        device_(new Device{.health = Health(options.hang_timeout)}) {}

  ~CudaBackend() override {
    Health& health = device_->health;
    if (!health.hung()) cudaSetDevice(options_.device);
    for (const auto& stream : device_->streams) {
      if (health.Get().ok()) stream->Drain().IgnoreError();
    }
    // Freeing memory or a handle waits for the card with no deadline, so a hung one keeps them.
    if (health.hung()) std::ignore = device_.release();
  }

  absl::Status Init() {
    RETURN_IF_CUDA_ERROR(cudaSetDevice, options_.device);
    cudaDeviceProp card = {};
    RETURN_IF_CUDA_ERROR(cudaGetDeviceProperties, &card, options_.device);
    if (card.major * 10 + card.minor < kTuring) {
      return absl::FailedPreconditionError(absl::StrCat(card.name, " has compute capability ",
                                                        card.major, ".", card.minor,
                                                        ", but 7.5 or later is needed"));
    }
    int architecture = 0;
    RETURN_IF_CUDA_ERROR(GetKernelArchitecture, &architecture);
    routes_.LimitTo(architecture);
    ASSIGN_OR_RETURN(const int64_t limit, MemoryLimit());
    info_ = {.backend = "cuda",
             .description = absl::StrCat(card.name, ", ", FormatBytes(card.totalGlobalMem)),
             .streams = options_.streams,
             .memory_limit = limit,
             .flops_per_second = card.multiProcessorCount * kFlopsPerMultiprocessor,
             .bytes_per_second = kBytesPerSecond};
    Device& device = *device_;
    ASSIGN_OR_RETURN(device.pool, MemoryPool::Create(options_.device, limit, device.health));
    device.pinned =
        std::make_unique<PinnedMemory>(options_.device, options_.pinned_limit, device.health);
    const CudaStream::Shared shared = {routes_, chooser_, *device.pinned};
    for (int i = 0; i < options_.streams; ++i) {
      ASSIGN_OR_RETURN(auto context,
                       Context::Create(*device.pool, options_.staging_bytes, device.pinned.get()));
      device.streams.push_back(std::make_unique<CudaStream>(
          options_, std::move(context), shared, info_.flops_per_second / 2 * kSecondsPerTurn));
    }
    ASSIGN_OR_RETURN(device.residents,
                     ResidentMemory::Create(options_, *device.pool, *device.pinned));
    return absl::OkStatus();
  }

  const DeviceInfo& info() const override { return info_; }
  Stream& stream(int index) override { return *device_->streams[index]; }
  absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t bytes) override {
    return device_->residents->New(bytes);
  }
  int64_t memory_in_use() const override { return device_->pool->in_use(); }
  int64_t HostBytesToRun(const Work& work) const override {
    return HostBytesToPlan(work, options_.sparse_kernels != SparseKernels::kOwn);
  }
  std::vector<RouteStats> routes() const override { return routes_.Stats(); }
  absl::Status health() const override { return device_->health.Get(); }

  std::shared_ptr<void> Pin(std::span<std::byte> pages) override {
    return device_->pinned->Pin(pages);
  }

  GpuStats stats() const override {
    GpuStats stats;
    for (const auto& stream : device_->streams) {
      stats.plans_made += stream->plans_made();
      stats.plans_reused += stream->plans_reused();
    }
    chooser_.AddTo(stats);
    return stats;
  }

 private:
  // All that holds something of the card's. It is freed on the current device.
  struct Device {
    Health health;
    std::unique_ptr<MemoryPool> pool;
    std::unique_ptr<PinnedMemory> pinned;
    std::vector<std::unique_ptr<CudaStream>> streams;
    std::unique_ptr<ResidentMemory> residents;
  };

  absl::StatusOr<int64_t> MemoryLimit() const {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    RETURN_IF_CUDA_ERROR(cudaMemGetInfo, &free_bytes, &total_bytes);
    const int64_t workspaces = options_.streams * Context::kWorkspaceBytes;
    const int64_t room = static_cast<int64_t>(free_bytes) - workspaces;
    const int64_t limit = options_.memory_limit > 0
                              ? std::min(options_.memory_limit, room)
                              : static_cast<int64_t>(room * kDefaultMemoryShare);
    if (limit > 0) return limit;
    return Exhausted("only ", FormatBytes(free_bytes),
                     " of its memory is free, and the streams need ", FormatBytes(workspaces),
                     " (--cuda-streams)");
  }

  const CudaOptions options_;
  DeviceInfo info_;
  RouteLog routes_;
  RouteChooser chooser_{routes_};
  std::unique_ptr<Device> device_;
};

}  // namespace
}  // namespace matlane::kernels::cuda

namespace matlane::kernels {

absl::StatusOr<std::unique_ptr<GpuBackend>> NewCudaBackend(const CudaOptions& options) {
  if (options.streams < 1 || options.streams > cuda::kMostStreams) {
    return Invalid("streams is ", options.streams, ", but must be 1 to ", cuda::kMostStreams);
  }
  if (options.memory_limit < 0 || options.staging_bytes < 1 || options.hang_timeout.count() <= 0) {
    return Invalid(
        "the device memory limit, the staging size and the hang timeout must be positive");
  }
  auto backend = std::make_unique<cuda::CudaBackend>(options);
  RETURN_IF_ERROR(WithContext(absl::StrCat("CUDA device ", options.device), backend->Init()));
  return backend;
}

}  // namespace matlane::kernels
