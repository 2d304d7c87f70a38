// The store and the timers, without a server.

#include "server/store/store.h"

#include <condition_variable>
#include <latch>
#include <mutex>
#include <thread>

#include "base/status.h"
#include "base/timers.h"
#include "graph/ops/operators.h"
#include "kernels/reference/reference_backend.h"
#include "tests/support/prepare.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

using Place = ResidentMemory::Place;

constexpr int64_t kMiB = 1 << 20;
constexpr Store::ClientId kClient = 7;

class StoreTest : public testing::Test {
 protected:
  StoreTest() {
    budget_.set_reclaimer([this](const MemoryBudget& full) {
      return store_.Reclaim(&full == &budget_ ? nullptr : &full);
    });
  }

  std::shared_ptr<ResidentMemory> NewMemory(MemoryBudget& team) {
    return std::make_shared<ResidentMemory>(*backend_, team, residents_);
  }

  Resident Keep(const Tensor& tensor) { return memory_->Keep({tensor}, Place::kDevice).value(); }
  std::string Add(Store::ClientId client = 0) {
    return store_.Add(Keep(Filled({kMiB}, 1, DType::kInt8)), client, now_);
  }

  // Lets time pass as it does for a running server.
  void Run(Clock::duration time) {
    for (const Clock::time_point end = now_ + time; now_ < end;) {
      store_.ReleaseLapsed(now_ += store_.sweep_interval());
    }
  }

  // Multiplies by the transpose, at the expense of `caller`.
  Numbers TransposedProduct(const Tensor& graph, ResidentMemory& caller) {
    kernels::Work work;
    const auto plan = graph::PlanSparseMatmul(graph, Filled({1}, 2), {.trans_a = true});
    const Tensor y = graph::Prepare(*plan, NoLimit, work, &caller).value()[0];
    EXPECT_OK(kernels::RunAlone(*backend_, work));
    return ValuesOf(y);
  }

  std::unique_ptr<kernels::Backend> backend_ = kernels::NewReferenceBackend();
  MemoryBudget budget_{64 * kMiB};
  MemoryBudget residents_{48 * kMiB};
  MemoryBudget team_{16 * kMiB, &budget_};
  MemoryBudget other_team_{16 * kMiB, &budget_};
  std::shared_ptr<ResidentMemory> memory_ = NewMemory(team_);
  std::shared_ptr<ResidentMemory> others_memory_ = NewMemory(other_team_);
  Clock::time_point now_;
  Store store_{60s, now_};
};

TEST_F(StoreTest, ACancelledUploadIsNotSorted) {
  const SparseTensor unsorted = Csr({1, 3}, {0, 2}, {2, 0}, {5, 7});
  EXPECT_THAT(CheckedForKeeping("x", unsorted, [](int64_t) { return absl::CancelledError(); }),
              HasError(absl::StatusCode::kCancelled, ""));
  EXPECT_THAT(ValuesOf(CheckedForKeeping("x", unsorted, NoLimit)->tensor),
              testing::ElementsAre(7, 5));
}

TEST_F(StoreTest, ALeaseRunsFromTheLastRenewal) {
  const std::string renewed = Add();
  const std::string left = Add();
  Run(30s);
  EXPECT_TRUE(store_.Renew(renewed, 0, now_));
  Run(29s);
  EXPECT_EQ(store_.size(), 2);
  Run(1s);
  EXPECT_OK(store_.Find(renewed));
  EXPECT_FALSE(store_.Renew(left, 0, now_));
  Run(30s);
  EXPECT_EQ(store_.lapsed_leases(), 2);
  EXPECT_EQ(budget_.in_use(), 0);
}

TEST_F(StoreTest, ASuspensionDoesNotCountAgainstALease) {
  const std::string handle = Add();
  Run(20s);
  now_ += 1h;
  Run(39s);
  EXPECT_OK(store_.Find(handle));
  Run(1s);
  EXPECT_THAT(store_.Find(handle), IsNotFound("lapsed"));
}

TEST_F(StoreTest, APausedClientKeepsItsHandlesWhileItIsConnected) {
  store_.Connect(kClient, now_);
  const std::string first = Add(kClient);
  const std::string second = Add(kClient);
  Run(10min);
  // Renewing takes it several calls.
  EXPECT_TRUE(store_.Renew(first, kClient, now_));
  Run(1s);
  EXPECT_TRUE(store_.Renew(second, kClient, now_));
  Run(10min);
  EXPECT_EQ(store_.size(), 2);
  store_.Disconnect(kClient);
  Run(1s);
  EXPECT_EQ(budget_.in_use(), 0);
}

TEST_F(StoreTest, AHandleThatARunningClientNeverGotLapses) {
  store_.Connect(kClient, now_);
  const std::string known = Add(kClient);
  const std::string lost = Add(kClient);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(store_.Renew(known, kClient, now_));
    Run(20s);
  }
  EXPECT_THAT(store_.Find(lost), IsNotFound("lapsed"));
}

TEST_F(StoreTest, APausedClientLosesOnlyWhatIsNeededAndOnlyPastItsLease) {
  store_.Connect(kClient, now_);
  for (int i = 0; i < 3; ++i) Add(kClient);
  MemoryBudget::Reservation call(team_);
  EXPECT_FALSE(call.Resize(13 * kMiB).ok());
  Run(61s);

  MemoryBudget::Reservation others_call(other_team_);
  ASSERT_OK(others_call.Resize(16 * kMiB));
  EXPECT_FALSE(MemoryBudget::Reservation(other_team_).Resize(1).ok());
  EXPECT_EQ(store_.size(), 3) << "they are no part of the quota that is full";
  EXPECT_OK(call.Resize(13 * kMiB));
  EXPECT_EQ(store_.size(), 2);
  EXPECT_OK(MemoryBudget::Reservation(budget_).Resize(33 * kMiB));
  EXPECT_EQ(store_.size(), 1);
}

TEST_F(StoreTest, AReplacedVersionStaysForItsHandlesWhileMemoryAllows) {
  PreloadedTensors& preloaded = store_.preloaded();
  const auto publish = [&](int value) {
    preloaded.Set({{"w", PreloadedTensor{Keep(Filled({1}, value)), absl::StrCat("v", value)}}});
  };
  const auto value_of = [&](const char* version) {
    return ValuesOf(store_.FindPreloaded("w", version).value())[0];
  };
  for (const int value : {1, 2, 3, 4}) {
    publish(value);
    if (value != 3) {
      EXPECT_EQ(preloaded.VersionForHandle("w").value(), absl::StrCat("v", value));
    }
  }
  EXPECT_EQ(value_of(""), 4);
  EXPECT_EQ(value_of("v1"), 1);
  EXPECT_THAT(store_.FindPreloaded("w", "v3"), IsNotFound("has changed")) << "it had no handle";

  EXPECT_OK(MemoryBudget::Reservation(budget_).Resize(budget_.limit() - budget_.in_use() + 1));
  EXPECT_THAT(store_.FindPreloaded("w", "v2"), IsNotFound("has changed"));
  EXPECT_EQ(value_of("v1"), 1);
  preloaded.DropUnused(Clock::now() + PreloadedTensors::kUnusedFor);
  EXPECT_THAT(store_.FindPreloaded("w", "v1"), IsNotFound("has changed"));
  EXPECT_EQ(value_of("v4"), 4);
  preloaded.Set({});
  EXPECT_EQ(budget_.in_use(), 0);
}

TEST_F(StoreTest, ABorrowerPaysForWhatItDerivesAndCanHaveThatBack) {
  const Resident graph = Keep(Csr({1, 2}, {0, 1}, {1}, {3}));
  const int64_t uploaded = team_.in_use();
  EXPECT_THAT(TransposedProduct(graph.tensor, *others_memory_), testing::ElementsAre(0, 6));
  EXPECT_EQ(team_.in_use(), uploaded);
  EXPECT_GT(other_team_.in_use(), 0);

  EXPECT_OK(MemoryBudget::Reservation(other_team_).Resize(other_team_.limit()));
  EXPECT_THAT(TransposedProduct(graph.tensor, *memory_), testing::ElementsAre(0, 6));
  EXPECT_GT(team_.in_use(), uploaded);
  EXPECT_EQ(other_team_.in_use(), 0);
}

TEST_F(StoreTest, ABorrowerKeepsNoneOfTheOwnersMemory) {
  for (const Place place : {Place::kDevice, Place::kHost}) {
    for (const Tensor& tensor : {Tensor(Vector({1, 2})), Tensor(Csr({1, 2}, {0, 1}, {1}, {3}))}) {
      const Resident view = others_memory_->Keep({Keep(tensor).tensor}, place).value();
      EXPECT_EQ(team_.in_use(), 0);
      EXPECT_GT(other_team_.in_use(), tensor.bytes());
      EXPECT_TRUE(Identical(view.tensor, tensor));
    }
  }
}

TEST_F(StoreTest, NoTeamPaysForAPreloadedTensor) {
  const auto servers = std::make_shared<ResidentMemory>(*backend_, budget_, residents_,
                                                        ResidentMemory::Owner::kServer);
  const Resident graph = servers->Keep({Csr({1, 2}, {0, 1}, {1}, {3})}, Place::kDevice).value();
  EXPECT_THAT(TransposedProduct(graph.tensor, *memory_), testing::ElementsAre(0, 6));
  const Tensor view = Keep(graph.tensor).tensor;
  EXPECT_EQ(view.stored_values().buffer().data(), graph.tensor.stored_values().buffer().data());
  EXPECT_EQ(team_.in_use(), 0);

  // Handles come and go, but no wait takes a file's tensors out of the way.
  const auto refusal = [&] { return memory_->Allocate(Vector({1}), Place::kDevice).status(); };
  residents_.set_limit(residents_.in_use());
  EXPECT_THAT(refusal(), IsExhausted("--memory-limit"));
  EXPECT_FALSE(IsTemporary(refusal()));
  residents_.set_limit(48 * kMiB);
  const Resident handle = Keep(Vector({1}));
  residents_.set_limit(residents_.in_use());
  EXPECT_TRUE(IsTemporary(refusal()));
}

TEST_F(StoreTest, AnOperandInTransitJoinsTheResidentsShareOnlyIfItIsKept) {
  const Resident operand = memory_->Keep({Filled({kMiB}, 1, DType::kInt8)}, Place::kHost).value();
  EXPECT_GT(team_.in_use(), kMiB);
  EXPECT_EQ(residents_.in_use(), 0);
  const Resident view = Keep(operand.tensor);
  EXPECT_GT(residents_.in_use(), kMiB);
}

TEST_F(StoreTest, SharedBytesArePaidForOnceAndUntilTheirLastUse) {
  std::optional<Resident> whole = Keep(Filled({1 << 18}, 1));
  std::optional<Resident> view = Keep(whole->tensor.dense()->Reshaped({2, 1 << 17}).value());
  EXPECT_LT(budget_.in_use(), (1 << 20) + 8192);
  std::optional<Tensor> in_use = view->tensor;
  whole = view = std::nullopt;
  EXPECT_EQ(budget_.in_use(), 1 << 20);
  in_use.reset();
  EXPECT_EQ(budget_.in_use(), 0);
  EXPECT_EQ(residents_.in_use(), 0);
}

TEST_F(StoreTest, AnAnalysisThatDoesNotFitIsSimplyNotKept) {
  const Resident graph = Keep(Csr({1, 2}, {0, 1}, {1}, {3}));
  residents_.set_limit(residents_.in_use());
  EXPECT_THAT(TransposedProduct(graph.tensor, *memory_), testing::ElementsAre(0, 6));
}

TEST_F(StoreTest, ThreadsMayAnalyseRenewAndReleaseATensorAtOnce) {
  for (int round = 0; round < 100; ++round) {
    const std::string handle = store_.Add(Keep(Csr({2, 2}, {0, 1, 2}, {1, 0}, {1, 2})));
    const auto use = [&](ResidentMemory* caller) {
      const absl::StatusOr<Tensor> graph = store_.Find(handle);
      store_.Renew(handle);
      if (!graph.ok()) return;
      kernels::Work work;
      EXPECT_OK(graph::Prepare(*graph::PlanSparseMatmul(*graph, Filled({2}, 1), {.trans_a = true}),
                               NoLimit, work, caller));
      other_team_.Reclaim();
    };
    const std::jthread users[] = {std::jthread(use, memory_.get()),
                                  std::jthread(use, memory_.get()),
                                  std::jthread(use, others_memory_.get())};
    round % 2 == 0 ? store_.Release(handle) : Run(2min);
    store_.Release(handle);
  }
  EXPECT_EQ(budget_.in_use(), 0);
}

TEST(TimerTest, FiresInOrderUnlessUnsetAndMayDestroyItself) {
  Timers timers;
  std::vector<int> fired;
  std::latch done(1);
  std::optional<Timer> last;
  last.emplace(timers, [&] {
    last.reset();
    done.count_down();
  });
  Timer unset(timers, [&] { fired.push_back(0); });
  Timer second(timers, [&] {
    fired.push_back(2);
    last->Set(Clock::now());
  });
  Timer first(timers, [&] { fired.push_back(1); });
  unset.Set(After(1h));
  second.Set(After(2h));
  first.Set(After(1ms));
  second.Set(After(2ms));
  unset.Set(kNever);
  done.wait();
  EXPECT_THAT(fired, testing::ElementsAre(1, 2));
}

TEST(TimerTest, AThreadThatWaitsForEverDoesNotSpin) {
  std::mutex mutex;
  std::condition_variable_any changed;
  int wakeups = 0;
  {
    const std::jthread waiter([&](const std::stop_token& stop) {
      std::unique_lock lock(mutex);
      changed.wait_until(lock, stop, kNever, [&] { return ++wakeups < 0; });
    });
    std::this_thread::sleep_for(20ms);
  }
  EXPECT_LT(wakeups, 10);
}

TEST(TimerTest, NoneFiresOnceItIsDestroyed) {
  Timers timers;
  for (int i = 0; i < 2000; ++i) {
    auto count = std::make_unique<int>(0);
    Timer timer(timers, [&] { ++*count; });
    timer.Set(Clock::now());
    if (i % 2 == 0) std::this_thread::yield();
    timer.Stop();
    ASSERT_LE(*count, 1);
  }
}

}  // namespace
}  // namespace matlane::server
