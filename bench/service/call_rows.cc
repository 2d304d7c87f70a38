// The rows that put a server under load with small calls.

#include <grpcpp/create_channel.h>
#include <grpcpp/impl/client_unary_call.h>
#include <grpcpp/security/credentials.h>

#include "base/status.h"
#include "bench/service/rows.h"
#include "client/cli/load/workload.h"
#include "matlane/v1/service.pb.h"
#include "peer.grpc.pb.h"

namespace matlane::bench {
namespace {

using load::Seconds;
using load::Workload;

constexpr int kCallers = 32;

// With one caller, the time of a call is the median latency. Otherwise it is 1 / throughput.
absl::StatusOr<Sample> TakeTurn(const ServerProcess& server, int callers,
                                const std::function<load::Report()>& run) {
  const Stopwatch stopwatch(server.id());
  const load::Report report = run();
  if (!report.failures.empty()) {
    const auto& [code, failures] = *report.failures.begin();
    return absl::Status(code, failures.first_message);
  }
  Sample sample = stopwatch.Per(report.succeeded);
  if (callers == 1) sample.seconds = report.latencies.Quantile(0.5).count();
  sample.batch_size = report.mean_batch_size();
  return sample;
}

struct Load {
  int callers = kCallers;
  bool streamed = false;
  bool resident_b = false;
  bool lanes = false;
  std::vector<std::string> server_flags;
};

absl::StatusOr<Contender> MatlaneUnder(const Load& how, const Workload& workload,
                                       const Settings& settings) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Matlane> matlane,
                   Matlane::Start(how.server_flags, how.lanes));
  Tensor b = workload.b();
  if (how.resident_b) {
    ASSIGN_OR_RETURN(b, matlane->client.Put(b));
  }
  const Seconds duration(settings.seconds);
  const auto take_turn = [=] {
    return TakeTurn(*matlane->process, how.callers, [&] {
      return how.streamed ? load::RunClosedLoop(
                                how.callers, duration,
                                workload.Streamed(matlane->client, b, {.lend_operands = true}))
                          : load::RunThreads(how.callers, duration,
                                             workload.Blocking(matlane->client, b, {}));
    });
  };
  return Contender{"Matlane", take_turn};
}

// The same load on lanes, and over gRPC.
absl::StatusOr<std::vector<Contender>> BesideGrpc(Load how, const Settings& settings) {
  ASSIGN_OR_RETURN(const Workload workload, Workload::Create({}));
  std::vector<Contender> contenders(2);
  ASSIGN_OR_RETURN(contenders[1], MatlaneUnder(how, workload, settings));
  contenders[1].name = "Matlane over gRPC";
  how.lanes = true;
  ASSIGN_OR_RETURN(contenders[0], MatlaneUnder(how, workload, settings));
  return contenders;
}

std::string BytesOf(const Tensor& tensor) {
  const std::span<const char> bytes = tensor.dense()->buffer().as<const char>();
  return {bytes.begin(), bytes.end()};
}

std::shared_ptr<grpc::Channel> ChannelTo(const ServerProcess& server) {
  grpc::ChannelArguments arguments;
  // As in Matlane's client. It spares each call a filter.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(), arguments);
}

load::Outcome Checked(const grpc::Status& status, const std::string& result,
                      const std::string& right) {
  if (!status.ok()) return absl::UnavailableError(status.error_message());
  if (result != right) return absl::DataLossError("a result is wrong");
  return 0;
}

Contender Repeating(const std::string& name, const std::shared_ptr<ServerProcess>& server,
                    int callers, const load::BlockingCall& call, const Settings& settings) {
  const Seconds duration(settings.seconds);
  const auto take_turn = [=] {
    return TakeTurn(*server, callers, [&] { return load::RunThreads(callers, duration, call); });
  };
  return {name, take_turn};
}

// A stock client of the Peer service, which sends the first of the workload's calls again and
// again, from a message that is already built.
absl::StatusOr<Contender> PeerUnder(int callers, const std::string& name,
                                    const std::vector<std::string>& command,
                                    const Workload& workload, const Tensor& expected,
                                    const Settings& settings) {
  ASSIGN_OR_RETURN(const std::shared_ptr<ServerProcess> server, ServerProcess::Start(command));
  const std::shared_ptr<Peer::Stub> stub = Peer::NewStub(ChannelTo(*server));
  Payload request;
  request.set_value(BytesOf(workload.a(0)) + BytesOf(workload.b()));
  const load::BlockingCall call = [stub, request,
                                   right = BytesOf(expected)](int64_t) -> load::Outcome {
    grpc::ClientContext context;
    Payload reply;
    const grpc::Status status = stub->Call(&context, request, &reply);
    return Checked(status, reply.value(), right);
  };
  return Repeating(name, server, callers, call, settings);
}

// The same for Matlane, by the function that a generated stub calls.
absl::StatusOr<Contender> MatlaneByUnaryCalls(const Workload& workload, const Settings& settings) {
  ASSIGN_OR_RETURN(const std::shared_ptr<ServerProcess> server, ServerProcess::StartMatlane({}));
  const std::shared_ptr<grpc::Channel> channel = ChannelTo(*server);
  const grpc::internal::RpcMethod method("/matlane.v1.TensorService/Gemm",
                                         grpc::internal::RpcMethod::NORMAL_RPC, channel);
  v1::GemmRequest request;
  for (auto [x, operand] : {std::pair(&workload.a(0), request.mutable_a()->mutable_dense()),
                            std::pair(&workload.b(), request.mutable_b()->mutable_dense())}) {
    operand->set_dtype(v1::DTYPE_FLOAT32);
    operand->mutable_shape()->Assign(x->shape().begin(), x->shape().end());
    operand->set_data(BytesOf(*x));
  }
  const load::BlockingCall call = [channel, method, request,
                                   right = BytesOf(workload.expected(0))](int64_t) {
    grpc::ClientContext context;
    v1::OperatorReply reply;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel.get(), method, &context, request, &reply);
    return Checked(status, reply.results().empty() ? "" : reply.results(0).dense().data(), right);
  };
  return Repeating("Matlane", server, kCallers, call, settings);
}

enum class Style { kOwnClient, kUnaryCalls };

absl::StatusOr<std::vector<Contender>> BesideEcho(int callers, Style style,
                                                  const Settings& settings) {
  ASSIGN_OR_RETURN(const Workload workload, Workload::Create({}));
  std::vector<Contender> contenders;
  ASSIGN_OR_RETURN(contenders.emplace_back(),
                   style == Style::kUnaryCalls
                       ? MatlaneByUnaryCalls(workload, settings)
                       : MatlaneUnder({.callers = callers}, workload, settings));
  for (const std::string api : {"sync", "callback"}) {
    ASSIGN_OR_RETURN(
        contenders.emplace_back(),
        PeerUnder(callers, "C++ echo, " + api + " API", {SiblingProgram("matlane-bench-peer"), api},
                  workload, workload.a(0), settings));
  }
  return contenders;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Matlane>> Matlane::Start(std::vector<std::string> flags,
                                                        bool lanes) {
  if (!lanes) flags.emplace_back("--max-lanes=0");
  ASSIGN_OR_RETURN(std::unique_ptr<ServerProcess> process,
                   ServerProcess::StartMatlane(std::move(flags)));
  ASSIGN_OR_RETURN(Client client, Client::Connect(process->address()));
  return std::make_shared<Matlane>(Matlane{std::move(process), std::move(client)});
}

absl::StatusOr<std::vector<Contender>> BlockingCalls(const Settings& settings) {
  return BesideEcho(kCallers, Style::kOwnClient, settings);
}

absl::StatusOr<std::vector<Contender>> UnaryCalls(const Settings& settings) {
  return BesideEcho(kCallers, Style::kUnaryCalls, settings);
}

absl::StatusOr<std::vector<Contender>> LoneCaller(const Settings& settings) {
  return BesideEcho(1, Style::kOwnClient, settings);
}

absl::StatusOr<std::vector<Contender>> StreamedCalls(const Settings& settings) {
  ASSIGN_OR_RETURN(const Workload workload, Workload::Create({}));
  std::vector<Contender> contenders;
  ASSIGN_OR_RETURN(
      contenders.emplace_back(),
      MatlaneUnder({.callers = settings.in_flight, .streamed = true}, workload, settings));
  // Its threads share one interpreter lock, so more of them need not be better.
  for (const int threads : {1, 4}) {
    for (const int callers : {4, kCallers}) {
      ASSIGN_OR_RETURN(
          contenders.emplace_back(),
          PeerUnder(callers, absl::StrCat("Python, pool of ", threads, ", ", callers, " callers"),
                    {settings.python, MATLANE_NUMPY_SERVER, absl::StrCat(threads)}, workload,
                    workload.expected(0), settings));
    }
  }
  return contenders;
}

absl::StatusOr<std::vector<Contender>> BlockingCallsOnLanes(const Settings& settings) {
  return BesideGrpc({}, settings);
}

absl::StatusOr<std::vector<Contender>> StreamedCallsOnLanes(const Settings& settings) {
  return BesideGrpc({.callers = settings.in_flight, .streamed = true}, settings);
}

absl::StatusOr<std::vector<Contender>> LoneCallerOnALane(const Settings& settings) {
  return BesideGrpc({.callers = 1}, settings);
}

absl::StatusOr<std::vector<Contender>> SharedWeights(const Settings& settings) {
  ASSIGN_OR_RETURN(const Workload workload, Workload::Create({.m = 1, .n = 4096, .k = 4096}));
  std::vector<Contender> contenders(2);
  ASSIGN_OR_RETURN(contenders[0], MatlaneUnder({.resident_b = true}, workload, settings));
  ASSIGN_OR_RETURN(
      contenders[1],
      MatlaneUnder({.resident_b = true, .server_flags = {"--max-batch", "1"}}, workload, settings));
  contenders[1].name = "Matlane with --max-batch 1";
  return contenders;
}

}  // namespace matlane::bench
