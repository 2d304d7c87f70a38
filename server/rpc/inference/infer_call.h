#ifndef MATLANE_SERVER_RPC_INFERENCE_INFER_CALL_H_
#define MATLANE_SERVER_RPC_INFERENCE_INFER_CALL_H_

#include <cstdint>
#include <string>
#include <vector>

#include "proto/wire_writer.h"
#include "server/rpc/rpc.h"

namespace matlane::server {

// A ModelInferRequest on its way through the pipeline, as a run of a preloaded program.
class InferCall : public Call {
 protected:
  // It has the deadline of the RPC that brings it.
  InferCall(const RpcStart& start, uint64_t request_id);

  // The ModelInferResponse, which shares the results' bytes.
  absl::StatusOr<WireWriter> Encode(const absl::StatusOr<std::vector<Result>>& results) const;

  // The caller's, once the request is parsed.
  const std::string& id() const { return id_; }

  // To be filled before the call is submitted.
  grpc::ByteBuffer request_;

 private:
  absl::StatusOr<PlannedCall> Decode() override;

  const Store& store_;
  std::string id_;
  // The places in the signature of the outputs to send.
  std::vector<int> outputs_;
};

// ModelInfer.
Rpc* NewUnaryInfer(const RpcStart& start);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_INFERENCE_INFER_CALL_H_
