#include "client/cli/load/workload.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "base/status.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"

namespace matlane::load {
namespace {

// How many different a's there are: more than a batch of 32 callers holds. Each is m consecutive
// rows of one taller matrix, and its result the same rows of that matrix's product.
constexpr int64_t kVariants = 37;

constexpr int64_t kMostElements = 1 << 28;

// Without 0, no sum can be -0.
constexpr int8_t kElements[] = {-2, -1, 1, 2};
constexpr double kLargestElement = 2;

std::vector<int8_t> RandomElements(int64_t count, std::mt19937& random) {
  std::vector<int8_t> elements(count);
  for (int8_t& element : elements) element = kElements[random() % std::size(kElements)];
  return elements;
}

int64_t StoredPerRow(const Product& p) {
  return p.density ? std::clamp<int64_t>(std::llround(*p.density * p.k), 1, p.k) : p.k;
}

DType ResultType(DType dtype) { return IsFloat(dtype) ? dtype : DType::kInt32; }

// The gap between 1 and the next number.
double Epsilon(DType dtype) {
  if (IsHalf(dtype)) return dtype == DType::kFloat16 ? 0x1p-10 : 0x1p-7;
  return dtype == DType::kFloat64 ? 0x1p-52 : dtype == DType::kFloat32 ? 0x1p-23 : 0;
}

absl::Status CheckProduct(const Product& p) {
  if (!IsFloat(p.dtype) && (p.density || p.dtype != DType::kInt8)) {
    return Invalid("the dtype is ", DTypeName(p.dtype), ", but must be a float type",
                   p.density ? "" : " or int8");
  }
  if (p.density && !(*p.density > 0 && *p.density <= 1)) {
    return Invalid("the density is ", *p.density, ", but must be above 0 and at most 1");
  }
  if (std::min({p.m, p.n, p.k}) < 1) return Invalid("M, N and K must be at least 1");
  if (SatMul(p.k, p.n) > kMostElements ||
      SatMul(SatAdd(p.m, kVariants), std::max(StoredPerRow(p), p.n)) > kMostElements) {
    return Invalid("M, N and K are too large: a matrix may have about ", kMostElements,
                   " elements");
  }
  return absl::OkStatus();
}

// One from each of `stored` equal stretches of every row, so they are sorted and distinct.
std::vector<int32_t> RandomColumns(int64_t rows, int64_t stored, int64_t k, std::mt19937& random) {
  std::vector<int32_t> columns(rows * stored);
  for (int64_t i = 0; i < rows * stored; ++i) {
    const int64_t first = i % stored * k / stored;
    const int64_t end = (i % stored + 1) * k / stored;
    columns[i] = first + random() % (end - first);
  }
  return columns;
}

// The product of `b` and the rows that `columns` and `values` hold, `stored` to a row.
std::vector<double> Multiply(const std::vector<int32_t>& columns, const std::vector<int8_t>& values,
                             int64_t stored, const DenseTensor& b) {
  const int64_t n = b.dim(1);
  std::vector<double> product(values.size() / stored * n);
  for (size_t i = 0; i < values.size(); ++i) {
    const double* from = &b.elements<double>()[columns[i] * n];
    double* to = &product[i / stored * n];
    const double value = values[i];
    for (int64_t j = 0; j < n; ++j) to[j] += value * from[j];
  }
  return product;
}

// `elements`, repeated until there are `count`.
template <typename T>
absl::StatusOr<DenseTensor> Repeated(std::vector<T> elements, int64_t count, DType dtype) {
  const int64_t period = std::ssize(elements);
  elements.resize(count);
  for (int64_t i = period; i < count; ++i) elements[i] = elements[i - period];
  return DenseTensor::FromVector(std::move(elements)).CastTo(dtype);
}

// Shares the elements from `first` on.
absl::StatusOr<DenseTensor> Slice(const DenseTensor& array, int64_t first, const Shape& shape) {
  const int64_t width = SizeOf(array.dtype());
  const Buffer& all = array.buffer();
  return DenseTensor::Create(
      array.dtype(), shape,
      Buffer(all.owner(), all.data() + first * width, SatProduct(shape) * width));
}

}  // namespace

absl::StatusOr<Workload> Workload::Create(const Product& product) {
  RETURN_IF_ERROR(CheckProduct(product));
  std::mt19937 random(1);
  const int64_t size = product.k * product.n;
  ASSIGN_OR_RETURN(DenseTensor b, Repeated(RandomElements(size, random), size, product.dtype));
  ASSIGN_OR_RETURN(b, b.Reshaped({product.k, product.n}));
  ASSIGN_OR_RETURN(Workload workload, Create(product, b));
  workload.column_tolerances_.clear();
  return workload;
}

absl::StatusOr<Workload> Workload::Create(Product p, const DenseTensor& b) {
  if (b.rank() != 2) return Invalid("b is ", FormatShape(b.shape()), ", but must be a matrix");
  p.k = b.dim(0);
  p.n = b.dim(1);
  p.dtype = b.dtype();
  RETURN_IF_ERROR(CheckProduct(p));
  const int64_t stored = StoredPerRow(p);
  const int64_t rows = p.m + kVariants - 1;
  // A dense a repeats its rows, so that working out a large product takes no time here.
  const int64_t distinct_rows = p.density ? rows : kVariants;

  std::mt19937 random(2);
  const std::vector<int32_t> columns = RandomColumns(distinct_rows, stored, p.k, random);
  const std::vector<int8_t> elements = RandomElements(distinct_rows * stored, random);
  ASSIGN_OR_RETURN(const DenseTensor wide_b, b.CastTo(DType::kFloat64));
  ASSIGN_OR_RETURN(const DenseTensor values, Repeated(elements, rows * stored, p.dtype));
  ASSIGN_OR_RETURN(const DenseTensor products, Repeated(Multiply(columns, elements, stored, wide_b),
                                                        rows * p.n, ResultType(p.dtype)));
  std::vector<int32_t> offsets(p.m + 1);
  for (int64_t row = 0; row <= p.m; ++row) offsets[row] = row * stored;
  const DenseTensor all_columns = DenseTensor::FromVector(columns);
  SparseTensor sparse = {.shape = {p.m, p.k},
                         .compressed_indices = DenseTensor::FromVector(std::move(offsets))};

  Workload workload;
  workload.product_ = p;
  workload.b_ = b;
  FirstError errors;
  for (int64_t row = 0; row < kVariants; ++row) {
    workload.expected_.push_back(errors.Check(Slice(products, row * p.n, {p.m, p.n})));
    if (p.density) {
      sparse.plain_indices = errors.Check(Slice(all_columns, row * stored, {p.m * stored}));
      sparse.values = errors.Check(Slice(values, row * stored, {p.m * stored}));
      workload.a_.emplace_back(sparse);
    } else {
      workload.a_.emplace_back(errors.Check(Slice(values, row * p.k, {p.m, p.k})));
    }
  }
  RETURN_IF_ERROR(errors.status());

  // The usual bound for a sum: terms * epsilon * the sum of their magnitudes.
  const double epsilon = Epsilon(IsHalf(p.dtype) ? DType::kFloat32 : p.dtype);
  workload.column_tolerances_.resize(p.n);
  for (int64_t i = 0; i < p.k; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      workload.column_tolerances_[j] +=
          stored * epsilon * kLargestElement * std::abs(wide_b.elements<double>()[i * p.n + j]);
    }
  }
  return workload;
}

Outcome Workload::Check(int64_t n, const absl::StatusOr<Reply>& reply) const {
  RETURN_IF_ERROR(reply.status());
  const DenseTensor& right = expected(n);
  const DenseTensor* result = reply->result().dense();
  if (result == nullptr || result->shape() != right.shape() || result->dtype() != right.dtype()) {
    return absl::DataLossError("a result has the wrong layout, shape or dtype");
  }
  if (std::memcmp(result->buffer().data(), right.buffer().data(), right.buffer().size()) == 0) {
    return reply->batch_size;
  }
  for (int64_t i = 0; i < right.size(); ++i) {
    const double got = LoadScalar(result->buffer().data(), right.dtype(), i);
    const double want = LoadScalar(right.buffer().data(), right.dtype(), i);
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (!column_tolerances_.empty() && std::isfinite(want) &&
        std::abs(got - want) <=
            column_tolerances_[i % product_.n] + Epsilon(right.dtype()) * std::abs(want)) {
      continue;
    }
    return absl::DataLossError(absl::StrCat("a result is wrong: [", i / product_.n, ", ",
                                            i % product_.n, "] is ", got, " instead of ", want));
  }
  return reply->batch_size;
}

template <typename Result>
Result Workload::Send(const Operators<Result>& operators, int64_t n, const Tensor& b,
                      const CallOptions& call) const {
  if (product_.density) return operators.SparseMatmul(a(n), b, {}, call);
  if (IsFloat(product_.dtype)) return operators.Gemm(a(n), b, {}, call);
  return operators.Gemm(a(n), b, {.dst_dtype = ResultType(product_.dtype)}, call);
}

BlockingCall Workload::Blocking(const Client& client, Tensor b, CallOptions call) const {
  return [this, &client, b = std::move(b), call = std::move(call)](int64_t n) {
    return Check(n, Send(client, n, b, call));
  };
}

StartCall Workload::Streamed(const Client& client, Tensor b, CallOptions call) const {
  call.lend_operands = true;
  return [this, &client, b = std::move(b), call = std::move(call)](int64_t n, Done done) {
    Send(client.async(), n, b, call)
        .Then([this, n, done = std::move(done)](const absl::StatusOr<Reply>& reply) {
          done(Check(n, reply));
        });
  };
}

}  // namespace matlane::load
