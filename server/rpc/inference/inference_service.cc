#include "server/rpc/inference/inference_service.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "proto/grpc_bytes.h"
#include "server/call/methods.h"
#include "server/rpc/inference/infer_call.h"
#include "server/rpc/inference/model.h"

namespace matlane::server {
namespace {

using Model = std::shared_ptr<const PreloadedProgram>;

// In the order of the names that the service is given below.
enum class InferenceMethod {
  kServerLive,
  kServerReady,
  kServerMetadata,
  kModelReady,
  kModelMetadata,
  kModelInfer,
  kModelStreamInfer,
  kModelConfig,
  kModelStatistics,
  kRepositoryIndex,
};

absl::StatusOr<Model> FindModel(const Resources& resources, const std::string& name,
                                const std::string& version) {
  ASSIGN_OR_RETURN(Model model, resources.store.programs().Find(name));
  RETURN_IF_ERROR(CheckModel(*model, version));
  return model;
}

inference::ServerMetadataResponse ServerMetadata() {
  inference::ServerMetadataResponse response;
  response.set_name("matlane");
  response.set_version(MATLANE_VERSION);
  response.add_extensions("model_configuration");
  response.add_extensions("statistics");
  return response;
}

void AddStatistics(const ProgramLevels& program, inference::ModelStatisticsResponse& response) {
  const int64_t succeeded = program.calls.front();
  const auto set = [&](inference::StatisticDuration* duration, double seconds) {
    duration->set_count(succeeded);
    duration->set_ns(std::llround(seconds * 1e9));
  };
  inference::ModelStatistics& model = *response.add_model_stats();
  model.set_name(program.name);
  model.set_version(kNumberedVersion);
  model.set_inference_count(succeeded);
  model.set_execution_count(std::llround(program.batches));
  inference::InferStatistics& stats = *model.mutable_inference_stats();
  set(stats.mutable_success(), program.seconds);
  set(stats.mutable_queue(), program.queue_seconds);
  set(stats.mutable_compute_input(), 0);
  set(stats.mutable_compute_infer(), program.seconds - program.queue_seconds);
  set(stats.mutable_compute_output(), 0);
  stats.mutable_fail()->set_count(std::reduce(program.calls.begin() + 1, program.calls.end()));
}

absl::StatusOr<inference::ModelStatisticsResponse> Statistics(
    const Resources& resources, const inference::ModelStatisticsRequest& request) {
  inference::ModelStatisticsResponse response;
  const bool all = request.name().empty();
  if (!all) RETURN_IF_ERROR(FindModel(resources, request.name(), request.version()).status());
  for (const std::string& name :
       all ? resources.store.programs().Names() : std::vector{request.name()}) {
    AddStatistics(resources.program_usage.Of(name), response);
  }
  return response;
}

inference::RepositoryIndexResponse Index(const Resources& resources, bool only_ready) {
  inference::RepositoryIndexResponse response;
  for (const std::string& name : resources.store.programs().Names()) {
    const absl::StatusOr<Model> model = FindModel(resources, name, "");
    if (only_ready && !model.ok()) continue;
    auto& entry = *response.add_models();
    entry.set_name(name);
    entry.set_state(model.ok() ? "READY" : "UNAVAILABLE");
    entry.set_reason(std::string(model.status().message()));
    if (model.ok()) entry.set_version((*model)->version);
  }
  return response;
}

// For the RPCs that only describe the server and its models.
absl::StatusOr<grpc::ByteBuffer> Answer(InferenceMethod method, const Resources& resources,
                                        bool ready, grpc::ByteBuffer& bytes) {
  if (method == InferenceMethod::kServerMetadata) return ToBytes(ServerMetadata());
  if (method == InferenceMethod::kRepositoryIndex) {
    inference::RepositoryIndexRequest request;
    RETURN_IF_ERROR(ParseSmall(bytes, request));
    return ToBytes(Index(resources, request.ready()));
  }
  // The other requests all have its two fields.
  inference::ModelStatisticsRequest request;
  RETURN_IF_ERROR(ParseSmall(bytes, request));
  if (method == InferenceMethod::kModelStatistics) {
    ASSIGN_OR_RETURN(const auto statistics, Statistics(resources, request));
    return ToBytes(statistics);
  }
  const absl::StatusOr<Model> model = FindModel(resources, request.name(), request.version());
  if (method == InferenceMethod::kModelReady) {
    inference::ModelReadyResponse response;
    response.set_ready(ready && model.ok());
    return ToBytes(response);
  }
  RETURN_IF_ERROR(model.status());
  return method == InferenceMethod::kModelMetadata ? ToBytes(MetadataOf(**model))
                                                   : ToBytes(ConfigOf(**model));
}

// Like a health check, it needs no token. Its request is empty, so it is not read.
class Probe final : public Rpc {
 public:
  Probe(const RpcStart& start, bool passes) : Rpc(start) {
    // ServerLiveResponse has the same one field.
    inference::ServerReadyResponse response;
    response.set_ready(passes);
    Reply(ToBytes(response));
  }
};

}  // namespace

InferenceService::InferenceService(Resources& resources, Pipeline& pipeline,
                                   std::function<HealthService::Condition()> condition)
    : RawService(
          kInferenceServiceName,
          {"ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata",
           "ModelInfer", "ModelStreamInfer", "ModelConfig", "ModelStatistics", "RepositoryIndex"}),
      resources_(resources),
      pipeline_(pipeline),
      condition_(std::move(condition)) {}

Rpc* InferenceService::Accept(int number, ServerStream& stream) {
  const auto method = static_cast<InferenceMethod>(number);
  const bool infers =
      method == InferenceMethod::kModelInfer || method == InferenceMethod::kModelStreamInfer;
  // Metrics and the log know each as the RPC of Matlane's own that does the same.
  RpcStart start = {resources_, pipeline_, stream,
                    NumberOf(infers ? Method::kRunProgram : Method::kDescribeProgram),
                    resources_.NewRequestId()};
  if (method == InferenceMethod::kServerLive) return new Probe(start, condition_().healthy);
  if (method == InferenceMethod::kServerReady) return new Probe(start, condition_().serving);
  if (const absl::Status status = ReadMetadata(start); !status.ok()) {
    return NewRefusal(start, status);
  }
  if (method == InferenceMethod::kModelInfer) return NewUnaryInfer(start);
  if (method == InferenceMethod::kModelStreamInfer) return streams_.Open(start);
  return NewSmallCall(start, [this, method](const RpcStart&, grpc::ByteBuffer& request) {
    return Answer(method, resources_, condition_().serving, request);
  });
}

}  // namespace matlane::server
