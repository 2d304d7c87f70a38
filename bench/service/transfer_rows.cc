// The rows that move one large tensor. Allocating its destination is timed, and freeing it is not.

#include <cstring>
#include <numeric>

#include "base/status.h"
#include "bench/service/rows.h"
#include "bench/service/tcp.h"

namespace matlane::bench {
namespace {

absl::Status CheckSame(const Buffer& copy, const Buffer& source) {
  if (copy.size() == source.size() && std::memcmp(copy.data(), source.data(), copy.size()) == 0) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the tensor came back changed");
}

// Two servers that hold the same tensor, and have been seen to give it back intact.
struct Holders {
  DenseTensor source;
  std::shared_ptr<Matlane> matlane;
  Handle handle;
  std::shared_ptr<ServerProcess> tcp_server;
  std::shared_ptr<TcpClient> tcp;
};

absl::StatusOr<Sample> MatlaneDownload(const Holders& h) {
  const Stopwatch stopwatch(h.matlane->process->id());
  ASSIGN_OR_RETURN(const Tensor copy, h.matlane->client.Get(h.handle));
  const Sample sample = stopwatch.Per(1);
  RETURN_IF_ERROR(CheckSame(copy.stored_values().buffer(), h.source.buffer()));
  return sample;
}

// Into a new buffer, unless `copy` is one already.
absl::StatusOr<Sample> TcpDownload(const Holders& h, Buffer copy = {}) {
  const Stopwatch stopwatch(h.tcp_server->id());
  if (copy.size() == 0) {
    ASSIGN_OR_RETURN(copy, Buffer::Allocate(h.source.buffer().size()));
  }
  RETURN_IF_ERROR(h.tcp->Download(copy));
  const Sample sample = stopwatch.Per(1);
  RETURN_IF_ERROR(CheckSame(copy, h.source.buffer()));
  return sample;
}

absl::StatusOr<Sample> MatlaneUpload(Holders& h) {
  RETURN_IF_ERROR(h.matlane->client.Release(h.handle));
  const Stopwatch stopwatch(h.matlane->process->id());
  ASSIGN_OR_RETURN(h.handle, h.matlane->client.Put(h.source));
  return stopwatch.Per(1);
}

absl::StatusOr<Sample> TcpUpload(const Holders& h, bool reuse) {
  if (!reuse) RETURN_IF_ERROR(h.tcp->Release());
  const Stopwatch stopwatch(h.tcp_server->id());
  RETURN_IF_ERROR(h.tcp->Upload(h.source.buffer()));
  return stopwatch.Per(1);
}

absl::StatusOr<std::shared_ptr<Holders>> StartHolders(int64_t bytes) {
  auto h = std::make_shared<Holders>();
  ASSIGN_OR_RETURN(h->source,
                   DenseTensor::Allocate(DType::kInt64, {bytes / SizeOf(DType::kInt64)}));
  const std::span<int64_t> elements = h->source.mutable_elements<int64_t>();
  std::iota(elements.begin(), elements.end(), 0);

  // The default limit would be too low on a small machine.
  const int64_t limit = 2 * bytes + (256 << 20);
  ASSIGN_OR_RETURN(h->matlane, Matlane::Start({"--memory-limit", absl::StrCat(limit)}));
  ASSIGN_OR_RETURN(h->handle, h->matlane->client.Put(h->source));
  RETURN_IF_ERROR(MatlaneDownload(*h).status());

  ASSIGN_OR_RETURN(h->tcp_server,
                   ServerProcess::Start({SiblingProgram("matlane-bench-peer"), "tcp"}));
  ASSIGN_OR_RETURN(h->tcp, TcpClient::Connect(h->tcp_server->port()));
  RETURN_IF_ERROR(h->tcp->Upload(h->source.buffer()));
  RETURN_IF_ERROR(TcpDownload(*h).status());
  return h;
}

constexpr char kFresh[] = "TCP, into new memory";
constexpr char kReused[] = "TCP, into a reused buffer";

}  // namespace

absl::StatusOr<std::vector<Contender>> Uploads(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Holders> h, StartHolders(settings.transfer_bytes));
  return std::vector<Contender>{
      {"Matlane", [h] { return MatlaneUpload(*h); }},
      {kFresh, [h] { return TcpUpload(*h, /*reuse=*/false); }},
      {kReused, [h] { return TcpUpload(*h, /*reuse=*/true); }, /*for_scale=*/true}};
}

absl::StatusOr<std::vector<Contender>> Downloads(const Settings& settings) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Holders> h, StartHolders(settings.transfer_bytes));
  ASSIGN_OR_RETURN(const Buffer reused, Buffer::Allocate(h->source.buffer().size()));
  return std::vector<Contender>{
      {"Matlane", [h] { return MatlaneDownload(*h); }},
      {kFresh, [h] { return TcpDownload(*h); }},
      {kReused, [h, reused] { return TcpDownload(*h, reused); }, /*for_scale=*/true}};
}

}  // namespace matlane::bench
