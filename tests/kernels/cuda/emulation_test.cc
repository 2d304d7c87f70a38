// Plants faults, to show that the emulation catches them. Each has a twin without the fault.

#include <cublas_v2.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/check/samples.h"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/team.cuh"
#include "kernels/cuda/device/tiles/instructions.cuh"
#include "kernels/cuda/runtime/context.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels::cuda {
namespace {

using emulation::ThreadOrder;

// `fault` is 0 for a correct kernel.
struct Toy {
  const float* x;
  float* y;
  int fault;
};

// y[i] = x[i + 1], through shared memory.
struct Rotate {
  using Shared = float[kBlockThreads];
  static void Run(const Toy& p, int64_t /*block*/) {
    auto& shared = SharedMemory<Shared>();
    shared[threadIdx.x] = Read(p.x + threadIdx.x);
    if (p.fault == 0) __syncthreads();
    p.y[threadIdx.x] = shared[(threadIdx.x + 1) % kBlockThreads];
  }
};

struct WritesPastTheEnd {
  static void Run(const Toy& p, int64_t /*block*/) { p.y[threadIdx.x + p.fault] = 1; }
};

struct WritesPastSharedMemory {
  using Shared = float[kBlockThreads];
  static void Run(const Toy& p, int64_t /*block*/) {
    SharedMemory<Shared>()[threadIdx.x + p.fault] = 1;
  }
};

struct LoadsVector {
  static void Run(const Toy& p, int64_t /*block*/) { *p.y = LoadVector<float, 4>(p.x, p.fault)[0]; }
};

struct StoresVector {
  static void Run(const Toy& p, int64_t /*block*/) { StoreVector<float, 4>(p.y, p.fault, {}); }
};

struct LoadsHostMemory {
  static void Run(const Toy& p, int64_t /*block*/) {
    static const float kOnHost = 1;
    *p.y = Read(p.fault == 0 ? p.x : &kOnHost);
  }
};

struct LeavesBeforeShuffle {
  static void Run(const Toy& p, int64_t block) {
    if (static_cast<int>(threadIdx.x) >= p.fault) *p.y = Team(block, 8).Sum(1.0F);
  }
};

struct LeavesBeforeBarrier {
  static void Run(const Toy& p, int64_t /*block*/) {
    if (static_cast<int>(threadIdx.x) >= p.fault) __syncthreads();
  }
};

// y = x, through an asynchronous copy. Fault 1 reads too early, and fault 2 never waits.
struct CopiesAsynchronously {
  using Shared = float[kBlockThreads];
  static void Run(const Toy& p, int64_t /*block*/) {
    auto& shared = SharedMemory<Shared>();
    if (threadIdx.x % 4 == 0) StartCopy(&shared[threadIdx.x], p.x + threadIdx.x, kVectorBytes);
    CommitCopies();
    if (p.fault == 0) AwaitCopies<0>();
    __syncthreads();
    p.y[threadIdx.x] = shared[threadIdx.x];
    if (p.fault == 1) AwaitCopies<0>();
  }
};

struct LeavesBeforeProduct {
  static void Run(const Toy& p, int64_t /*block*/) {
    Sums sums = {};
    if (static_cast<int>(threadIdx.x) >= p.fault) MultiplyAdd<__half>({}, 0, 0, sums);
  }
};

// Twice the usual threads, and more shared memory than Turing has.
struct Roomy {
  static constexpr int kThreads = 2 * kBlockThreads;
  static constexpr int kArchitecture = kAmpere;
  using Shared = float[20 << 10];
  static void Run(const Toy& p, int64_t /*block*/) {
    float* last = std::end(SharedMemory<Shared>()) - kThreads;
    last[threadIdx.x] = static_cast<float>(threadIdx.x);
    __syncthreads();
    if (threadIdx.x < kBlockThreads) p.y[threadIdx.x] = last[kBlockThreads + threadIdx.x];
  }
};

class EmulationTest : public testing::Test {
 protected:
  static constexpr int64_t kBytes = kBlockThreads * sizeof(float);

  EmulationTest() {
    emulation::Reset();
    cudaSetDevice(0);
    pool_ = MemoryPool::Create(0, 1 << 20, health_).value();
    context_ = Context::Create(*pool_, 1 << 10).value();
  }

  template <typename T>
  T* ToDevice(std::vector<T> host) {
    const auto bytes = static_cast<int64_t>(host.size() * sizeof(T));
    std::byte* block = blocks_.emplace_back(pool_->Allocate(bytes, stream()).value()).get();
    const Extent extent = {reinterpret_cast<std::byte*>(host.data()), 0, bytes};
    EXPECT_OK(context_->staging().Upload({&extent, 1}, block));
    return reinterpret_cast<T*>(block);
  }

  std::vector<float> ToHost(const float* device) {
    std::vector<float> host(kBlockThreads);
    const Extent extent = {reinterpret_cast<std::byte*>(host.data()), 0, kBytes};
    EXPECT_OK(
        context_->staging().Download({&extent, 1}, reinterpret_cast<const std::byte*>(device)));
    return host;
  }

  // One block, on x = 0, 1, 2...
  template <typename Kernel>
  std::vector<float> RunToy(int fault) {
    std::vector<float> x(kBlockThreads);
    std::iota(x.begin(), x.end(), 0);
    const Toy toy = {ToDevice(x), ToDevice(x), fault};
    const Grid<Toy> grid = {ToDevice<Toy>({toy}), ToDevice<int64_t>({0}), 1, 1};
    EXPECT_EQ(Launch<Kernel>(grid, stream()), cudaSuccess);
    return ToHost(toy.y);
  }

  template <typename Kernel>
  void ExpectCaught(const char* report) {
    RunToy<Kernel>(0);
    EXPECT_DEATH(RunToy<Kernel>(1), report);
  }

  // A product of side x side matrices, with a in the given memory.
  void Multiply(const float* a, int side, int leading) {
    const float one = 1;
    float* c = ToDevice(std::vector<float>(kBlockThreads));
    cublasGemmStridedBatchedEx(context_->blas(), CUBLAS_OP_N, CUBLAS_OP_N, side, side, side, &one,
                               a, CUDA_R_32F, leading, 0, a, CUDA_R_32F, leading, 0, &one, c,
                               CUDA_R_32F, leading, 0, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    ToHost(c);
  }

  cudaStream_t stream() { return context_->stream(); }

  Health health_;
  std::unique_ptr<MemoryPool> pool_;
  std::unique_ptr<Context> context_;
  std::vector<MemoryPool::Block> blocks_;
};

TEST_F(EmulationTest, AMissingBarrierGivesAWrongResultInEveryOrder) {
  std::vector<float> expected(kBlockThreads);
  std::iota(expected.begin(), expected.end() - 1, 1);
  for (ThreadOrder order : {ThreadOrder::kForward, ThreadOrder::kReverse, ThreadOrder::kShuffled}) {
    emulation::Reset({order});
    EXPECT_EQ(RunToy<Rotate>(0), expected);
    EXPECT_NE(RunToy<Rotate>(1), expected);
  }
}

TEST_F(EmulationTest, AKernelGetsItsOwnLaunchSettingsIfTheCardHasThem) {
  EXPECT_EQ(RunToy<Roomy>(0).back(), Roomy::kThreads - 1);
  emulation::Reset({.compute_capability = kTuring});
  EXPECT_DEATH(RunToy<Roomy>(0), "more shared memory than every such card has");
}

TEST_F(EmulationTest, AnAsynchronousCopyLandsOnlyWhenItIsAwaited) {
  EXPECT_EQ(RunToy<CopiesAsynchronously>(0).back(), kBlockThreads - 1);
  EXPECT_TRUE(std::isnan(RunToy<CopiesAsynchronously>(1).front()));
  EXPECT_DEATH(RunToy<CopiesAsynchronously>(2), "before it has awaited its copies");
}

TEST_F(EmulationTest, TensorCoresNeedAWholeWarpAndAmpere) {
  ExpectCaught<LeavesBeforeProduct>("deadlock");
  emulation::Reset({.compute_capability = kTuring});
  EXPECT_DEATH(RunToy<LeavesBeforeProduct>(0), "an instruction that the card lacks");
}

TEST_F(EmulationTest, CatchesSharedMemoryThatWasNotAskedFor) {
  const cudaLaunchConfig_t config = {{1, 1, 1}, {1, 1, 1}, sizeof(Roomy::Shared), stream()};
  EXPECT_DEATH(cudaLaunchKernelEx(
                   &config, +[] {}),
               "than the kernel asked for");
}

TEST_F(EmulationTest, CatchesAccessOutOfBounds) {
  ExpectCaught<WritesPastTheEnd>("AddressSanitizer: heap-buffer-overflow");
  ExpectCaught<WritesPastSharedMemory>("AddressSanitizer: use-after-poison");
}

TEST_F(EmulationTest, CatchesMisalignedPointers) {
  ExpectCaught<LoadsVector>("a misaligned access");
  ExpectCaught<StoresVector>("store to misaligned address");
}

TEST_F(EmulationTest, CatchesHostPointersInKernels) {
  ExpectCaught<LoadsHostMemory>("an access outside device memory");
}

TEST_F(EmulationTest, CatchesWaitingForAThreadThatHasExited) {
  ExpectCaught<LeavesBeforeShuffle>("deadlock");
  ExpectCaught<LeavesBeforeBarrier>("deadlock");
}

TEST_F(EmulationTest, CatchesAStagingBufferReusedTooEarly) {
  float* device = ToDevice(std::vector<float>(kBlockThreads));
  Owned<void*, cudaFreeHost> pinned;
  ASSERT_EQ(cudaHostAlloc(pinned.out(), kBytes, cudaHostAllocDefault), cudaSuccess);
  const auto upload_then_refill = [&](bool wait) {
    std::memset(pinned.get(), 0, kBytes);
    cudaMemcpyAsync(device, pinned.get(), kBytes, cudaMemcpyHostToDevice, stream());
    if (wait) context_->staging().Drain().IgnoreError();
    std::memset(pinned.get(), 1, kBytes);
    return ToHost(device);
  };
  EXPECT_EQ(upload_then_refill(true), std::vector<float>(kBlockThreads));
  EXPECT_DEATH(upload_then_refill(false), "staging buffer was overwritten before its copy ran");
}

TEST_F(EmulationTest, CatchesACopyFromPageableMemory) {
  const std::vector<float> host(kBlockThreads);
  float* device = ToDevice(host);
  EXPECT_DEATH(cudaMemcpyAsync(device, host.data(), kBytes, cudaMemcpyHostToDevice, stream()),
               "not between live pinned and device memory");
}

TEST_F(EmulationTest, CatchesMemoryUsedBeforeAnotherStreamHasAllocatedIt) {
  const auto other = Context::Create(*pool_, 1 << 10).value();
  const MemoryPool::Block block = pool_->Allocate(kBytes, other->stream()).value();
  const auto* data = reinterpret_cast<const float*>(block.get());
  EXPECT_DEATH(ToHost(data), "whose allocation nothing waited for");
  ASSERT_OK(other->staging().Drain());
  EXPECT_TRUE(std::isnan(ToHost(data)[0]));
}

TEST_F(EmulationTest, NewMemoryHoldsNan) {
  blocks_.push_back(pool_->Allocate(kBytes, stream()).value());
  for (float value : ToHost(reinterpret_cast<float*>(blocks_.back().get()))) {
    EXPECT_TRUE(std::isnan(value));
  }
}

TEST_F(EmulationTest, CatchesMisuseOfCublas) {
  const std::vector<float> host(kBlockThreads);
  const float* device = ToDevice(host);
  Multiply(device, 4, 4);
  EXPECT_DEATH(Multiply(host.data(), 4, 4), "an operand outside device memory");
  EXPECT_DEATH(Multiply(device, 12, 12), "an operand outside device memory");
  EXPECT_DEATH(Multiply(device, 4, 3), "a leading dimension shorter than a column");
  EXPECT_DEATH(Multiply(device, 0, 1), "an empty product");
  cublasSetStream(context_->blas(), stream());
  EXPECT_DEATH(Multiply(device, 4, 4), "without a workspace");
}

TEST(EmulatedBackendTest, CatchesAKernelThatLeavesItsBufferButNotTheBatchsBlock) {
  const auto backend = NewEmulatedBackend();
  Trial trial = MapTrial({.shape = {10}}, 0);
  EXPECT_OK(RunAlone(*backend, trial.work()));
  std::get<Map>(trial.work().steps[0]).shape[0] = 11;
  EXPECT_DEATH(RunAlone(*backend, trial.work()).IgnoreError(),
               "AddressSanitizer: use-after-poison");
}

}  // namespace
}  // namespace matlane::kernels::cuda
