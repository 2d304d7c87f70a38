#ifndef MATLANE_TESTS_KERNELS_CUDA_ROUTES_TAKEN_H_
#define MATLANE_TESTS_KERNELS_CUDA_ROUTES_TAKEN_H_

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "kernels/check/trial.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {

using Methods = std::set<std::string>;

inline std::string MethodOf(const RouteStats& route) {
  return route.name.substr(0, route.name.find('/'));
}

inline bool HasMethod(const Backend& backend, const std::string& method) {
  return std::ranges::count(backend.routes(), method, MethodOf) > 0;
}

// The routes, without their dtypes, by which a batch comes to the right results.
inline Methods MethodsTaken(Backend& backend, std::vector<Trial> trials) {
  const std::vector<RouteStats> before = backend.routes();
  EXPECT_OK(RunTrials(backend.stream(0), trials));
  const std::vector<RouteStats> after = backend.routes();
  Methods taken;
  for (size_t i = 0; i < before.size(); ++i) {
    if (after[i].launches > before[i].launches) taken.insert(MethodOf(after[i]));
  }
  return taken;
}

// The same for reproducible calls, which only the own kernels compute.
inline Methods KernelsTaken(Backend& backend, std::vector<Trial> trials) {
  for (Trial& trial : trials) trial.work().reproducible = true;
  return MethodsTaken(backend, std::move(trials));
}

// A trial of each sample in each of `dtypes`.
template <typename Sample>
std::vector<Trial> InEach(std::initializer_list<DType> dtypes,
                          Trial (*make)(const Sample&, uint64_t), std::vector<Sample> samples) {
  std::vector<Trial> trials;
  for (const DType dtype : dtypes) {
    for (Sample& sample : samples) {
      if constexpr (requires { sample.attention; }) {
        sample.attention.dtype = dtype;
      } else if constexpr (requires { sample.a; }) {
        sample.a = dtype;
      } else {
        sample.dtype = dtype;
      }
      trials.push_back(make(sample, trials.size()));
    }
  }
  return trials;
}

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_CUDA_ROUTES_TAKEN_H_
