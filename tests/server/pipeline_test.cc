// The pipeline and the Execute stream's logic, under many threads and without gRPC, which
// ThreadSanitizer cannot see into.

#include <condition_variable>
#include <map>
#include <random>
#include <thread>

#include "base/executor.h"
#include "kernels/reference/reference_backend.h"
#include "proto/codec.h"
#include "server/call/execute_session.h"
#include "server/call/methods.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using absl::StatusCode;

// A call of this name runs until it is cancelled.
constexpr char kEndless[] = "endless";

// One stream, which offers to pause in every batch, and checks that batches have it to themselves.
class PausingBackend final : public kernels::Backend, kernels::Stream {
 public:
  const kernels::DeviceInfo& info() const override { return info_; }
  kernels::Stream& stream(int /*index*/) override { return *this; }

  std::atomic<int> endless_begun = 0;

 private:
  void Run(std::span<kernels::Work* const> batch, Pause pause) override {
    const bool endless = batch.front()->name == kEndless;
    if (endless) ++endless_begun;
    do {
      pause();
      const int before = ++slices_;
      std::this_thread::yield();
      EXPECT_EQ(slices_, before);
    } while (endless && !batch.front()->cancelled());
    if (endless) {
      batch.front()->status = CancelledError();
    } else {
      inner_->stream(0).Run(batch, [] {});
    }
  }

  const std::unique_ptr<kernels::Backend> inner_ = kernels::NewReferenceBackend();
  // A call of 1,000 elements is long, and runs alone.
  const kernels::DeviceInfo info_ = {.bytes_per_second = 2e6, .never_waits = true};
  int slices_ = 0;
};

// A client and its connection. The session hears of both on the network's one thread.
class Connection final : public ExecuteSession {
 public:
  Connection(Resources& resources, Pipeline& pipeline, Team& team, Executor& network)
      : ExecuteSession(resources, pipeline, {&team}, 64 << 10), network_(network) {}

  void Send(const v1::ExecuteRequest& request) {
    Post([this, bytes = request.SerializeAsString()] {
      unread_.push_back(bytes);
      DeliverIfReading();
    });
  }

  void Cancel(uint64_t id) {
    v1::ExecuteRequest request;
    request.add_cancel(id);
    Send(request);
  }

  v1::CallOutcome Await(uint64_t id) {
    MutexLock lock(mutex_);
    while (!outcomes_.contains(id)) changed_.wait(lock);
    return outcomes_[id];
  }

  // Drops the connection, and waits for the session's end.
  void Drop() {
    Post([this] { OnAbandoned(); });
    MutexLock lock(mutex_);
    while (!ended_) changed_.wait(lock);
  }

 private:
  void Post(std::function<void()> event) {
    network_.Post([self = shared_from_this(), event = std::move(event)] { event(); });
  }

  void DeliverIfReading() {
    if (unread_.empty() || !std::exchange(reading_, false)) return;
    message_ = std::move(unread_.front());
    unread_.pop_front();
    OnMessage(std::ssize(message_));
  }

  void StartRead() override {
    Post([this] {
      reading_ = true;
      DeliverIfReading();
    });
  }

  absl::Status ParseMessage(MemoryBudget::Reservation& memory, int64_t least_bytes,
                            v1::ExecuteRequest& request) override {
    EXPECT_TRUE(request.ParseFromString(message_));
    return memory.Resize(std::max<int64_t>(least_bytes, std::ssize(message_)));
  }

  void StartWrite(const WireWriter& message) override {
    Post([this, bytes = message.ToString()] {
      v1::ExecuteReply reply;
      EXPECT_TRUE(reply.ParseFromString(bytes));
      OnWritten(true);
      const MutexLock lock(mutex_);
      for (const v1::CallOutcome& outcome : reply.outcomes()) {
        EXPECT_TRUE(outcomes_.emplace(outcome.id(), outcome).second);
      }
      changed_.notify_all();
    });
  }

  void End(const absl::Status& /*status*/) override {
    Post([this] {
      OnEnded();
      const MutexLock lock(mutex_);
      EXPECT_FALSE(std::exchange(ended_, true));
      changed_.notify_all();
    });
  }

  Executor& network_;
  // These are the network thread's.
  std::deque<std::string> unread_;
  std::string message_;
  bool reading_ = false;

  Mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, v1::CallOutcome> outcomes_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
};

void SetOperand(const Tensor& tensor, v1::Operand& operand) {
  WireWriter bytes;
  Encode(tensor, bytes);
  ASSERT_TRUE(operand.ParseFromString(bytes.ToString()));
}

// A column of `rows` ids times a row of `cols` ones.
v1::ExecuteRequest OuterProduct(uint64_t id, int64_t rows, int64_t cols, int priority = 0,
                                const char* name = "") {
  v1::ExecuteRequest request;
  request.add_calls()->set_id(id);
  v1::GemmRequest& gemm = *request.mutable_calls(0)->mutable_call()->mutable_gemm();
  gemm.mutable_options()->set_priority(priority);
  gemm.mutable_options()->set_name(name);
  SetOperand(Filled({rows, 1}, id), *gemm.mutable_a());
  SetOperand(Filled({1, cols}, 1), *gemm.mutable_b());
  return request;
}

// A sparse vector of `size` ids, given in falling order, which the host must sort.
v1::ExecuteRequest Sort(uint64_t id, int64_t size) {
  Numbers positions(size);
  for (int64_t i = 0; i < size; ++i) positions[i] = size - 1 - i;
  v1::ExecuteRequest request;
  request.add_calls()->set_id(id);
  auto& coo = *request.mutable_calls(0)->mutable_call()->mutable_sparse_coo_tensor();
  SetOperand(Dense({1, size}, positions, DType::kInt32), *coo.mutable_indices());
  SetOperand(Filled({size}, id), *coo.mutable_values());
  return request;
}

StatusCode CodeOf(const v1::CallOutcome& outcome) {
  return static_cast<StatusCode>(outcome.code());
}

void ExpectIds(v1::CallOutcome outcome, int64_t count) {
  ASSERT_EQ(CodeOf(outcome), StatusCode::kOk) << outcome.message();
  const Tensor result = Decode("result", *outcome.mutable_reply()->mutable_results(0)).value();
  EXPECT_TRUE(ValuesOf(result) == Numbers(count, outcome.id()));
}

class PipelineTest : public testing::Test {
 protected:
  PipelineTest() { resources_.teams.SetRules({{"a", {"a"}}, {"b", {"b"}}}); }
  ~PipelineTest() override {
    Await([&] { return resources_.budget.in_use() == 0; });
  }

  static void Await(const std::function<bool()>& condition) {
    const Clock::time_point give_up = After(std::chrono::minutes(1));
    while (!condition()) {
      ASSERT_LT(Clock::now(), give_up);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  Team& TeamOf(const std::string& name) {
    return *resources_.teams.Authenticate("Bearer " + name).value()->team;
  }

  std::shared_ptr<Connection> Connect(const std::string& team) {
    auto connection = std::make_shared<Connection>(resources_, pipeline_, TeamOf(team), network_);
    connection->Begin();
    return connection;
  }

  PausingBackend backend_;
  Executor network_{1};
  Resources resources_{{.memory_limit = 16 << 20}, backend_, MethodNames(), [] { return 0; }};
  Pipeline pipeline_{resources_, [] {}};
};

TEST_F(PipelineTest, CallsOfAnyLengthTeamOrPriorityPassAnEndlessOne) {
  const auto own = Connect("a");
  const auto other = Connect("b");
  own->Send(OuterProduct(0, 512, 512, -10, kEndless));
  Await([&] { return backend_.endless_begun == 1; });
  uint64_t id = 0;
  for (const int64_t side : {1, 64, 512}) {
    for (const auto& [connection, priority] :
         {std::pair(own, 10), std::pair(other, 10), std::pair(other, -10)}) {
      connection->Send(OuterProduct(++id, side, side, priority));
      ExpectIds(connection->Await(id), side * side);
    }
  }
  own->Cancel(0);
  EXPECT_EQ(CodeOf(own->Await(0)), StatusCode::kCancelled);
  own->Drop();
  other->Drop();
}

TEST_F(PipelineTest, APausedCallCountsAsWaitingAndStopsWhenItIsCancelled) {
  const auto connection = Connect("a");
  connection->Send(OuterProduct(0, 64, 64, -10, kEndless));
  Await([&] { return backend_.endless_begun == 1; });
  connection->Send(OuterProduct(1, 64, 64, 10, kEndless));
  Await([&] { return backend_.endless_begun == 2 && pipeline_.device_queue_depth() == 1; });
  connection->Cancel(0);
  EXPECT_EQ(CodeOf(connection->Await(0)), StatusCode::kCancelled);
  connection->Drop();
}

TEST_F(PipelineTest, AFullWindowHoldsUpNeitherAnUrgentCallNorACancel) {
  const auto connection = Connect("a");
  // Four of these fill the stream's window.
  for (uint64_t id = 0; id < 8; ++id) connection->Send(OuterProduct(id, 512, 512, 0, kEndless));
  Await([&] { return backend_.endless_begun == 1; });
  connection->Send(OuterProduct(8, 64, 64, 1));
  ExpectIds(connection->Await(8), 64 * 64);
  connection->Cancel(7);
  EXPECT_EQ(CodeOf(connection->Await(7)), StatusCode::kCancelled);
  EXPECT_LT(resources_.budget.in_use(), 5 << 20);
  connection->Drop();
}

TEST_F(PipelineTest, HostWorkWaitsInTheQueueLeavesItWhenCancelledAndIsCharged) {
  // More tasks than there are threads, so that the sort must wait.
  std::atomic<bool> released = false;
  std::atomic<int> running = 0;
  const int hogs = 2 * AvailableCores() + 4;
  for (int i = 0; i < hogs; ++i) {
    resources_.PostToHost(TeamOf("a"), {}, [&](Pause) {
      ++running;
      released.wait(false);
    });
  }
  const auto connection = Connect("a");
  connection->Send(Sort(1, 10'000));
  Await([&] { return running + resources_.levels().host_queue_depth == hogs + 1; });
  connection->Cancel(1);
  EXPECT_EQ(CodeOf(connection->Await(1)), StatusCode::kCancelled);
  released = true;
  released.notify_all();
  connection->Drop();
  resources_.host.Stop();
  EXPECT_GT(TeamOf("a").compute_seconds, 0);
}

TEST_F(PipelineTest, EveryCallHasOneRightOutcomeUnderRacingCancelsDeadlinesAndDrops) {
  std::atomic<int> succeeded = 0;
  const auto client = [&](int seed) {
    std::mt19937 random(seed);
    for (int round = 0; round < 6; ++round) {
      const auto connection = Connect(seed % 2 == 0 ? "a" : "b");
      std::vector<int64_t> sizes;
      for (uint64_t id = 0; id < 20; ++id) {
        const int64_t side = std::array{1, 1, 8, 40, 140}[random() % 5];
        const int priority = static_cast<int>(random() % 21) - 10;
        v1::ExecuteRequest request =
            random() % 4 == 0 ? Sort(id, side * side) : OuterProduct(id, side, side, priority);
        if (random() % 5 == 0) request.mutable_calls(0)->set_timeout_seconds(random() % 20 * 1e-3);
        if (random() % 5 == 0) request.add_cancel(random() % (id + 1));
        connection->Send(request);
        sizes.push_back(side * side);
      }
      // Some connections are dropped with calls under way.
      for (uint64_t id = 0; id < (round % 2 == 0 ? sizes.size() : 3); ++id) {
        const v1::CallOutcome outcome = connection->Await(id);
        if (CodeOf(outcome) == StatusCode::kOk) {
          ExpectIds(outcome, sizes[id]);
          ++succeeded;
        } else if (CodeOf(outcome) == StatusCode::kResourceExhausted) {
          EXPECT_GT(outcome.retry_after_seconds(), 0) << outcome.message();
        } else {
          EXPECT_THAT(CodeOf(outcome),
                      testing::AnyOf(StatusCode::kCancelled, StatusCode::kDeadlineExceeded));
        }
      }
      connection->Drop();
    }
  };
  std::vector<std::jthread> clients(6);
  for (int seed = 0; seed < std::ssize(clients); ++seed) clients[seed] = std::jthread(client, seed);
  clients.clear();
  EXPECT_GT(succeeded, 200);
}

}  // namespace
}  // namespace matlane::server
