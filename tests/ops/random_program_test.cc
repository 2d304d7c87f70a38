// Seeded random programs give the same results fused and unfused, alone and batched.

#include <algorithm>
#include <array>
#include <cmath>

#include "graph/graph_template.h"
#include "graph/passes/fuse.h"
#include "graph/passes/pack_weights.h"
#include "graph/passes/place.h"
#include "graph/program.h"
#include "kernels/reference/reference_backend.h"
#include "tensor/arrays.h"
#include "tests/ops/operator_suite.h"
#include "tests/support/test_allocator.h"

namespace matlane::graph {
namespace {

using enum DType;
using Operands = std::span<const Tensor>;
using Value = Program::Value;

// The widest makes weights that a backend may pack and stack.
constexpr int64_t kWidths[] = {6, 20, 132};
constexpr int64_t kRows[] = {1, 5, 2};
constexpr int kSteps = 14;

// Its inputs are x [rows, width], a sparse [rows, rows] graph, and the weights.
class RandomProgram {
 public:
  // An exact one has no step whose order of summation fusion may change. It may round, instead.
  RandomProgram(uint32_t seed, DType dtype, bool exact)
      : random_(seed), dtype_(dtype), exact_(exact) {
    matrices_.push_back({{.index = 0}, Width()});
    while (std::ssize(steps_) < kSteps) AddStep();
  }

  Program Build() const {
    return {constants_, steps_, {matrices_.back().value, matrices_[matrices_.size() / 2].value}};
  }

  const std::vector<Tensor>& weights() const { return weights_; }

  std::vector<Tensor> OwnInputs(int64_t rows) {
    Numbers offsets = {0};
    Numbers columns;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < rows; ++col) {
        if (col == row || random_() % 3 == 0) columns.push_back(col);
      }
      offsets.push_back(columns.size());
    }
    return {Elements({rows, matrices_[0].width}),
            Csr({rows, rows}, offsets, columns, Numbers(columns.size(), 0.375), dtype_)};
  }

 private:
  struct Matrix {
    Value value;
    int64_t width;
  };
  static constexpr Value kGraph = {.index = 1};

  int64_t Width() { return kWidths[random_() % std::size(kWidths)]; }

  DenseTensor Elements(const Shape& shape, double range = 1) {
    Numbers elements(SatProduct(shape));
    for (double& element : elements)
      element = std::uniform_real_distribution(-range, range)(random_);
    return Dense(shape, elements, dtype_);
  }

  Value Constant(Tensor tensor) {
    constants_.push_back(std::move(tensor));
    return {Value::kConstant, static_cast<int>(constants_.size()) - 1};
  }

  Value Step(std::vector<Value> operands, std::function<absl::StatusOr<Plan>(Operands)> plan) {
    steps_.push_back({"a step", std::move(operands), std::move(plan)});
    return {static_cast<int>(steps_.size()) - 1};
  }

  Value Product(const Matrix& x, int64_t width) {
    const bool trans_b = random_() % 2 == 0;
    weights_.emplace_back(
        Elements(trans_b ? Shape{width, x.width} : Shape{x.width, width}, 1 / std::sqrt(x.width)));
    const Value weight = {.index = static_cast<int>(weights_.size()) + 1};
    if (random_() % 2 == 0) {
      return Step({x.value, weight},
                  [=](Operands in) { return PlanGemm(in[0], in[1], {.trans_b = trans_b}); });
    }
    return Step({x.value, weight, Constant(Elements({width}))}, [=](Operands in) {
      return PlanGemm(in[0], in[1], {.trans_b = trans_b, .bias = in[2]});
    });
  }

  Value Binary(Value a, Value b) {
    if (random_() % 2 == 0) std::swap(a, b);
    using enum MapFunction;
    return Apply(std::array{kMultiply, kAdd, kSubtract, kMaximum}[random_() % 4], a, b);
  }

  Value Apply(MapFunction function, Value a) {
    return Step({a}, [=](Operands in) { return PlanMap(function, in[0], {.parameter = 0.5}); });
  }

  Value Apply(MapFunction function, Value a, Value b) {
    return Step({a, b}, [=](Operands in) { return PlanMap(function, in[0], {in[1]}); });
  }

  Value Where(Value condition, Value a, Value b) {
    return Step({a, b, condition}, [](Operands in) {
      return PlanMap(MapFunction::kWhere, in[0], {.b = in[1], .condition = in[2]});
    });
  }

  // Their slopes are about 1 at most, so that they magnify no error.
  Value Smooth(Value x) {
    using enum MapFunction;
    constexpr MapFunction kFunctions[] = {kTanh, kErf, kSigmoid, kSilu,     kElu,
                                          kSin,  kCos, kAbs,     kNegative, kGeluTanh};
    return Apply(kFunctions[random_() % std::size(kFunctions)], x);
  }

  // Any function, with x as any of its operands. What is large or NaN in its result is replaced.
  Value AnyMap(const Matrix& x, Value other) {
    using enum MapFunction;
    const auto& info = kernels::kMapFunctions[random_() % std::size(kernels::kMapFunctions)];
    if (info.function == kRoundToFloat16 || info.function == kRoundToBFloat16)
      return Smooth(x.value);
    const Value row = Constant(Elements({x.width}));
    const Value choices[] = {other, row, Constant(Dense({}, {2}, kInt64)),
                             Constant(Dense({}, {0.7}, kFloat64))};
    std::vector<Value> operands = {x.value, choices[random_() % 4], choices[random_() % 2]};
    operands.resize(1 + static_cast<int>(info.operands));
    std::swap(operands[0], operands[random_() % operands.size()]);
    // Its bounds do not decide a clip's dtype.
    if (info.function == kClip && operands[0].step == Value::kConstant) operands[0] = row;
    const Value y = Step(operands, [&info](Operands in) {
      if (info.function == kClip) return PlanMap(kClip, in[0], {.min = in[1], .max = in[2]});
      return PlanMap(info.function, in[0],
                     {.b = info.binary() ? std::optional(in[1]) : std::nullopt,
                      .parameter = 0.5,
                      .condition = info.ternary() ? std::optional(in[2]) : std::nullopt});
    });
    if (info.predicate()) {
      return random_() % 2 == 0 ? Where(Apply(kLogicalNot, y), other, row)
                                : Apply(kMultiply, row, y);
    }
    return info.takes_integers() ? y : Where(Apply(kLess, Apply(kAbs, y), choices[2]), y, row);
  }

  // Sums and products that wrap, and then decide between x and a row.
  Value ByIntegers(const Matrix& x) {
    using enum MapFunction;
    const DType dtype = std::array{kInt8, kInt32, kInt64}[random_() % 3];
    const Value factor = Constant(Dense({}, {0x1p62 + 0x1p30 + 0x1p10}, kInt64));
    Value y = Apply(kMultiply, x.value, Constant(Dense({}, {100}, kInt64)));
    y = Step({y}, [=](Operands in) { return PlanConvert(in[0], {.dtype = dtype}); });
    y = Apply(kMultiply, Apply(kSquare, y), random_() % 2 == 0 ? factor : y);
    return Where(Apply(kLess, y, Constant(Dense({}, {0}, kInt64))), x.value,
                 Constant(Elements({x.width})));
  }

  Value Reshaped(Value x, const Shape& shape) {
    return Step({x}, [=](Operands in) { return PlanReshape(in[0], shape); });
  }

  Value ThereAndBack(Value x, const ConvertOptions& there) {
    const ConvertOptions back = {.layout = Layout::kDense, .dtype = dtype_};
    x = Step({x}, [=](Operands in) { return PlanConvert(in[0], there); });
    return Step({x}, [=](Operands in) { return PlanConvert(in[0], back); });
  }

  // Reads a gradient that its operator transposes with a copy.
  Value ThroughTranspose(const Matrix& x) {
    const Value square =
        Step({x.value}, [](Operands in) { return PlanGemm(in[0], in[0], {.trans_b = true}); });
    const Value flipped = Step(
        {x.value, square}, [](Operands in) { return PlanGemm(in[0], in[1], {.trans_a = true}); });
    Value dy = Step({x.value, flipped, kGraph}, [](Operands in) {
      return PlanMaskedMatmulGrad(in[0], in[1], in[2], in[2], {});
    });
    dy.index = 1;
    if (random_() % 2 == 0) dy = Step({dy}, [](Operands in) { return PlanRelu(in[0], 0.5); });
    return Step({dy, square}, [](Operands in) {
      return PlanGemm(in[1], in[0], {.alpha = 0.01, .trans_b = true});
    });
  }

  void AddStep() {
    // Mostly the newest, which is what makes chains.
    Matrix x = random_() % 5 == 0 ? matrices_[random_() % matrices_.size()] : matrices_.back();
    const auto other = std::ranges::find(matrices_, x.width, &Matrix::width);
    switch (random_() % 20) {
      case 0:
      case 1:
      case 2: {
        const int64_t width = Width();
        x = {Product(x, width), width};
        break;
      }
      case 3:
        x.value = Step({x.value}, [](Operands in) { return PlanGelu(in[0]); });
        break;
      case 4:
        x.value = Step({x.value}, [slope = random_() % 2 * 0.3](Operands in) {
          return PlanRelu(in[0], slope);
        });
        break;
      case 5:
        x.value = Binary(x.value, other->value);
        break;
      case 6:
        x.value = Binary(x.value, Constant(Elements({x.width})));
        break;
      case 7:
        x.value = Binary(x.value,
                         random_() % 2 == 0 ? Constant(Dense({}, {0.7}, kFloat64)) : Product(x, 1));
        break;
      case 8:
        x.value = Binary(Reshaped(x.value, {-1, 2, x.width / 2}), Constant(Elements({2, 1})));
        x.value = Reshaped(x.value, {-1, x.width});
        break;
      case 9:
        x.value =
            Step({kGraph, x.value}, [](Operands in) { return PlanSparseMatmul(in[0], in[1], {}); });
        break;
      case 10:
        x.value =
            Step({x.value}, [](Operands in) { return PlanLayerNorm(in[0], {.epsilon = 0.1}); });
        break;
      case 11:
        // The host reads x, so the run is cut.
        x.value = ThereAndBack(x.value, {.layout = Layout::kCsr});
        break;
      case 12:
        x.value = exact_
                      ? ThereAndBack(x.value, {.dtype = random_() % 2 == 0 ? kFloat16 : kBFloat16})
                      : ThereAndBack(x.value, {.layout = Layout::kNz});
        break;
      case 13:
      case 14:
      case 15:
      case 16:
      case 17:
        x.value = exact_ ? AnyMap(x, other->value) : Smooth(x.value);
        break;
      case 18:
        x.value = exact_ ? ByIntegers(x) : Smooth(x.value);
        break;
      default:
        x.value = exact_ ? Step({x.value}, [](Operands in) { return PlanSoftmax(in[0], -1); })
                         : ThroughTranspose(x);
    }
    matrices_.push_back(x);
  }

  std::mt19937 random_;
  const DType dtype_;
  const bool exact_;
  std::vector<Matrix> matrices_;
  std::vector<Tensor> weights_;
  std::vector<Tensor> constants_;
  std::vector<Program::Step> steps_;
};

struct Way {
  bool fused = false;
  bool batched = false;
  bool reproducible = false;
};

// One random program's runs on several inputs, with its weights resident.
class Runs {
 public:
  Runs(uint32_t seed, DType dtype, bool exact, Backend& backend)
      : backend_(backend), generator_(seed, dtype, exact), program_(generator_.Build()) {
    const auto allocator = std::make_shared<kernels::TestAllocator>(backend);
    std::vector<Tensor> weights;
    for (const Tensor& weight : generator_.weights()) {
      weights.push_back(*WithBuffers(weight, [&](const DenseTensor& array) {
        return allocator->MakeResident(array.buffer());
      }));
    }
    for (const int64_t rows : kRows) {
      std::vector<Tensor>& inputs = inputs_.emplace_back(generator_.OwnInputs(rows));
      inputs.insert(inputs.end(), weights.begin(), weights.end());
    }
  }

  // All the results of all the runs.
  std::vector<Tensor> Results(Way way) {
    std::vector<ProgramRun> runs;
    runs.reserve(inputs_.size());
    for (const std::vector<Tensor>& inputs : inputs_) runs.emplace_back(program_, inputs);
    std::vector<Graph> graphs(runs.size(), {.last = false});
    while (!std::ranges::all_of(graphs, &Graph::last)) {
      std::vector<Work*> batch;
      for (size_t i = 0; i < runs.size(); ++i) {
        if (graphs[i].last) continue;
        graphs[i] = NextPart(runs[i], way);
        batch.push_back(&graphs[i].work);
        if (!way.batched) Run(std::exchange(batch, {}));
      }
      Run(batch);
    }
    std::vector<Tensor> results;
    for (const Graph& graph : graphs)
      results.insert(results.end(), graph.results.begin(), graph.results.end());
    return results;
  }

  int64_t TakeStepCount() { return std::exchange(steps_, 0); }

 private:
  Graph NextPart(ProgramRun& run, Way way) {
    const Reserve reserve = NoLimit;
    Lowering lowering(reserve);
    Graph graph = run.LowerNext(lowering).value();
    if (way.fused) Fuse(graph.work);
    Place(graph.work);
    if (way.fused && run.in_first_part() && graph.last) {
      graph = GraphTemplate::Of(graph, run.inputs(), lowering.inspected())
                  ->Instantiate(run.inputs())
                  .value();
    }
    EXPECT_OK(BindOnHost(graph, reserve));
    for (const auto* buffers : {&graph.work.scratch, &graph.work.outputs}) {
      for (const Buffer& buffer : *buffers)
        std::fill_n(buffer.data(), buffer.size(), std::byte{0xff});
    }
    graph.work.reproducible = way.reproducible;
    EXPECT_OK(PackWeights(graph.work, backend_, nullptr, [] { return absl::OkStatus(); }));
    steps_ += std::ssize(graph.work.steps);
    if (!graph.last) run.Advance(graph.results);
    return graph;
  }

  void Run(const std::vector<Work*>& batch) {
    backend_.stream(0).Run(batch, [] {});
    for (const Work* work : batch) EXPECT_OK(work->status);
  }

  Backend& backend_;
  RandomProgram generator_;
  const Program program_;
  std::vector<std::vector<Tensor>> inputs_;
  int64_t steps_ = 0;
};

TEST_P(OperatorTest, RandomReproducibleProgramsHaveTheSameBitsFusedOrBatched) {
  int64_t unfused_steps = 0;
  int64_t fused_steps = 0;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Runs runs(seed, kFloatDTypes[seed % 4], /*exact=*/true, backend());
    const std::vector<Tensor> expected = runs.Results({.reproducible = true});
    unfused_steps += runs.TakeStepCount();
    for (const bool batched : {false, true}) {
      const std::vector<Tensor> actual = runs.Results({true, batched, true});
      for (size_t i = 0; i < expected.size(); ++i)
        ASSERT_TRUE(Identical(actual[i], expected[i])) << i;
    }
    fused_steps += runs.TakeStepCount() / 2;
  }
  EXPECT_LT(fused_steps, unfused_steps * 2 / 3);
}

TEST_P(OperatorTest, RandomProgramsAgreeWithTheUnfusedReferenceEveryWay) {
  const auto reference = kernels::NewReferenceBackend();
  for (uint32_t seed = 100; seed < 116; ++seed) {
    SCOPED_TRACE(seed);
    const DType dtype = seed % 4 == 0 ? kFloat64 : kFloat32;
    const std::vector<Tensor> expected = Runs(seed, dtype, /*exact=*/false, *reference).Results({});
    Runs runs(seed, dtype, /*exact=*/false, backend());
    for (const Way way : {Way{false, false}, Way{false, true}, Way{true, false}, Way{true, true}}) {
      const std::vector<Tensor> actual = runs.Results(way);
      for (size_t i = 0; i < expected.size(); ++i) {
        const Numbers wanted = ValuesOf(expected[i]);
        double scale = 1;
        for (const double element : wanted) scale = std::max(scale, std::fabs(element));
        // 64 roundoffs, as for one inexact operator.
        const double tolerance = scale * (dtype == kFloat64 ? 0x1p-47 : 0x1p-18);
        ASSERT_THAT(ValuesOf(actual[i]),
                    testing::Pointwise(testing::DoubleNear(tolerance), wanted));
      }
    }
  }
}

}  // namespace
}  // namespace matlane::graph
