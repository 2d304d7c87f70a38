// The stand-in for the CUDA runtime.

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "tests/kernels/cuda/emulation/block.h"
#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/emulation/unchecked.h"

using matlane::emulation::Call;
using matlane::emulation::CurrentDevice;
using matlane::emulation::Device;
using matlane::emulation::Memory;
using matlane::emulation::Require;

struct CUevent_st {
  unsigned flags;
  cudaStream_t stream = nullptr;
  // How many of the stream's operations come before it.
  int64_t position = 0;
  int64_t allocations = 0;
  // When, in milliseconds.
  std::shared_ptr<double> reached;
};

struct CUmemPoolHandle_st {
  size_t limit;
  size_t in_use = 0;
  bool keeps_memory = false;
};

namespace {

cudaError_t AllocateOnCard(Device& device, void** data, size_t bytes, cudaMemPool_t pool,
                           cudaStream_t stream) {
  Require(CurrentDevice() == 0, "an allocation from a thread that has not called cudaSetDevice");
  if (device.device_bytes + bytes > device.settings.card_bytes) return cudaErrorMemoryAllocation;
  *data = device.Allocate(
      {Memory::kDevice, bytes, pool, stream, pool != nullptr ? ++stream->allocations : 0});
  return cudaSuccess;
}

// Executes all that comes before the event, unless the device is stalled or hung.
bool TryToReach(Device& device, cudaEvent_t event) {
  cudaStream_t stream = event->stream;
  if (stream == nullptr) return true;
  const bool has_work = stream->enqueued - std::ssize(stream->pending) < event->position;
  if (device.hung || (has_work && device.stalls > 0)) {
    if (device.sleepers.insert(std::this_thread::get_id()).second) device.changed.notify_all();
    return false;
  }
  stream->awaited_allocations = std::max(stream->awaited_allocations, event->allocations);
  device.RunUntil(stream, event->position);
  return true;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorIllegalAddress ? "an illegal memory access" : "an emulated error";
}

cudaError_t cudaGetLastError() { return Call(__func__).RuntimeError(); }

cudaError_t cudaSetDevice(int device) {
  const Call call(__func__);
  if (device != 0) return cudaErrorInvalidDevice;
  CurrentDevice() = device;
  return call.RuntimeError();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  const Call call(__func__);
  const auto& settings = call.device.settings;
  *properties = {"Emulated GPU", static_cast<size_t>(settings.card_bytes),
                 settings.compute_capability / 10, settings.compute_capability % 10, 1};
  return call.RuntimeError();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  const Call call(__func__);
  const Device& device = call.device;
  attributes->ptxVersion = std::min(device.settings.compute_capability, device.newest_architecture);
  return call.RuntimeError();
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  const size_t bytes = value;
  Require(bytes <= (call.device.settings.compute_capability < 80
                        ? matlane::emulation::kMostSharedBytesOnTuring
                        : matlane::emulation::kMostSharedBytes),
          "asking for more shared memory than every such card has");
  call.device.granted_shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  Require(flags == cudaStreamNonBlocking, "a stream that waits for the default stream");
  *stream = call.New(CUstream_st{});
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  Call call(__func__);
  call.BlockIfHung();
  call.device.RunUntil(stream, stream->enqueued);
  call.Delete(stream);
  return call.RuntimeError();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  *event = call.New(CUevent_st{flags});
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  Call(__func__).Delete(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  if ((event->flags & cudaEventDisableTiming) == 0) {
    event->reached = std::make_shared<double>(NAN);
    call.device.Enqueue(stream, [time = event->reached, &device = call.device] {
      const std::chrono::duration<double, std::milli> now =
          std::chrono::steady_clock::now().time_since_epoch();
      *time = device.settings.milliseconds.empty() ? now.count() : device.milliseconds;
    });
  }
  event->stream = stream;
  event->position = stream->enqueued;
  event->allocations = stream->allocations;
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Call call(__func__);
  return TryToReach(call.device, event) ? call.RuntimeError() : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Call call(__func__);
  Require((event->flags & cudaEventBlockingSync) != 0, "waiting on an event that spins");
  call.device.changed.wait(call.lock, [&] { return TryToReach(call.device, event); });
  return call.RuntimeError();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Call call(__func__);
  Require(start->reached && end->reached && *end->reached >= *start->reached,
          "timing events that are untimed or not yet reached");
  *milliseconds = static_cast<float>(*end->reached - *start->reached);
  return call.RuntimeError();
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  const Call call(__func__);
  *total_bytes = call.device.settings.card_bytes;
  *free_bytes = *total_bytes - call.device.device_bytes;
  return call.RuntimeError();
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  return AllocateOnCard(call.device, data, bytes, nullptr, nullptr);
}

cudaError_t cudaFree(void* data) {
  Call call(__func__);
  call.BlockIfHung();
  call.device.Free(data, Memory::kDevice);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  *data = call.device.Allocate({Memory::kPinned, bytes});
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  Call call(__func__);
  call.BlockIfHung();
  call.device.Free(data, Memory::kPinned);
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* data, size_t bytes, unsigned /*flags*/) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  Device& device = call.device;
  const auto address = reinterpret_cast<uintptr_t>(data);
  Require(CurrentDevice() == 0, "pinning from a thread that has not called cudaSetDevice");
  Require(device.captures.empty(), "pinning during a capture");
  Require(bytes > 0 && (address | bytes) % getpagesize() == 0, "pinning a part of a page");
  const auto next = device.allocations.lower_bound(address);
  Require(!device.Holds(Memory::kPinned, data, 1) &&
              (next == device.allocations.end() || next->first >= address + bytes),
          "pinning memory twice");
  device.allocations[address] = {.kind = Memory::kPinned, .bytes = bytes, .registered = true};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* data) {
  Call call(__func__);
  call.BlockIfHung();
  Require(call.device.captures.empty(), "unpinning during a capture");
  Require(msync(data, 1, MS_ASYNC) == 0, "unpinning memory that is gone");
  call.device.Free(data, Memory::kPinned);
  return cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  Require(properties->allocType == cudaMemAllocationTypePinned &&
              properties->location.type == cudaMemLocationTypeDevice && properties->maxSize > 0,
          "a pool that is not capped device memory");
  call.device.calls["pool cap bytes"] = static_cast<int64_t>(properties->maxSize);
  *pool = call.New(CUmemPoolHandle_st{properties->maxSize});
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* value) {
  const Call call(__func__);
  pool->keeps_memory = *static_cast<uint64_t*>(value) >= pool->limit;
  return call.RuntimeError();
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  const Call call(__func__);
  Require(pool->in_use == 0, "destroying a pool whose memory is in use");
  call.Delete(pool);
  return cudaSuccess;
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  Require(pool->keeps_memory, "a pool that unmaps its memory at every synchronisation");
  if (pool->in_use + bytes > pool->limit) return cudaErrorMemoryAllocation;
  const cudaError_t error = AllocateOnCard(call.device, data, bytes, pool, stream);
  if (error == cudaSuccess) pool->in_use += bytes;
  return error;
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  const Call call(__func__);
  Device& device = call.device;
  Require(CurrentDevice() == 0, "a free from a thread that has not called cudaSetDevice");
  Require(!stream->captured, "a free on a stream that is being captured");
  // Freed when the operation is dropped, so a poisoned device, which runs none, still frees it.
  const std::shared_ptr<void> owner(data, [&device](void* block) {
    const auto& allocation = device.allocations.at(reinterpret_cast<uintptr_t>(block));
    allocation.pool->in_use -= allocation.bytes;
    device.Free(block, Memory::kDevice);
  });
  if (!stream->pending.empty()) device.Enqueue(stream, [owner] {});
  return call.RuntimeError();
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  const Call call(__func__);
  if (const cudaError_t error = call.RuntimeError()) return error;
  call.device.Enqueue(stream, [=, &device = call.device] {
    Require(device.Holds(Memory::kDevice, data, bytes), "filling what is not device memory");
    std::memset(data, value, bytes);
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool upload = kind == cudaMemcpyHostToDevice;
  const bool download = kind == cudaMemcpyDeviceToHost;
  const Call call(upload ? "upload" : download ? "download" : "device copy");
  if (const cudaError_t error = call.RuntimeError()) return error;
  Device& device = call.device;
  const auto check = [=, &device] {
    Require(device.Holds(upload ? Memory::kPinned : Memory::kDevice, from, bytes) &&
                device.Holds(download ? Memory::kPinned : Memory::kDevice, to, bytes),
            "a copy that is not between live pinned and device memory");
  };
  check();
  if (upload || download) device.calls[upload ? "uploaded bytes" : "downloaded bytes"] += bytes;
  const auto* source = static_cast<const char*>(from);
  device.Enqueue(stream, [=, promised = upload ? std::string(source, bytes) : std::string()] {
    check();
    Require(!upload || std::memcmp(promised.data(), source, bytes) == 0,
            "a staging buffer was overwritten before its copy ran");
    matlane::emulation::UncheckedCopy(to, from, bytes);
  });
  return cudaSuccess;
}

void __trap() { matlane::emulation::Violation("a kernel trapped"); }

cudaError_t matlane::emulation::LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel,
                                             std::function<void()> thread) {
  const Call call("launch");
  if (const cudaError_t error = call.RuntimeError()) return error;
  Require(config.gridDim.x >= 1 && config.gridDim.x <= 0x7fffffff, "a grid of an illegal size");
  Require(config.blockDim.x >= 1 && config.blockDim.x <= kMostThreads,
          "a block of an illegal size");
  Require(config.gridDim.y * config.gridDim.z == 1 && config.blockDim.y * config.blockDim.z == 1,
          "a launch that is not one-dimensional");
  Require(config.dynamicSmemBytes <=
              std::max(kSharedBytesUnasked, call.device.granted_shared_bytes[kernel]),
          "more shared memory than the kernel asked for");
  const Device& device = call.device;
  call.device.Enqueue(config.stream, [config, thread = std::move(thread), &device] {
    RunGrid(config, device.settings.order, thread);
  });
  return cudaSuccess;
}
