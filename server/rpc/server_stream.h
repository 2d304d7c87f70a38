// Every RPC as a stream of raw messages, on gRPC's completion queues. Its callback API would hand
// each finished stream to yet another thread, which takes longer than a small call's work.

#ifndef MATLANE_SERVER_RPC_SERVER_STREAM_H_
#define MATLANE_SERVER_RPC_SERVER_STREAM_H_

#include <grpcpp/completion_queue.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>
#include <grpcpp/support/byte_buffer.h>

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

namespace matlane::server {

// What a completion queue's tags are.
using Event = std::function<void(bool ok)>;

// Runs the queue's events until it is shut down. After those that were ready together, it calls
// `after_burst`, which is what lets calls that arrive together run together.
void Poll(grpc::CompletionQueue& queue, const std::function<void()>& after_burst);

// One RPC's transport. It deletes itself. Any thread may start a read, a write or the finish, one
// of each at a time, and nothing after the finish.
class ServerStream {
 public:
  using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  // Called on the queue's one thread.
  class Reactor {
   public:
    virtual ~Reactor() = default;
    virtual void OnReadDone(bool /*ok*/) {}
    virtual void OnWriteDone(bool /*ok*/) {}
    virtual void OnCancel() {}
    // The last, once the finish and all that was started are complete.
    virtual void OnDone() = 0;
  };

  // A source of RPCs, which must outlive them.
  class Acceptor {
   public:
    virtual ~Acceptor() = default;
    virtual void Request(grpc::ServerContext& context, Stream& stream, Event& accepted) = 0;
    virtual Reactor* Accept(ServerStream& stream) = 0;
  };

  // Takes the acceptor's RPCs one after another, until the server shuts down. Each holds
  // `presence` for as long as it needs the server or the queue.
  static void Await(Acceptor& acceptor, std::shared_ptr<void> presence) {
    new ServerStream(acceptor, std::move(presence));
  }

  grpc::ServerContext& context() { return context_; }
  // Whether the client has gone, or its deadline passed. For the queue's thread.
  bool cancelled();

  void StartRead(grpc::ByteBuffer& message);
  void StartWrite(const grpc::ByteBuffer& message);
  void WriteAndFinish(const grpc::ByteBuffer& message);
  void Finish(const grpc::Status& status);

 private:
  ServerStream(Acceptor& acceptor, std::shared_ptr<void> presence);
  void OnAccepted(bool ok);
  void Complete();

  const std::shared_ptr<void> presence_;
  Acceptor& acceptor_;
  grpc::ServerContext context_;
  Stream stream_{&context_};
  Reactor* reactor_ = nullptr;
  // Events still to come. The finish and the end always do.
  std::atomic<int> pending_ = 2;
  bool cancelled_ = false;
  Event accepted_;
  Event read_;
  Event written_;
  Event finished_;
  Event ended_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_SERVER_STREAM_H_
