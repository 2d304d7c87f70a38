#include "kernels/reference/reference_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/random.h"
#include "kernels/reference/dense_attention.h"
#include "kernels/reference/integer_maps.h"
#include "kernels/reference/sparse_attention.h"
#include "kernels/reference/spgemm.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

double At(const MatrixView& view, int64_t member, int64_t row, int64_t col) {
  return LoadScalar(view.data, view.dtype, view.Index(member, row, col));
}

double At(const VectorView& view, int64_t index, double if_absent) {
  return view.data == nullptr ? if_absent : LoadScalar(view.data, view.dtype, index);
}

// What arithmetic for a result of `dtype` would hold.
double InArithmetic(DType dtype, double x) {
  return dtype == DType::kFloat64 || !IsFloat(dtype) ? x : CastScalar<float>(x);
}

// An element as that arithmetic reads it. An int64 is rounded only once.
double ElementAs(DType arithmetic, const void* data, DType dtype, int64_t index) {
  return arithmetic == DType::kFloat64 ? LoadScalar(data, dtype, index)
                                       : LoadScalar<float>(data, dtype, index);
}

// read(view) gives an operand's element.
template <typename View, typename T, typename Read>
std::array<T, 3> ArgumentsOf(const Link<View>& link, T x, Read read) {
  const MapFunctionInfo& info = InfoOf(link.function);
  std::array<T, 3> arguments = {x, info.binary() ? read(link.operand) : 0,
                                info.ternary() ? read(link.third) : 0};
  std::swap(arguments[0], arguments[link.position]);
  return arguments;
}

// Each link rounds, so that a chain gives what its links would as steps of their own.
template <typename View, typename Read>
double ApplyChain(const Chain<View>& chain, DType dtype, double x, Read read) {
  for (const Link<View>& link : chain) {
    const auto [a, b, c] = ArgumentsOf(link, x, read);
    x = InArithmetic(dtype, InfoOf(link.function).exact({a, b, c, link.parameter}));
  }
  return x;
}

// The same for an element of a product.
double Finished(const Chain<MatrixView>& chain, DType dtype, double x, int64_t member, int64_t row,
                int64_t col) {
  return ApplyChain(chain, dtype, InArithmetic(dtype, x), [&](const MatrixView& operand) {
    return ElementAs(dtype, operand.data, operand.dtype, operand.Index(member, row, col));
  });
}

void SoftmaxInPlace(std::vector<double>& group) {
  double max = -std::numeric_limits<double>::infinity();
  for (double x : group) max = std::max(max, x);
  double sum = 0;
  for (double& x : group) sum += x = std::exp(x - max);
  for (double& x : group) x /= sum;
}

void LogSoftmaxInPlace(std::vector<double>& group) {
  double max = -std::numeric_limits<double>::infinity();
  for (double x : group) max = std::max(max, x);
  double sum = 0;
  for (double& x : group) sum += std::exp(x -= max);
  for (double& x : group) x -= std::log(sum);
}

// Calls visit(column, value index) for the elements in one row of a member, counting elements.
template <typename Visit>
void ForEachInRow(const Pattern& pattern, int64_t member, int64_t row, Visit visit) {
  const int64_t stacked_row = member * pattern.rows + row / pattern.block_rows;
  for (int64_t e = pattern.offsets()[stacked_row]; e < pattern.offsets()[stacked_row + 1]; ++e) {
    for (int64_t j = 0; j < pattern.block_cols; ++j) {
      visit(pattern.columns()[e] * pattern.block_cols + j,
            e * pattern.block_size() + row % pattern.block_rows * pattern.block_cols + j);
    }
  }
}

// Calls visit(element indices) for each group.
template <typename Visit>
void ForEachGroup(const Segments& segments, Visit visit) {
  std::vector<int64_t> indices;
  for (int64_t run = 0; run < segments.count; ++run) {
    for (int64_t column = 0; column < segments.width; ++column) {
      indices.clear();
      for (int64_t e = segments.Begin(run); e < segments.Begin(run + 1); ++e) {
        indices.push_back(e * segments.width + column);
      }
      visit(indices);
    }
  }
}

double GemmElement(const GemmGroup& g, int64_t p, int64_t i, int64_t j) {
  double sum = 0;
  for (int64_t l = 0; l < g.k; ++l) {
    sum += (At(g.a, p, i, l) - g.offset_a) * (At(g.b, p, l, j) - g.offset_b);
  }
  double y = g.alpha * At(g.scale, j, 1) * sum + At(g.bias, j, 0);
  if (g.beta != 0) y += g.beta * At(g.c, p, i, j);
  if (g.y.dtype == DType::kInt32) y = static_cast<int32_t>(static_cast<int64_t>(y));
  if (g.activation != Activation::kNone) y = InfoOf(FunctionOf(g.activation)).exact({y});
  return Finished(g.chain, g.y.dtype, y, p, i, j);
}

void Compute(const Gemm& gemm) {
  for (const GemmGroup& g : gemm.groups) {
    for (int64_t p = 0; p < g.count; ++p) {
      for (int64_t i = 0; i < g.m; ++i) {
        for (int64_t j = 0; j < g.n; ++j) {
          StoreScalar(g.y.data, g.y.dtype, g.y.Index(p, i, j), GemmElement(g, p, i, j));
        }
      }
    }
  }
}

bool IsTied(const Ties& ties, double product, int64_t member, int64_t row, int64_t col) {
  return InArithmetic(ties.extremes.dtype, product) == At(ties.extremes, member, row, col);
}

void Compute(const Sddmm& s) {
  const Pattern& pattern = *s.pattern;
  const bool shared = pattern.members == 1;
  for (int64_t p = 0; p < s.count; ++p) {
    for (int64_t i = 0; i < pattern.rows * pattern.block_rows; ++i) {
      ForEachInRow(pattern, shared ? 0 : p, i, [&](int64_t j, int64_t index) {
        double sum = 0;
        for (int64_t l = 0; l < s.width; ++l) {
          const double b = At(s.b, p, j, l);
          const bool counts = s.ties.use == Ties::Use::kNone ||
                              IsTied(s.ties, LoadScalar(s.c, s.a.dtype, index) * b, p, i, l);
          sum += At(s.a, p, i, l) * (counts ? b : 0);
        }
        double y = s.alpha * sum;
        if (s.beta != 0) y += s.beta * LoadScalar(s.c, s.a.dtype, index);
        StoreScalar(s.y, s.a.dtype, (shared ? p * pattern.value_count() : 0) + index, y);
      });
    }
  }
}

// Element (i, l) of member p of A b.
double SpmmElement(const Spmm& s, int64_t p, int64_t i, int64_t l) {
  double y = 0;
  int64_t terms = 0;
  ForEachInRow(*s.pattern, s.pattern->members == 1 ? 0 : p, i, [&](int64_t j, int64_t index) {
    double a =
        s.values == nullptr ? 1 : LoadScalar(s.values, s.b.dtype, p * s.values_stride + index);
    if (s.ties.use == Ties::Use::kSelect &&
        !IsTied(s.ties, a * At(s.ties.factors, p, i, l), p, j, l)) {
      a = 0;
    }
    double term = a * At(s.b, p, j, l);
    if (s.ties.use == Ties::Use::kCount) term = IsTied(s.ties, term, p, i, l) ? 1 : 0;
    if (s.reduce == Reduction::kSum || s.reduce == Reduction::kMean) {
      y += term;
    } else if (terms == 0 || std::isnan(term) ||
               (s.reduce == Reduction::kMax ? term > y : term < y)) {
      y = term;
    }
    ++terms;
  });
  return s.reduce == Reduction::kMean && terms > 0 ? y / terms : y;
}

void Compute(const Spmm& s) {
  const Pattern& pattern = *s.pattern;
  const int64_t rows = pattern.rows * pattern.block_rows;
  for (int64_t p = 0; p < s.count; ++p) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t l = 0; l < s.width; ++l) {
        double y = s.alpha * SpmmElement(s, p, i, l);
        if (s.beta != 0) y += s.beta * At(s.c, p, i, l);
        StoreScalar(s.y, s.b.dtype, (p * rows + i) * s.width + l,
                    Finished(s.chain, s.b.dtype, y, p, i, l));
      }
    }
  }
}

void Compute(const Softmax& s) {
  std::vector<double> group;
  ForEachGroup(s.segments, [&](const std::vector<int64_t>& indices) {
    group.clear();
    for (int64_t index : indices) group.push_back(LoadScalar(s.x, s.dtype, index));
    s.logarithm ? LogSoftmaxInPlace(group) : SoftmaxInPlace(group);
    for (size_t i = 0; i < group.size(); ++i) StoreScalar(s.y, s.dtype, indices[i], group[i]);
  });
}

void Compute(const SoftmaxGrad& s) {
  ForEachGroup(s.segments, [&](const std::vector<int64_t>& indices) {
    double sum = 0;
    for (int64_t i : indices) sum += LoadScalar(s.g, s.dtype, i) * LoadScalar(s.y, s.dtype, i);
    for (int64_t i : indices) {
      StoreScalar(s.dx, s.dtype, i,
                  LoadScalar(s.y, s.dtype, i) * (LoadScalar(s.g, s.dtype, i) - sum));
    }
  });
}

void Compute(const Gather& g) {
  const int64_t row_bytes = g.width * SizeOf(g.dtype);
  auto* fault = static_cast<int64_t*>(g.fault);
  if (fault != nullptr) std::fill_n(fault, 2, -1);
  for (int64_t i = 0; i < g.count; ++i) {
    int64_t row = g.indices != nullptr ? g.indices[i] : g.rows - 1 - i;
    if (fault != nullptr && (row < -g.rows || row >= g.rows)) {
      if (fault[0] < 0) std::ranges::copy(std::array{i, row}, fault);
      row = -1;
    } else if (fault != nullptr && row < 0) {
      row += g.rows;
    }
    for (int64_t o = 0; o < g.outer; ++o) {
      std::byte* to = static_cast<std::byte*>(g.y) + (o * g.count + i) * row_bytes;
      if (row < 0) {
        std::fill_n(to, row_bytes, std::byte{0});
      } else {
        std::copy_n(static_cast<const std::byte*>(g.x) + (o * g.rows + row) * row_bytes, row_bytes,
                    to);
      }
    }
  }
}

void Compute(const Map& map) {
  const int64_t size = SatProduct(std::span(map.shape).first(map.rank));
  const DType arithmetic = map.arithmetic();
  for (int64_t flat = 0; flat < size; ++flat) {
    const auto index_in = [&](const Extents& strides) {
      int64_t index = 0;
      for (int64_t axis = map.rank - 1, rest = flat; axis >= 0; rest /= map.shape[axis--]) {
        index += rest % map.shape[axis] * strides[axis];
      }
      return index;
    };
    const auto real = [&](const StridedView& x) {
      return ElementAs(arithmetic, x.data, x.dtype, index_in(x.strides));
    };
    const auto integer = [&](const StridedView& x) {
      return LoadScalar<int64_t>(x.data, x.dtype, index_in(x.strides));
    };
    const int64_t y = index_in(map.y.strides);
    if (map.chain.empty() && !IsFloat(map.a.dtype)) {
      StoreScalar(map.y.data, map.y.dtype, y, integer(map.a));
    } else if (IsFloat(arithmetic)) {
      StoreScalar(map.y.data, map.y.dtype, y, ApplyChain(map.chain, arithmetic, real(map.a), real));
    } else {
      int64_t x = integer(map.a);
      for (const Link<StridedView>& link : map.chain) {
        const auto [a, b, c] = ArgumentsOf(link, x, integer);
        x = ApplyToIntegers(link.function, a, b, c);
      }
      StoreScalar(map.y.data, map.y.dtype, y, WrappedTo(map.y.dtype, x));
    }
  }
}

void Compute(const Dropout& d) {
  const DropoutMask mask(d.seed[0], d.probability);
  const double scale = InArithmetic(d.dtype, d.scale());
  for (int64_t i = 0; i < d.count; ++i) {
    const double kept = InArithmetic(d.dtype, LoadScalar(d.x, d.dtype, i) * scale);
    StoreScalar(d.y, d.dtype, i, mask.Keeps(i) ? kept : 0);
  }
}

// Number is double or int64_t. `column` is one group, whose result starts at element `first` of y.
template <typename Number>
void ReduceGroup(const Reduce& r, const std::vector<Number>& column, int64_t first) {
  if (r.kind == Reduce::Kind::kSum) {
    if constexpr (std::is_integral_v<Number>) {
      // Unsigned, so that it wraps.
      uint64_t sum = 0;
      for (const Number number : column) sum += static_cast<uint64_t>(number);
      static_cast<uint64_t*>(r.y)[first] = sum;
    } else {
      StoreScalar(r.y, r.dtype, first,
                  r.scale * std::accumulate(column.begin(), column.end(), 0.0));
    }
    return;
  }
  const auto less = [&](Number a, Number b) {
    return a < b || (a == b && r.indices == nullptr && std::signbit(a) && !std::signbit(b));
  };
  std::vector<int64_t> order(column.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
    const Number a = column[i];
    const Number b = column[j];
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(b);
    return r.kind == Reduce::Kind::kLargest ? less(b, a) : less(a, b);
  });
  for (int64_t i = 0; i < r.k; ++i) {
    StoreScalar(r.y, r.dtype, first + i * r.inner, column[order[i]]);
    if (r.indices != nullptr) static_cast<int64_t*>(r.indices)[first + i * r.inner] = order[i];
  }
}

template <typename Number>
void ReduceAs(const Reduce& r) {
  std::vector<Number> column(r.length);
  for (int64_t o = 0; o < r.outer; ++o) {
    for (int64_t i = 0; i < r.inner; ++i) {
      for (int64_t l = 0; l < r.length; ++l) {
        column[l] = LoadScalar<Number>(r.x, r.dtype, (o * r.length + l) * r.inner + i);
      }
      ReduceGroup(r, column, o * r.k * r.inner + i);
    }
  }
}

void Compute(const Reduce& r) { IsFloat(r.dtype) ? ReduceAs<double>(r) : ReduceAs<int64_t>(r); }

void Compute(const LayerNorm& n) {
  // Holds the square of any double.
  using Wide = long double;
  for (int64_t row = 0; row < n.rows; ++row) {
    const auto x = [&](int64_t j) { return LoadScalar(n.x, n.dtype, row * n.width + j); };
    Wide sum = 0;
    for (int64_t j = 0; j < n.width; ++j) sum += x(j);
    const Wide mean = n.centered ? sum / n.width : 0;
    // What the rounding of the sum and of the mean has lost.
    Wide rest = 0;
    for (int64_t j = 0; n.centered && j < n.width; ++j) rest += x(j) - mean;
    const auto distance = [&](int64_t j) { return x(j) - mean - rest / n.width; };
    Wide squares = 0;
    for (int64_t j = 0; j < n.width; ++j) squares += distance(j) * distance(j);
    const Wide deviation = std::sqrt(squares / n.width + n.epsilon);
    for (int64_t j = 0; j < n.width; ++j) {
      const auto normalized = static_cast<double>(distance(j) / deviation);
      StoreScalar(n.y, n.dtype, row * n.width + j,
                  normalized * At({n.weight, n.dtype}, j, 1) + At({n.bias, n.dtype}, j, 0));
    }
  }
}

class ReferenceBackend final : public Backend, Stream {
 public:
  const DeviceInfo& info() const override { return info_; }
  Stream& stream(int /*index*/) override { return *this; }

 private:
  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) override {
    for (Work* work : batch) {
      for (const Step& step : work->steps) {
        if (work->cancelled()) break;
        std::visit([](const auto& primitive) { Compute(primitive); }, step);
        pause();
      }
      work->status = work->cancelled() ? absl::CancelledError("call cancelled") : absl::OkStatus();
    }
  }

  DeviceInfo info_ = {.backend = "reference",
                      .description = "plain loops in double precision",
                      .flops_per_second = 2e8};
};

}  // namespace

std::unique_ptr<Backend> NewReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace matlane::kernels
