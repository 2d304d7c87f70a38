// The map functions over their whole range, chains of any dtypes, and dropout.

#include <array>
#include <cmath>
#include <iomanip>
#include <limits>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/reference/reference_backend.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;
using enum MapFunction;

template <typename T>
std::vector<T> EdgeCases() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return {0,
            1,
            2,
            static_cast<T>(-1),
            Limits::min(),
            Limits::min() + 1,
            Limits::max(),
            Limits::max() - 1};
  } else {
    std::vector<T> cases = {Limits::quiet_NaN()};
    for (const T x : {T{0}, T{0.5}, T{1}, T{2}, T{3}, Limits::denorm_min(), Limits::min(),
                      Limits::max(), Limits::infinity()}) {
      cases.insert(cases.end(), {x, -x});
    }
    return cases;
  }
}

template <typename T>
using Arguments = std::array<std::vector<T>, 3>;

// Every combination of edge cases for the function's operands. A third one takes five of them.
template <typename T>
Arguments<T> EdgeArguments(const MapFunctionInfo& info) {
  const std::vector<T> cases = EdgeCases<T>();
  Arguments<T> arguments;
  for (const T x : cases) {
    for (const T b : std::span(cases).first(info.binary() ? cases.size() : 1)) {
      for (const T c : std::span(cases).first(info.ternary() ? 5 : 1)) {
        arguments[0].push_back(x);
        arguments[1].push_back(b);
        arguments[2].push_back(c);
      }
    }
  }
  return arguments;
}

// Adds numbers of every size, those where exp overflows and underflows, and those next to 1 and to
// multiples of pi / 2. The second operands bring powers of them to every size.
template <typename T>
void AddRandomArguments(Arguments<T>& arguments) {
  using Limits = std::numeric_limits<T>;
  constexpr double kLowest = Limits::min_exponent - Limits::digits;
  std::mt19937_64 random(1);
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  for (int i = 0; i < 100; ++i) {
    for (const double size : {std::exp2(uniform(kLowest, Limits::max_exponent)), uniform(0, 7),
                              std::exp2(uniform(-30, 35)), uniform(0, -kLowest * 0.71),
                              uniform(Limits::max_exponent * 0.68, -kLowest * 0.71),
                              1 + uniform(-1, 1) * std::exp2(uniform(-Limits::digits, 0)),
                              std::round(std::exp2(uniform(0, 33))) * std::numbers::pi / 2}) {
      const bool negative = random() % 2 == 0;
      const double exponent = uniform(kLowest, Limits::max_exponent) / std::log2(size);
      arguments[0].push_back(negative ? -size : size);
      arguments[1].push_back(negative ? std::round(exponent) : exponent);
      arguments[2].push_back(uniform(-1, 1));
    }
  }
}

template <typename T>
Trial TrialOn(const MapFunctionInfo& info, const Arguments<T>& arguments) {
  constexpr DType kDType = kDTypeOf<T>;
  const int64_t size = std::ssize(arguments[0]);
  Trial trial(absl::StrCat(info.name, " of ", DTypeName(kDType)), 0);
  const auto view = [&](int i) {
    if (i > static_cast<int>(info.operands)) return StridedView();
    return StridedView{trial.Input(Buffer::Adopt(std::vector(arguments[i]))), kDType, {1}};
  };
  trial.work().steps.emplace_back(Map{.shape = {size},
                                      .a = view(0),
                                      .chain = {{info.function, 0.75, view(1), view(2)}},
                                      .y = {trial.Output(kDType, size, {}), kDType, {1}}});
  return trial;
}

template <typename T>
std::vector<T> ResultOn(Backend& backend, Trial& trial) {
  trial.Poison();
  EXPECT_OK(RunAlone(backend, trial.work()));
  const std::span<const T> result = trial.work().outputs[0].as<const T>();
  return {result.begin(), result.end()};
}

// How far a result may be from the reference's.
template <typename T>
double AllowedError(const MapFunctionInfo& info, double x, T expected) {
  using Limits = std::numeric_limits<T>;
  const T size = std::fabs(expected);
  const double last_place = size - std::nextafter(size, -Limits::infinity());
  if (info.function == kRsqrt) return 2 * last_place;
  if (!info.transcendental()) return 0;
  // GELU's negative tail is so steep that the last place of x alone moves it by this many.
  double steepness = 0;
  if (x < 0 && x > -40 && info.function == kGelu) steepness = x * x;
  if (x < 0 && x > -40 && info.function == kGeluTanh) steepness = -1.6 * x - 0.22 * x * x * x;
  // Its erf form may lose a tail that is subnormal.
  const double flushed = info.function == kGelu && x < 0 ? std::min(-x, 40.0) * Limits::min() : 0;
  return ((info.function == kGelu ? 8 : 5) + 2 * steepness) * last_place + flushed;
}

template <typename T>
void CheckWholeRange(Backend& backend) {
  const auto reference = NewReferenceBackend();
  for (const MapFunctionInfo& info : kMapFunctions) {
    // Only chains in float32 round to the half types.
    const bool rounds = info.function == kRoundToFloat16 || info.function == kRoundToBFloat16;
    if (rounds && sizeof(T) == 8) continue;
    Arguments<T> arguments = EdgeArguments<T>(info);
    AddRandomArguments(arguments);
    Trial trial = TrialOn(info, arguments);
    const std::vector<T> expected = ResultOn<T>(*reference, trial);
    const std::vector<T> actual = ResultOn<T>(backend, trial);
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::isnan(expected[i]) && std::isnan(actual[i])) continue;
      const double error = actual[i] == expected[i] ? 0 : std::fabs(actual[i] - expected[i]);
      if (std::signbit(actual[i]) == std::signbit(expected[i]) && std::isfinite(error) &&
          (error == 0 || error <= AllowedError(info, arguments[0][i], expected[i]))) {
        continue;
      }
      ADD_FAILURE() << std::setprecision(17) << trial.name() << " at " << arguments[0][i] << ", "
                    << arguments[1][i] << ", " << arguments[2][i] << " is " << actual[i]
                    << ", but the reference gives " << expected[i];
      break;
    }
  }
}

TEST_P(BackendTest, MapFunctionsAreAccurateOverTheWholeRange) {
  CheckWholeRange<float>(backend());
  CheckWholeRange<double>(backend());
}

template <typename T>
void CheckIntegers(Backend& backend) {
  std::vector<Trial> trials;
  for (const MapFunctionInfo& info : kMapFunctions) {
    if (info.takes_integers()) trials.push_back(TrialOn(info, EdgeArguments<T>(info)));
  }
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

TEST_P(BackendTest, IntegerMapsAreExactAndWrap) {
  CheckIntegers<int64_t>(backend());
  CheckIntegers<int32_t>(backend());
  CheckIntegers<int8_t>(backend());
  CheckIntegers<uint8_t>(backend());
}

TEST_P(BackendTest, ChainsReadAndWriteAnyDTypes) {
  std::vector<MapSample> samples;
  for (const DType dtype : kAllDTypes) {
    for (const DType other : kAllDTypes) {
      const int turn = static_cast<int>(samples.size() / 3);
      const bool real = IsFloat(dtype) || IsFloat(other);
      MapSample sample = {.shape = {2, 19},
                          .dtype = dtype,
                          .operands = other,
                          .position = turn % 3,
                          .transposed_a = turn % 5 == 0,
                          .transposed_y = turn % 7 == 0,
                          .specials = true};
      if (turn % 4 < 2) sample.broadcast_axis = turn % 4;
      for (const auto& chain :
           std::vector<std::vector<MapFunction>>{{kLess}, {kWhere, kLogicalXor}}) {
        sample.chain = chain;
        sample.y = kBool;
        samples.push_back(sample);
      }
      sample.chain = {kSubtract, kClip};
      sample.y = real && !IsFloat(dtype) ? other : dtype;
      samples.push_back(sample);
    }
  }
  std::vector<Trial> trials = TrialsOf(MapTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

// Ends a product's chain with links that take it as their second and third arguments.
void AddLinksOfAnyOrder(Trial& trial, Chain<MatrixView>& chain, DType dtype, int64_t rows,
                        int64_t cols) {
  const MatrixView row = {trial.Input(dtype, cols), dtype, 0};
  const MatrixView column = {trial.Input(dtype, rows), dtype, 1, 0};
  const MatrixView mask = {trial.Input(kBool, rows * cols), kBool, 1, rows};
  chain.insert(chain.end(), {{kSubtract, 0, row, {}, 1},
                             {kWhere, 0, column, mask, 1},
                             {kClip, 0, column, row, 2},
                             {kSin}});
}

TEST_P(BackendTest, ProductsApplyAnyFunctionInAnyOrder) {
  std::vector<Trial> trials;
  for (const DType dtype : {kFloat64, kFloat32, kFloat16}) {
    for (const auto& [m, n] : {std::pair(10, 19), std::pair(2, 530)}) {
      Trial& trial = trials.emplace_back(
          GemmTrial({.m = m, .n = n, .k = 8, .a = dtype, .bias = m == 2, .chain = true}, m));
      AddLinksOfAnyOrder(trial, std::get<Gemm>(trial.work().steps[0]).groups[0].chain, dtype, m, n);
    }
    Trial& trial = trials.emplace_back(
        SpmmTrial({.pattern = {7, 9}, .width = 5, .dtype = dtype, .chain = true}, 0));
    AddLinksOfAnyOrder(trial, std::get<Spmm>(trial.work().steps[0]).chain, dtype, 7, 5);
  }
  EXPECT_OK(RunTrials(backend().stream(0), trials));
  AsIfLarge library(backend().stream(0));
  EXPECT_OK(RunTrials(library, trials));
}

TEST_P(BackendTest, EveryRouteOfGemmHasEveryActivation) {
  std::vector<GemmSample> samples;
  for (const Activation activation : {Activation::kSilu, Activation::kGeluTanh}) {
    for (const DType dtype : {kFloat64, kFloat32, kBFloat16}) {
      samples.push_back(
          {.m = 9, .n = 16, .k = 8, .a = dtype, .activation = activation, .specials = true});
      samples.push_back({.m = 2,
                         .n = 7,
                         .k = 40,
                         .a = dtype,
                         .bias = true,
                         .activation = activation,
                         .chain = true});
    }
    samples.push_back({.m = 3,
                       .n = 5,
                       .k = 4,
                       .a = kInt8,
                       .y = kFloat32,
                       .alpha = 1e-4,
                       .activation = activation});
  }
  std::vector<Trial> trials = TrialsOf(GemmTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
  AsIfLarge library(backend().stream(0));
  EXPECT_OK(RunTrials(library, trials));
}

TEST_P(BackendTest, DropoutHasTheReferencesBits) {
  std::vector<DropoutSample> samples = {{.count = 9001}};
  for (const DType dtype : {kFloat64, kFloat32, kFloat16, kBFloat16}) {
    for (const double probability : {0.0, 0.1, 0.9, 1.0}) {
      samples.push_back(
          {.count = 131, .dtype = dtype, .probability = probability, .specials = true});
    }
    samples.push_back({.count = 1, .dtype = dtype});
    samples.push_back({.count = 64, .dtype = dtype, .skip = 1});
  }
  std::vector<Trial> trials = TrialsOf(DropoutTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

}  // namespace
}  // namespace matlane::kernels
