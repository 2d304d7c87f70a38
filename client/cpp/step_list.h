#ifndef MATLANE_CLIENT_CPP_STEP_LIST_H_
#define MATLANE_CLIENT_CPP_STEP_LIST_H_

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/cpp/encoded_program.h"
#include "client/cpp/request.h"

namespace matlane::internal {

// A program's steps as they were added.
class StepList {
 public:
  // Copies the step's operands, unless they are lent. Gives its number.
  int Add(Request step);

  // Small constants stay in their steps, until they take `most_constant_bytes` together.
  EncodedSteps Encode(int declared_inputs, int64_t most_constant_bytes) const;

 private:
  // Steps that are given the same unchanged tensor share one copy of it.
  absl::StatusOr<Tensor> CopyOf(const Tensor& operand);

  std::vector<Request> steps_;
  // By the identity of their originals.
  std::unordered_map<std::string, Tensor> copies_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_STEP_LIST_H_
