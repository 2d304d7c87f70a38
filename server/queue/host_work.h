#ifndef MATLANE_SERVER_QUEUE_HOST_WORK_H_
#define MATLANE_SERVER_QUEUE_HOST_WORK_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>

#include "server/queue/dispatcher.h"

namespace matlane::server {

// Rough times on one thread: for one pass over so many bytes, and for rearranging them.
Clock::duration CopyTime(int64_t bytes);
Clock::duration SortTime(int64_t bytes);

// Threads for what is not the device's to do, such as parsing and sorting. Tasks take turns by team
// and priority, as batches do on the device. Every task runs exactly once: one that is cancelled,
// or posted after Stop, runs without a turn, on the thread that finds it so. Thread-safe.
class HostWork final : Dispatcher::Runner {
 public:
  using Function = std::function<void(Pause)>;

  // Whose a task is.
  struct Account {
    int team = 0;
    int priority = 0;
    // Gains the seconds that the task takes. It must outlive the threads.
    std::atomic<double>* seconds = nullptr;
  };

  // A place in the queue, for one task after another, by which they can be cancelled. A task may
  // post to its slot again, or destroy it, once it has paused for the last time.
  class Slot : Job {
   public:
    // For its running task, once that knows better than its account.
    void set_priority(int known) { priority = known; }

   private:
    friend class HostWork;

    Function function_;
    std::atomic<double>* seconds_ = nullptr;
  };

  // So many long tasks run at once, and as many short ones beside them.
  explicit HostWork(int threads);
  ~HostWork() override { Stop(); }

  // `cost` is an estimate of its time.
  void Post(const Account& account, Clock::duration cost, Function function);
  void Post(Slot& slot, const Account& account, Clock::duration cost, Function function);

  // The slot's tasks wait no longer, from now on. It is for them to see that they should stop.
  void Cancel(Slot& slot) { dispatcher_.Cancel(slot); }

  // The system divides cores equally among threads. So a device that needs these threads' cores
  // names the priority that it is serving, and long tasks of a lower one rest in their pauses.
  void ShareCoresWith(int priority) { rival_priority_ = priority; }
  void StopSharingCores() { rival_priority_ = kNoRival; }

  // Runs what is left, and ends the threads.
  void Stop() { dispatcher_.Stop(); }

  // See Dispatcher.
  int64_t depth() const { return dispatcher_.depth(); }
  bool Advanced() { return dispatcher_.Advanced(); }

 private:
  static constexpr int kNoRival = std::numeric_limits<int>::min();

  // Rests until `worked` is the task's share of the time, or nothing more urgent is running.
  void GiveWay(const Job& task, Clock::duration worked, Pause pause) const;
  void Run(int stream, std::span<Job* const> batch, Pause pause) override;
  void Drop(Job& job, const absl::Status& reason) override;

  std::atomic<int> rival_priority_ = kNoRival;
  Dispatcher dispatcher_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_HOST_WORK_H_
