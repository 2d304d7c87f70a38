// Compiled without sanitizers, for speed. So it checks its own accesses.

#include <sanitizer/asan_interface.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "matlane/half.h"
#include "tests/kernels/cuda/emulation/block.h"
#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/emulation/warp.h"

namespace matlane::emulation {
namespace {

constexpr uint32_t kVectorBytes = 16;

void RequireAmpere() {
  Require(TheDevice().settings.compute_capability >= 80, "an instruction that the card lacks");
}

void RequireSharedVector(const void* address) {
  const size_t offset = static_cast<const char*>(address) - SharedMemoryOfBlock();
  Require(offset % kVectorBytes == 0, "a misaligned access");
  Require(offset < kMostSharedBytes &&
              __asan_region_is_poisoned(const_cast<void*>(address), kVectorBytes) == nullptr,
          "an access outside shared memory");
}

float RoundedToZero(double x) {
  const auto nearest = static_cast<float>(x);
  const bool beyond = std::fabs(nearest) > std::fabs(x) && std::isfinite(nearest);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) - (beyond ? 1 : 0));
}

// The layouts are those of the PTX manual's "Matrix Fragments for mma.m16n8k16".
template <typename T>
void ExecuteMma(void* const* lanes) {
  const auto element = [](const uint32_t* words, int i) {
    return static_cast<double>(std::bit_cast<T>(static_cast<uint16_t>(words[i / 2] >> i % 2 * 16)));
  };
  double a[16][16];
  double b[16][8];
  for (int lane = 0; lane < kWarp; ++lane) {
    const auto& own = *static_cast<MmaOperands*>(lanes[lane]);
    const int group = lane / 4;
    const int pair = lane % 4 * 2;
    for (int i = 0; i < 8; ++i)
      a[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(own.a, i);
    for (int i = 0; i < 4; ++i) b[pair + i % 2 + i / 2 * 8][group] = element(own.b, i);
  }
  for (int row = 0; row < 16; ++row) {
    double products[8] = {};
    for (int l = 0; l < 16; ++l) {
      for (int col = 0; col < 8; ++col) products[col] += a[row][l] * b[l][col];
    }
    for (int col = 0; col < 8; ++col) {
      auto& owner = *static_cast<MmaOperands*>(lanes[row % 8 * 4 + col / 2]);
      float& sum = owner.sums[row / 8 * 2 + col % 2];
      sum = RoundedToZero(sum + products[col]);
    }
  }
}

struct LoadOperands {
  uint16_t row[8];
  std::array<uint32_t, 4> words;
};

template <bool kTransposed>
void ExecuteLoad(void* const* lanes) {
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int col) -> uint32_t {
        if (kTransposed) std::swap(row, col);
        return static_cast<LoadOperands*>(lanes[8 * matrix + row])->row[col];
      };
      static_cast<LoadOperands*>(lanes[lane])->words[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

struct Copy {
  void* shared;
  const void* global;
  uint32_t bytes;
  // How many groups its thread had committed before it.
  int64_t group;
};

struct ThreadCopies {
  // The oldest first.
  std::vector<Copy> pending;
  int64_t groups = 0;
};

// Guarded, like all that a kernel touches, by the device's lock.
ThreadCopies& OwnCopies() {
  static auto* threads = new ThreadCopies[kMostThreads];
  return threads[threadIdx.x];
}

}  // namespace

void Mma(const void* site, DType dtype, MmaOperands& operands) {
  RequireAmpere();
  MeetWarp(site, dtype == DType::kFloat16 ? ExecuteMma<Float16> : ExecuteMma<BFloat16>, &operands);
}

std::array<uint32_t, 4> LoadMatrices(const void* site, bool transposed, const void* row) {
  RequireSharedVector(row);
  LoadOperands operands;
  std::memcpy(operands.row, row, kVectorBytes);
  MeetWarp(site, transposed ? ExecuteLoad<true> : ExecuteLoad<false>, &operands);
  return operands.words;
}

void StartCopy(void* shared, const void* global, uint32_t bytes) {
  RequireAmpere();
  RequireSharedVector(shared);
  Require(bytes <= kVectorBytes, "a copy of more than it fills");
  Require(reinterpret_cast<uintptr_t>(global) % kVectorBytes == 0, "a misaligned access");
  if (bytes > 0) {
    CheckAccess(global, 1);
    CheckAccess(static_cast<const char*>(global) + bytes - 1, 1);
    Require(__asan_region_is_poisoned(const_cast<void*>(global), bytes) == nullptr,
            "an access past the end of a buffer");
  }
  std::memset(shared, 0xff, kVectorBytes);
  ThreadCopies& own = OwnCopies();
  own.pending.push_back({shared, global, bytes, own.groups});
}

void CommitCopies() { ++OwnCopies().groups; }

void AwaitCopies(int pending_groups, void (*landed)(void* shared)) {
  ThreadCopies& own = OwnCopies();
  auto copy = own.pending.begin();
  for (; copy != own.pending.end() && copy->group < own.groups - pending_groups; ++copy) {
    std::memset(copy->shared, 0, kVectorBytes);
    if (copy->bytes > 0) std::memcpy(copy->shared, copy->global, copy->bytes);
    if (landed != nullptr) landed(copy->shared);
  }
  own.pending.erase(own.pending.begin(), copy);
}

void RequireNoCopies() {
  Require(OwnCopies().pending.empty(), "a thread exits before it has awaited its copies");
}

}  // namespace matlane::emulation
