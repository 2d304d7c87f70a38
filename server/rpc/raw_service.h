#ifndef MATLANE_SERVER_RPC_RAW_SERVICE_H_
#define MATLANE_SERVER_RPC_RAW_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/rpc/server_stream.h"

namespace matlane::server {

// A service whose every method is a raw stream.
//
// A stock unary handler runs only once its whole message is buffered, too late to refuse it. A
// stream can reserve memory before it reads, and unary clients cannot tell the difference.
class RawService : public grpc::Service {
 public:
  RawService(const std::string& name, const std::vector<std::string>& methods) : name_(name) {
    for (const std::string& method : methods) {
      const std::string& path = paths_.emplace_back(absl::StrCat("/", name, "/", method));
      AddMethod(new grpc::internal::RpcServiceMethod(
          path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(static_cast<int>(paths_.size()) - 1);
    }
  }

  const std::string& name() const { return name_; }

  // Takes RPCs on one of its server's queues, once that server is built.
  void ServeOn(grpc::ServerCompletionQueue& queue, const std::shared_ptr<void>& presence) {
    for (int method = 0; method < std::ssize(paths_); ++method) {
      ServerStream::Await(acceptors_.emplace_back(*this, method, queue), presence);
    }
  }

 private:
  class MethodAcceptor final : public ServerStream::Acceptor {
   public:
    MethodAcceptor(RawService& service, int method, grpc::ServerCompletionQueue& queue)
        : service_(service), method_(method), queue_(queue) {}

   private:
    void Request(grpc::ServerContext& context, ServerStream::Stream& stream,
                 Event& accepted) override {
      service_.RequestAsyncBidiStreaming(method_, &context, &stream, &queue_, &queue_, &accepted);
    }
    ServerStream::Reactor* Accept(ServerStream& stream) override {
      return service_.Accept(method_, stream);
    }

    RawService& service_;
    const int method_;
    grpc::ServerCompletionQueue& queue_;
  };

  virtual ServerStream::Reactor* Accept(int method, ServerStream& stream) = 0;

  const std::string name_;
  // gRPC keeps pointers to these.
  std::deque<std::string> paths_;
  std::deque<MethodAcceptor> acceptors_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_RAW_SERVICE_H_
