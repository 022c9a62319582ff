// What the files of engines/formulas/ compute with, where a `Vec` is one number.

typedef float Real, Vec;
typedef unsigned Words;
constexpr bool kSingle = true;
constexpr int kAnyEvery = 1;

struct alignas(8) Complex {
  float re, im;
};

struct Pair {
  Complex up, down;
};

#define QLSTM_UNROLL(count) QLSTM_PRAGMA(unroll count)
#define EachLane(x, function) function(x)

QLSTM_INLINE bool Any(bool holds) { return holds; }
QLSTM_INLINE float Splat(float x) { return x; }
QLSTM_INLINE float ToReal(unsigned x) { return x; }
QLSTM_INLINE float Clamp(float x, float limit) { return x > limit ? limit : x < -limit ? -limit : x; }
QLSTM_INLINE float Truncate(float x) { return truncf(x); }
QLSTM_INLINE float Sqrt(float x) { return sqrtf(x); }
QLSTM_INLINE float Rsqrt(float x) { return rsqrtf(x); }
QLSTM_INLINE float Exp(float x) { return expf(x); }
QLSTM_INLINE float Log(float x) { return logf(x); }
QLSTM_INLINE float LogOneMinus(float p) { return log1pf(-p); }
QLSTM_INLINE float Tanh(float x) { return tanhf(x); }
QLSTM_INLINE float Arctan(float x) { return atanf(x); }
QLSTM_INLINE float CosOfTurns(float x) { return cospif(2.0f * x); }
QLSTM_INLINE void SinCos(float x, float& sin, float& cos) { sincosf(x, &sin, &cos); }
