#ifndef MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
#define MATLANE_SERVER_RPC_TENSOR_SERVICE_H_

#include "proto/wire.h"
#include "server/call/methods.h"
#include "server/rpc/execute_stream.h"
#include "server/rpc/lease_holds.h"
#include "server/rpc/raw_service.h"
#include "server/rpc/uploads.h"

namespace matlane::server {

// matlane.v1.TensorService. Whoever polls for it starts the pipeline after each burst of events.
class TensorService final : public RawService {
 public:
  TensorService(Resources& resources, Pipeline& pipeline, Lanes& lanes)
      : RawService(kServiceName, resources.methods),
        resources_(resources),
        pipeline_(pipeline),
        lanes_(lanes) {}

  // Ends the RPCs that would stay open.
  void Drain() {
    streams_.Drain();
    holds_.Drain();
  }

 private:
  Rpc* Accept(int method, ServerStream& stream) override {
    RpcStart start = {resources_, pipeline_, stream, method, resources_.NewRequestId()};
    if (const absl::Status status = ReadMetadata(start); !status.ok())
      return NewRefusal(start, status);
    if (method <= NumberOf(Method::kRunProgram)) return NewUnaryCall(start);
    if (method == NumberOf(Method::kExecute)) return streams_.Open(start);
    if (method == NumberOf(Method::kUpload)) return uploads_.Open(start);
    if (method == NumberOf(Method::kDownload)) return NewDownload(start);
    if (method == NumberOf(Method::kHoldLeases)) return holds_.Open(start);
    return NewSmallCall(start, lanes_);
  }

  Resources& resources_;
  Pipeline& pipeline_;
  Lanes& lanes_;
  ExecuteStreams streams_;
  Uploads uploads_;
  LeaseHolds holds_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_TENSOR_SERVICE_H_
