// Prints the name of the GPU that the server would use, or why there is none.

#include <cstdlib>
#include <iostream>

#include "kernels/cuda/loader.h"

int main() {
  const auto backend = matlane::kernels::LoadCudaBackend({.streams = 1});
  if (!backend.ok()) {
    std::cout << backend.status().message() << "\n";
    return EXIT_FAILURE;
  }
  std::cout << (*backend)->info().description << "\n";
  return EXIT_SUCCESS;
}
