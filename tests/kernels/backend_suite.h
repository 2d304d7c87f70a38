// The one suite that holds every backend to the reference. Link matlane_backend_suite, and write
//   INSTANTIATE_TEST_SUITE_P(Cpu, BackendTest, testing::Values(BackendFactory{...}), NameOf);

#ifndef MATLANE_TESTS_KERNELS_BACKEND_SUITE_H_
#define MATLANE_TESTS_KERNELS_BACKEND_SUITE_H_

#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "gtest/gtest.h"
#include "kernels/backend.h"

namespace matlane::kernels {

struct BackendFactory {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;
};

inline void PrintTo(const BackendFactory& factory, std::ostream* out) { *out << factory.name; }

inline std::string NameOf(const testing::TestParamInfo<BackendFactory>& info) {
  return info.param.name;
}

class BackendTest : public testing::TestWithParam<BackendFactory> {
 protected:
  Backend& backend() { return *backend_; }

 private:
  std::unique_ptr<Backend> backend_ = GetParam().make();
};

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_BACKEND_SUITE_H_
