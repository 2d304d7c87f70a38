// The RPCs that carry no tensor, and are answered on the spot.

#include "base/status.h"
#include "matlane/v1/service.pb.h"
#include "proto/grpc_bytes.h"
#include "server/call/decode_operand.h"
#include "server/call/encode_reply.h"
#include "server/call/methods.h"
#include "server/call/preloaded_program.h"
#include "server/lane/lanes.h"
#include "server/rpc/rpc.h"
#include "server/rpc/uploads.h"

namespace matlane::server {
namespace {

v1::GetInfoReply InfoOf(const Resources& resources, const Team& team, const Lanes& lanes) {
  const kernels::DeviceInfo& device = resources.backend.info();
  const Levels levels = resources.levels();
  v1::GetInfoReply info;
  info.set_version(MATLANE_VERSION);
  info.set_backend(device.backend);
  info.set_device(device.description);
  info.set_streams(device.streams);
  for (const Operator& op : Operators()) info.add_operators(op.name);
  info.set_max_rank(kMaxRank);
  info.set_max_message_bytes(resources.max_message_size);
  info.set_max_batch(resources.config.batching.max_jobs);
  info.set_memory_limit_bytes(levels.memory_limit);
  info.set_memory_in_use_bytes(levels.memory_in_use);
  info.set_device_memory_limit_bytes(levels.device_memory_limit);
  info.set_device_memory_in_use_bytes(levels.device_memory_in_use);
  info.set_max_program_steps(graph::Program::kMaxSteps);
  info.set_lease_seconds(Seconds(resources.store.lease()));
  info.set_resident_limit_bytes(levels.resident_limit);
  info.set_resident_bytes(levels.resident_bytes);
  for (std::string& name : resources.store.preloaded().Names()) info.add_preloaded(std::move(name));
  for (std::string& name : resources.store.programs().Names()) {
    info.add_preloaded_programs(std::move(name));
  }
  info.set_max_upload_parts(MaxUploadParts(resources, team));
  info.set_lane_host(lanes.host());
  return info;
}

absl::StatusOr<grpc::ByteBuffer> Answer(const RpcStart& start, Lanes& lanes,
                                        grpc::ByteBuffer& bytes) {
  const int method = start.method;
  Store& store = start.resources.store;
  if (method == NumberOf(Method::kDescribe)) {
    v1::ResidentTensor resident;
    RETURN_IF_ERROR(ParseSmall(bytes, resident));
    if (resident.has_preloaded() && resident.version().empty()) {
      ASSIGN_OR_RETURN(*resident.mutable_version(),
                       store.preloaded().VersionForHandle(resident.preloaded()));
    }
    ASSIGN_OR_RETURN(const Tensor tensor, FindResident(resident, store));
    Describe(tensor, store, resident);
    return ToBytes(resident);
  }
  if (method == NumberOf(Method::kRelease)) {
    v1::ReleaseRequest request;
    RETURN_IF_ERROR(ParseSmall(bytes, request));
    for (const std::string& handle : request.handles()) store.Release(handle);
    return ToBytes(v1::ReleaseReply());
  }
  if (method == NumberOf(Method::kRenewLeases)) {
    v1::RenewLeasesRequest request;
    RETURN_IF_ERROR(ParseSmall(bytes, request));
    v1::RenewLeasesReply reply;
    for (const std::string& handle : request.handles()) {
      if (!store.Renew(handle, start.caller.client_id)) reply.add_lost(handle);
    }
    return ToBytes(reply);
  }
  if (method == NumberOf(Method::kOpenLane)) {
    v1::OpenLaneRequest request;
    RETURN_IF_ERROR(ParseSmall(bytes, request));
    return ToBytes(lanes.Offer(start.caller, start.grant));
  }
  if (method == NumberOf(Method::kDescribeProgram)) {
    v1::DescribeProgramRequest request;
    RETURN_IF_ERROR(ParseSmall(bytes, request));
    ASSIGN_OR_RETURN(const auto program, store.programs().Find(request.name()));
    v1::DescribeProgramReply reply;
    *reply.mutable_signature() = program->signature;
    reply.set_version(program->version);
    return ToBytes(reply);
  }
  v1::GetInfoRequest request;
  RETURN_IF_ERROR(ParseSmall(bytes, request));
  return ToBytes(InfoOf(start.resources, *start.caller.team, lanes));
}

class SmallCall final : public Rpc {
 public:
  SmallCall(const RpcStart& start, Answerer answer) : Rpc(start), answer_(std::move(answer)) {
    AwaitClient();
    start_.stream.StartRead(request_);
  }

 private:
  void OnReadDone(bool ok) override {
    const absl::StatusOr<grpc::ByteBuffer> reply = ok ? answer_(start_, request_) : NoRequest();
    if (reply.ok()) return Reply(*reply);
    // These are no work, so only their failures count among the calls.
    Record(reply.status());
    Finish(reply.status());
  }

  const Answerer answer_;
  grpc::ByteBuffer request_;
};

}  // namespace

Rpc* NewSmallCall(const RpcStart& start, Answerer answer) {
  return new SmallCall(start, std::move(answer));
}

Rpc* NewSmallCall(const RpcStart& start, Lanes& lanes) {
  return NewSmallCall(start, [&lanes](const RpcStart& started, grpc::ByteBuffer& request) {
    return Answer(started, lanes, request);
  });
}

}  // namespace matlane::server
