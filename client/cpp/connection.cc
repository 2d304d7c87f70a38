#include "client/cpp/connection.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "client/cpp/multiplexer.h"
#include "client/cpp/transport/grpc/grpc_transport.h"
#include "client/cpp/transport/lane/lane_pool.h"
#include "client/cpp/transport/lane/lane_stream.h"
#include "tensor/arrays.h"

namespace matlane::internal {
namespace {

constexpr std::chrono::duration<double> kFirstBackoff(0.005);
constexpr std::chrono::duration<double> kLongestBackoff(1);

// Between attempts at a full server.
constexpr Clock::duration kFirstPause = std::chrono::milliseconds(200);
constexpr Clock::duration kShortestPause = std::chrono::milliseconds(20);

// A long attempt may meet the next replica of a rolling restart. So often, it gets its time to
// retry anew.
constexpr int kFreshStarts = 3;

// What a handle takes in a request, at most.
constexpr int64_t kHandleBytes = 64;

// Replicas load a preloaded file at different moments, so a version that one lacks is asked for
// this often more, of each in turn.
constexpr int kSearches = 7;

// A borrowed handle is given up once a replica has denied it this often.
constexpr size_t kAsksPerReplica = 4;

// With fewer under way, a message on a stream carries too few calls to repay the changes of thread.
constexpr int kCallsToShareAStream = 4;

// Whether an RPC costs a call more than its work is likely to, and it needs nothing of its own: a
// place ahead of the others, its caller's thread for progress, or metadata.
bool IsSmallAndOrdinary(const Request& request) {
  constexpr int64_t kMostBytes = 32 << 10;
  int64_t bytes = 0;
  for (const auto& [field, tensor] : request.operands) {
    if (const Handle* handle = tensor.handle()) bytes += handle->bytes;
    if (tensor.local()) bytes += tensor.bytes();
  }
  const CallOptions& call = request.call;
  return bytes <= kMostBytes && request.program == nullptr && call.priority == 0 &&
         !call.on_progress && call.traceparent.empty();
}

// Spread out, so that clients that failed together do not all return at once.
Clock::time_point AfterUpTo(std::chrono::duration<double> most) {
  thread_local std::minstd_rand random(std::random_device{}());
  return After(most * std::uniform_real_distribution(0.5, 1.0)(random));
}

Clock::time_point AfterBackoff(int failures) {
  return AfterUpTo(std::min(kFirstBackoff * std::exp2(failures), kLongestBackoff));
}

// Sleeps before another attempt at a full server, or gives false if the call's time is up. A call
// asks more often as its time runs out, so that room goes to those that have waited longest.
bool SleepForRoom(CallContext& context, Clock::duration hint, Clock::duration retry_for) {
  const Clock::time_point now = Clock::now();
  if (!context.refused_since) context.refused_since = now;
  const Clock::duration left =
      std::min(retry_for - (now - *context.refused_since), context.deadline - now);
  if (left <= kShortestPause) return false;
  const Clock::duration pause = std::min(std::max(2 * hint, kFirstPause), left / 10);
  context.SleepUntil(AfterUpTo(std::max(pause, kShortestPause)));
  return true;
}

// For a tensor that gRPC would have moved in chunks, and a lane has moved as one.
void ReportCopied(const CallContext& context, bool uploading, const Tensor& tensor) {
  if (context.options.on_progress && tensor.local() && tensor.bytes() > 0)
    context.options.on_progress({uploading, tensor.bytes(), tensor.bytes()});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(const std::string& address,
                                                             const ConnectOptions& options) {
  ASSIGN_OR_RETURN(const Settings settings, ResolveSettings(address, options));
  ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport, NewGrpcTransport(settings));
  RETURN_IF_ERROR(CheckTokenIsProtected(settings));
  std::unique_ptr<Connection> connection(new Connection(settings, std::move(transport)));
  const CallOptions call = {.timeout = options.timeout};
  CallContext context(call);
  Replica home;
  const absl::StatusOr<v1::GetInfoReply> info = connection->AskInfo(context, home);
  const absl::Status& status = info.status();
  if (absl::IsUnauthenticated(status)) {
    return absl::UnauthenticatedError(absl::StrCat(
        settings.address, ": ", status.message(),
        settings.token_withheld ? "; the environment's token goes only to MATLANE_SERVER" : ""));
  }
  if (!status.ok()) {
    // UNAVAILABLE already names the address.
    return absl::UnavailableError(absl::StrCat(
        "cannot reach a Matlane server at ",
        (absl::IsUnavailable(status) ? status : WithContext(settings.address, status)).message(),
        "; if none is running, start matlane-server, which the matlane-server wheel installs"));
  }
  {
    const MutexLock lock(connection->mutex_);
    connection->home_ = home;
  }
  if (const std::string& host = info->lane_host(); !host.empty() && host == LaneHost()) {
    Transport& grpc = *connection->transport_;
    connection->lanes_ = std::make_unique<LanePool>(grpc, settings.address, host, home);
    connection->lane_streams_ = std::make_unique<LaneStreams>(*connection->lanes_, grpc);
  }
  connection->max_message_bytes_ = info->max_message_bytes();
  connection->max_upload_parts_ = info->max_upload_parts();
  connection->keeper_ =
      std::make_shared<LeaseKeeper>(*connection->transport_, info->max_message_bytes());
  connection->multiplexer_ = std::make_unique<Multiplexer>(*connection);
  return connection;
}

Connection::Connection(Settings settings, std::unique_ptr<Transport> transport)
    : settings_(std::move(settings)), transport_(std::move(transport)) {}

Connection::~Connection() {
  // Its last callbacks may still start calls.
  if (multiplexer_ != nullptr) multiplexer_->Close();
  if (keeper_ != nullptr) keeper_->Close();
}

std::unique_ptr<ExecuteStream> Connection::NewExecuteStream(const Replica& replica,
                                                            int64_t most_message_bytes,
                                                            ExecuteStream::Listener& listener) {
  return lane_streams_ != nullptr
             ? lane_streams_->New(replica, most_message_bytes, listener)
             : transport_->NewExecuteStream(replica, most_message_bytes, listener);
}

void Connection::OnServerFull() {
  if (lane_streams_ != nullptr) lane_streams_->OnServerFull();
}

absl::StatusOr<v1::GetInfoReply> Connection::AskInfo(CallContext& context, Replica& replica) {
  v1::GetInfoReply info;
  RETURN_IF_ERROR(transport_->Call(context, "GetInfo", replica, {}, info));
  return info;
}

absl::StatusOr<Uploaded> Connection::Upload(CallContext& context, const Replica& replica,
                                            const Tensor& tensor, bool share,
                                            std::optional<int64_t> call_bytes) {
  return transport_->Upload(context, replica, tensor,
                            {max_message_bytes_, max_upload_parts_, call_bytes, share});
}

absl::StatusOr<Replica> Connection::Home(CallContext& context, bool doubt) {
  MutexLock lock(mutex_);
  Replica old = home_;
  lock.unlock();
  Replica home = old;
  if (!doubt || AskInfo(context, home).ok()) return old;
  home.clear();
  RETURN_IF_ERROR(AskInfo(context, home).status());
  lock.lock();
  // Another call may have moved it meanwhile.
  if (home_ == old) home_ = home;
  return home_;
}

absl::Status Connection::Restore(CallContext& context, Lease& lease, const Replica& replica,
                                 bool doubt) {
  if (!lease.restorable() || (!doubt && lease.place().replica == replica)) return absl::OkStatus();
  const MutexLock lock(lease.restoring);
  if (const Place place = lease.place(); place.replica == replica) {
    ASSIGN_OR_RETURN(const bool present, Renew(*transport_, context, place));
    if (present) return absl::OkStatus();
  }
  const std::optional<Source> source = lease.source();
  if (!source) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Uploaded uploaded,
                   Upload(context, replica, source->tensor, source->share));
  lease.MoveTo({uploaded.resident.handle(), uploaded.replica}, uploaded.resident.lease_seconds());
  return absl::OkStatus();
}

absl::StatusOr<Replica> Connection::Route(CallContext& context, const Leases& leases, bool at_home,
                                          bool doubt) {
  if (leases.empty() && !at_home) return Replica();
  const auto fixed = std::find_if(leases.begin(), leases.end(),
                                  [](const Lease* lease) { return !lease->restorable(); });
  ASSIGN_OR_RETURN(Replica replica,
                   fixed != leases.end() ? (*fixed)->place().replica : Home(context, doubt));
  for (Lease* lease : leases) RETURN_IF_ERROR(Restore(context, *lease, replica, doubt));
  return replica;
}

absl::Status Connection::Replay(CallContext& context, const Leases& leases, bool at_home,
                                absl::FunctionRef<absl::Status(const Replica&)> attempt) {
  const auto restorable =
      std::count_if(leases.begin(), leases.end(), std::mem_fn(&Lease::restorable));
  int restores_left = restorable > 0 ? 2 : 0;
  int searches_left = leases.empty() && !at_home ? kSearches : 0;
  int fresh_starts_left = kFreshStarts;
  for (int failures = 0;;) {
    const Clock::time_point started = Clock::now();
    const absl::StatusOr<Replica> replica = Route(context, leases, at_home, /*doubt=*/failures > 0);
    absl::Status status = replica.ok() ? attempt(*replica) : replica.status();
    if (const auto hint = RetryAfter(status)) {
      if (!SleepForRoom(context, *hint, retry_for())) return status;
      continue;
    }
    if (absl::IsNotFound(status) && transport_->several_replicas() && searches_left-- > 0) continue;
    ++failures;
    if (absl::IsAborted(status) || (absl::IsNotFound(status) && restores_left-- > 0)) continue;
    if (!absl::IsUnavailable(status)) return status;

    const bool lasted = Clock::now() - started > kLongestBackoff && fresh_starts_left-- > 0;
    if (!context.failing_since || lasted) context.failing_since = Clock::now();
    const Clock::time_point next = AfterBackoff(failures - 1);
    if (next - *context.failing_since < retry_for() && next < context.deadline) {
      context.SleepUntil(next);
    } else if (restorable < std::ssize(leases) && transport_->several_replicas()) {
      return absl::NotFoundError(
          absl::StrCat("a handle is lost with its replica: ", status.message()));
    } else {
      return status;
    }
  }
}

// A lease from a client of another address says nothing of where its tensor is from here.
Lease* Connection::OwnLease(const Handle& handle) const {
  const bool own = handle.lease != nullptr && handle.lease->address() == settings_.address;
  return own ? handle.lease.get() : nullptr;
}

Connection::Leases Connection::LeasesOf(const Request& request, bool& at_home) const {
  Leases leases;
  at_home =
      request.call.keep || !request.call.keep_results.empty() || !request.call.keep_outputs.empty();
  ForEachOperand(request, [&](const Tensor& operand) {
    const Handle* handle = operand.handle();
    if (handle == nullptr || handle->token.empty()) return;
    at_home = true;
    if (Lease* lease = OwnLease(*handle)) leases.push_back(lease);
  });
  return leases;
}

Replica Connection::ReplicaFor(const Request& request) {
  bool at_home = false;
  const Leases leases = LeasesOf(request, at_home);
  if (!leases.empty()) return leases.front()->place().replica;
  if (!at_home) return "";
  const MutexLock lock(mutex_);
  return home_;
}

absl::StatusOr<Handle> Connection::Adopt(const v1::ResidentTensor& resident, const Replica& replica,
                                         std::optional<Source> source) {
  ASSIGN_OR_RETURN(Handle handle, DecodeHandle(resident));
  handle.lease = std::make_shared<Lease>(settings_.address, Place{handle.token, replica}, keeper_,
                                         resident.lease_seconds(), std::move(source));
  return handle;
}

std::string Connection::PreparedName(const Request& request) const {
  return request.program != nullptr ? prepared_names_.Find(*request.program) : "";
}

absl::StatusOr<Reply> Connection::Decode(const Request& request, v1::OperatorReply& message,
                                         const Replica& replica, const SharedReader& shared) {
  if (request.program != nullptr && !message.prepared_program().empty())
    prepared_names_.Remember(*request.program, message.prepared_program());
  return DecodeReply(request, message, shared,
                     [&](const v1::ResidentTensor& resident) { return Adopt(resident, replica); });
}

absl::Status Connection::DownloadLarge(const Request& request, Reply& reply, CallContext& context) {
  for (int i = 0; i < std::ssize(reply.results); ++i) {
    if (!AwaitsDownload(request, reply, i)) continue;
    Tensor& result = reply.results[i];
    const std::shared_ptr<Lease> lease = result.handle()->lease;
    v1::DownloadRequest download;
    *download.mutable_tensor() = IdOf(*result.handle());
    download.set_release(true);
    absl::StatusOr<Tensor> tensor = transport_->Download(context, lease->place().replica, download);
    if (absl::IsNotFound(tensor.status())) return absl::UnavailableError(tensor.status().message());
    ASSIGN_OR_RETURN(result, std::move(tensor));
    lease->End();
  }
  return absl::OkStatus();
}

absl::StatusOr<WireWriter> Connection::EncodeToFit(const Request& request,
                                                   std::string_view prepared_name,
                                                   CallContext& context, Replica& replica,
                                                   Staged& staged) {
  WireWriter message;
  EncodeRequest(request, staged, prepared_name, message);
  int64_t size = message.size();
  if (size <= most_inline_bytes()) return message;
  std::multimap<int64_t, const Tensor*, std::greater<>> by_size;
  int64_t call_bytes = 0;
  ForEachOperand(request, [&](const Tensor& operand) {
    call_bytes += operand.bytes();
    if (!staged.contains(&operand)) by_size.emplace(operand.bytes(), &operand);
  });
  for (const auto& [bytes, operand] : by_size) {
    if (size <= most_inline_bytes() || bytes <= kHandleBytes) break;
    ASSIGN_OR_RETURN(const Uploaded uploaded,
                     Upload(context, replica, *operand, /*share=*/false, call_bytes));
    replica = uploaded.replica;
    ASSIGN_OR_RETURN(staged[operand], Adopt(uploaded.resident, replica));
    size -= bytes - kHandleBytes;
  }
  EncodeRequest(request, staged, prepared_name, message = {});
  return message;
}

absl::StatusOr<Reply> Connection::AttemptOnLane(const Request& request, CallContext& context,
                                                Replica replica) {
  if (lanes_ == nullptr) return absl::AbortedError("there is no lane");
  std::string name = PreparedName(request);
  const int64_t room = SharedRoomFor(request);
  Reply reply;
  const auto encode = [&](SharedWriter* shared, WireWriter& out) {
    EncodeWork(request, name, out, shared);
    if (shared == nullptr || room <= most_inline_bytes()) return;
    ForEachOperand(request, [&](const Tensor& operand) {
      ReportCopied(context, /*uploading=*/true, operand);
    });
  };
  const auto decode = [&](v1::OperatorReply& answer, const SharedReader& shared,
                          const Replica& from) {
    ASSIGN_OR_RETURN(reply, Decode(request, answer, from, shared));
    return absl::OkStatus();
  };
  const LaneCall call = {room, most_inline_bytes(), encode, decode};
  absl::Status status = lanes_->Call(call, context, replica);
  if (!name.empty() && IsUnknownProgram(status)) {
    prepared_names_.Forget(*request.program);
    name.clear();
    status = lanes_->Call(call, context, replica);
  }
  RETURN_IF_ERROR(status);
  int64_t result_bytes = 0;
  for (const Tensor& result : reply.results) result_bytes += result.local() ? result.bytes() : 0;
  if (result_bytes > most_inline_bytes()) {
    for (const Tensor& result : reply.results) ReportCopied(context, /*uploading=*/false, result);
  }
  return reply;
}

absl::StatusOr<Reply> Connection::AttemptOverGrpc(const Request& request, CallContext& context,
                                                  Replica replica) {
  Staged staged;
  v1::OperatorReply answer;
  const std::string name = PreparedName(request);
  ASSIGN_OR_RETURN(WireWriter message, EncodeToFit(request, name, context, replica, staged));
  absl::Status status = transport_->Call(context, MethodOf(request), replica, message, answer);
  if (!name.empty() && IsUnknownProgram(status)) {
    // To the replica that lacks it. Any other might have it already, and this one never learn it.
    prepared_names_.Forget(*request.program);
    ASSIGN_OR_RETURN(message, EncodeToFit(request, "", context, replica, staged));
    status = transport_->Call(context, MethodOf(request), replica, message, answer);
  }
  for (const auto& [operand, handle] : staged) {
    // The caller's next call may need the room, so this does not wait for the lease keeper.
    const Place place = handle.lease->place();
    if (absl::IsNotFound(status) && !Renew(*transport_, context, place).value_or(false)) {
      status = absl::UnavailableError(status.message());
    }
    if (internal::Release(*transport_, context, place).ok()) handle.lease->End();
  }
  RETURN_IF_ERROR(status);
  return Decode(request, answer, replica);
}

absl::StatusOr<Reply> Connection::Attempt(const Request& request, CallContext& context,
                                          const Replica& replica) {
  absl::StatusOr<Reply> reply = AttemptOnLane(request, context, replica);
  if (absl::IsAborted(reply.status())) reply = AttemptOverGrpc(request, context, replica);
  if (!reply.ok() && request.program != nullptr)
    return WithOperandLabel(*request.program->steps, reply.status());
  if (reply.ok()) RETURN_IF_ERROR(DownloadLarge(request, *reply, context));
  return reply;
}

absl::StatusOr<Reply> Connection::Call(const Request& request, CallContext& context) {
  RETURN_IF_ERROR(request.refusal);
  bool at_home = false;
  const Leases leases = LeasesOf(request, at_home);
  absl::StatusOr<Reply> reply;
  RETURN_IF_ERROR(Replay(context, leases, at_home, [&](const Replica& replica) {
    return (reply = Attempt(request, context, replica)).status();
  }));
  return reply;
}

absl::StatusOr<Reply> Connection::BlockingCall(Request request) {
  const int others = blocking_calls_++;
  const absl::Cleanup leave = [this] { --blocking_calls_; };
  if (others >= kCallsToShareAStream && lanes_ == nullptr && IsSmallAndOrdinary(request)) {
    // A call that expires may leave its operands in a stream's queue.
    request.call.lend_operands = false;
    return multiplexer_->Start(std::move(request)).Wait();
  }
  CallContext context(request.call);
  return Call(request, context);
}

absl::StatusOr<Reply> Connection::Collect(const Request& request, Reply reply,
                                          CallContext& context) {
  const absl::Status status = DownloadLarge(request, reply, context);
  if (absl::IsUnavailable(status) || absl::IsAborted(status) || RetryAfter(status))
    return Call(request, context);
  RETURN_IF_ERROR(status);
  return reply;
}

absl::StatusOr<v1::GetInfoReply> Connection::GetInfo(CallContext& context) {
  absl::StatusOr<v1::GetInfoReply> info;
  RETURN_IF_ERROR(Replay(context, {}, /*at_home=*/true, [&](Replica replica) {
    return (info = AskInfo(context, replica)).status();
  }));
  return info;
}

absl::StatusOr<Handle> Connection::Put(const Tensor& tensor, const PutOptions& options,
                                       CallContext& context) {
  if (!tensor.local()) return Invalid("only a tensor in this process can be put");
  std::optional<Source> source;
  if (options.restore) {
    ASSIGN_OR_RETURN(Tensor copy, DeepCopy(tensor));
    source = {std::move(copy), options.share};
  }
  Uploaded uploaded;
  RETURN_IF_ERROR(Replay(context, {}, /*at_home=*/true, [&](const Replica& replica) {
    ASSIGN_OR_RETURN(uploaded, Upload(context, replica, tensor, options.share));
    return absl::OkStatus();
  }));
  return Adopt(uploaded.resident, uploaded.replica, std::move(source));
}

absl::StatusOr<Tensor> Connection::Get(const Handle& handle, CallContext& context) {
  Leases leases;
  if (Lease* lease = OwnLease(handle)) leases.push_back(lease);
  absl::StatusOr<Tensor> tensor;
  RETURN_IF_ERROR(Replay(context, leases, !handle.token.empty(), [&](const Replica& replica) {
    v1::DownloadRequest request;
    *request.mutable_tensor() = IdOf(handle);
    return (tensor = transport_->Download(context, replica, request)).status();
  }));
  return tensor;
}

absl::Status Connection::Release(const Handle& handle, CallContext& context) {
  if (handle.token.empty()) return Invalid("a preloaded tensor cannot be released");
  Lease* lease = OwnLease(handle);
  if (lease == nullptr) {
    ASSIGN_OR_RETURN(const Replica home, Home(context, /*doubt=*/false));
    return internal::Release(*transport_, context, {IdOf(handle).handle(), home});
  }
  lease->End();
  return internal::Release(*transport_, context, lease->place());
}

absl::StatusOr<Handle> Connection::Describe(const v1::ResidentTensor& id, CallContext& context) {
  const WireWriter request = ToWire(id);
  v1::ResidentTensor resident;
  Replica found_at;
  RETURN_IF_ERROR(Replay(context, {}, /*at_home=*/false, [&](const Replica& any) {
    // Any replica may have a handle, and they take turns to answer.
    std::multiset<Replica> asked;
    absl::Status status;
    do {
      found_at = any;
      status = transport_->Call(context, "Describe", found_at, request, resident);
      asked.insert(found_at);
    } while (absl::IsNotFound(status) && id.has_handle() &&
             asked.count(found_at) < kAsksPerReplica);
    return status;
  }));
  ASSIGN_OR_RETURN(Handle handle, DecodeHandle(resident));
  if (id.has_handle())
    handle.lease =
        std::make_shared<Lease>(settings_.address, Place{handle.token, found_at}, nullptr, 0);
  return handle;
}

absl::StatusOr<v1::DescribeProgramReply> Connection::DescribeProgram(const std::string& name,
                                                                     CallContext& context) {
  v1::DescribeProgramRequest request;
  request.set_name(name);
  v1::DescribeProgramReply reply;
  RETURN_IF_ERROR(Replay(context, {}, /*at_home=*/false, [&](Replica replica) {
    return transport_->Call(context, "DescribeProgram", replica, ToWire(request), reply);
  }));
  return reply;
}

}  // namespace matlane::internal
