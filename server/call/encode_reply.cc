#include "server/call/encode_reply.h"

#include "matlane/v1/service.pb.h"
#include "proto/codec.h"
#include "server/call/preloaded_program.h"

namespace matlane::server {

void EncodeReply(const Call& call, std::span<const Result> results, const Store& store,
                 WireWriter& out, SharedWriter* shared) {
  const Elements elements = call.delivery.as_numbers ? Elements::kNumbers : Elements::kBytes;
  for (const Result& result : results) {
    out.Message(v1::OperatorReply::kResultsFieldNumber, [&] {
      if (result.handle.empty()) {
        return Encode(result.tensor, out,
                      {elements, result.pattern_from, shared, result.pattern_same_as});
      }
      v1::ResidentTensor kept;
      kept.set_handle(result.handle);
      kept.set_pattern_same_as(result.pattern_same_as);
      Describe(result.tensor, store, kept);
      out.String(v1::Operand::kResident, kept.SerializeAsString());
    });
  }
  if (!call.prepared_program.empty()) {
    out.String(v1::OperatorReply::kPreparedProgramFieldNumber, call.prepared_program);
  }
  if (const std::vector<int32_t>& steps = call.steps_worth_saving; !steps.empty()) {
    out.Packed(v1::OperatorReply::kStepsWorthSavingFieldNumber,
               std::vector<int64_t>(steps.begin(), steps.end()));
  }
  if (const auto& program = call.preloaded_program) {
    for (const v1::TensorSpec& output : program->signature.outputs()) {
      out.String(v1::OperatorReply::kOutputNamesFieldNumber, output.name());
    }
    out.String(v1::OperatorReply::kProgramVersionFieldNumber, program->version);
  }
  out.Message(v1::OperatorReply::kStatsFieldNumber, [&] {
    out.Double(v1::CallStats::kQueueSecondsFieldNumber, call.stats.queue_seconds);
    out.Double(v1::CallStats::kComputeSecondsFieldNumber, call.stats.compute_seconds);
    out.Varint(v1::CallStats::kBatchSizeFieldNumber, call.stats.batch_size);
    out.Varint(v1::CallStats::kRequestIdFieldNumber, static_cast<int64_t>(call.request_id));
  });
}

void Describe(const Tensor& tensor, const Store& store, v1::ResidentTensor& message) {
  message.set_layout(ToProto(tensor.layout()));
  message.set_dtype(ToProto(tensor.dtype()));
  message.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  message.set_nnz(tensor.sparse() != nullptr ? tensor.sparse()->nnz() : 0);
  message.set_bytes(tensor.bytes());
  message.set_lease_seconds(message.has_handle() ? Seconds(store.lease()) : 0);
}

}  // namespace matlane::server
