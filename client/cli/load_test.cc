#include "client/cli/load_test.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "client/cli/load/workload.h"
#include "tensor/sizes.h"

namespace matlane::cli {
namespace {

using load::Report;
using load::Seconds;
using load::Workload;

constexpr int64_t kMostThreads = 1024;
constexpr int64_t kMostUnderWay = 16'384;
constexpr double kMostRate = 1e9;
constexpr std::chrono::hours kLongest(24);

// Without these, a server that hangs would keep the test from ending.
constexpr std::chrono::seconds kCallTimeout(10);
constexpr std::chrono::minutes kSetupTimeout(5);

struct Pace {
  Seconds duration{};
  int callers = 0;
  bool streamed = false;
  // Makes the loop open.
  std::optional<double> rate;
};

Pace PaceOf(Arguments& in) {
  Pace pace = {.duration = in.Duration("--duration").value_or(std::chrono::seconds(5)),
               .streamed = in.Has("--streamed") || in.Has("--rate"),
               .rate = in.Number("--rate")};
  if (pace.duration <= Seconds(0) || pace.duration > kLongest)
    in.Reject("--duration", "above 0 and at most 24h");
  if (pace.rate && !(*pace.rate > 0 && *pace.rate <= kMostRate)) {
    in.Reject("--rate", absl::StrCat("above 0 and at most ", kMostRate));
  }
  if (pace.rate && in.Has("--callers")) in.Reject("--callers", "left out with --rate");
  const int64_t callers = in.Integer("--callers").value_or(32);
  if (callers < 1 || callers > (pace.streamed ? kMostUnderWay : kMostThreads)) {
    in.Reject("--callers", absl::StrCat("from 1 to ", kMostThreads, ", or to ", kMostUnderWay,
                                        " with --streamed"));
  }
  pace.callers = static_cast<int>(callers);
  return pace;
}

load::Product ProductOf(Arguments& in) {
  load::Product product;
  product.dtype = in.Type("--dtype").value_or(product.dtype);
  product.density = in.Number("--density");
  const bool preloaded = in.Has("--preloaded");
  for (const char* flag : {"--dtype", "--resident"}) {
    if (preloaded && in.Has(flag)) in.Reject(flag, "left out with --preloaded");
  }
  if (const std::optional<Shape> shape = in.Integers("--shape")) {
    if (shape->size() != (preloaded ? 1 : 3)) {
      in.Reject("--shape", preloaded ? "M alone with --preloaded" : "M,N,K");
    } else if (preloaded) {
      product.m = (*shape)[0];
    } else {
      product = {(*shape)[0], (*shape)[1], (*shape)[2], product.dtype, product.density};
    }
  }
  return product;
}

// A workload, and its b as calls are to give it.
struct Prepared {
  Workload workload;
  Tensor b;
};

absl::StatusOr<Prepared> Prepare(const Arguments& in, const load::Product& product,
                                 const Client& client, const CallOptions& call) {
  if (in.Has("--preloaded")) {
    ASSIGN_OR_RETURN(const Handle handle, client.Preloaded(in.Text("--preloaded"), call));
    if (handle.layout != Layout::kDense) return Invalid("--preloaded must name a dense tensor");
    ASSIGN_OR_RETURN(const Tensor b, client.Get(handle, call));
    ASSIGN_OR_RETURN(const Workload workload, Workload::Create(product, b.stored_values()));
    return Prepared{workload, handle};
  }
  ASSIGN_OR_RETURN(const Workload workload, Workload::Create(product));
  if (!in.Has("--resident")) return Prepared{workload, workload.b()};
  ASSIGN_OR_RETURN(const Handle handle, client.Put(workload.b(), {.restore = true}, call));
  return Prepared{workload, handle};
}

Report Drive(const Pace& pace, const Prepared& prepared, const Client& client,
             const CallOptions& call) {
  const Workload& workload = prepared.workload;
  if (!pace.streamed) {
    return load::RunThreads(pace.callers, pace.duration,
                            workload.Blocking(client, prepared.b, call));
  }
  const load::StartCall start = workload.Streamed(client, prepared.b, call);
  return pace.rate ? load::RunOpenLoop(*pace.rate, kMostUnderWay, pace.duration, start)
                   : load::RunClosedLoop(pace.callers, pace.duration, start);
}

void PrintPlan(const Pace& pace, const Prepared& prepared, std::ostream& out) {
  const load::Product& p = prepared.workload.product();
  const Handle* b = prepared.b.handle();
  out << absl::StrFormat("workload    %s, %s, M %d, N %d, K %d, b %s\n",
                         p.density ? absl::StrCat("sparse-matmul at density ", *p.density) : "gemm",
                         DTypeName(p.dtype), p.m, p.n, p.k,
                         b == nullptr       ? "inline"
                         : b->token.empty() ? "preloaded"
                                            : "resident")
      << "load        "
      << (pace.rate ? absl::StrCat("open loop, ", *pace.rate, " calls/s")
                    : absl::StrCat("closed loop, ", pace.callers, " at a time"))
      << (pace.streamed ? ", streamed" : ", blocking") << std::endl;
}

void PrintReport(const Report& report, std::ostream& out) {
  out << absl::StrFormat("calls       %d succeeded and %d failed in %.2f s\n", report.succeeded,
                         report.failed(), report.elapsed.count());
  if (report.unsent > 0) out << "unsent      about " << report.unsent << " more were due\n";
  if (report.succeeded > 0) {
    out << absl::StrFormat(
        "throughput  %.1f calls/s\nlatency     p50 %.3f ms, p99 %.3f ms\nmean batch  %.2f\n",
        report.calls_per_second(), 1e3 * report.latencies.Quantile(0.5).count(),
        1e3 * report.latencies.Quantile(0.99).count(), report.mean_batch_size());
  }
  for (const auto& [code, failures] : report.failures) {
    out << absl::StrFormat("errors      %d %s, the first: %s\n", failures.count,
                           absl::StatusCodeToString(code),
                           absl::Utf8SafeCHexEscape(failures.first_message));
  }
}

void PrintJson(const Report& report, std::ostream& out) {
  const auto measured = [&](double value) {
    return report.succeeded > 0 ? absl::StrCat(value) : "null";
  };
  const std::string errors =
      absl::StrJoin(report.failures, ", ", [](std::string* text, const auto& entry) {
        absl::StrAppendFormat(text, R"("%s": %d)", absl::StatusCodeToString(entry.first),
                              entry.second.count);
      });
  out << absl::StrFormat(
      R"({"seconds": %g, "succeeded": %d, "failed": %d, "unsent": %d, "calls_per_second": %g, )"
      R"("p50_seconds": %s, "p99_seconds": %s, "mean_batch_size": %s, "errors": {%s}})"
      "\n",
      report.elapsed.count(), report.succeeded, report.failed(), report.unsent,
      report.calls_per_second(), measured(report.latencies.Quantile(0.5).count()),
      measured(report.latencies.Quantile(0.99).count()), measured(report.mean_batch_size()),
      errors);
}

}  // namespace

std::vector<Flag> LoadTestFlags() {
  return {
      {"--duration", "TIME", "How long calls are started; 5s by default"},
      {"--callers", "INTEGER", "Calls under way in a closed loop; 32 by default"},
      {"--streamed", nullptr, "The callers make asynchronous calls, not blocking ones"},
      {"--rate", "NUMBER", "An open loop instead: Poisson arrivals per second, streamed"},
      {"--shape", "M,N,K", "a is M x K and b is K x N; 32,32,32 by default"},
      {"--dtype", "DTYPE", "A float type or int8; float32 by default"},
      {"--density", "NUMBER", "Makes a sparse, with this fraction stored, and calls sparse-matmul"},
      {"--resident", nullptr, "Upload b once, instead of with every call"},
      {"--preloaded", "NAME", "b is this matrix of the server's; --shape is then M alone"},
      {"--json", nullptr, "Print the report as one JSON object"}};
}

absl::Status LoadTest(Arguments& in, Session& session, std::ostream& out) {
  const Pace pace = PaceOf(in);
  const load::Product product = ProductOf(in);
  RETURN_IF_ERROR(in.status());
  ASSIGN_OR_RETURN(const Client* client, session.client());
  CallOptions call = session.call;
  call.timeout = kSetupTimeout;
  ASSIGN_OR_RETURN(const Prepared prepared, Prepare(in, product, *client, call));
  call.timeout = session.call.timeout.value_or(kCallTimeout);
  call.on_progress = nullptr;
  // This warms the server up, and finds a call that it can never take.
  const load::Outcome first = prepared.workload.Blocking(*client, prepared.b, call)(0);
  if (absl::IsInvalidArgument(first.status()) || absl::IsDataLoss(first.status()))
    return first.status();

  const bool json = in.Has("--json");
  if (!json) PrintPlan(pace, prepared, out);
  const Report report = Drive(pace, prepared, *client, call);
  (json ? PrintJson : PrintReport)(report, out);
  if (const auto wrong = report.failures.find(absl::StatusCode::kDataLoss);
      wrong != report.failures.end()) {
    return absl::DataLossError(wrong->second.first_message);
  }
  return report.succeeded > 0 ? absl::OkStatus() : absl::UnavailableError("no call succeeded");
}

}  // namespace matlane::cli
