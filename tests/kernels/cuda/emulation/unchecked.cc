// Compiled without sanitizers.

#include "tests/kernels/cuda/emulation/unchecked.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <cstdlib>
#include <utility>

namespace matlane::emulation {
namespace {

// Enough for a sanitizer to write its report.
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kGuardBytes = 64 << 10;

}  // namespace

void UncheckedCopy(void* to, const void* from, size_t bytes) {
  // volatile keeps the loops from becoming calls of memcpy, which the sanitizer intercepts.
  using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;
  for (size_t i = 0; i < bytes / sizeof(Word); ++i) {
    static_cast<volatile Word*>(to)[i] = static_cast<const Word*>(from)[i];
  }
  for (size_t i = bytes - bytes % sizeof(Word); i < bytes; ++i) {
    static_cast<volatile char*>(to)[i] = static_cast<const char*>(from)[i];
  }
}

void Fiber::SwitchTo(Fiber& next) {
  if (__builtin_setjmp(registers_) == 0) next.Resume();
}

[[gnu::noinline]] void Fiber::Resume() {
  if (entry_ == nullptr) __builtin_longjmp(registers_, 1);
  void* stack = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, kGuardBytes, PROT_NONE) != 0) std::abort();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = static_cast<char*>(stack) + kGuardBytes;
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, std::exchange(entry_, nullptr), 0);
  setcontext(&context);
  std::abort();
}

}  // namespace matlane::emulation
