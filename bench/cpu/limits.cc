// Loops that do nothing but multiply and add, or read. limits.py times them to find the machine's
// limits.

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/cpu/limits.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::bench::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Enough independent sums to hide an instruction's latency, and few enough for 16 registers.
constexpr int kSums = 12;

// Makes the compiler compute `v`.
template <typename V>
void Use(V v) {
  asm volatile("" : : "m"(v));
}

// Gives the operations done. `step` multiplies and adds once for each Factor in a vector.
template <typename T, typename Factor, typename Step>
int64_t Repeat(int64_t steps, Step step) {
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> sums[kSums];
#pragma GCC unroll 16
  for (int i = 0; i < kSums; ++i) sums[i] = hn::Set(d, static_cast<T>(steps + i));
  for (int64_t done = 0; done < steps; ++done) {
#pragma GCC unroll 16
    for (auto& sum : sums) sum = step(d, sum);
  }
#pragma GCC unroll 16
  for (const auto& sum : sums) Use(sum);
  return 2 * steps * kSums * hn::Lanes(hn::ScalableTag<Factor>());
}

// Floats of 4 or 8 bytes, or else 8-bit integers, which without VNNI multiply as 16-bit ones.
int64_t MultiplyAdd(int bytes, int64_t steps) {
  const auto fused = [](auto d, auto sum) {
    return hn::MulAdd(sum, hn::Set(d, 0.75), hn::Set(d, 1));
  };
  if (bytes == 8) return Repeat<double, double>(steps, fused);
  if (bytes == 4) return Repeat<float, float>(steps, fused);
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) {
    return Repeat<int32_t, int8_t>(steps, [](auto d, auto sum) {
      asm("vpdpbusd %1, %1, %0" : "+v"(sum.raw) : "v"(hn::Set(d, 1).raw));
      return sum;
    });
  }
#endif
  return Repeat<int32_t, int16_t>(steps, [](auto d, auto sum) {
    const hn::ScalableTag<int16_t> d16;
    const auto factors = hn::BitCast(d16, sum);
    auto odd = hn::Zero(d);
    const auto even = hn::ReorderWidenMulAccumulate(d, factors, factors, sum, odd);
    return hn::RearrangeToOddPlusEven(even, odd);
  });
}

// Reads `count` words, as `streams` stretches side by side. Gives the bytes read.
int64_t Read(const uint64_t* words, int64_t count, int streams) {
  const hn::ScalableTag<uint64_t> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t run = 4 * lanes;
  const int64_t length = count / streams / run * run;
  auto first = hn::Zero(d);
  auto second = hn::Zero(d);
  for (int64_t i = 0; i < length; i += run) {
    for (const uint64_t* at = words + i; at < words + streams * length; at += length) {
      first = hn::Xor(first, hn::Xor(hn::LoadU(d, at), hn::LoadU(d, at + lanes)));
      second = hn::Xor(second, hn::Xor(hn::LoadU(d, at + 2 * lanes), hn::LoadU(d, at + 3 * lanes)));
    }
  }
  Use(hn::Xor(first, second));
  return streams * length * sizeof(uint64_t);
}

}  // namespace
}  // namespace matlane::bench::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::bench {

HWY_EXPORT(MultiplyAdd);
HWY_EXPORT(Read);

extern "C" int64_t bench_multiply_add(int threads, int bytes, int64_t steps) {
  int64_t operations = 0;
#pragma omp parallel num_threads(threads) reduction(+ : operations)
  operations += HWY_DYNAMIC_DISPATCH(MultiplyAdd)(bytes, steps);
  return operations;
}

// Each thread reads the same part in every pass, so that stays in its cache if it fits.
extern "C" int64_t bench_read(int threads, const uint64_t* words, int64_t count, int streams,
                              int64_t passes) {
  const int64_t part = count / threads / 8 * 8;
  int64_t bytes = 0;
#pragma omp parallel for num_threads(threads) schedule(static) reduction(+ : bytes)
  for (int thread = 0; thread < threads; ++thread) {
    for (int64_t pass = 0; pass < passes; ++pass) {
      bytes += HWY_DYNAMIC_DISPATCH(Read)(words + thread * part, part, streams);
    }
  }
  return bytes;
}

}  // namespace matlane::bench
#endif
