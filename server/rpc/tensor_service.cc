#include "server/rpc/tensor_service.h"

#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/impl/codegen/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>
#include <spdlog/spdlog.h>

#include <deque>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "proto/codec.h"
#include "proto/wire.h"
#include "server/rpc/operator_table.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;
using Serializer = grpc::SerializationTraits<google::protobuf::Message>;

constexpr int kMaxPriority = 10;
constexpr size_t kMaxNameBytes = 256;

absl::StatusOr<std::optional<int64_t>> DeclaredBytes(const grpc::CallbackServerContext& context) {
  const auto found = context.client_metadata().find(kRequestBytesKey);
  if (found == context.client_metadata().end()) return std::optional<int64_t>();
  int64_t bytes = 0;
  if (!absl::SimpleAtoi({found->second.data(), found->second.size()}, &bytes) || bytes < 0) {
    return Invalid("the metadata ", kRequestBytesKey, " is not a number of bytes");
  }
  return std::optional(bytes);
}

Clock::time_point DeadlineOf(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left > std::chrono::years(1) ? Clock::time_point::max() : Clock::now() + left;
}

// `buffer` must live until the reactor is done.
void WriteAndFinish(Reactor& reactor, grpc::ByteBuffer& buffer) {
  reactor.StartWriteAndFinish(&buffer, grpc::WriteOptions(), grpc::Status::OK);
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  grpc::ByteBuffer buffer;
  bool owned = false;
  Serializer::Serialize(message, &buffer, &owned);
  return buffer;
}

// One unary operator call. It deletes itself.
class OperatorCall final : public Reactor, Call {
 public:
  OperatorCall(Pipeline& pipeline, int op, const grpc::CallbackServerContext& context)
      : Call(op, pipeline.budget()), pipeline_(pipeline), context_(context) {
    deadline = DeadlineOf(context);
    const auto declared = DeclaredBytes(context);
    if (declared.ok()) {
      pipeline_.Receive(*this, *declared);
    } else {
      pipeline_.Refuse(*this, declared.status());
    }
  }

 private:
  void StartReading() override { StartRead(&request_); }

  void OnReadDone(bool ok) override {
    if (ok) return pipeline_.Submit(*this, static_cast<int64_t>(request_.Length()));
    pipeline_.Refuse(*this, context_.IsCancelled()
                                ? absl::CancelledError("the call ended before its request arrived")
                                : Invalid("no request arrived within the limit on a message"));
  }

  void OnCancel() override { pipeline_.Cancel(*this); }

  void OnDone() override { delete this; }

  absl::StatusOr<PlannedCall> Decode() override {
    const auto parse = [this](google::protobuf::Message& message) {
      if (Serializer::Deserialize(&request_, &message).ok()) return absl::OkStatus();
      return Invalid("the request is not a valid ", message.GetTypeName());
    };
    v1::CallOptions options;
    absl::StatusOr<PlannedCall> planned = Operators()[op].plan(parse, options);
    if (options.name().size() > kMaxNameBytes) {
      return Invalid("options.name has ", options.name().size(), " bytes; the limit is ",
                     kMaxNameBytes);
    }
    work.name = absl::Utf8SafeCHexEscape(options.name());
    if (options.priority() < -kMaxPriority || options.priority() > kMaxPriority) {
      return Invalid("options.priority is ", options.priority(), ", but must be from ",
                     -kMaxPriority, " to ", kMaxPriority);
    }
    priority = options.priority();
    work.reproducible = options.reproducible();
    as_numbers_ = options.numbers();
    return planned;
  }

  void Respond(kernels::Results results) override {
    request_.Clear();
    if (!results.ok()) return Fail(results.status());
    spdlog::debug("{} \"{}\": OK, in a batch of {}", Operators()[op].name, work.name,
                  stats.batch_size);
    reply_ = Serialize(ToReply(*std::move(results)));
    WriteAndFinish(*this, reply_);
  }

  // Frees each result once it is copied, so that no more than two copies exist.
  v1::OperatorReply ToReply(std::vector<Tensor> results) const {
    v1::OperatorReply reply;
    for (Tensor& result : results)
      Encode(std::exchange(result, {}), *reply.add_results(), as_numbers_);
    reply.mutable_stats()->set_queue_seconds(stats.queue_seconds);
    reply.mutable_stats()->set_compute_seconds(stats.compute_seconds);
    reply.mutable_stats()->set_batch_size(stats.batch_size);
    return reply;
  }

  void Fail(absl::Status status) {
    spdlog::log(absl::IsInternal(status) ? spdlog::level::err : spdlog::level::debug,
                "{} \"{}\": {}", Operators()[op].name, work.name, status.ToString());
    if (!work.name.empty()) status = WithContext(absl::StrCat("call \"", work.name, "\""), status);
    Finish({static_cast<grpc::StatusCode>(status.code()), std::string(status.message())});
  }

  Pipeline& pipeline_;
  const grpc::CallbackServerContext& context_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer reply_;
  bool as_numbers_ = false;
};

// Answers without reading the request, which is empty. It deletes itself.
class InfoCall final : public Reactor {
 public:
  explicit InfoCall(const v1::GetInfoReply& info) : reply_(Serialize(info)) {
    WriteAndFinish(*this, reply_);
  }

 private:
  void OnDone() override { delete this; }

  grpc::ByteBuffer reply_;
};

// Registers its methods the way generated code does, which is what makes reflection list it.
class TensorService final : public grpc::Service {
 public:
  TensorService(Pipeline& pipeline, std::function<v1::GetInfoReply()> get_info) {
    for (int op = 0; op < std::ssize(Operators()); ++op) {
      AddRawMethod(Operators()[op].name, [&pipeline, op](grpc::CallbackServerContext* context) {
        return new OperatorCall(pipeline, op, *context);
      });
    }
    AddRawMethod("GetInfo", [get_info = std::move(get_info)](grpc::CallbackServerContext*) {
      return new InfoCall(get_info());
    });
  }

 private:
  void AddRawMethod(const char* name, std::function<Reactor*(grpc::CallbackServerContext*)> start) {
    const std::string& path = paths_.emplace_back(absl::StrCat("/", kServiceName, "/", name));
    AddMethod(new grpc::internal::RpcServiceMethod(
        path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(
        static_cast<int>(paths_.size()) - 1,
        new grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>(
            std::move(start)));
  }

  // gRPC keeps pointers to these.
  std::deque<std::string> paths_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewTensorService(Pipeline& pipeline,
                                                std::function<v1::GetInfoReply()> get_info) {
  return std::make_unique<TensorService>(pipeline, std::move(get_info));
}

}  // namespace matlane::server
