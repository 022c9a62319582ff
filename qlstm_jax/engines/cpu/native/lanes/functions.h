// Elementary functions of vectors, each good to a few units in the last place. A NaN stays a NaN.

// Adding 1.5 × 2^(the mantissa's bits) rounds to a whole number, and leaves it in the low bits.
constexpr Real kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;

// Four vectors that take each operation in turn. A long function of one vector waits on the latency
// of every step, and the processor does not look far enough ahead to fill the gaps by itself.
struct Four {
  Vec a, b, c, d;
};

#define QLSTM_OPERATOR(op)                                                   \
  QLSTM_INLINE Four operator op(const Four& x, const Four& y) {              \
    return {x.a op y.a, x.b op y.b, x.c op y.c, x.d op y.d};                 \
  }                                                                          \
  QLSTM_INLINE Four operator op(const Four& x, Real y) {                     \
    return {x.a op y, x.b op y, x.c op y, x.d op y};                         \
  }
QLSTM_OPERATOR(+)
QLSTM_OPERATOR(-)
QLSTM_OPERATOR(*)
QLSTM_OPERATOR(/)
#undef QLSTM_OPERATOR
QLSTM_INLINE Four operator/(Real x, const Four& y) { return {x / y.a, x / y.b, x / y.c, x / y.d}; }

// c[0] + c[1] u + c[2] u² + ...
template <typename V, int N>
QLSTM_INLINE V Horner(V u, const double (&c)[N]) {
  V sum = u * Real(c[N - 1]) + Real(c[N - 2]);
#pragma GCC unroll 32
  for (int k = N - 3; k >= 0; --k) sum = sum * u + Real(c[k]);
  return sum;
}

// x within ±limit. The comparisons are false for a NaN, which therefore passes through.
QLSTM_INLINE Vec Clamp(Vec x, Real limit) {
  Vec high = Splat(limit), low = Splat(-limit);
#if defined(__x86_64__) && !defined(__clang__)
  // GCC selects with one instruction, not two, only if it cannot see that the bounds are constant.
  asm("" : "+v"(high), "+v"(low));
#endif
  x = high < x ? high : x;
  return low > x ? low : x;
}

QLSTM_INLINE Four Clamp(const Four& x, Real limit) {
  return {Clamp(x.a, limit), Clamp(x.b, limit), Clamp(x.c, limit), Clamp(x.d, limit)};
}

// The number whose exponent is the low bits of x.
QLSTM_INLINE Vec Raised(Vec x) { return (Vec)((Unsigned)x << (kSingle ? 23 : 52)); }
QLSTM_INLINE Four Raised(const Four& x) { return {Raised(x.a), Raised(x.b), Raised(x.c), Raised(x.d)}; }

QLSTM_INLINE Vec Sqrt(Vec x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

QLSTM_INLINE Vec Rsqrt(Vec x) { return 1 / Sqrt(x); }
QLSTM_INLINE Vec Truncate(Vec x) { return __builtin_convertvector(__builtin_convertvector(x, Bits), Vec); }
QLSTM_INLINE Vec ToReal(const Words& x) { return __builtin_convertvector(__builtin_convertvector(x, Bits), Vec); }

// One of these functions of the C library, lane by lane.
using std::acos, std::asin, std::exp, std::log;
QLSTM_INLINE Vec EachLane(Vec x, Real (*function)(Real)) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane]);
  return x;
}

// In float32, tanh x by a minimax rational fit on [-9, 9] with relative error 2e-8 before rounding.
// Beyond that range tanh is ±1.
template <typename V>
QLSTM_INLINE V RationalTanh(V x) {
  x = Clamp(x, 9);
  const V u = x * x;
  const V p = Horner(u, {1.0, 1.338398038e-01, 3.498996202e-03, 2.066126468e-05, 1.341982495e-08});
  const V q = Horner(u, {1.0, 4.671730186e-01, 2.589020685e-02, 3.291038580e-04, 7.804730595e-07});
  return x * (p / q);
}

// exp(D x) = power (even + odd) / (even - odd) for D x within ±kLimit. With
// D x = n ln 2 + r, the power is 2ⁿ and the quotient is Padé's of degree 5 for exp r, whose
// relative error is below 1e-15.
template <int D, int kLimit = 40, typename V>
QLSTM_INLINE void Exponential(V x, V& power, V& even, V& odd) {
  constexpr Real kBiased = kRounder + (kSingle ? 127 : 1023), kLn2 = 0.6931471805599453;
  constexpr double d2 = D * D;
  x = Clamp(x, kLimit / D);
  const V shifted = x * (D / kLn2) + kBiased, r = (shifted - kBiased) * (-kLn2 / D) + x, u = r * r;
  power = Raised(shifted);
  even = Horner(u, {1.0, d2 / 9, d2 * d2 / 1008});
  odd = r * Horner(u, {D / 2.0, D * d2 / 72, D * d2 * d2 / 30240});
}

QLSTM_INLINE Vec Exp(Vec x) {
  Vec power, even, odd;
  Exponential<1>(x, power, even, odd);
  return power * (even + odd) / (even - odd);
}

// log((1 + s) / (1 - s)), by its series, for s within ±1/3.
QLSTM_INLINE Vec LogRatio(Vec s) {
  const Vec u = s * s;
  Vec sum = {};
#pragma GCC unroll 16
  for (int k = kSingle ? 6 : 15; k >= 0; --k) sum = sum * u + Real(2) / (2 * k + 1);
  return s * sum;
}

// log(1 - p), for p from 0 to 1/2.
QLSTM_INLINE Vec LogOneMinus(Vec p) { return LogRatio(p / (p - 2)); }

// The logarithm of a normal, positive number, written as 2ⁿ m with m from 1/2 to 1.
QLSTM_INLINE Vec Log(Vec x) {
  constexpr int kMantissa = kSingle ? 23 : 52;
  const Bits n = ((Bits)x - (Bits)Splat(0.5)) >> kMantissa;
  const Vec m = (Vec)((Unsigned)x - ((Unsigned)n << kMantissa));
  return __builtin_convertvector(n, Vec) * Real(0.6931471805599453) + LogRatio((m - 1) / (m + 1));
}

template <typename V>
QLSTM_INLINE V Tanh(V x) {
  if constexpr (kSingle) return RationalTanh(x);
  V power, even, odd;
  Exponential<2>(x, power, even, odd);
  const V less = power - 1, more = power + 1;
  return (less * even + more * odd) / (more * even + less * odd);
}

// It keeps its digits where it is small. In float32, exp(-x) is 2ⁿ times a minimax fit of 2ʳ for r
// within ±1/2, whose relative error is 1e-7.
template <typename V>
QLSTM_INLINE V Sigmoid(V x) {
  if constexpr (kSingle) {
    constexpr Real kBiased = kRounder + 127, kScale = -1.4426950408889634;
    x = Clamp(x, 88);
    const V shifted = x * kScale + kBiased, r = x * kScale - (shifted - kBiased);
    const V fraction = Horner(r, {1.0, 6.931469776e-01, 2.402224209e-01, 5.550733724e-02,
                                  9.671512643e-03, 1.326473333e-03});
    return Real(1) / (fraction * Raised(shifted) + 1);
  }
  V power, even, odd;
  Exponential<1, 700>(x, power, even, odd);
  const V above = power * (even + odd);
  return above / (above + (even - odd));
}

// Replaces the sines and cosines of angles beyond ±limit by the C library's.
__attribute__((noinline)) inline void MendHuge(const Vec& x, Real limit, Vec& sin, Vec& cos) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (std::fabs(Lane(x, lane)) > limit) {
      Lane(sin, lane) = std::sin(Lane(x, lane));
      Lane(cos, lane) = std::cos(Lane(x, lane));
    }
  }
}

// Writes x = n π/2 + r with |r| <= π/4, and evaluates polynomials in r: least-squares ones in
// float32, and Taylor's in float64.
QLSTM_INLINE void SinCos(Vec x, Vec& sin, Vec& cos) {
  const Vec shifted = x * Real(0.6366197723675814) + kRounder;
  const Bits quadrant = (Bits)shifted;
  const Vec n = shifted - kRounder;
  // π/2 in three parts, the first two so short that their products with n are exact.
  constexpr Real kHigh = kSingle ? 1.5703125 : 0x1.921fb544p0;
  constexpr Real kMiddle = kSingle ? 4.837512969970703e-04 : 0x1.0b4611ap-34;
  constexpr Real kLow = kSingle ? 7.549790126e-08 : 0x1.898cc51701b84p-64;
  const Vec r = ((x - n * kHigh) - n * kMiddle) - n * kLow, u = r * r;
  Vec s, c;
  if constexpr (kSingle) {
    s = Horner(u, {-1.666664989e-01, 8.331932995e-03, -1.948970567e-04});
    c = Horner(u, {1.0, -0.5, 4.166664557e-02, -1.388730321e-03, 2.443095259e-05});
  } else {
    s = Horner(u, {-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880, -1.0 / 39916800,
                   1.0 / 6227020800, -1.0 / 1307674368000});
    c = Horner(u, {1.0, -0.5, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800, 1.0 / 479001600,
                   -1.0 / 87178291200, 1.0 / 20922789888000});
  }
  s = s * u * r + r;
  const Vec sin_size = (quadrant & 1) != 0 ? c : s, cos_size = (quadrant & 1) != 0 ? s : c;
  sin = (quadrant & 2) != 0 ? -sin_size : sin_size;
  cos = ((quadrant + 1) & 2) != 0 ? -cos_size : cos_size;

  // The reduction loses accuracy for huge angles.
  constexpr Real kLargest = kSingle ? 4096 : 1 << 20;
  if (__builtin_expect(Any(x * x > kLargest * kLargest), 0)) {
    Vec angles = x, sines = sin, cosines = cos;  // so that the others stay in registers
    MendHuge(angles, kLargest, sines, cosines);
    sin = sines;
    cos = cosines;
  }
}

QLSTM_INLINE Vec Wave(Vec x, bool sine) {
  Vec sin, cos;
  SinCos(x, sin, cos);
  return sine ? sin : cos;
}

QLSTM_INLINE Vec CosOfTurns(Vec x) { return Wave(x * Real(6.283185307179586), false); }

// Takes 0, π/4 or π/2 off the angle, and sums Gregory's series for the rest, which is within ±π/8.
QLSTM_INLINE Vec Arctan(Vec x) {
  const Vec size = x < 0 ? -x : x, one = Splat(1);
  const Bits middle = size > Real(0.41421356237309503), high = size > Real(2.414213562373095);
  const Vec r = (high ? -one : middle ? size - 1 : size) / (high ? size : middle ? size + 1 : one);
  const Vec taken = high ? Splat(1.5707963267948966) : middle ? Splat(0.7853981633974483) : Vec{};
  const Vec u = r * r, w = u * u;
  Vec plus = {}, minus = {};
#pragma GCC unroll 16
  for (int k = kSingle ? 3 : 9; k >= 0; --k) {
    plus = plus * w + Real(1) / (4 * k + 1);
    minus = minus * w + Real(1) / (4 * k + 3);
  }
  const Vec angle = taken + r * (plus - u * minus);
  return x < 0 ? -angle : angle;
}
