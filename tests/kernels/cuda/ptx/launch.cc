// The part of the CUDA runtime that nvcc's objects call, to register their kernels and launch them.

#include <memory>
#include <mutex>
#include <utility>

#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/ptx/ptx.h"

namespace matlane::emulation::ptx {
namespace {

struct Registry {
  Registry() {
    TheDevice().newest_architecture = MATLANE_TESTED_PTX;
    for (Kernel& kernel : ShippedKernels()) {
      executions[kernel.name] = 0;
      kernels[kernel.name] = std::move(kernel);
    }
  }

  std::map<std::string, Kernel> kernels;
  // By the address of the host's stub.
  std::map<const void*, std::string> names;
  // Guarded by the device's lock.
  std::map<std::string, int64_t> executions;
};

Registry& TheRegistry() {
  static auto* registry = new Registry;
  return *registry;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* stub, void** arguments) {
  Registry& registry = TheRegistry();
  const std::string& name = registry.names.at(stub);
  const Kernel& kernel = registry.kernels.at(name);
  struct Parameters {
    std::vector<std::vector<char>> values;
    std::vector<const char*> addresses;
  };
  const auto parameters = std::make_shared<Parameters>();
  for (const size_t size : kernel.parameter_sizes) {
    const char* argument = static_cast<const char*>(*arguments++);
    parameters->addresses.push_back(
        parameters->values.emplace_back(argument, argument + size).data());
  }
  return LaunchKernel(config, stub,
                      [&registry, &name, run = kernel.run, parameters,
                       shared_bytes = config.dynamicSmemBytes, begun = false]() mutable {
                        if (!std::exchange(begun, true)) {
                          BeginLaunch(shared_bytes);
                          ++registry.executions[name];
                        }
                        run(parameters->addresses.data());
                      });
}

}  // namespace

std::map<std::string, int64_t> Executions() {
  const std::lock_guard lock(TheDevice().mutex);
  return TheRegistry().executions;
}

void Substitute(const std::string& name, const Kernel& substitute) {
  TheRegistry().kernels.at(name) = substitute;
}

}  // namespace matlane::emulation::ptx

using matlane::emulation::Require;
using matlane::emulation::Violation;
using matlane::emulation::ptx::TheRegistry;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtime's names.
extern "C" {

// The toolkit's cudaLaunchConfig_t starts as the emulation's does.
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** arguments) {
  return matlane::emulation::ptx::Launch(*config, stub, arguments);
}

void __cudaRegisterFunction(void** /*binary*/, const char* stub, char* /*device_function*/,
                            const char* name, ...) {
  Require(TheRegistry().kernels.contains(name), "a kernel whose PTX was not translated");
  TheRegistry().names[stub] = name;
}

void** __cudaRegisterFatBinary(void* /*binary*/) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }

// Only a launch by <<<>>> calls these.
void __cudaGetKernel() { Violation("a launch by <<<>>>"); }
void __cudaPopCallConfiguration() { Violation("a launch by <<<>>>"); }
void __cudaLaunchKernel() { Violation("a launch by <<<>>>"); }
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
