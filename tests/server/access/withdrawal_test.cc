// A withdrawn token ends whatever it has under way, though its client does nothing more.

#include <filesystem>
#include <fstream>

#include "matlane/v1/service.pb.h"
#include "proto/wire.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

constexpr char kKept[] = "kept-token-0123456789";
constexpr char kWithdrawn[] = "withdrawn-token-0123456789";
const auto kNotAccepted = HasError(absl::StatusCode::kUnauthenticated, "not accepted");

RawStream::Metadata Bearing(const std::string& token) {
  return {{kAuthorizationKey, "Bearer " + token}};
}

class WithdrawalTest : public testing::Test {
 protected:
  WithdrawalTest() {
    config_.token_file = folder_ / "tokens.json";
    // Nothing else may end a call.
    config_.stall_timeout = std::chrono::hours(1);
    WriteTeams(
        R"({"name": "a", "tokens": ["kept-token-0123456789", "withdrawn-token-0123456789"]})");
  }

  void WriteTeams(const std::string& teams) const {
    std::ofstream(folder_ / "next") << R"({"teams": [)" << teams << "]}";
    std::filesystem::rename(folder_ / "next", config_.token_file);
  }
  void Withdraw() const { WriteTeams(R"({"name": "a", "tokens": ["kept-token-0123456789"]})"); }

  ScratchFolder folder_;
  Config config_ = LoopbackConfig();
};

TEST_F(WithdrawalTest, AnUploadEndsAndGivesBackItsMemory) {
  const TestServer server(NewCpu(), config_, {.token = kKept});
  RawStream upload(server, "Upload", Bearing(kWithdrawn));
  upload.Write(FromJson<v1::UploadRequest>(
      R"({"outline": {"dense": {"dtype": "DTYPE_FLOAT32", "shape": [1000000]}}})"));
  Await([&] { return server.Metric("matlane_resident_bytes") >= 4e6; });
  Withdraw();
  EXPECT_FALSE(upload.ReadBytes());
  EXPECT_THAT(upload.Finish(), kNotAccepted);
  server.AwaitMetric("matlane_resident_bytes", 0);
}

TEST_F(WithdrawalTest, ADownloadThatIsNotBeingReadEnds) {
  const TestServer server(NewCpu(), config_, {.token = kKept});
  const Handle large = server.client().Put(Filled({24 << 20}, 1)).value();
  RawStream download(server, "Download", Bearing(kWithdrawn));
  v1::DownloadRequest request;
  request.mutable_tensor()->set_handle(large.token);
  download.Write(request.SerializeAsString());
  ASSERT_TRUE(download.ReadBytes());
  Withdraw();
  server.AwaitMetric(R"(matlane_calls_total{operator="Download",status="CANCELLED"})", 1);
  EXPECT_THAT(download.Finish(), kNotAccepted);
}

TEST_F(WithdrawalTest, QueuedCallsEndAndThoseOfOtherTokensGoOn) {
  const BusyServer busy(config_, {.token = kKept});
  const DenseTensor one = Filled({1, 1}, 1);
  const Client client = Client::Connect(busy.server.address(), {.token = kWithdrawn}).value();
  const PendingReply streamed = client.async().Gemm(one, one);
  RawStream unary(busy.server, "Elementwise", Bearing(kWithdrawn));
  unary.Write(FromJson<v1::ElementwiseRequest>(
      R"({"function": "FUNCTION_RELU",
          "a": {"dense": {"dtype": "DTYPE_FLOAT32", "shape": [1], "numbers": [1]}}})"));
  busy.server.AwaitMetric("matlane_device_queue_depth", 2);
  Withdraw();
  EXPECT_THAT(streamed.Wait(), kNotAccepted);
  EXPECT_THAT(unary.Finish(), kNotAccepted);
  busy.server.AwaitMetric("matlane_device_queue_depth", 0);
  busy.gate->SetOpen(true);
  EXPECT_OK(busy.first->Wait());
}

TEST_F(WithdrawalTest, ATokenThatMovesLeavesItsOldTeamsStream) {
  const TestServer server(NewCpu(), config_, {.token = kWithdrawn});
  const double before = server.Metric(kHostMemory);
  RawStream idle(server, "Execute", Bearing(kWithdrawn));
  Await([&] { return server.Metric(kHostMemory) > before; });
  WriteTeams(R"({"name": "b", "tokens": ["withdrawn-token-0123456789"]})");
  EXPECT_FALSE(idle.ReadBytes());
  EXPECT_THAT(idle.Finish(), kNotAccepted);
  EXPECT_OK(server.client().GetInfo());
}

TEST_F(WithdrawalTest, LosingTheFileEndsCallsUnderWay) {
  const BusyServer busy(config_, {.token = kKept});
  std::filesystem::remove(config_.token_file);
  EXPECT_THAT(busy.first->Wait(),
              HasError(absl::StatusCode::kUnauthenticated, "cannot use its token file"));
}

// Once it is armed, keeping a tensor waits until it is released.
class SlowToKeep final : public kernels::Backend {
 public:
  const kernels::DeviceInfo& info() const override { return inner_->info(); }
  kernels::Stream& stream(int index) override { return inner_->stream(index); }
  absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t bytes) override {
    waiting = armed.load();
    armed.wait(true);
    return inner_->AllocateOnDevice(bytes);
  }

  std::atomic<bool> armed = false;
  std::atomic<bool> waiting = false;

 private:
  const std::unique_ptr<kernels::Backend> inner_ = NewCpu();
};

TEST_F(WithdrawalTest, ASlowPreloadDelaysNothing) {
  config_.preload = folder_ / "weights";
  std::filesystem::create_directory(config_.preload);
  auto* slow = new SlowToKeep;
  const TestServer server(std::unique_ptr<kernels::Backend>(slow), config_, {.token = kWithdrawn});
  slow->armed = true;
  std::ofstream(folder_ / "w.mtx") << "%%MatrixMarket matrix array real general\n1 1\n2\n";
  std::filesystem::rename(folder_ / "w.mtx", folder_ / "weights/w.mtx");
  Await([&] { return slow->waiting.load(); });
  Withdraw();
  Await([&] { return absl::IsUnauthenticated(server.client().GetInfo().status()); });
  slow->armed = false;
  slow->armed.notify_all();
}

}  // namespace
}  // namespace matlane::server
