// The emulated device with nvcc's PTX as its kernels, for tests: the controls.
//
// Link matlane_cuda_ptx in place of matlane_cuda_emulated. It holds the very objects that nvcc made
// for the module, whose launches go to a translation of their PTX. That shows nvcc's optimiser,
// NVIDIA's half types and libdevice; nothing of ptxas, the hardware or the real libraries.

#ifndef MATLANE_TESTS_KERNELS_CUDA_PTX_PTX_H_
#define MATLANE_TESTS_KERNELS_CUDA_PTX_PTX_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/kernels/cuda/ptx/machine.h"

namespace matlane::emulation::ptx {

// Made by translate.py.
std::vector<Kernel> ShippedKernels();

// How often each of ShippedKernels has been executed in this process, by mangled name.
std::map<std::string, int64_t> Executions();

// Runs `substitute` in place of the kernel of that mangled name, from now on.
void Substitute(const std::string& name, const Kernel& substitute);

}  // namespace matlane::emulation::ptx

#endif  // MATLANE_TESTS_KERNELS_CUDA_PTX_PTX_H_
