// Times one batch on Matlane and on its fastest peer, on one card, with operands already there.

#ifndef MATLANE_BENCH_GPU_CONTEST_H_
#define MATLANE_BENCH_GPU_CONTEST_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bench/gpu/kernels_alone.h"
#include "bench/gpu/peer.h"
#include "kernels/gpu_backend.h"

namespace matlane::kernels::cuda {

inline constexpr DType kFloatDTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16,
                                         DType::kFloat64};

struct Contest {
  // Contests of one group are summed up together.
  std::string group;
  std::string name;
  // Each work has one output, of `dtype`.
  std::function<std::vector<Work>()> make_batch;
  DType dtype;
  Peers peers;
  // The ratio that the group aims for as whole calls, if any.
  double target = 0;
  // Off where Matlane's kernel is the peer's own.
  bool kernels_alone = true;
  // The dtype whose precision the result has, if that is less than its own.
  DType precision = dtype;
};

// A tiny run only shows that the program works. Its times mean nothing.
enum class Scale { kTiny, kFull };

std::vector<Contest> GemmContests(Scale scale);
// `data` is the folder with the real matrices. Those that are missing are left out, with a notice.
std::vector<Contest> SparseContests(Scale scale, const std::string& data);
std::vector<Contest> BandwidthContests(Scale scale);

class Bench {
 public:
  explicit Bench(Scale scale);

  // Holds all of Matlane's result to the CPU backend's, and picks the fastest peer that agrees too.
  // Then times them in turn, and prints a line of tab-separated fields for each way of timing:
  //   timing  group  way  name  Matlane's µs  the peer's µs  the peer  target
  absl::Status Run(const Contest& contest);

 private:
  const Scale scale_;
  Card card_;
  KernelsAlone kernels_alone_;
  std::unique_ptr<GpuBackend> backend_;
  std::unique_ptr<Backend> cpu_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_CONTEST_H_
