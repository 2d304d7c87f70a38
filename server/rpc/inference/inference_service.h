#ifndef MATLANE_SERVER_RPC_INFERENCE_INFERENCE_SERVICE_H_
#define MATLANE_SERVER_RPC_INFERENCE_INFERENCE_SERVICE_H_

#include <functional>

#include "server/rpc/health_service.h"
#include "server/rpc/inference/infer_streams.h"
#include "server/rpc/raw_service.h"

namespace matlane::server {

// The Open Inference Protocol, whose models are the preloaded programs. Whoever polls for it starts
// the pipeline after each burst of events.
class InferenceService final : public RawService {
 public:
  InferenceService(Resources& resources, Pipeline& pipeline,
                   std::function<HealthService::Condition()> condition);

  // Ends the RPCs that would stay open.
  void Drain() { streams_.Drain(); }

 private:
  Rpc* Accept(int method, ServerStream& stream) override;

  Resources& resources_;
  Pipeline& pipeline_;
  const std::function<HealthService::Condition()> condition_;
  InferStreams streams_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_RPC_INFERENCE_INFERENCE_SERVICE_H_
