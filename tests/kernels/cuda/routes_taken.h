#ifndef MATLANE_TESTS_KERNELS_CUDA_ROUTES_TAKEN_H_
#define MATLANE_TESTS_KERNELS_CUDA_ROUTES_TAKEN_H_

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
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

inline RouteStats StatsOf(const Backend& backend, const std::string& name) {
  for (const RouteStats& route : backend.routes()) {
    if (route.name == name) return route;
  }
  ADD_FAILURE() << "there is no route " << name;
  return {};
}

// The names of the routes that `run` launches.
inline std::vector<std::string> RoutesDuring(const Backend& backend,
                                             absl::FunctionRef<void()> run) {
  const std::vector<RouteStats> before = backend.routes();
  run();
  const std::vector<RouteStats> after = backend.routes();
  std::vector<std::string> taken;
  for (size_t i = 0; i < before.size(); ++i) {
    if (after[i].launches > before[i].launches) taken.push_back(after[i].name);
  }
  return taken;
}

// The routes, without their dtypes, by which a batch comes to the right results.
inline Methods MethodsTaken(Backend& backend, std::vector<Trial> trials) {
  Methods taken;
  for (const std::string& route :
       RoutesDuring(backend, [&] { EXPECT_OK(RunTrials(backend.stream(0), trials)); })) {
    taken.insert(MethodOf({route}));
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
