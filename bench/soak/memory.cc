#include <csignal>
#include <cstring>
#include <thread>

#include "base/status.h"
#include "bench/process.h"
#include "bench/soak/soak.h"
#include "tensor/sizes.h"

namespace matlane::bench {

using namespace std::chrono_literals;

absl::Status HugeRoundTrip() {
  constexpr int64_t kBytes = int64_t{3} << 30;
  ASSIGN_OR_RETURN(const auto server, ServerProcess::StartMatlane({"--memory-limit=5GiB"}));
  ASSIGN_OR_RETURN(const Client client, Client::Connect(server->address()));
  ASSIGN_OR_RETURN(DenseTensor x, DenseTensor::Allocate(DType::kInt64, {kBytes / 8}));
  // Every element differs, so that no chunk can stand in for another.
  uint64_t next = 1;
  for (uint64_t& element : x.buffer().as<uint64_t>()) element = next += 0x9e3779b97f4a7c15;
  ASSIGN_OR_RETURN(const Handle handle, client.Put(x));
  ASSIGN_OR_RETURN(const Tensor back, client.Get(handle));
  const int64_t peak = server->StatusBytes("VmHWM");
  absl::PrintF("  3 GiB up and down; the server's peak was %s, %.3f times that\n",
               FormatBytes(peak), 1.0 * peak / kBytes);
  RETURN_IF_ERROR(Expect(back.shape() == x.shape() && std::memcmp(back.dense()->buffer().data(),
                                                                  x.buffer().data(), kBytes) == 0,
                         "the tensor comes back intact"));
  return Expect(peak < kBytes * 6 / 5, "the peak is under 1.2 times the tensor");
}

int HoldTensors(const std::string& address) {
  const Client client = Client::Connect(address).value();
  const Handle dense =
      client.Put(DenseTensor::Zeros(DType::kFloat32, {2048, 2048}).value()).value();
  const Reply kept = client.async().Gelu(dense, {.keep = true}).Wait().value();
  const Reply sparse = client.Convert(dense, {Layout::kCsr}, {.keep = true}).value();
  client.SparseMatmul(sparse.result(), dense, {.trans_a = true}).value();
  std::cerr << "holding\n";
  std::this_thread::sleep_for(5min);
  return 1;
}

absl::Status KilledClient() {
  ASSIGN_OR_RETURN(const auto server, ServerProcess::StartMatlane({"--lease=2s"}));
  ASSIGN_OR_RETURN(const Client observer, Client::Connect(server->address()));
  const auto in_use = [&] { return observer.GetInfo().value().memory_in_use_bytes; };
  ASSIGN_OR_RETURN(
      const auto holder,
      ServerProcess::Start({"/proc/self/exe", "--hold", server->address()}, "holding"));

  std::this_thread::sleep_for(5s);
  const int64_t held = in_use();
  RETURN_IF_ERROR(Expect(held >= 32 << 20, "a live client's tensors outlast their lease"));
  holder->End(SIGKILL);
  const auto killed_at = std::chrono::steady_clock::now();
  load::Seconds waited{};
  for (; in_use() > 0 && waited < 10s; waited = std::chrono::steady_clock::now() - killed_at)
    std::this_thread::sleep_for(20ms);
  absl::PrintF("  %s held; %.1f s after SIGKILL, with a lease of 2 s, %s\n", FormatBytes(held),
               waited.count(), FormatBytes(in_use()));
  return Expect(in_use() == 0, "all its memory is back in the budget");
}

}  // namespace matlane::bench
