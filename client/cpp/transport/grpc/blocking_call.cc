#include "client/cpp/transport/grpc/blocking_call.h"

#include <grpcpp/generic/generic_stub.h>

namespace matlane::internal {
namespace {

// Waits for the one operation under way, and gives whether it succeeded.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

// gRPC asks this of a queue before it is destroyed.
void Drain(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  Await(queue);
}

}  // namespace

grpc::Status BlockingCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                          grpc::ClientContext& context, const grpc::ByteBuffer& request,
                          grpc::ByteBuffer& reply) {
  grpc::CompletionQueue queue;
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(&context, path, request, &queue);
  call->StartCall();
  grpc::Status status;
  call->Finish(&reply, &status, &queue);
  Await(queue);
  Drain(queue);
  return status;
}

BlockingStream::BlockingStream(const std::shared_ptr<grpc::Channel>& channel,
                               const std::string& path, grpc::ClientContext& context)
    : stream_(grpc::GenericStub(channel).PrepareCall(&context, path, &queue_)) {
  stream_->StartCall(this);
  Await(queue_);
}

bool BlockingStream::Write(const grpc::ByteBuffer& message) {
  StartWrite(message);
  return AwaitWrite();
}

bool BlockingStream::AwaitWrite() { return Await(queue_); }

void BlockingStream::WritesDone() {
  stream_->WritesDone(this);
  Await(queue_);
}

bool BlockingStream::Read(grpc::ByteBuffer& message) {
  stream_->Read(&message, this);
  return Await(queue_);
}

grpc::Status BlockingStream::Finish() {
  StartFinish();
  return AwaitFinish();
}

bool BlockingStream::PollFinish() {
  void* tag = nullptr;
  bool ok = false;
  finished_ = finished_ || queue_.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC)) ==
                               grpc::CompletionQueue::GOT_EVENT;
  return finished_;
}

grpc::Status BlockingStream::AwaitFinish() {
  if (!finished_) Await(queue_);
  Drain(queue_);
  return status_;
}

}  // namespace matlane::internal
