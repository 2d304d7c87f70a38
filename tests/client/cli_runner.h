#ifndef MATLANE_TESTS_CLIENT_CLI_RUNNER_H_
#define MATLANE_TESTS_CLIENT_CLI_RUNNER_H_

#include <sys/wait.h>

#include <cstdio>
#include <string>
#include <utility>

#include "tensor/io/tensor_file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane {

// Runs the CLI in a scratch folder.
class CliRunner : public testing::Test {
 protected:
  // The exit code and all output.
  std::pair<int, std::string> Shell(const std::string& command) {
    FILE* pipe = popen(("cd '" + folder_ / "" + "' && " + command + " 2>&1").c_str(), "r");
    std::string output;
    for (int c = 0; (c = fgetc(pipe)) != EOF;) output.push_back(static_cast<char>(c));
    const int status = pclose(pipe);
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
  }

  std::pair<int, std::string> Run(const std::string& arguments, const std::string& variables = "") {
    return Shell("MATLANE_SERVER=" + address_ + " " + variables + " '" MATLANE_CLI "' " +
                 arguments);
  }

  Tensor Save(const std::string& name, const Tensor& tensor) {
    EXPECT_OK(io::WriteTensors(std::vector{folder_ / name}, {&tensor, 1}));
    return tensor;
  }

  ScratchFolder folder_;
  std::string address_ = "unix:absent.sock";
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CLIENT_CLI_RUNNER_H_
