// A CUDA device on the CPU, for tests: the controls. The headers in include/ are the device itself.
//
// Work is deferred until the host waits for it, and new memory is filled with NaN. Whatever the
// CUDA manuals forbid or leave open ends the process with "CUDA emulation:" and the reason.
// It shows logic, indexing and API use; nothing of speed, the memory model or the real libraries.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_EMULATION_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_EMULATION_H_

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <string>

namespace matlane::emulation {

// The order in which a block's threads run between synchronisations. One that misses a barrier
// reads stale shared memory in at least one of the first two.
enum class ThreadOrder { kForward, kReverse, kShuffled };

struct Settings {
  ThreadOrder order = ThreadOrder::kForward;
  int64_t card_bytes = int64_t{4} << 30;
  int compute_capability = 90;
  // What cuSPARSE asks for, and overwrites.
  int64_t sparse_buffer_bytes = 1024;
  // How long each launch of a route takes, by its name without the dtype. If any is given, events
  // measure these alone, and not the host's time.
  std::map<std::string, double> milliseconds;
  // A route whose launches succeed, and compute nothing.
  std::string idle_route;
};

// Also forgets counts, planned faults, poisoning, and all that was left on a card that hung.
void Reset(const Settings& settings = {});

// How often a function was called since Reset or ClearCounts. Copies count as "upload", "download"
// and "device copy", kernels as "launch", and NVTX as "range NAME" and "mark NAME". The sizes
// of copies add up as "uploaded bytes" and "downloaded bytes". "pool cap bytes" is the last pool's.
int64_t Calls(const std::string& name);
void ClearCounts();

// Makes one call, after `skip` others of that name, do nothing and return `error`: a value of that
// function's own status type.
void FailCall(const std::string& name, int error, int64_t skip = 0);

// Makes every call of that name misbehave, after `skip` of them. `action` is one of
//   a number   it does nothing, and returns that status
//   poison     it poisons the device with an illegal address
//   hang       the card never finishes anything again, and calls that wait for it never return
//   drop       it succeeds, and enqueues nothing
//   block      it never returns
//   abort      it ends the process
// MATLANE_EMULATED_FAULTS="NAME=ACTION[@SKIP],..." does the same at the start and at every Reset.
void BreakCall(const std::string& name, const std::string& action, int64_t skip = 0);

// Poisons the device when it next executes anything. From then on it executes nothing, the runtime
// returns `error`, and the libraries report that execution failed.
void PoisonNextExecution(cudaError_t error);

// While one exists, the device makes no progress, and threads that wait for it go on waiting.
class Stall {
 public:
  Stall();
  Stall(const Stall&) = delete;
  ~Stall();

  // Returns once that many threads are waiting for the device.
  void AwaitSleepers(int count) const;
};

// Device and pinned allocations, streams, events, pools, handles and descriptors not yet released.
int64_t LiveObjects();

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_EMULATION_H_
