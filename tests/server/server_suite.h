// A real server on loopback, under concurrent clients. Link matlane_server_suite, and write
//   INSTANTIATE_TEST_SUITE_P(Cpu, ServerTest, testing::Values(BackendFactory{...}), NameOf);

#ifndef MATLANE_TESTS_SERVER_SERVER_SUITE_H_
#define MATLANE_TESTS_SERVER_SERVER_SUITE_H_

#include "tests/kernels/backend_suite.h"

namespace matlane::server {

class ServerTest : public testing::TestWithParam<kernels::BackendFactory> {};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SERVER_SERVER_SUITE_H_
