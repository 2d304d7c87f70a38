// An operator that takes several parts, as a single call and inside a program.

#include <string>
#include <vector>

#include "matlane/v1/operators.pb.h"
#include "tests/server/cpu_server.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

constexpr char kBatches[] = "matlane_batch_size_count";
constexpr int kSide = 64;

// Its square has rows of 3 entries from 4 terms, so it is counted, computed and put together.
SparseTensor Ring() {
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> columns;
  for (int32_t row = 0; row < kSide; ++row) {
    columns.insert(columns.end(), {row, (row + 1) % kSide});
    offsets.push_back(offsets.back() + 2);
  }
  return {.shape = {kSide, kSide},
          .compressed_indices = DenseTensor::FromVector(std::move(offsets)),
          .plain_indices = DenseTensor::FromVector(std::move(columns)),
          .values = Filled({2 * kSide}, 1)};
}

TEST(PartsTest, ACallThatIsCancelledInAnyPartRunsNoFurtherAndHoldsNothing) {
  for (const bool in_program : {false, true}) {
    for (int part = 0; part < 3; ++part) {
      SCOPED_TRACE(absl::StrCat("part ", part, in_program ? " of a program" : ""));
      BusyServer busy;
      const TestServer& server = busy.server;
      const Program program;
      const Tensor square = program.SparseMatmul(Ring(), Ring());
      const PendingReply reply = in_program ? server.client().async().Run(program, {}, {square})
                                            : server.client().async().SparseMatmul(Ring(), Ring());
      busy.gate->LetThrough(1 + part);
      server.AwaitMetric(kBatches, 1 + part);
      busy.gate->AwaitBatchAtGate();
      reply.Cancel();
      EXPECT_THAT(reply.Wait(), HasError(absl::StatusCode::kCancelled, ""));
      busy.gate->SetOpen(true);
      Await([&] { return server.Metric(kHostMemory) == server.Metric(kProgramCache); });
    }
  }
}

TEST(PartsTest, AResultThatNoMessageCouldHoldIsRefusedBeforeAnythingRuns) {
  Config config = LoopbackConfig();
  config.max_message_size = 16 << 10;
  const TestServer server(NewCpu(), config);
  // A column times a row, each of 64 entries.
  std::string numbers = "0";
  for (int i = 1; i < kSide; ++i) absl::StrAppend(&numbers, ",", i);
  const auto array = [](const char* dtype, int size, const std::string& elements) {
    return absl::StrCat("{dtype: 'DTYPE_", dtype, "', shape: [", size, "], numbers: [", elements,
                        "]}");
  };
  const auto line = [&](const char* layout, const char* shape) {
    return absl::StrCat("{sparse: {layout: 'LAYOUT_", layout, "', shape: ", shape,
                        ", compressed_indices: ", array("INT32", 2, "0,64"),
                        ", plain_indices: ", array("INT32", kSide, numbers),
                        ", values: ", array("FLOAT32", kSide, numbers), "}}");
  };
  const std::string request = FromJson<v1::SparseMatmulRequest>(
      absl::StrCat("{a: ", line("CSC", "[64, 1]"), ", b: ", line("CSR", "[1, 64]"), "}"));
  EXPECT_THAT(server.RawCall("/matlane.v1.TensorService/SparseMatmul", request),
              IsExhausted("the result would be at least 32.25 KiB"));
  EXPECT_EQ(server.Metric(kBatches), 0);
}

}  // namespace
}  // namespace matlane::server
