#include "server/rpc/inference/infer_call.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "proto/codec.h"
#include "proto/grpc_bytes.h"
#include "server/call/decode_call.h"
#include "server/rpc/inference/infer_request.h"
#include "server/rpc/inference/model.h"

namespace matlane::server {
namespace {

using Response = inference::ModelInferResponse;

// It is kept until the reply, within the call's overhead.
constexpr size_t kMaxIdBytes = 4096;

class UnaryInfer final : public Rpc, InferCall {
 public:
  explicit UnaryInfer(const RpcStart& start) : Rpc(start), InferCall(start, start.request_id) {
    start_.pipeline.Receive(*this, start.declared_bytes);
  }

 private:
  void StartReading() override {
    AwaitClient();
    start_.stream.StartRead(request_);
  }

  void OnReadDone(bool ok) override {
    StopAwaitingClient();
    ok ? start_.pipeline.Submit(*this, static_cast<int64_t>(request_.Length()))
       : start_.pipeline.Refuse(*this, NoRequest());
  }

  void OnCancel() override { start_.pipeline.Cancel(*this); }

  void Respond(absl::StatusOr<std::vector<Result>> results) override {
    request_.Clear();
    const absl::StatusOr<WireWriter> response = Encode(results);
    response.ok() ? Reply(ToBytes(*response)) : Finish(response.status());
  }
};

}  // namespace

InferCall::InferCall(const RpcStart& start, uint64_t request_id)
    : Call(start.method, start.caller, request_id, start.caller.team->memory),
      store_(start.resources.store) {
  deadline = After(start.stream.context().deadline() - std::chrono::system_clock::now());
}

absl::StatusOr<PlannedCall> InferCall::Decode() {
  inference::ModelInferRequest request;
  RETURN_IF_ERROR(ParseWithin(memory, request_, request));
  if (request.id().size() > kMaxIdBytes) {
    return Invalid("the id has ", request.id().size(), " bytes; the limit is ", kMaxIdBytes);
  }
  id_ = request.id();
  deadline = std::min(deadline, DeadlineOf(request));
  // From here on, a failure counts as this program's.
  ASSIGN_OR_RETURN(preloaded_program, store_.programs().Find(request.model_name()));
  RETURN_IF_ERROR(CheckModel(*preloaded_program, request.model_version()));
  ASSIGN_OR_RETURN(auto run, TakeRun(request));
  ASSIGN_OR_RETURN(PlannedCall planned, DecodeCall({method, std::move(run)}, store_, *this));
  // The program may have been replaced meanwhile.
  RETURN_IF_ERROR(CheckModel(*preloaded_program, request.model_version()));
  ASSIGN_OR_RETURN(outputs_, RequestedOutputs(request, preloaded_program->signature));
  return planned;
}

absl::StatusOr<WireWriter> InferCall::Encode(
    const absl::StatusOr<std::vector<Result>>& results) const {
  RETURN_IF_ERROR(results.status());
  WireWriter out;
  out.String(Response::kModelNameFieldNumber, preloaded_program->name);
  out.String(Response::kModelVersionFieldNumber, preloaded_program->version);
  out.String(Response::kIdFieldNumber, id_);
  for (const int i : outputs_) {
    const v1::TensorSpec& spec = preloaded_program->signature.outputs(i);
    const DenseTensor* tensor = (*results)[i].tensor.dense();
    if (tensor == nullptr) return NotDense(*preloaded_program, spec);
    out.Message(Response::kOutputsFieldNumber, [&] {
      using Output = Response::InferOutputTensor;
      out.String(Output::kNameFieldNumber, spec.name());
      out.String(Output::kDatatypeFieldNumber, DatatypeOf(ToProto(tensor->dtype())));
      out.Packed(Output::kShapeFieldNumber, tensor->shape());
    });
    // An empty tensor needs its place in the list too.
    tensor->size() == 0 ? out.String(Response::kRawOutputContentsFieldNumber, "")
                        : out.Bytes(Response::kRawOutputContentsFieldNumber, tensor->buffer());
  }
  return out;
}

Rpc* NewUnaryInfer(const RpcStart& start) { return new UnaryInfer(start); }

}  // namespace matlane::server
