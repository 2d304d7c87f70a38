// What Matlane is timed beside: direct calls of the CUDA libraries, which share nothing with the
// backend but the card and the operands.

#ifndef MATLANE_BENCH_GPU_PEER_H_
#define MATLANE_BENCH_GPU_PEER_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/work.h"
#include "tests/gpu/card.h"

namespace matlane::kernels::cuda {

// Puts one run on a stream.
using Enqueue = std::function<absl::Status()>;

// One way to do a batch's work. Its descriptors, buffers and preprocessing are not timed.
struct Peer {
  std::string name;
  // An error if the library refused to prepare it.
  absl::StatusOr<Enqueue> enqueue;
  // False if it only stands in for the work, and computes something else or less.
  bool same_result = true;
};

// A batch's buffers as its peers see them: Matlane's resident inputs, and outputs of their own.
class PeerOperands {
 public:
  // Each work has resident inputs and one output.
  PeerOperands(Card& card, std::span<const Work> works);

  Card& card() const { return card_; }
  std::span<const Work> works() const { return works_; }

  // The device's address for a Ref of works()[index].
  std::byte* Translate(const InputRef& ref, size_t index = 0) const;

  // beta = 0 may not hide NaN in a result, and one peer must not get credit for another's.
  void ClearOutputs() const;
  // Overwrites the works' outputs on the host.
  void DownloadOutputs() const;

 private:
  Card& card_;
  std::span<const Work> works_;
  std::vector<std::byte*> outputs_;
};

using Peers = std::function<std::vector<Peer>(const PeerOperands&)>;

// A copy that moves as many bytes as the inputs and the output hold.
std::vector<Peer> CopyPeer(const PeerOperands& operands);

// These are for works of one Gemm step. The first is a cuBLAS call for each group; the second adds
// tuned calls, and those that take all groups at once.
std::vector<Peer> CublasCallPerGroup(const PeerOperands& operands);
std::vector<Peer> CublasPeers(const PeerOperands& operands);

// For one work of one step: cuSPARSE's algorithms, preprocessed.
std::vector<Peer> SddmmPeers(const PeerOperands& operands);
std::vector<Peer> SpmmPeers(const PeerOperands& operands);
// SDDMM, then a copy of the scores in place of the softmax that cuSPARSE lacks, then each SpMM.
std::vector<Peer> AttentionPeers(const PeerOperands& operands);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_PEER_H_
