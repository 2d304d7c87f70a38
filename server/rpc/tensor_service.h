#ifndef MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
#define MATLANE_SERVER_RPC_TENSOR_SERVICE_H_

#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>

#include "server/rpc/execute_stream.h"

namespace matlane::server {

// matlane.v1.TensorService on gRPC's callback API.
//
// A stock unary handler runs only once its whole message is buffered, too late to refuse it. So
// every method is served as a raw stream that reserves memory before it reads. Unary clients cannot
// tell the difference.
class TensorService final : public grpc::Service {
 public:
  TensorService(Resources& resources, Pipeline& pipeline);

  // See ExecuteStreams.
  void Drain() { streams_.Drain(); }

 private:
  Rpc* Start(RpcStart start);

  // gRPC keeps pointers to these.
  std::deque<std::string> paths_;
  ExecuteStreams streams_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
