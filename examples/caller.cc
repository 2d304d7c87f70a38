// Scores the edges of a small graph, and normalises the scores of each node's edges.
// Usage: matlane-caller [ADDRESS]

#include <cstdint>
#include <iostream>

#include "matlane/client.h"

namespace {

using matlane::DenseTensor;

absl::Status PrintEdgeWeights(const char* address) {
  const absl::StatusOr<matlane::Client> client = matlane::Client::Connect(address);
  if (!client.ok()) return client.status();

  // Three nodes with two features each, and the edges 0-0, 0-1, 1-2, 2-0 and 2-2.
  const DenseTensor features = DenseTensor::FromVector<float>({3, 2}, {1, 0, 0, 1, 1, 2}).value();
  const matlane::SparseTensor graph = {
      .layout = matlane::Layout::kCsr,
      .shape = {3, 3},
      .compressed_indices = DenseTensor::FromVector<int32_t>({0, 2, 3, 5}),
      .plain_indices = DenseTensor::FromVector<int32_t>({0, 1, 2, 0, 2}),
      .values = DenseTensor::FromVector<float>({1, 1, 1, 1, 1})};

  const auto scores = client->MaskedMatmul(features, features, graph, {.trans_y = true});
  if (!scores.ok()) return scores.status();
  const auto weights = client->Softmax(scores->result());
  if (!weights.ok()) return weights.status();

  std::cout.precision(3);
  for (float weight : weights->result().sparse()->values.elements<float>()) {
    std::cout << weight << "\n";
  }
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = PrintEdgeWeights(argc > 1 ? argv[1] : "127.0.0.1:50051");
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
