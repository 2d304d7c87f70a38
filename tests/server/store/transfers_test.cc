// Upload and Download.

#include <deque>
#include <set>

#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "proto/wire.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

constexpr char kTensors[] = "matlane_resident_tensors";

Config TinyMessages() {
  Config config = WithoutLanes();
  config.max_message_size = 4096;
  return config;
}

TEST(TransferTest, NoCallerMeetsTheMessageLimit) {
  const TestServer plain(NewCpu());
  const TestServer tiny(NewCpu(), TinyMessages());
  std::mt19937 random(1);
  const DenseTensor x = Random({70, 33}, DType::kFloat32, random);
  const DenseTensor square = Random({70, 70}, DType::kFloat32, random);
  const Tensor mask = plain.client().Convert(square, {Layout::kCsc}).value().result();
  const Reply expected =
      plain.client().MaskedMatmulGrad(x, x, mask, square, {.trans_y = true}).value();

  std::vector<Progress> seen;
  const CallOptions call = {.on_progress = [&](const Progress& now) { seen.push_back(now); }};
  for (const auto& reply :
       {tiny.client().MaskedMatmulGrad(x, x, mask, square, {.trans_y = true}, call),
        tiny.client().async().MaskedMatmulGrad(x, x, mask, square, {.trans_y = true}).Wait()}) {
    ASSERT_OK(reply);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(Identical(reply->results[i], expected.results[i]));
  }
  EXPECT_TRUE(seen.front().uploading && seen.front().done_bytes < seen.front().total_bytes);
  EXPECT_TRUE(!seen.back().uploading && seen.back().done_bytes == seen.back().total_bytes);
  // A small request with a large result, and a program with a large constant.
  EXPECT_EQ(
      ValuesOf(tiny.client().async().Gemm(Filled({99, 1}, 2), Filled({1, 99}, 3)).Wait()->result()),
      Numbers(size_t{99} * 99, 6));
  Program program;
  const Tensor sum = program.Add(program.Input(), Filled({5000}, 1));
  EXPECT_EQ(ValuesOf(tiny.client().Run(program, {Filled({5000}, 2)}, {sum})->result()),
            Numbers(5000, 3));
  EXPECT_EQ(tiny.Metric(kTensors), 0);
  tiny.AwaitMetric(kHostMemory, tiny.Metric(kProgramCache));
}

TEST(TransferTest, ALargeOperandIsCheckedLikeAnInlineOne) {
  const TestServer server(NewCpu(), TinyMessages());
  Numbers columns;
  for (int i = 0; i < 2000; ++i) columns.push_back(1999 - i);
  const SparseTensor unsorted = Csr({1, 2000}, {0, 2000}, columns, columns);
  EXPECT_THAT(server.client().WithValues(unsorted, Vector(columns)), IsInvalid("x has unsorted"));
  EXPECT_THAT(server.client().Softmax(Csr({1, 9}, {0, 2000}, columns, columns)),
              IsInvalid("x.plain_indices[0] is 1999"));
}

std::string Chunk(const std::string& data) {
  v1::UploadRequest message;
  message.set_data(data);
  return message.SerializeAsString();
}

std::string BytesOf(const Tensor& tensor) {
  std::string bytes;
  for (const DenseTensor* array : ArraysOf(tensor))
    bytes.append(array->buffer().as<char>().data(), array->buffer().size());
  return bytes;
}

TEST(TransferTest, AnUploadMayBeCutAnywhere) {
  const TestServer server(NewCpu());
  const Tensor tensor = Csr({1, 3}, {0, 2}, {0, 2}, {5, 6});
  const std::string bytes = BytesOf(tensor);
  RawStream upload(server, "Upload");
  upload.Write(OutlineMessage(tensor).ToString() + Chunk(bytes.substr(0, 3)));
  for (size_t at = 3; at < bytes.size(); at += 7) upload.Write(Chunk(bytes.substr(at, 7)));
  upload.Write("");
  upload.CloseWriting();
  const Handle handle = server.client().Borrow(upload.Read<v1::ResidentTensor>()->handle()).value();
  EXPECT_OK(upload.Finish());
  EXPECT_TRUE(Identical(server.client().Get(handle).value(), tensor));
}

TEST(TransferTest, ABadOrBrokenUploadLeavesNothing) {
  const TestServer server(NewCpu());
  const std::string outline = OutlineMessage(Filled({4}, 0, DType::kBool)).ToString();
  for (const auto& [messages, error] :
       std::vector<std::pair<std::vector<std::string>, std::string>>{
           {{Chunk("a")}, "first message must have the outline"},
           {{outline, outline}, "no other may"},
           {{outline, Chunk("abc")}, "ended after 3 of its 4 bytes"},
           {{outline, Chunk("abc"), Chunk("de")}, "2 bytes, but the outline leaves room for 1"},
           {{outline, Chunk("abcd")}, "a bool is 0 or 1"},
           {{outline, "\xff"}, "not a valid matlane.v1.UploadRequest"},
           {{}, "no request arrived"}}) {
    RawStream upload(server, "Upload");
    for (const std::string& message : messages) upload.Write(message);
    EXPECT_THAT(upload.Finish(), IsInvalid(error));
  }
  RawStream broken(server, "Upload");
  broken.Write(outline);
  server.AwaitMetric("matlane_resident_bytes", 4);
  broken.Cancel();
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_EQ(server.Metric(kTensors), 0);
}

TEST(TransferTest, ARefusalNeedsOnlyTheOutline) {
  const TestServer server(NewCpu());
  v1::UploadRequest first;
  first.mutable_outline()->mutable_dense()->set_dtype(v1::DTYPE_INT8);
  first.mutable_outline()->mutable_dense()->add_shape(int64_t{1} << 50);
  RawStream upload(server, "Upload");
  upload.Write(first.SerializeAsString());
  EXPECT_FALSE(upload.Read<v1::ResidentTensor>());
  EXPECT_THAT(upload.Finish(), IsExhausted("keeping the tensor needs 1 PiB"));
}

TEST(TransferTest, AnUploadThatBringsNextToNothingTimesOut) {
  Config config = LoopbackConfig();
  config.stall_timeout = 300ms;
  const TestServer server(NewCpu(), config);
  for (const std::string& message : {std::string(), Chunk(""), Chunk("a")}) {
    RawStream upload(server, "Upload");
    upload.Write(OutlineMessage(Filled({1 << 20}, 0)).ToString());
    Await([&] { return !upload.Write(message); });
    EXPECT_THAT(upload.Finish(), HasError(absl::StatusCode::kCancelled, ""));
    server.AwaitMetric(kHostMemory, 0);
  }
}

TEST(TransferTest, ADownloadThatIsNotReadTimesOut) {
  Config config = LoopbackConfig();
  config.stall_timeout = 1s;
  const TestServer server(NewCpu(), config);
  const Handle large = server.client().Put(Filled({32 << 20}, 1, DType::kInt8)).value();
  v1::DownloadRequest request;
  request.mutable_tensor()->set_handle(large.token);
  request.set_release(true);
  RawStream download(server, "Download");
  download.Write(request.SerializeAsString());
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_THAT(download.Finish(), HasError(absl::StatusCode::kCancelled, ""));
}

std::string PartStart(const Tensor& tensor, int index, int count) {
  v1::UploadRequest message;
  message.mutable_part()->set_upload_id(count);
  message.mutable_part()->set_index(index);
  message.mutable_part()->set_count(count);
  return OutlineMessage(tensor).ToString() + message.SerializeAsString();
}

TEST(TransferTest, AnUploadMayComeInParts) {
  const TestServer server(NewCpu());
  const Tensor tensor = Csr({1, 3}, {0, 2}, {0, 2}, {5, 6});
  const std::string bytes = BytesOf(tensor);
  // With 32, the last parts are empty.
  for (const int count : {1, 2, 7, 32}) {
    const size_t share = (bytes.size() + count - 1) / count;
    std::deque<RawStream> parts;
    for (int index = count - 1; index >= 0; --index) {
      RawStream& part = parts.emplace_back(server, "Upload");
      part.Write(PartStart(tensor, index, count));
      part.Write(Chunk(bytes.substr(std::min(index * share, bytes.size()), share)));
      part.CloseWriting();
    }
    std::set<std::string> handles;
    for (RawStream& part : parts) {
      handles.insert(part.Read<v1::ResidentTensor>().value().handle());
      EXPECT_OK(part.Finish());
    }
    ASSERT_EQ(handles.size(), 1);
    const Handle handle = server.client().Borrow(*handles.begin()).value();
    EXPECT_TRUE(Identical(server.client().Get(handle).value(), tensor));
  }
}

TEST(TransferTest, ThePartsOfAnUploadFailTogether) {
  Config config = LoopbackConfig();
  const TestServer server(NewCpu(), config);
  const DenseTensor tensor = Filled({4}, 0, DType::kInt8);
  for (const auto& [second, error] : std::vector<std::pair<std::string, std::string>>{
           {PartStart(tensor, 0, 2), "part 0 of the upload was sent twice"},
           {PartStart(Filled({1}, 0), 1, 2), "may differ only in part.index"},
           {PartStart(tensor, 1, 2) + Chunk("c"), "ended after 1 of its 2 bytes"},
           {PartStart(tensor, 1, 2) + Chunk("cde"), "leaves room for 2"}}) {
    RawStream good(server, "Upload");
    good.Write(PartStart(tensor, 0, 2) + Chunk("ab"));
    good.CloseWriting();
    server.AwaitMetric("matlane_resident_bytes", 4);
    RawStream bad(server, "Upload");
    bad.Write(second);
    EXPECT_THAT(bad.Finish(), IsInvalid(error));
    EXPECT_THAT(good.Finish(), IsInvalid(error));
    server.AwaitMetric(kHostMemory, 0);
  }
  for (const auto& [index, count] : {std::pair(-1, 2), {2, 2}, {0, 0}, {0, 33}}) {
    RawStream part(server, "Upload");
    part.Write(PartStart(tensor, index, count));
    EXPECT_THAT(part.Finish(), IsInvalid("0 <= index < count <= 32"));
  }

  config.stall_timeout = 300ms;
  const TestServer impatient(NewCpu(), config);
  RawStream lonely(impatient, "Upload");
  lonely.Write(PartStart(tensor, 0, 2) + Chunk("ab"));
  EXPECT_THAT(lonely.Finish(), HasError(absl::StatusCode::kCancelled, ""));
  impatient.AwaitMetric(kHostMemory, 0);
}

TEST(TransferTest, OperandsThatCanNeverFitTogetherGetNoHint) {
  Config config = LoopbackConfig();
  config.memory_limit = 16 << 20;
  const TestServer server(NewCpu(), config);
  const auto start = [](int64_t call_bytes) {
    v1::UploadRequest message;
    message.set_unchecked(true);
    message.set_call_bytes(call_bytes);
    return OutlineMessage(Filled({9 << 20}, 0, DType::kInt8)).ToString() +
           message.SerializeAsString();
  };
  const RawStream::Metadata small = {{kRequestBytesKey, "4096"}};
  RawStream first(server, "Upload", small);
  first.Write(start(0));
  Await([&] { return server.Metric(kHostMemory) > 9 << 20; });
  for (const bool same_call : {true, false}) {
    RawStream second(server, "Upload", small);
    second.Write(start(same_call ? 18 << 20 : 9 << 20));
    EXPECT_THAT(second.Finish(), IsExhausted(same_call ? "--memory-limit" : ""));
    EXPECT_EQ(second.Trailer(kRetryAfterKey).empty(), same_call);
  }
  first.Cancel();
}

}  // namespace
}  // namespace matlane::server
