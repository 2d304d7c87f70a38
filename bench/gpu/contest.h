// Times Matlane's kernels and a peer's on one card, with operands that are already there.

#ifndef MATLANE_BENCH_GPU_CONTEST_H_
#define MATLANE_BENCH_GPU_CONTEST_H_

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "tests/gpu/card.h"

namespace matlane::kernels::cuda {

// Adds a buffer to the work. Inputs are random in [-1, 1].
const void* AddInput(Work& work, DType dtype, int64_t count);
void* AddOutput(Work& work, DType dtype, int64_t count);

// Seconds for one call.
struct Times {
  double ours = 0;
  double peer = 0;

  double ratio() const { return peer / ours; }
};

// A second copy of a batch's buffers on the device, for the peer.
class PeerOperands {
 public:
  PeerOperands(Card& card, std::span<Work* const> batch);

  void* Translate(const Work& work, const void* host) const {
    return memory_.Translate(work, host);
  }
  void Download(Card& card) const;

 private:
  BatchMemory memory_;
  std::byte* block_;
};

struct Contest {
  std::string name;
  std::span<Work* const> batch;
  // Of the works' one output each.
  DType dtype;
  // Makes the peer's descriptors, and returns what enqueues one run of it.
  std::function<std::function<void()>(const PeerOperands&)> prepare_peer;
  // Whether the peer's result must agree with Matlane's.
  bool same_result = true;
  // Times whole calls of the backend on the host's clock, with resident operands and kept results,
  // and the peer up to the end of its wait. Otherwise only the kernels are timed.
  bool whole_calls = false;
};

class Bench {
 public:
  // A tiny run only shows that the program works. Its times mean nothing.
  explicit Bench(bool tiny) : tiny_(tiny) {}

  bool tiny() const { return tiny_; }
  Card& card() { return card_; }
  Stream& stream() { return backend_->stream(0); }

  // Holds the first rows of Matlane's result to the reference, and all of it to the peer's. Then
  // times the two in turn, and prints and returns the medians. Without a peer, times Matlane alone.
  Times Run(const Contest& contest);

  // The medians of some rounds, each of which returns its own time.
  Times Alternate(const std::string& name, const std::function<double()>& ours,
                  const std::function<double()>& peer) const;

  // These add a row to the closing table. The second gives the geometric mean and the least of the
  // ratios.
  void AddRow(const std::string& name, const std::string& text);
  void Summarise(const std::string& name, const std::vector<double>& ratios, double target = 0);
  const std::string& summary() const { return summary_; }

 private:
  double TimeOnDevice(const std::function<void()>& enqueue);
  double TimeOnHost(const std::function<void()>& call) const;

  // These two run the batch, leave its results in host memory, and return what runs it again.
  std::function<void()> PrepareKernels(std::span<Work* const> batch);
  std::function<void()> PrepareCalls(std::span<Work* const> batch);

  bool tiny_;
  Card card_;
  std::unique_ptr<Backend> backend_ = Must(NewCudaBackend({.streams = 1}));
  std::string summary_;
};

void BenchDense(Bench& bench);
// `data` is the folder with the Matrix Market files. Those that are missing are left out.
void BenchSparse(Bench& bench, const std::string& data);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_CONTEST_H_
