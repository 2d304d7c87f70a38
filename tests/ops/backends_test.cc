#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/ops/operator_suite.h"

namespace matlane::graph {

INSTANTIATE_TEST_SUITE_P(Host, OperatorTest,
                         testing::Values(BackendFactory{"reference", kernels::NewReferenceBackend},
                                         BackendFactory{"cpu",
                                                        [] { return kernels::NewCpuBackend(2); }}),
                         NameOf);

}  // namespace matlane::graph
