#include "tests/kernels/cuda/emulation/device.h"

#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <sanitizer/asan_interface.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace matlane::emulation {
namespace {

constexpr size_t kAlignment = 256;

// The allocation that the last access fell in. Nearly every one falls in the same one.
uintptr_t recent_begin = 0;
uintptr_t recent_end = 0;

// The names of the open profiler ranges.
thread_local std::vector<const char*> open_ranges;

// What a thread may call while it captures: launches that are known to be recorded faithfully, and
// what touches no stream.
bool IsAllowedInCapture(std::string_view name) {
  for (const char* prefix :
       {"launch", "cublasGemmStridedBatchedEx", "cublasGemmBatchedEx", "cublasLtMat",
        "cudaFuncSetAttribute", "cudaGetLastError", "cudaStreamEndCapture", "range "}) {
    if (name.starts_with(prefix)) return true;
  }
  return false;
}

}  // namespace

void Violation(const char* what) {
  std::fprintf(stderr, "CUDA emulation: %s\n", what);
  std::abort();
}

Device& TheDevice() {
  static auto* device = new Device;
  return *device;
}

int& CurrentDevice() {
  thread_local int device = -1;
  return device;
}

void Device::PlanFaultsFromEnvironment() {
  const char* list = std::getenv("MATLANE_EMULATED_FAULTS");
  if (list == nullptr) return;
  for (const absl::string_view entry : absl::StrSplit(list, ',', absl::SkipEmpty())) {
    const std::vector<std::string> parts = absl::StrSplit(entry, absl::ByAnyChar("=@"));
    int64_t skip = 0;
    Require(parts.size() == 2 || (parts.size() == 3 && absl::SimpleAtoi(parts[2], &skip)),
            "MATLANE_EMULATED_FAULTS is not a list of NAME=ACTION[@SKIP]");
    faults[parts[0]] = {parts[1], skip};
  }
}

void* Device::Allocate(const Allocation& allocation) {
  void* data = nullptr;
  Require(allocation.bytes > 0, "an allocation of no bytes");
  Require(posix_memalign(&data, kAlignment, allocation.bytes) == 0, "the host is out of memory");
  // NaN in every float type. Workspaces are large, and only the stand-ins write to them.
  if (allocation.pool != nullptr || allocation.kind == Memory::kPinned) {
    std::memset(data, 0xff, allocation.bytes);
  }
  allocations[reinterpret_cast<uintptr_t>(data)] = allocation;
  if (allocation.kind == Memory::kDevice) device_bytes += allocation.bytes;
  return data;
}

void Device::Free(void* data, Memory kind) {
  const auto found = allocations.find(reinterpret_cast<uintptr_t>(data));
  Require(found != allocations.end() && found->second.kind == kind, "freeing unknown memory");
  if (kind == Memory::kDevice) device_bytes -= found->second.bytes;
  if (!found->second.registered) std::free(data);
  allocations.erase(found);
  recent_end = 0;
}

bool Device::Holds(Memory kind, const void* data, size_t bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(data);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return false;
  --found;
  const Allocation& allocation = found->second;
  if (allocation.kind != kind || address + bytes > found->first + allocation.bytes) return false;
  Require(running == nullptr || allocation.pool == nullptr || allocation.stream == running ||
              allocation.serial <= allocation.stream->awaited_allocations,
          "memory from another stream, whose allocation nothing waited for");
  return true;
}

void Device::Enqueue(cudaStream_t stream, Operation operation) {
  Require(stream != nullptr, "work on the default stream");
  Require(CurrentDevice() == 0, "work from a thread that has not called cudaSetDevice");
  if (dropping) return;
  if (duration > 0) {
    operation = [this, run = std::move(operation), takes = duration] {
      run();
      milliseconds += takes;
    };
  }
  if (stream->captured) {
    Require(captures.contains(std::this_thread::get_id()),
            "work on a stream that another captures");
    stream->captured->push_back(std::move(operation));
    return;
  }
  stream->pending.push_back(std::move(operation));
  ++stream->enqueued;
}

void Device::RunUntil(cudaStream_t stream, int64_t count) {
  while (stream->enqueued - std::ssize(stream->pending) < count) {
    if (planned_poison != cudaSuccess) poison = planned_poison;
    const Operation operation = std::move(stream->pending.front());
    stream->pending.pop_front();
    running = stream;
    recent_end = 0;
    if (poison == cudaSuccess) operation();
    running = nullptr;
  }
}

Call::Call(const std::string& name) {
  ++device.calls[name];
  Require(!device.captures.contains(std::this_thread::get_id()) || IsAllowedInCapture(name),
          "a call that may not be captured");
  const std::string route = open_ranges.empty() ? "" : open_ranges.back();
  const auto timed = device.settings.milliseconds.find(route);
  device.duration = timed != device.settings.milliseconds.end() ? timed->second : 0;
  device.dropping = route == device.settings.idle_route && !route.empty();
  const auto planned = device.faults.find(name);
  if (planned == device.faults.end() || planned->second.skip-- > 0) return;
  const std::string action = planned->second.action;
  if (planned->second.once) device.faults.erase(planned);
  if (action == "poison") {
    device.poison = cudaErrorIllegalAddress;
  } else if (action == "hang") {
    device.hung = true;
  } else if (action == "drop") {
    device.dropping = true;
  } else if (action == "block") {
    device.changed.wait(lock, [] { return false; });
  } else {
    Require(action != "abort", "a planned abort");
    Require(absl::SimpleAtoi(action, &fault), "a planned fault with an unknown action");
  }
}

DType DTypeOf(cudaDataType type) {
  constexpr DType kDTypes[] = {DType::kFloat32, DType::kFloat64, DType::kFloat16,
                               DType::kInt8,    DType::kInt32,   DType::kBFloat16};
  return kDTypes[type];
}

void RequireDeviceArray(const void* data, DType dtype, int64_t count) {
  Require(reinterpret_cast<uintptr_t>(data) % SizeOf(dtype) == 0, "a misaligned operand");
  Require(TheDevice().Holds(Memory::kDevice, data, count * SizeOf(dtype)),
          "an operand outside device memory");
}

void CheckAccess(const void* address, size_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(address);
  Require((begin & (bytes - 1)) == 0, "a misaligned access");
  if (begin >= recent_begin && begin + bytes <= recent_end) return;
  const Device& device = TheDevice();
  Require(device.Holds(Memory::kDevice, address, bytes), "an access outside device memory");
  const auto found = std::prev(device.allocations.upper_bound(begin));
  recent_begin = found->first;
  recent_end = found->first + found->second.bytes;
}

void ForbidAccess(const void* data, size_t bytes) { __asan_poison_memory_region(data, bytes); }

void Reset(const Settings& settings) {
  Device& device = TheDevice();
  const std::lock_guard lock(device.mutex);
  device.settings = settings;
  device.calls.clear();
  device.faults.clear();
  device.granted_shared_bytes.clear();
  device.PlanFaultsFromEnvironment();
  device.planned_poison = device.poison = cudaSuccess;
  if (!std::exchange(device.hung, false)) return;
  while (!device.allocations.empty()) {
    const auto& [address, allocation] = *device.allocations.begin();
    device.Free(reinterpret_cast<void*>(address), allocation.kind);
  }
  device.live_handles = 0;
  device.sleepers.clear();
}

int64_t Calls(const std::string& name) {
  const std::lock_guard lock(TheDevice().mutex);
  return TheDevice().calls[name];
}

void ClearCounts() {
  const std::lock_guard lock(TheDevice().mutex);
  TheDevice().calls.clear();
}

void FailCall(const std::string& name, int error, int64_t skip) {
  const std::lock_guard lock(TheDevice().mutex);
  TheDevice().faults[name] = {std::to_string(error), skip, /*once=*/true};
}

void BreakCall(const std::string& name, const std::string& action, int64_t skip) {
  const std::lock_guard lock(TheDevice().mutex);
  TheDevice().faults[name] = {action, skip};
}

void PoisonNextExecution(cudaError_t error) {
  const std::lock_guard lock(TheDevice().mutex);
  TheDevice().planned_poison = error;
}

Stall::Stall() {
  const std::lock_guard lock(TheDevice().mutex);
  ++TheDevice().stalls;
}

Stall::~Stall() {
  const std::lock_guard lock(TheDevice().mutex);
  if (--TheDevice().stalls == 0) TheDevice().sleepers.clear();
  TheDevice().changed.notify_all();
}

void Stall::AwaitSleepers(int count) const {
  Device& device = TheDevice();
  std::unique_lock lock(device.mutex);
  device.changed.wait(lock, [&] { return std::ssize(device.sleepers) >= count; });
}

int64_t LiveObjects() {
  const std::lock_guard lock(TheDevice().mutex);
  return TheDevice().live_handles + std::ssize(TheDevice().allocations);
}

}  // namespace matlane::emulation

void nvtxMarkA(const char* name) {
  const matlane::emulation::Call call(std::string("mark ") + name);
}

int nvtxRangePushA(const char* name) {
  const matlane::emulation::Call call(std::string("range ") + name);
  matlane::emulation::open_ranges.push_back(name);
  return static_cast<int>(matlane::emulation::open_ranges.size()) - 1;
}

int nvtxRangePop() {
  matlane::emulation::Require(!matlane::emulation::open_ranges.empty(), "no profiler range to end");
  matlane::emulation::open_ranges.pop_back();
  return static_cast<int>(matlane::emulation::open_ranges.size());
}
