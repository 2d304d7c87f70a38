// Prints the name of the GPU that the server would use, or why there is none. Exits with 3 if the
// machine has no card that could be used, and with 1 if the backend fails to start on one.

#include <cstdlib>
#include <iostream>

#include "kernels/cuda/loader.h"

int main() {
  const auto backend = matlane::kernels::LoadCudaBackend({.streams = 1});
  if (!backend.ok()) {
    std::cout << backend.status().message() << "\n";
    return absl::IsFailedPrecondition(backend.status()) ? 3 : EXIT_FAILURE;
  }
  std::cout << (*backend)->info().description << "\n";
  return EXIT_SUCCESS;
}
