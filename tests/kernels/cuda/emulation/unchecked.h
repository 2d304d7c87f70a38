// The two things that must happen out of AddressSanitizer's sight.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_UNCHECKED_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_UNCHECKED_H_

#include <cstddef>

namespace matlane::emulation {

// Copies as a DMA engine does, straight across forbidden padding.
void UncheckedCopy(void* to, const void* from, size_t bytes);

// A stack to run on. Switching makes no system call, unlike swapcontext. Not thread-safe.
class Fiber {
 public:
  // Stands for the caller's own stack.
  Fiber() = default;
  // Runs `entry`, which never returns, when first switched to. Its stack is never freed.
  explicit Fiber(void (*entry)()) : entry_(entry) {}

  // Suspends the running code as `*this`, and resumes `next`.
  void SwitchTo(Fiber& next);

 private:
  [[noreturn]] void Resume();

  void (*entry_)() = nullptr;
  void* registers_[5] = {};
};

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_UNCHECKED_H_
