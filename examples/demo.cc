// Runs the five core operators through the client on generated input, and checks each result
// against plain loops. Usage: matlane-demo ADDRESS

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "matlane/client.h"

namespace {

using matlane::DenseTensor;
using matlane::Reply;
using matlane::Tensor;

constexpr int64_t kTokens = 1024;
constexpr int64_t kHeads = 4;
constexpr int64_t kHeadSize = 16;
constexpr int64_t kWidth = kHeads * kHeadSize;
constexpr int64_t kWindow = 32;

DenseTensor RandomMatrix(int64_t rows, std::mt19937& random) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<float> elements(rows * kWidth);
  for (float& element : elements) element = uniform(random);
  return DenseTensor::FromVector({rows, kWidth}, std::move(elements)).value();
}

// Row i of a times row j of b, over `count` columns from `first` on.
double Dot(const DenseTensor& a, int64_t i, const DenseTensor& b, int64_t j, int64_t first = 0,
           int64_t count = kWidth) {
  const float* row = &a.elements<float>()[i * kWidth + first];
  return std::inner_product(row, row + count, &b.elements<float>()[j * kWidth + first], 0.0);
}

// Makes the call and prints its row of the table. Exits unless the result's values are `expected`.
Tensor Show(const char* name, const char* what, const std::vector<double>& expected,
            const std::function<absl::StatusOr<Reply>()>& call) {
  const auto start = std::chrono::steady_clock::now();
  const absl::StatusOr<Reply> reply = call();
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  if (!reply.ok()) {
    std::fprintf(stderr, "%s failed: %s\n", name, reply.status().ToString().c_str());
    std::exit(1);
  }

  const auto values = reply->result().stored_values().elements<float>();
  // A float32 sum of kWidth products, each below 1.
  constexpr double kTolerance = kWidth * 0x1p-24 * 8;
  bool right = values.size() == expected.size();
  double worst = 0;
  for (size_t i = 0; right && i < values.size(); ++i) {
    const double error = std::fabs(values[i] - expected[i]);
    right = error <= kTolerance;
    worst = std::max(worst, error);
  }
  std::printf("%-23s %-36s %7.2f ms %7.3f ms %10.1e  %s\n", name, what, took.count(),
              reply->compute_seconds * 1e3, worst, right ? "ok" : "WRONG");
  if (!right) std::exit(1);
  return reply->result();
}

void ShowDense(const matlane::Client& client, const DenseTensor& q, const DenseTensor& k) {
  std::vector<double> expected;
  for (int64_t i = 0; i < kTokens; ++i) {
    for (int64_t j = 0; j < kTokens; ++j) expected.push_back(0.5 * Dot(q, i, k, j));
  }
  Show("Gemm", "1024 x 1024 x 64", expected,
       [&] { return client.Gemm(q, k, {.alpha = 0.5, .trans_b = true}); });

  const std::vector<int64_t> lengths = {100, 400, 24, 200, 300};
  expected.clear();
  int64_t first = 0;
  for (int64_t length : lengths) {
    for (int64_t head = 0; head < kHeads; ++head) {
      for (int64_t i = first; i < first + length; ++i) {
        for (int64_t j = first; j < first + length; ++j) {
          expected.push_back(Dot(q, i, k, j, head * kHeadSize, kHeadSize));
        }
      }
    }
    first += length;
  }
  const auto packed = matlane::Packed(matlane::PackedUse::kBmm1, lengths, kHeads, kHeadSize);
  Show("StridedBatchMatmul", "5 packed sequences, 4 heads", expected,
       [&] { return client.StridedBatchMatmul(q, k, packed.value()); });
}

void ShowSparse(const matlane::Client& client, const DenseTensor& q, const DenseTensor& k) {
  // Each token sees its neighbours. The columns are listed backwards, for the server to sort.
  std::vector<int32_t> offsets = {0};
  std::vector<int32_t> columns;
  std::vector<float> values;
  std::vector<double> sorted_values;
  std::vector<double> scores;
  std::vector<double> weights;
  for (int64_t i = 0; i < kTokens; ++i) {
    const int64_t low = std::max<int64_t>(i - kWindow, 0);
    const int64_t high = std::min(i + kWindow, kTokens - 1);
    double sum = 0;
    for (int64_t j = low; j <= high; ++j) {
      columns.push_back(static_cast<int32_t>(low + high - j));
      values.push_back(static_cast<float>(columns.back()));
      sorted_values.push_back(static_cast<double>(j));
      sum += std::exp(scores.emplace_back(Dot(q, i, k, j)));
    }
    while (weights.size() < scores.size())
      weights.push_back(std::exp(scores[weights.size()]) / sum);
    offsets.push_back(static_cast<int32_t>(columns.size()));
  }

  const Tensor mask =
      Show("SparseCompressedTensor", "sliding window, unsorted CSR", sorted_values, [&] {
        return client.SparseCompressedTensor(
            DenseTensor::FromVector(offsets), DenseTensor::FromVector(columns),
            DenseTensor::FromVector(values), {.layout = matlane::Layout::kCsr});
      });
  const Tensor masked = Show("MaskedMatmul", "scores inside the window, width 64", scores,
                             [&] { return client.MaskedMatmul(q, k, mask, {.trans_y = true}); });
  Show("SparseSoftmax", "each row of those scores", weights,
       [&] { return client.Softmax(masked); });
}

}  // namespace

int main(int argc, char** argv) {
  const auto client = matlane::Client::Connect(argc > 1 ? argv[1] : "127.0.0.1:50051");
  const auto info = client.ok() ? client->GetInfo() : client.status();
  if (!info.ok()) {
    std::fprintf(stderr, "%s\n", info.status().ToString().c_str());
    return 1;
  }
  std::printf("Matlane %s on %s (%s)\n\n", info->version.c_str(), info->backend.c_str(),
              info->device.c_str());
  std::printf("%-23s %-36s %10s %10s %10s\n", "operator", "input", "round trip", "compute",
              "max error");
  std::mt19937 random(1);
  const DenseTensor q = RandomMatrix(kTokens, random);
  const DenseTensor k = RandomMatrix(kTokens, random);
  ShowDense(*client, q, k);
  ShowSparse(*client, q, k);
  return 0;
}
