// Blocking RPCs on raw bytes. The calling thread polls, which spares a reply a change of thread.

#ifndef MATLANE_CLIENT_CPP_TRANSPORT_GRPC_BLOCKING_CALL_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_GRPC_BLOCKING_CALL_H_

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>

namespace matlane::internal {

grpc::Status BlockingCall(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                          grpc::ClientContext& context, const grpc::ByteBuffer& request,
                          grpc::ByteBuffer& reply);

// An RPC that streams either way. Write and Read give false once it has ended, and Finish says how.
class BlockingStream {
 public:
  // `context` must outlive it.
  BlockingStream(const std::shared_ptr<grpc::Channel>& channel, const std::string& path,
                 grpc::ClientContext& context);

  bool Write(const grpc::ByteBuffer& message);
  // Write in two steps, between which other streams may be used.
  void StartWrite(const grpc::ByteBuffer& message) { stream_->Write(message, this); }
  bool AwaitWrite();
  void WritesDone();
  bool Read(grpc::ByteBuffer& message);
  // Once, and last.
  grpc::Status Finish();
  // Finish in two steps, between which PollFinish tells without waiting whether the RPC has ended.
  void StartFinish() { stream_->Finish(&status_, this); }
  bool PollFinish();
  grpc::Status AwaitFinish();

 private:
  grpc::Status status_;
  bool finished_ = false;
  grpc::CompletionQueue queue_;
  const std::unique_ptr<grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>> stream_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_GRPC_BLOCKING_CALL_H_
