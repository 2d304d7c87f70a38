#ifndef MATLANE_CLIENT_CPP_ENCODED_PROGRAM_H_
#define MATLANE_CLIENT_CPP_ENCODED_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "matlane/tensor.h"
#include "proto/wire_writer.h"

namespace matlane::internal {

// A program's steps as they go on the wire. They hold only what is the same in every run and for
// every client, so that a server can keep them. Their other operands travel as inputs.
struct EncodedSteps {
  struct ExtraInput {
    Tensor tensor;
    // The first step and operand that use it, as the server's errors name them.
    std::string label;
  };

  // RunProgramRequest.steps.
  WireWriter fields;
  int declared_inputs = 0;
  // They follow the declared inputs: handles, lent operands and large constants, each once.
  std::vector<ExtraInput> extra_inputs;
  bool has_lent_operands = false;
  // A mistake in one of the steps.
  absl::Status refusal;
};

// What a server prepares and names: steps, and a choice of outputs.
struct EncodedProgram {
  // Unique in this process.
  uint64_t id = 0;
  std::shared_ptr<const EncodedSteps> steps;
  // RunProgramRequest.outputs, serialised.
  std::string outputs;
};

// Where a server's error names an extra input, which the caller has never seen, puts its label.
absl::Status WithOperandLabel(const EncodedSteps& steps, const absl::Status& error);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_ENCODED_PROGRAM_H_
