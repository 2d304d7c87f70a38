#include "server/rpc/server_stream.h"

#include <grpc/grpc.h>

namespace matlane::server {

void Poll(grpc::CompletionQueue& queue, const std::function<void()>& after_burst) {
  constexpr int kLongestBurst = 128;
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok); after_burst()) {
    int events = 0;
    do {
      // A copy, as the event may destroy itself.
      const Event event = *static_cast<Event*>(tag);
      event(ok);
    } while (++events < kLongestBurst &&
             queue.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC)) ==
                 grpc::CompletionQueue::GOT_EVENT);
  }
}

ServerStream::ServerStream(Acceptor& acceptor, std::shared_ptr<void> presence)
    : presence_(std::move(presence)),
      acceptor_(acceptor),
      accepted_([this](bool ok) { OnAccepted(ok); }),
      read_([this](bool ok) {
        reactor_->OnReadDone(ok);
        Complete();
      }),
      written_([this](bool ok) {
        reactor_->OnWriteDone(ok);
        Complete();
      }),
      finished_([this](bool) { Complete(); }),
      ended_([this](bool) {
        cancelled_ = context_.IsCancelled();
        if (cancelled_) reactor_->OnCancel();
        Complete();
      }) {
  context_.AsyncNotifyWhenDone(&ended_);
  acceptor_.Request(context_, stream_, accepted_);
}

void ServerStream::OnAccepted(bool ok) {
  if (!ok) {
    delete this;
    return;
  }
  reactor_ = acceptor_.Accept(*this);
  Await(acceptor_, presence_);
}

void ServerStream::Complete() {
  if (--pending_ > 0) return;
  reactor_->OnDone();
  delete this;
}

bool ServerStream::cancelled() {
  // A read can fail before the end is reported.
  return cancelled_ || grpc_call_failed_before_recv_message(context_.c_call()) != 0;
}

void ServerStream::StartRead(grpc::ByteBuffer& message) {
  ++pending_;
  stream_.Read(&message, &read_);
}

void ServerStream::StartWrite(const grpc::ByteBuffer& message) {
  ++pending_;
  stream_.Write(message, &written_);
}

void ServerStream::WriteAndFinish(const grpc::ByteBuffer& message) {
  stream_.WriteAndFinish(message, {}, grpc::Status::OK, &finished_);
}

void ServerStream::Finish(const grpc::Status& status) { stream_.Finish(status, &finished_); }

}  // namespace matlane::server
