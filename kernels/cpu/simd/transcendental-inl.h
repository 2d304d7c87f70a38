// Vector forms of the transcendental functions, for float and double. Included once per target.
//
// They are within a few units in the last place over the whole range, subnormal numbers included,
// and treat zeros, infinity and NaN as C does. A lane's result never depends on the other lanes.
// The compiler must not contract their products and sums.

#if defined(MATLANE_KERNELS_CPU_SIMD_TRANSCENDENTAL_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef MATLANE_KERNELS_CPU_SIMD_TRANSCENDENTAL_INL_H_
#undef MATLANE_KERNELS_CPU_SIMD_TRANSCENDENTAL_INL_H_
#else
#define MATLANE_KERNELS_CPU_SIMD_TRANSCENDENTAL_INL_H_
#endif

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/simd/math-inl.h"
#include "kernels/float_constants.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {

template <typename T>
using Mask = hn::Mask<Tag<T>>;

// Whether MulAdd rounds only once. Elsewhere sin, cos and pow are the C library's.
inline constexpr bool kHasFma =
    kHasAvx2 || (HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128);

// The highest power's coefficient comes first.
template <typename T, size_t kCount>
HWY_INLINE Vec<T> Polynomial(Vec<T> x, const std::array<double, kCount>& coefficients) {
  Vec<T> sum = Splat<T>(coefficients[0]);
  MATLANE_UNROLL for (size_t i = 1; i < kCount; ++i) {
    sum = hn::MulAdd(sum, x, Splat<T>(coefficients[i]));
  }
  return sum;
}

// The same by its even and its odd terms apart, which halves the chain of operations that wait for
// each other.
template <typename T, size_t kCount>
HWY_INLINE Vec<T> PolynomialInTwoChains(Vec<T> x, const std::array<double, kCount>& coefficients) {
  static_assert(kCount % 2 == 0);
  const Vec<T> square = hn::Mul(x, x);
  Vec<T> sums[] = {Splat<T>(coefficients[0]), Splat<T>(coefficients[1])};
  MATLANE_UNROLL for (size_t i = 2; i < kCount; ++i) {
    sums[i % 2] = hn::MulAdd(sums[i % 2], square, Splat<T>(coefficients[i]));
  }
  return hn::MulAdd(sums[0], x, sums[1]);
}

// These keep a NaN in x.
template <typename T>
HWY_INLINE Vec<T> AtLeast(Vec<T> x, T least) {
  return hn::IfThenElse(hn::Lt(x, Splat(least)), Splat(least), x);
}
template <typename T>
HWY_INLINE Vec<T> AtMost(Vec<T> x, T most) {
  return hn::IfThenElse(hn::Gt(x, Splat(most)), Splat(most), x);
}

template <typename T>
HWY_NOINLINE void ApplyToLanes(T (*function)(T, T), T* x, const T* b) {
  for (int64_t i = 0; i < kLanes<T>; ++i) x[i] = function(x[i], b[i]);
}

// A scalar function of each lane.
template <typename T>
HWY_INLINE Vec<T> LaneByLane(T (*function)(T, T), Vec<T> x, Vec<T> b) {
  T lanes[2][kLanes<T>];
  Store<T>(x, lanes[0]);
  Store<T>(b, lanes[1]);
  ApplyToLanes(function, lanes[0], lanes[1]);
  return Load<T>(lanes[0]);
}

// Exponentials.

// exp overflows before this.
template <typename T>
inline constexpr T kHighestExponent =
    (std::numeric_limits<T>::max_exponent + 0.25) * std::numbers::ln2;
// A result that may be subnormal is computed 2^kHeadroom times as large, and scaled last.
inline constexpr int kHeadroom = 62;
template <typename T>
inline constexpr T kUndoHeadroom = T{1} / (uint64_t{1} << kHeadroom);
// Even x * exp(x) is 0 below this.
template <typename T>
inline constexpr T kLowestExponent =
    (std::numeric_limits<T>::min_exponent - kHeadroom) * std::numbers::ln2;

// x = n ln 2 + r, with |r| <= ln(2) / 2.
template <typename T>
struct ReducedExponent {
  // `rounder` is kBiasedRounder + shift.
  HWY_INLINE ReducedExponent(Vec<T> x, Vec<T> rounder) {
    const Vec<T> biased = hn::MulAdd(x, Splat<T>(std::numbers::log2e), rounder);
    n = hn::Sub(biased, rounder);
    power = PowerOfTwo<T>(biased);
    rough = hn::NegMulAdd(n, Splat<T>(kLn2High), x);
    r = hn::NegMulAdd(n, Splat<T>(kLn2Low), rough);
  }

  Vec<T> n;
  // 2^(n + shift).
  Vec<T> power;
  // x - n * kLn2High, which is exact.
  Vec<T> rough;
  Vec<T> r;
};

// An exp of any argument is (exp(r) * power) * scale, where only the last product can round.
template <typename T>
struct WideExponent {
  HWY_INLINE explicit WideExponent(Vec<T> x)
      : reduced(AtMost<T>(AtLeast<T>(x, kLowestExponent<T>), kHighestExponent<T>),
                hn::IfThenElse(hn::Lt(x, Splat<T>(0)), Splat<T>(kBiasedRounder<T> + kHeadroom),
                               Splat<T>(kBiasedRounder<T> - 1))),
        scale(hn::IfThenElse(hn::Lt(x, Splat<T>(0)), Splat(kUndoHeadroom<T>), Splat<T>(2))) {}

  ReducedExponent<T> reduced;
  Vec<T> scale;
};

template <typename T>
HWY_INLINE Vec<T> Exp(Vec<T> x) {
  const WideExponent<T> e(x);
  return hn::Mul(hn::Mul(ExpSeries<T, 0, kExpDegree<T>>(e.reduced.r), e.reduced.power), e.scale);
}

// exp(x) - 1, for an x from -40 to kHighestExponent that is not subnormal.
template <typename T>
HWY_INLINE Vec<T> Expm1OfModerate(Vec<T> x) {
  const ReducedExponent<T> e(x, Splat<T>(kBiasedRounder<T> - 1));
  const Vec<T> rest = hn::MulAdd(hn::Mul(e.r, e.r), ExpSeries<T, 2, kExpDegree<T> + 1>(e.r), e.r);
  const Vec<T> half = hn::MulAdd(e.power, rest, hn::Sub(e.power, Splat<T>(0.5)));
  return hn::Add(half, half);
}

// Where a function that starts as x is x, to the last place.
template <typename T>
HWY_INLINE Mask<T> IsTiny(Vec<T> x) {
  return hn::Lt(hn::Abs(x), Splat<T>(0x1p-60));
}

template <typename T>
HWY_INLINE Vec<T> Expm1(Vec<T> x) {
  return hn::IfThenElse(IsTiny<T>(x), x,
                        Expm1OfModerate<T>(AtMost<T>(AtLeast<T>(x, -40), kHighestExponent<T>)));
}

template <typename T>
HWY_INLINE Vec<T> Tanh(Vec<T> x) {
  const Vec<T> size = AtMost<T>(hn::Abs(x), 20);
  const Vec<T> t = Expm1OfModerate<T>(hn::Add(size, size));
  return hn::CopySignToAbs(hn::Div(t, hn::Add(t, Splat<T>(2))), x);
}

// factor / (1 + exp(-x)).
template <typename T>
HWY_INLINE Vec<T> TimesSigmoid(Vec<T> factor, Vec<T> x) {
  const Vec<T> one = Splat<T>(1);
  const Vec<T> unit = Splat(kUndoHeadroom<T>);
  const Vec<T> falling = hn::Neg(hn::Abs(x));
  const ReducedExponent<T> e(falling, Splat<T>(kBiasedRounder<T> + kHeadroom));
  const Vec<T> raised = hn::IfThenZeroElse(hn::Lt(falling, Splat(kLowestExponent<T>)),
                                           hn::Mul(ExpSeries<T, 0, kExpDegree<T>>(e.r), e.power));
  const Mask<T> negative = hn::Lt(x, Splat<T>(0));
  const Vec<T> quotient = hn::Div(hn::Mul(factor, hn::IfThenElse(negative, raised, one)),
                                  hn::MulAdd(raised, unit, one));
  return hn::Mul(quotient, hn::IfThenElse(negative, unit, one));
}

template <typename T>
HWY_INLINE Vec<T> GeluTanh(Vec<T> x) {
  const Vec<T> slope =
      hn::MulAdd(hn::Mul(x, x), Splat<T>(kGeluTanhCubic), Splat<T>(kGeluTanhLinear));
  return TimesSigmoid<T>(x, hn::Mul(x, slope));
}

// The error function.

// The normal distribution's tail beyond |x|, or 0 if that is subnormal. It is exp(-x^2 / 2) t P(t),
// with t = 1 / (1 + 0.3 |x|) and P a least-squares fit whose relative error is below 2e-7 for
// |x| <= 14.
HWY_INLINE Vec<float> NormalTail(Vec<float> x) {
  constexpr std::array<double, 8> kFit = {0.0362229566F,  -0.159352787F, 0.209816509F,
                                          -0.0566420601F, 0.130003404F,  0.0995140033F,
                                          0.120812099F,   0.119625871F};
  const Vec<float> one = Splat(1.0F);
  const Vec<float> t = hn::Div(one, hn::MulAdd(hn::Abs(x), Splat(0.3F), one));
  // The density is 2^n exp(r). This is a Chebyshev fit of (exp(r) - 1) / r, for |r| <= ln(2) / 2.
  constexpr std::array<double, 6> kExpFit = {0.00139337307, 0.00836922029, 0.0416664642,
                                             0.166665046,   0.500000001,   1.00000001};
  const Vec<float> exponent = hn::Mul(hn::Mul(x, Splat(-0.5F)), x);
  const Vec<float> rounder = Splat(kBiasedRounder<float>);
  const Vec<float> biased = hn::MulAdd(exponent, Splat<float>(std::numbers::log2e), rounder);
  const Vec<float> n = hn::Sub(biased, rounder);
  const Vec<float> r =
      hn::NegMulAdd(n, Splat<float>(kLn2Low), hn::NegMulAdd(n, Splat<float>(kLn2High), exponent));
  const Vec<float> factor =
      hn::Mul(PolynomialInTwoChains<float>(t, kFit), hn::Mul(t, PowerOfTwo<float>(biased)));
  const Vec<float> tail =
      hn::MulAdd(PolynomialInTwoChains<float>(r, kExpFit), hn::Mul(r, factor), factor);
  return hn::IfThenZeroElse(hn::Lt(exponent, Splat(kUnderflowExponent<float>)), tail);
}

// The same with subnormal results, as exp(-x^2 / 2) t P(1 - 8 t), with t = 1 / (4 + |x|) and P a
// Chebyshev fit that is within 2e-17 for |x| <= 39.
HWY_INLINE Vec<double> NormalTail(Vec<double> x) {
  constexpr std::array<double, 23> kFit = {
      -9.6534254202285038e-10, 7.2695454790266894e-11,  1.3924023993501709e-08,
      1.457859334703646e-08,   -7.6380820534904505e-08, -1.5426320536771075e-07,
      2.6368248576407624e-07,  1.0198048518135172e-06,  -6.25132104047868e-07,
      -5.9188927317632362e-06, 7.1500559592160986e-07,  3.5144181157760973e-05,
      -1.9078665316613576e-06, -0.0002310948183193762,  0.00013334425401904912,
      0.0016308184418903596,   -0.0034796923622425332,  -0.0075401889655930593,
      0.060396574890699467,    -0.18652185795969417,    0.38713740074221886,
      -0.60789664197189175,    0.75528513041575152};
  const Vec<double> t = hn::Div(Splat(1.0), hn::Add(hn::Abs(x), Splat(4.0)));
  const Vec<double> fit = Polynomial<double>(hn::NegMulAdd(t, Splat(8.0), Splat(1.0)), kFit);
  return hn::Mul(hn::Mul(fit, t), Exp<double>(hn::Mul(hn::Mul(x, Splat(-0.5)), x)));
}

template <typename T>
HWY_INLINE Vec<T> Gelu(Vec<T> x) {
  const Vec<T> tail = NormalTail(x);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Splat<T>(0)), tail, hn::Sub(Splat<T>(1), tail)));
}

template <typename T>
HWY_INLINE Vec<T> Erf(Vec<T> x) {
  // Chebyshev fits of erf(x) / x - 1 in x^2, for |x| <= 1.
  constexpr std::array<double, 7> kFloatFit = {7.87587506e-05, -0.000801686429, 0.00518908742,
                                               -0.026854212,   0.112835947,     -0.376126267,
                                               0.128379166};
  constexpr std::array<double, 12> kDoubleFit = {
      -7.7958988270021425e-10, 1.3720064546777686e-08,  -1.6208483801871705e-07,
      1.6447424703317362e-06,  -1.4924736907419661e-05, 0.00012055294904839707,
      -0.00085483259753896918, 0.0052239776071164225,   -0.02686617064323777,
      0.11283791670945006,     -0.37612638903183543,    0.12837916709551256};
  const Vec<T> one = Splat<T>(1);
  const Vec<T> size = AtMost<T>(hn::Abs(x), 6);
  const Vec<T> square = hn::Mul(size, size);
  const Vec<T> fit =
      sizeof(T) == 4 ? Polynomial<T>(square, kFloatFit) : Polynomial<T>(square, kDoubleFit);
  const Vec<T> tail = NormalTail(hn::Mul(size, Splat<T>(std::numbers::sqrt2)));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, one), hn::MulAdd(size, fit, size),
                                          hn::NegMulAdd(tail, Splat<T>(2), one)),
                           x);
}

// Logarithms.

// x = 2^k m, with m from sqrt(1/2) to sqrt(2), for a positive and finite x.
template <typename T>
struct ReducedLogarithm {
  HWY_INLINE explicit ReducedLogarithm(Vec<T> x) {
    using Bits = hwy::MakeUnsigned<T>;
    constexpr Bits kLeast = std::bit_cast<Bits>(static_cast<T>(std::numbers::sqrt2 / 2));
    constexpr Bits kFraction = (Bits{1} << kFractionBits<T>)-1;
    const Mask<T> subnormal = hn::Lt(x, Splat(std::numeric_limits<T>::min()));
    x = hn::IfThenElse(subnormal, hn::Mul(x, Splat<T>(1 / kUndoHeadroom<T>)), x);
    const Vec<Bits> bits = hn::Add(BitsOf<T>(x), Splat<Bits>(std::bit_cast<Bits>(T{1}) - kLeast));
    const Vec<Bits> biased =
        hn::Or(hn::ShiftRight<kFractionBits<T>>(bits), BitsOf<T>(Splat(kRounder<T>)));
    k = hn::Sub(hn::BitCast(Tag<T>(), biased),
                hn::IfThenElse(subnormal, Splat<T>(kBiasedRounder<T> + kHeadroom),
                               Splat(kBiasedRounder<T>)));
    m = hn::BitCast(Tag<T>(), hn::Add(hn::And(bits, Splat(kFraction)), Splat(kLeast)));
  }

  Vec<T> k;
  Vec<T> m;
};

// `logarithm` where x is positive and finite, and elsewhere what log gives.
template <typename T>
HWY_INLINE Vec<T> WithLogsOfSpecials(Vec<T> x, Vec<T> logarithm) {
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  const Vec<T> below = hn::IfThenElse(hn::Eq(x, Splat<T>(0)), Splat(-kInfinity),
                                      Splat(std::numeric_limits<T>::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, Splat<T>(0)),
                        hn::IfThenElse(hn::Eq(x, Splat(kInfinity)), x, logarithm), below);
}

// log(x) + correction, where that is small. With f = m - 1 and s = f / (2 + f), log(m) is
// 2 atanh(s), which is arranged so that only terms well below f are rounded.
template <typename T>
HWY_INLINE Vec<T> Log(Vec<T> x, Vec<T> correction = Splat<T>(0)) {
  const ReducedLogarithm<T> reduced(x);
  const Vec<T> f = hn::Sub(reduced.m, Splat<T>(1));
  const Vec<T> s = hn::Div(f, hn::Add(f, Splat<T>(2)));
  const Vec<T> z = hn::Mul(s, s);
  const Vec<T> half_square = hn::Mul(hn::Mul(f, Splat<T>(0.5)), f);
  constexpr auto kSeries = AtanhSeries < 1, sizeof(T) == 4 ? 4 : 10 > ();
  const Vec<T> small = hn::MulAdd(s, hn::MulAdd(z, Polynomial<T>(z, kSeries), half_square),
                                  hn::MulAdd(reduced.k, Splat<T>(kLn2Low), correction));
  return WithLogsOfSpecials<T>(
      x, hn::MulAdd(reduced.k, Splat<T>(kLn2High), hn::Sub(f, hn::Sub(half_square, small))));
}

template <typename T>
HWY_INLINE Vec<T> Log1p(Vec<T> x) {
  const Vec<T> one = Splat<T>(1);
  const Vec<T> sum = hn::Add(x, one);
  const Vec<T> lost = hn::Sub(x, hn::Sub(sum, one));
  return hn::IfThenElse(hn::Eq(sum, one), x, Log<T>(sum, hn::Div(lost, sum)));
}

// Powers.

// A number in twice the precision.
template <typename T>
struct Pair {
  Vec<T> high;
  Vec<T> low;
};

// Exact if a is 0, or |a| >= |b|.
template <typename T>
HWY_INLINE Pair<T> ExactSum(Vec<T> a, Vec<T> b) {
  const Vec<T> sum = hn::Add(a, b);
  return {sum, hn::Add(hn::Sub(a, sum), b)};
}

template <typename T>
HWY_INLINE Pair<T> Times(const Pair<T>& a, Vec<T> b) {
  const Vec<T> product = hn::Mul(a.high, b);
  return {product, hn::MulAdd(a.low, b, hn::MulSub(a.high, b, product))};
}

// With ten more bits than T has, since a power's exponent multiplies its error.
template <typename T>
HWY_INLINE Pair<T> PreciseLog(Vec<T> x) {
  const Vec<T> one = Splat<T>(1);
  const ReducedLogarithm<T> reduced(x);
  const Vec<T> f = hn::Sub(reduced.m, one);
  const Pair<T> divisor = ExactSum<T>(Splat<T>(2), f);
  const Vec<T> inverse = hn::Div(one, divisor.high);
  const Vec<T> s = hn::Mul(f, inverse);
  const Vec<T> s_low =
      hn::Mul(hn::NegMulAdd(s, divisor.low, hn::NegMulAdd(s, divisor.high, f)), inverse);
  // 2 atanh(s) = 2 s + s^3 (2/3 + z P(z)), with z = s^2.
  const Vec<T> z = hn::Mul(s, s);
  const Pair<T> cube = Times<T>({z, hn::MulSub(s, s, z)}, s);
  constexpr auto kSeries = AtanhSeries < 2, sizeof(T) == 4 ? 5 : 11 > ();
  const Pair<T> series = ExactSum<T>(Splat<T>(2.0 / 3), hn::Mul(z, Polynomial<T>(z, kSeries)));
  const Pair<T> rest = Times<T>(cube, series.high);
  const Pair<T> of_m = ExactSum<T>(hn::Add(s, s), rest.high);
  const Pair<T> whole = ExactSum<T>(hn::Mul(reduced.k, Splat<T>(kLn2High)), of_m.high);
  Vec<T> low = hn::MulAdd(cube.high, hn::Add(series.low, Splat(kTwoThirdsLow<T>)), rest.low);
  low = hn::MulAdd(hn::Add(s_low, s_low), hn::MulAdd(z, hn::Add(z, one), one), low);
  low = hn::MulAdd(reduced.k, Splat<T>(kLn2Low), hn::Add(hn::Add(low, of_m.low), whole.low));
  return {WithLogsOfSpecials<T>(x, whole.high), low};
}

template <typename T>
HWY_INLINE Vec<T> Pow(Vec<T> x, Vec<T> y) {
  if constexpr (!kHasFma) {
    return LaneByLane<T>([](T base, T exponent) { return std::pow(base, exponent); }, x, y);
  } else {
    const Vec<T> one = Splat<T>(1);
    const Vec<T> size = hn::Abs(x);
    const Pair<T> exponent = Times<T>(PreciseLog<T>(size), y);
    const Vec<T> low = hn::IfThenElseZero(
        hn::Lt(hn::Abs(exponent.high), Splat(-kLowestExponent<T>)), exponent.low);
    const WideExponent<T> e(exponent.high);
    // Only the last sum rounds by much, so that a power which T holds comes out exactly.
    const Vec<T> small = hn::NegMulAdd(e.reduced.n, Splat<T>(kLn2Low), low);
    const Vec<T> r = hn::Add(e.reduced.rough, small);
    const Pair<T> lead = ExactSum<T>(one, e.reduced.rough);
    const Vec<T> rest =
        hn::MulAdd(hn::Mul(r, r), ExpSeries<T, 2, kExpDegree<T>>(r), hn::Add(small, lead.low));
    Vec<T> power = hn::Mul(hn::Mul(hn::Add(lead.high, rest), e.reduced.power), e.scale);

    const Vec<T> infinity = Splat(std::numeric_limits<T>::infinity());
    const Mask<T> whole = hn::Eq(hn::Floor(y), y);
    const Vec<T> half = hn::Mul(y, Splat<T>(0.5));
    const Mask<T> odd = hn::AndNot(hn::Eq(hn::Floor(half), half), whole);
    const Mask<T> is_one =
        hn::Or(hn::Or(hn::Eq(y, Splat<T>(0)), hn::Eq(x, one)), hn::And(hn::Eq(size, one), whole));
    power = hn::IfThenElse(is_one, one, power);
    const Mask<T> complex =
        hn::AndNot(whole, hn::And(hn::Lt(x, Splat<T>(0)), hn::Lt(size, infinity)));
    return hn::IfThenElse(complex, Splat(std::numeric_limits<T>::quiet_NaN()),
                          hn::CopySignToAbs(power, hn::IfThenElseZero(odd, x)));
  }
}

// Trigonometry.

template <typename T, bool kCos>
HWY_INLINE Vec<T> SinOrCos(Vec<T> x) {
  constexpr auto kOfLane = [](T angle, T /*unused*/) {
    return kCos ? std::cos(angle) : std::sin(angle);
  };
  if constexpr (!kHasFma) {
    return LaneByLane<T>(kOfLane, x, x);
  } else {
    // |x| = n pi + r, where n is whole for the sine, and a whole less a half for the cosine.
    const Vec<T> size = hn::Abs(x);
    const Vec<T> turns = hn::MulAdd(size, Splat<T>(std::numbers::inv_pi), Splat<T>(kCos ? 0.5 : 0));
    const Vec<T> rounded = hn::Add(turns, Splat(kRounder<T>));
    Vec<T> n = hn::Sub(rounded, Splat(kRounder<T>));
    if constexpr (kCos) n = hn::Sub(n, Splat<T>(0.5));
    Vec<T> r = size;
    MATLANE_UNROLL for (const T part : kPiInParts<T>) r = hn::NegMulAdd(n, Splat(part), r);
    const Vec<T> z = hn::Mul(r, r);
    constexpr auto kSeries = SineSeries<T>();
    const Vec<T> sine = hn::MulAdd(hn::Mul(r, z), Polynomial<T>(z, kSeries), r);
    Vec<T> sign = hn::BitCast(Tag<T>(), hn::ShiftLeft<8 * sizeof(T) - 1>(BitsOf<T>(rounded)));
    if constexpr (!kCos) sign = hn::Xor(sign, hn::Xor(x, size));
    const Vec<T> result = hn::Xor(sine, sign);
    const Mask<T> large = hn::Gt(size, Splat(kLargestReducedAngle<T>));
    if (HWY_LIKELY(hn::AllFalse(Tag<T>(), large))) return result;
    return hn::IfThenElse(large, LaneByLane<T>(kOfLane, x, x), result);
  }
}

}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
