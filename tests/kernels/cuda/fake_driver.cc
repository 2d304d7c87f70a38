// The two functions of libcuda that the loader calls, and a module factory of another version.

#include <cstdlib>

extern "C" {

int cuInit(unsigned /*flags*/) {
  const char* error = std::getenv("FAKE_DRIVER_ERROR");
  return error == nullptr ? 0 : std::atoi(error);
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

bool MatlaneNewCudaBackend(const char* /*version*/, const void* /*options*/, void* /*backend*/) {
  return false;
}
}
