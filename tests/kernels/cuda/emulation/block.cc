#include "tests/kernels/cuda/emulation/block.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/emulation/unchecked.h"
#include "tests/kernels/cuda/emulation/warp.h"

dim3 threadIdx;
dim3 blockIdx;

namespace matlane::kernels::cuda {
uint4 shared_memory[emulation::kMostSharedBytes / sizeof(uint4)];
}  // namespace matlane::kernels::cuda

namespace matlane::emulation {
namespace {

class Scheduler {
 public:
  static Scheduler& Get() {
    static auto* scheduler = new Scheduler;
    return *scheduler;
  }

  // Runs one block, whose threads start in the given order.
  void RunBlock(const std::vector<int>& order, const std::function<void()>& body) {
    order_ = &order;
    body_ = &body;
    started_ = exited_ = at_barrier_ = 0;
    barriers_passed_ = 0;
    std::fill_n(shuffling_, kMostThreads / kWarp, 0);
    for (Meeting& meeting : meetings_) meeting.arrived = 0;
    while (!ready_.empty() || started_ < order.size()) {
      if (ready_.empty()) {
        if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(StartThreads));
        running_ = idle_.back();
        idle_.pop_back();
      } else {
        threadIdx.x = ready_.front();
        ready_.pop_front();
        running_ = threads_[threadIdx.x].fiber;
      }
      host_.SwitchTo(*running_);
    }
    Require(exited_ == order.size(),
            "deadlock: a barrier or shuffle waits for a thread that has exited or waits elsewhere");
  }

  // Returns whether any thread voted true. Either all threads vote, or none.
  bool Barrier(std::optional<bool> vote) {
    if (at_barrier_ == 0) votes_ = vote;
    Require(votes_.has_value() == vote.has_value(), "threads at barriers of different kinds");
    if (vote.value_or(false)) votes_ = true;
    if (++at_barrier_ == order_->size()) {
      at_barrier_ = 0;
      last_vote_ = votes_.value_or(false);
      ++barriers_passed_;
      ready_.assign(order_->begin(), order_->end());
    }
    Suspend();
    return last_vote_;
  }

  void Meet(const void* site, void (*execute)(void* const*), void* operands) {
    const unsigned lane = threadIdx.x % kWarp;
    Meeting& meeting = meetings_[threadIdx.x / kWarp];
    if (meeting.arrived == 0) {
      meeting.site = site;
      meeting.execute = execute;
    }
    Require(meeting.site == site && meeting.execute == execute,
            "lanes of a warp at different instructions that need them all");
    meeting.lanes[lane] = operands;
    meeting.threads[meeting.arrived++] = threadIdx.x;
    if (meeting.arrived < kWarp) return Suspend();
    meeting.arrived = 0;
    execute(meeting.lanes);
    ready_.insert(ready_.end(), meeting.threads, meeting.threads + kWarp - 1);
  }

  uint64_t Shuffle(unsigned mask, uint64_t value, int lane_mask) {
    const unsigned lane = threadIdx.x % kWarp;
    const unsigned first = threadIdx.x - lane;
    const unsigned source = lane ^ lane_mask;
    Require((mask >> lane & 1) != 0 && source < kWarp && (mask >> source & 1) != 0,
            "a shuffle with a lane that its mask does not name");
    Thread& self = threads_[threadIdx.x];
    self.mask = mask;
    self.offered = value;
    self.source = first + source;
    unsigned& shuffling = shuffling_[first / kWarp];
    shuffling |= 1U << lane;
    if ((shuffling & mask) != mask) {
      Suspend();
      return self.received;
    }
    shuffling &= ~mask;
    for (unsigned rest = mask; rest != 0; rest &= rest - 1) {
      const unsigned index = first + std::countr_zero(rest);
      Thread& thread = threads_[index];
      Require(thread.mask == mask, "lanes of one shuffle with different masks");
      thread.received = threads_[thread.source].offered;
      if (&thread != &self) ready_.push_back(index);
    }
    return self.received;
  }

  int64_t barriers_passed() const { return barriers_passed_; }

 private:
  struct Thread {
    Fiber* fiber;
    unsigned mask;
    unsigned source;
    uint64_t offered;
    uint64_t received;
  };

  // The lanes of a warp that wait in MeetWarp.
  struct Meeting {
    const void* site;
    void (*execute)(void* const*);
    void* lanes[kWarp];
    // In the order of their arrival.
    unsigned threads[kWarp];
    int arrived;
  };

  // The life of every fiber.
  static void StartThreads() {
    for (Scheduler& s = Get();;) {
      while (s.ready_.empty() && s.started_ < s.order_->size()) {
        threadIdx.x = (*s.order_)[s.started_++];
        (*s.body_)();
        RequireNoCopies();
        ++s.exited_;
      }
      s.idle_.push_back(s.running_);
      s.running_->SwitchTo(s.host_);
    }
  }

  void Suspend() {
    threads_[threadIdx.x].fiber = running_;
    running_->SwitchTo(host_);
  }

  Fiber host_;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
  Fiber* running_ = nullptr;

  const std::vector<int>* order_ = nullptr;
  const std::function<void()>* body_ = nullptr;
  Thread threads_[kMostThreads] = {};
  // Threads that have started and may go on.
  std::deque<unsigned> ready_;
  size_t started_ = 0;
  size_t exited_ = 0;
  size_t at_barrier_ = 0;
  int64_t barriers_passed_ = 0;
  // At the barrier that is filling, and at the one before.
  std::optional<bool> votes_;
  bool last_vote_ = false;
  Meeting meetings_[kMostThreads / kWarp] = {};
  // For each warp, the lanes that wait in a shuffle.
  unsigned shuffling_[kMostThreads / kWarp] = {};
};

void Arrange(std::vector<int>& ids, ThreadOrder order, std::minstd_rand& random) {
  std::iota(ids.begin(), ids.end(), 0);
  if (order == ThreadOrder::kReverse) std::reverse(ids.begin(), ids.end());
  if (order == ThreadOrder::kShuffled) std::shuffle(ids.begin(), ids.end(), random);
}

}  // namespace

void RunGrid(const cudaLaunchConfig_t& config, ThreadOrder order,
             const std::function<void()>& thread) {
  // Seeded by the launch's number: repeatable, yet unlike the launch before.
  static unsigned launches = 0;
  std::minstd_rand random(++launches);
  std::vector<int> blocks(config.gridDim.x);
  std::vector<int> threads(config.blockDim.x);
  Arrange(blocks, order, random);
  Arrange(threads, order, random);

  char* shared = SharedMemoryOfBlock();
  const size_t shared_bytes = config.dynamicSmemBytes;
  __asan_poison_memory_region(shared + shared_bytes, kMostSharedBytes - shared_bytes);
  for (const int block : blocks) {
    blockIdx.x = block;
    std::memset(shared, 0xff, shared_bytes);
    Scheduler::Get().RunBlock(threads, thread);
  }
  __asan_unpoison_memory_region(shared, kMostSharedBytes);
}

char* SharedMemoryOfBlock() { return reinterpret_cast<char*>(kernels::cuda::shared_memory); }

int64_t BarriersPassed() { return Scheduler::Get().barriers_passed(); }

uint64_t ShuffleXor(unsigned mask, uint64_t value, int lane_mask) {
  return Scheduler::Get().Shuffle(mask, value, lane_mask);
}

void MeetWarp(const void* site, void (*execute)(void* const* lanes), void* operands) {
  Scheduler::Get().Meet(site, execute, operands);
}

uint32_t Ballot(uint32_t mask, bool vote) {
  Require(mask == ~0U, "a ballot in part of a warp");
  const auto count = [](void* const* lanes) {
    uint32_t all = 0;
    for (int i = 0; i < kWarp; ++i) all |= *static_cast<uint32_t*>(lanes[i]) << i;
    for (int i = 0; i < kWarp; ++i) *static_cast<uint32_t*>(lanes[i]) = all;
  };
  uint32_t votes = vote ? 1 : 0;
  MeetWarp(nullptr, count, &votes);
  return votes;
}

bool BarrierOr(bool vote) { return Scheduler::Get().Barrier(vote); }

}  // namespace matlane::emulation

void __syncthreads() { matlane::emulation::Scheduler::Get().Barrier(std::nullopt); }
