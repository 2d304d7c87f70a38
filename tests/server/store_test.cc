// The store and the timers, without a server.

#include "server/store/store.h"

#include <latch>
#include <thread>

#include "base/timers.h"
#include "kernels/ops/operators.h"
#include "kernels/reference/reference_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

class StoreTest : public testing::Test {
 protected:
  Resident Keep(const Tensor& tensor) {
    return memory_->Keep(tensor, ResidentMemory::Place::kDevice).value();
  }

  std::unique_ptr<kernels::Backend> backend_ = kernels::NewReferenceBackend();
  MemoryBudget budget_{1 << 30};
  MemoryBudget residents_{1 << 30};
  std::shared_ptr<ResidentMemory> memory_ =
      std::make_shared<ResidentMemory>(*backend_, budget_, residents_);
  Store store_{60s};
};

TEST_F(StoreTest, ACancelledUploadIsNotSorted) {
  const SparseTensor unsorted = Csr({1, 3}, {0, 2}, {2, 0}, {5, 7});
  MemoryBudget::Reservation scratch(budget_);
  EXPECT_THAT(CheckedForKeeping("x", unsorted, scratch, /*cancelled=*/true),
              HasError(absl::StatusCode::kCancelled, ""));
  EXPECT_THAT(ValuesOf(CheckedForKeeping("x", unsorted, scratch).value()),
              testing::ElementsAre(7, 5));
}

TEST_F(StoreTest, ALeaseRunsFromTheLastRenewal) {
  const Clock::time_point start;
  const std::string renewed = store_.Add(Keep(Filled({1}, 1)), start);
  const std::string left = store_.Add(Keep(Filled({1}, 1)), start);
  EXPECT_TRUE(store_.Renew(renewed, start + 30s));
  store_.ReleaseLapsed(start + 59s);
  EXPECT_EQ(store_.size(), 2);
  store_.ReleaseLapsed(start + 60s);
  EXPECT_OK(store_.Find(renewed));
  EXPECT_FALSE(store_.Renew(left, start + 60s));
  store_.ReleaseLapsed(start + 90s);
  EXPECT_EQ(store_.lapsed_leases(), 2);
  EXPECT_EQ(budget_.in_use(), 0);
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
  kernels::Work work;
  const auto plan = kernels::PlanSparseMatmul(graph.tensor, Filled({1}, 2), {.trans_a = true});
  const Tensor y = kernels::Prepare(*plan, NoLimit, work).value()[0];
  ASSERT_OK(kernels::RunAlone(*backend_, work));
  EXPECT_THAT(ValuesOf(y), testing::ElementsAre(0, 6));
}

TEST_F(StoreTest, ThreadsMayAnalyseRenewAndReleaseATensorAtOnce) {
  for (int round = 0; round < 100; ++round) {
    const std::string handle = store_.Add(Keep(Csr({2, 2}, {0, 1, 2}, {1, 0}, {1, 2})));
    const auto use = [&] {
      const absl::StatusOr<Tensor> graph = store_.Find(handle);
      store_.Renew(handle);
      if (!graph.ok()) return;
      kernels::Work work;
      EXPECT_OK(kernels::Prepare(
          *kernels::PlanSparseMatmul(*graph, Filled({2}, 1), {.trans_a = true}), NoLimit, work));
    };
    const std::jthread users[] = {std::jthread(use), std::jthread(use), std::jthread(use)};
    round % 2 == 0 ? store_.Release(handle) : store_.ReleaseLapsed(kNever);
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
