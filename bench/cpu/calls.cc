// A C interface that runs operators as the server does, from plan to result, without the network.
// ours.py is its only user. A function that can fail gives an error message, or null.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/allocator.h"
#include "base/spare_threads.h"
#include "base/status.h"
#include "graph/ops/operators.h"
#include "graph/ops/patterns.h"
#include "graph/passes/pack_weights.h"
#include "kernels/cpu/cpu_backend.h"
#include "matlane/packed.h"
#include "tests/support/prepare.h"

namespace matlane::graph {
namespace {

// Memory that Python owns.
struct Array {
  void* data;
  const char* dtype;
  int64_t rank;
  int64_t shape[kMaxRank];
};

// A sparse operand is the last three arrays, or two if it is COO, and `numbers` is its shape.
struct Arguments {
  std::vector<DenseTensor> arrays;
  std::vector<int64_t> numbers;

  const DenseTensor& operator[](size_t index) const { return arrays[index]; }

  SparseTensor Sparse() const {
    const auto last = std::span(arrays).last(3);
    return {
        last[2].rank() == 1 ? Layout::kCsr : Layout::kBsr, numbers, {}, last[0], last[1], last[2]};
  }

  SparseTensor Coo() const {
    const auto last = std::span(arrays).last(2);
    return {.layout = Layout::kCoo, .shape = numbers, .indices = last[0], .values = last[1]};
  }
};

// `numbers` is the number of heads, their size, and the sequences' lengths.
absl::StatusOr<Plan> PlanPacked(PackedUse use, const Arguments& x) {
  ASSIGN_OR_RETURN(
      const StridedBatchMatmulOptions options,
      Packed(use, {x.numbers.begin() + 2, x.numbers.end()}, x.numbers[0], x.numbers[1]));
  return PlanStridedBatchMatmul(x[0], x[1], options);
}

// For the primitives that no operator consists of alone.
Results OneStep(const Arguments& x, Shape shape, Work& work,
                absl::FunctionRef<Step(OutputRef)> step) {
  ASSIGN_OR_RETURN(const DenseTensor y, DenseTensor::Allocate(x[0].dtype(), std::move(shape)));
  for (const DenseTensor& array : x.arrays) work.inputs.push_back(array.buffer());
  work.steps.push_back(step(work.Add(ValueId::Role::kOutput, y.buffer())));
  work.Bind();
  return ResultsOf(y);
}

absl::StatusOr<Plan> PlanByName(const std::string& name, const Arguments& x) {
  if (name == "gemm") {
    const auto dtype = IsFloat(x[0].dtype()) ? x[0].dtype() : DType::kInt32;
    return PlanGemm(x[0], x[1], {.trans_b = x.numbers[0] != 0, .dst_dtype = dtype});
  }
  if (name == "bmm1") return PlanPacked(PackedUse::kBmm1, x);
  if (name == "bmm2") return PlanPacked(PackedUse::kBmm2, x);

  if (name == "masked_matmul") return PlanMaskedMatmul(x[0], x[1], x.Sparse(), {.trans_y = true});
  if (name == "sparse_softmax") return PlanSoftmax(x.Sparse(), -1);
  if (name == "coo_softmax") return PlanSoftmax(x.Coo(), -1);
  if (name == "sparse_matmul") return PlanSparseMatmul(x.Sparse(), x[0], {});
  if (name == "sparse_attention") return PlanSparseAttention(x[0], x[1], x[2], x.Sparse(), {});

  // A sparse operand serves as its own gradient.
  if (name == "masked_matmul_grad") {
    return PlanMaskedMatmulGrad(x[0], x[1], x.Sparse(), x.Sparse(), {.trans_y = true});
  }
  if (name == "sparse_softmax_grad") return PlanSoftmaxGrad(x.Sparse(), x.Sparse(), -1);
  if (name == "sparse_matmul_grad") return PlanSparseMatmulGrad(x.Sparse(), x[0], x[1], {});
  if (name == "sparse_attention_grad") {
    return PlanSparseAttentionGrad(x[0], x[1], x[2], x.Sparse(), x[3], {});
  }

  if (name == "sparse_compressed_tensor") {
    return PlanSparseCompressedTensor(x[0], x[1], x[2],
                                      {.layout = Layout::kCsr, .size = x.numbers});
  }
  if (name == "sparse_coo_tensor") return PlanSparseCooTensor(x[0], x[1], {.size = x.numbers});
  if (name == "csr_to_csc") return PlanConvert(x.Sparse(), {.layout = Layout::kCsc});
  if (name == "coo_to_csr") return PlanConvert(x.Coo(), {.layout = Layout::kCsr});
  if (name == "dense_to_csr") return PlanConvert(x[0], {.layout = Layout::kCsr});
  if (name == "cast") return PlanConvert(x[0], {.dtype = DType::kFloat16});
  if (name == "reshape") return PlanReshape(x[0], {-1});
  if (name == "values") return PlanValues(x.Sparse());
  if (name == "with_values") return PlanWithValues(x.Sparse(), x[0]);

  if (name == "softmax") return PlanSoftmax(x[0], -1);
  if (name == "softmax_grad") return PlanSoftmaxGrad(x[0], x[1], -1);
  if (name == "add") return PlanMap(MapFunction::kAdd, x[0], {x[1]});
  if (name == "multiply") return PlanMap(MapFunction::kMultiply, x[0], {x[1]});
  if (name == "relu") return PlanMap(MapFunction::kRelu, x[0]);
  if (name == "gelu") return PlanMap(MapFunction::kGelu, x[0]);
  if (name == "layer_norm") return PlanLayerNorm(x[0], {x[1], x[2]});
  return absl::InvalidArgumentError("no such operator: " + name);
}

Results LowerByName(const std::string& name, const Arguments& x, Work& work) {
  const int64_t rows = x[0].dim(0);
  const int64_t cols = x[0].dim(-1);
  const DType dtype = x[0].dtype();
  const InputRef data({ValueId::Role::kInput, 0});
  if (name == "transpose") {
    return OneStep(x, {cols, rows}, work, [&](OutputRef y) {
      return Map{.rank = 2,
                 .shape = {cols, rows},
                 .a = {data, dtype, {1, cols}},
                 .y = {y, dtype, {rows, 1}}};
    });
  }
  if (name == "gather") {
    return OneStep(x, {x[1].size(), cols}, work, [&](OutputRef y) {
      return Gather{x[1].size(), cols, dtype, InputRef({ValueId::Role::kInput, 1}), data, y};
    });
  }
  if (name == "sum") {
    return OneStep(x, {cols}, work,
                   [&](OutputRef y) { return Reduce{1, rows, cols, dtype, data, y}; });
  }
  ASSIGN_OR_RETURN(const Plan plan, PlanByName(name, x));
  return Prepare(plan, NoLimit, work);
}

// Lets buffers keep what is derived from them, as a server's resident ones do.
class Residents final : public Allocator, public std::enable_shared_from_this<Residents> {
 public:
  absl::StatusOr<Buffer> MakeResident(Buffer buffer, Readers /*readers*/) override {
    return Storage::New(buffer.size(), {.host = buffer, .allocator = shared_from_this()});
  }
  absl::StatusOr<Buffer> AllocateIfFree(int64_t bytes) override { return Buffer::Allocate(bytes); }
  void MarkEvictable(const std::weak_ptr<Storage>& /*anchor*/, const DerivedKey& /*key*/) override {
  }
  bool communal() const override { return true; }
};

// Makes the inputs and patterns of a work resident.
absl::Status KeepOperands(Work& work) {
  const auto residents = std::make_shared<Residents>();
  for (Buffer& input : work.inputs) RETURN_IF_ERROR(MakeResident(*residents, input));
  absl::Status status;
  ForEachPattern(work.steps[0], [&](std::shared_ptr<const Pattern>& pattern) {
    OrderedPattern kept = {pattern};
    status.Update(MakeResident(*residents, kept));
    pattern = kept.pattern;
  });
  return status;
}

class Call {
 public:
  Call(std::string name, Arguments arguments)
      : name_(std::move(name)), arguments_(std::move(arguments)) {}

  // Plans, checks the indices, lowers, allocates and computes.
  absl::Status RunWhole(Backend& backend) {
    work_ = {};
    result_ = {};
    ASSIGN_OR_RETURN(const std::vector<Tensor> results, LowerByName(name_, arguments_, work_));
    result_ = results[0].stored_values().buffer();
    return RunAlone(backend, work_);
  }

  // Allocates and computes, on resident operands and the pattern from the first RunWhole.
  absl::Status RunSteady(Backend& backend) {
    if (work_.steps.size() != 1 || work_.outputs.size() != 1) {
      return absl::FailedPreconditionError(name_ + " is not one step");
    }
    if (resident_.steps.empty()) RETURN_IF_ERROR(KeepOperands(resident_ = work_));
    const int64_t size = result_.size();
    result_ = work_.outputs[0] = resident_.outputs[0] = {};
    ASSIGN_OR_RETURN(result_, Buffer::Allocate(size));
    Work work = resident_;
    work.outputs[0] = result_;
    work.Bind();
    RETURN_IF_ERROR(PackWeights(work, backend, nullptr, [] { return absl::OkStatus(); }));
    return RunAlone(backend, work);
  }

  const Buffer& result() const { return result_; }

 private:
  const std::string name_;
  const Arguments arguments_;
  Work work_;
  Work resident_;
  Buffer result_;
};

// Valid until the next failure.
const char* MessageOf(const absl::Status& status) {
  static std::string message;
  return status.ok() ? nullptr : (message = status.ToString()).c_str();
}

}  // namespace
}  // namespace matlane::graph

using matlane::kernels::Backend;

extern "C" {

// The backend lives as long as the process.
Backend* bench_start(int threads) {
  matlane::PoolFreedMemory();
  return matlane::kernels::NewCpuBackend(threads).release();
}

void bench_release_memory() { matlane::ReleasePooledMemory(); }

const char* bench_describe(Backend* backend) { return backend->info().description.c_str(); }

void* bench_new_call(const char* name, const void* arrays, int64_t array_count,
                     const int64_t* numbers, int64_t number_count) {
  using matlane::graph::Array;
  matlane::graph::Arguments arguments = {{}, {numbers, numbers + number_count}};
  for (const Array& array : std::span(static_cast<const Array*>(arrays), array_count)) {
    const matlane::DType dtype = matlane::ParseDType(array.dtype).value();
    const matlane::Shape shape(array.shape, array.shape + array.rank);
    const matlane::Buffer data(nullptr, array.data, matlane::SatProduct(shape) * SizeOf(dtype));
    arguments.arrays.push_back(matlane::DenseTensor::Create(dtype, shape, data).value());
  }
  return new matlane::graph::Call(name, std::move(arguments));
}

void bench_delete_call(void* call) { delete static_cast<matlane::graph::Call*>(call); }

const char* bench_run(Backend* backend, void* call, bool steady) {
  // A process has several backends here, to compare on equal threads.
  matlane::SetThreadLimit(backend->info().host_cores);
  auto& typed = *static_cast<matlane::graph::Call*>(call);
  return matlane::graph::MessageOf(steady ? typed.RunSteady(*backend) : typed.RunWhole(*backend));
}

const void* bench_result(void* call, int64_t* bytes) {
  const matlane::Buffer& result = static_cast<matlane::graph::Call*>(call)->result();
  *bytes = result.size();
  return result.data();
}

}  // extern "C"
