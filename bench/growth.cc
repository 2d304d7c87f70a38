// How softmax of a 2^40 x 2^40 COO tensor grows with its entries, from plan to result.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/ops/operators.h"
#include "tensor/allocator.h"

namespace matlane::kernels {
namespace {

constexpr int64_t kSide = int64_t{1} << 40;
constexpr int64_t kRowLength = 8;
constexpr int kRuns = 5;

SparseTensor RandomTensor(int64_t entries, bool sorted) {
  std::mt19937_64 random(1);
  std::vector<std::pair<int64_t, int64_t>> positions(entries);
  for (int64_t i = 0; i < entries; ++i) {
    positions[i] = {i % kRowLength == 0 ? random() % kSide : positions[i - 1].first,
                    random() % kSide};
  }
  std::shuffle(positions.begin(), positions.end(), random);
  if (sorted) std::sort(positions.begin(), positions.end());
  std::vector<int64_t> indices(2 * entries);
  std::vector<float> values(entries);
  for (int64_t i = 0; i < entries; ++i) {
    std::tie(indices[i], indices[entries + i]) = positions[i];
    values[i] = std::uniform_real_distribution<float>(-4, 4)(random);
  }
  return {.layout = Layout::kCoo,
          .shape = {kSide, kSide},
          .indices = DenseTensor::FromVector({2, entries}, std::move(indices)).value(),
          .values = DenseTensor::FromVector(std::move(values))};
}

// Prints one row. False if the rows of a result do not sum to 1.
bool Measure(int64_t entries, bool sorted) {
  const auto backend = NewCpuBackend(static_cast<int>(std::thread::hardware_concurrency()));
  const SparseTensor x = RandomTensor(entries, sorted);
  std::vector<double> seconds;
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    Work work;
    const Tensor y = Prepare(PlanSoftmax(x, -1).value(), NoLimit, work).value()[0];
    if (!RunAlone(*backend, work).ok()) return false;
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    const auto values = y.stored_values().elements<float>();
    const double mean_sum =
        std::accumulate(values.begin(), values.end(), 0.0) / CeilDiv(entries, kRowLength);
    if (!(std::fabs(mean_sum - 1) < 1e-5)) return false;
  }
  std::sort(seconds.begin(), seconds.end());
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%-9s %10ld %12.3f %10.1f %10.0f\n", sorted ? "sorted" : "shuffled", entries,
              seconds[kRuns / 2] * 1e3, seconds[kRuns / 2] * 1e9 / entries,
              usage.ru_maxrss / 1024.0);
  return true;
}

}  // namespace
}  // namespace matlane::kernels

int main() {
  matlane::PoolFreedMemory();
  std::printf("%-9s %10s %12s %10s %10s\n", "input", "entries", "median ms", "ns/entry",
              "peak MiB");
  for (bool sorted : {true, false}) {
    for (int64_t entries : {3, 1'000'000, 3'000'000, 10'000'000}) {
      // A process for each size, so that each has its own peak memory.
      std::fflush(stdout);
      if (fork() == 0) std::exit(matlane::kernels::Measure(entries, sorted) ? 0 : 1);
      int status = 0;
      if (wait(&status) < 0 || status != 0) {
        std::fprintf(stderr, "softmax of %ld entries failed or is wrong\n", entries);
        return 1;
      }
    }
  }
  return 0;
}
