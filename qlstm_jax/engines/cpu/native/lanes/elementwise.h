// A step's elementwise instructions, each on a run of vectors. The result may replace an operand.

// The rarer functions are the C library's.
__attribute__((noinline)) inline void ByLanes(int64_t count, Vec* out, const Vec* a, const Vec* b,
                                              Real (*function)(Real, Real)) {
  for (int64_t k = 0; k < count * kLanes; ++k) Reals(out)[k] = function(Reals(a)[k], Reals(b)[k]);
}

template <int kOp, typename V>
QLSTM_INLINE V Activate(V x) {
  if constexpr (kOp == step::kTanh) return Tanh(x);
  if constexpr (kOp == step::kLogistic) return Sigmoid(x);
  return x;
}

template <int kOp>
__attribute__((noinline)) void ActivateEach(int64_t count, Vec* out, const Vec* a) {
  for (; count >= 4; count -= 4, out += 4, a += 4) {
    const Four y = Activate<kOp>(Four{a[0], a[1], a[2], a[3]});
    out[0] = y.a, out[1] = y.b, out[2] = y.c, out[3] = y.d;
  }
  while (count--) *out++ = Activate<kOp>(*a++);
}

#define QLSTM_EACH(op, ...)                                                      \
  case step::op:                                                                 \
    QLSTM_UNROLL(4) for (int64_t k = 0; k < count; ++k) {                        \
      [[maybe_unused]] const Vec a = as[k], b = bs[k], c = cs[k];                \
      out[k] = __VA_ARGS__;                                                      \
    }                                                                            \
    return;
#define QLSTM_LIBRARY(op, ...) \
  case step::op: return ByLanes(count, out, as, bs, [](Real a, Real b) -> Real { return __VA_ARGS__; });

// Exp holds within ±40.
QLSTM_INLINE Vec AnyExp(Vec x) {
  if (!Any(x * x > 1600)) return Exp(x);
  Vec y;
  ByLanes(1, &y, &x, &x, [](Real a, Real) -> Real { return std::exp(a); });
  return y;
}

inline void Elementwise(int op, int64_t count, Vec* out, const Vec* as, const Vec* bs, const Vec* cs) {
  const Vec zero = {}, one = Splat(1);
  switch (op) {
    case step::kTanh: return ActivateEach<step::kTanh>(count, out, as);
    case step::kLogistic: return ActivateEach<step::kLogistic>(count, out, as);
    QLSTM_EACH(kCopy, a)
    QLSTM_EACH(kNeg, -a)
    QLSTM_EACH(kAbs, a < 0 ? -a : a)
    QLSTM_EACH(kSign, a > 0 ? one : a < 0 ? -one : a)
    QLSTM_EACH(kSqrt, Sqrt(a))
    QLSTM_EACH(kRsqrt, Rsqrt(a))
    QLSTM_EACH(kExp, AnyExp(a))
    QLSTM_EACH(kSin, Wave(a, true))
    QLSTM_EACH(kCos, Wave(a, false))
    QLSTM_EACH(kAtan, Arctan(a))
    QLSTM_EACH(kAdd, a + b)
    QLSTM_EACH(kSub, a - b)
    QLSTM_EACH(kMul, a * b)
    QLSTM_EACH(kDiv, a / b)
    QLSTM_EACH(kMax, ((a > b) | (a != a)) ? a : b)
    QLSTM_EACH(kMin, ((a < b) | (a != a)) ? a : b)
    QLSTM_EACH(kLt, a < b ? one : zero)
    QLSTM_EACH(kLe, a <= b ? one : zero)
    QLSTM_EACH(kEq, a == b ? one : zero)
    QLSTM_EACH(kNe, a != b ? one : zero)
    QLSTM_EACH(kTanhSlope, a * (1 - b * b))
    QLSTM_EACH(kLogisticSlope, a * (b - b * b))
    QLSTM_EACH(kSelect, a != 0 ? c : b)
    QLSTM_EACH(kMulAdd, a * b + c)
    QLSTM_EACH(kMulTanhSlope, a * b * (1 - c * c))
    QLSTM_EACH(kMulLogisticSlope, a * b * (c - c * c))
    QLSTM_LIBRARY(kFloor, std::floor(a))
    QLSTM_LIBRARY(kExpm1, std::expm1(a))
    QLSTM_LIBRARY(kLog, std::log(a))
    QLSTM_LIBRARY(kLog1p, std::log1p(a))
    QLSTM_LIBRARY(kTan, std::tan(a))
    QLSTM_LIBRARY(kAsin, std::asin(a))
    QLSTM_LIBRARY(kAcos, std::acos(a))
    QLSTM_LIBRARY(kErf, std::erf(a))
    QLSTM_LIBRARY(kErfc, std::erfc(a))
    QLSTM_LIBRARY(kPow, std::pow(a, b))
  }
}

#undef QLSTM_EACH
#undef QLSTM_LIBRARY
