// The arithmetic of a program of gates, which cpu/native/program.h describes: from parameters and
// inputs to single-qubit gates, and back. The gradient of a complex z is ∂/∂Re z + i ∂/∂Im z.

// The block's shared memory, whose size is given at the launch.
#if defined(__CUDA_ARCH__)
extern __shared__ __align__(16) float shared_floats[];
#endif

struct alignas(8) Complex {
  float re, im;
};

QLSTM_INLINE Complex AddProduct(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

// The gate [[α, -β*], [β, α*]] as its first column, or the two amplitudes that it acts on.
struct Pair {
  Complex up, down;
};

QLSTM_INLINE Pair PairAt(const float* at) { return {{at[0], at[1]}, {at[2], at[3]}}; }
QLSTM_INLINE Pair Inverse(const Pair& u) { return {{u.up.re, -u.up.im}, {-u.down.re, -u.down.im}}; }

QLSTM_INLINE Pair Times(const Pair& u, const Pair& v) {
  const Complex corner = {-u.down.re, u.down.im}, last = {u.up.re, -u.up.im};
  return {AddProduct(AddProduct({}, u.up, v.up), corner, v.down),
          AddProduct(AddProduct({}, u.down, v.up), last, v.down)};
}

QLSTM_INLINE void AddTo(float* at, const Pair& v) {
  at[0] += v.up.re, at[1] += v.up.im, at[2] += v.down.re, at[3] += v.down.im;
}

enum Operation {
  kCopy, kAdd, kSub, kMul, kDiv, kMax, kMin, kNeg, kAbs, kSqrt, kSin, kCos, kAtan, kHyperbolic,
  kExp, kLog, kAsin, kAcos, kLogistic, kRotation, kCompose,
  kApplied,  // on the way back alone: gate a was the out-th to act on the state
};
constexpr int kAboutY = 2;

struct Instruction {
  int operation, axis, a, b, out;
};

struct Sloped {
  float value, by_a, by_b;
};

// `Used` has a bit for each operation in the program, so that the others cost no code. At a kink,
// the slopes are those that JAX takes.
template <unsigned Used>
QLSTM_INLINE Sloped Function(int operation, float a, float b) {
#define IS(wanted) ((Used >> wanted & 1) && operation == wanted)
  if (IS(kAdd)) return {a + b, 1.0f, 1.0f};
  if (IS(kSub)) return {a - b, 1.0f, -1.0f};
  if (IS(kMul)) return {a * b, b, a};
  if (IS(kDiv)) return {a / b, 1.0f / b, -(a / b) / b};
  if (IS(kMax) || IS(kMin)) {
    const bool first = (operation == kMax ? a > b : a < b) || a != a;
    const float share = a == b ? 0.5f : float(first);
    return {first ? a : b, share, 1.0f - share};
  }
  if (IS(kNeg)) return {-a, -1.0f};
  if (IS(kAbs)) return {fabsf(a), a < 0.0f ? -1.0f : 1.0f};
  if (IS(kSqrt)) return {sqrtf(a), 0.5f / sqrtf(a)};
  if (IS(kSin)) return {sinf(a), cosf(a)};
  if (IS(kCos)) return {cosf(a), -sinf(a)};
  if (IS(kAtan)) return {atanf(a), 1.0f / (1.0f + a * a)};
  if (IS(kHyperbolic)) return {tanhf(a), 1.0f - tanhf(a) * tanhf(a)};
  if (IS(kExp)) return {expf(a), expf(a)};
  if (IS(kLog)) return {logf(a), 1.0f / a};
  if (IS(kAsin)) return {asinf(a), rsqrtf((1.0f - a) * (1.0f + a))};
  if (IS(kAcos)) return {acosf(a), -rsqrtf((1.0f - a) * (1.0f + a))};
  if (IS(kLogistic)) {
    const float value = 1.0f / (1.0f + expf(-a));
    return {value, value * (1.0f - value)};
  }
  return {a, 1.0f};
#undef IS
}

template <unsigned Used>
QLSTM_INLINE void Execute(const Instruction& i, float* values) {
  float* const out = values + i.out;
  if (i.operation == kRotation) {
    float sine, cosine;
    sincosf(0.5f * values[i.a], &sine, &cosine);
    out[0] = cosine, out[1] = out[2] = out[3] = 0.0f;
    out[i.axis] = i.axis == kAboutY ? sine : -sine;
  } else if (i.operation == kCompose) {
    const Pair both = Times(PairAt(values + i.a), PairAt(values + i.b));
    out[0] = both.up.re, out[1] = both.up.im, out[2] = both.down.re, out[3] = both.down.im;
  } else {
    *out = Function<Used>(i.operation, values[i.a], values[i.b]).value;
  }
}

// Many instructions share a constant, so its gradient is not summed: `moves` is false for it.
template <unsigned Used, typename Moves>
QLSTM_INLINE void ExecuteBack(const Instruction& i, const float* values, float* gradients,
                              Moves moves) {
  const float *const out = values + i.out, *const dout = gradients + i.out;
  if (i.operation == kRotation) {
    const float half = i.axis == kAboutY ? 0.5f : -0.5f;
    if (moves(i.a)) gradients[i.a] += half * (out[0] * dout[i.axis] - out[i.axis] * dout[0]);
  } else if (i.operation == kCompose) {
    if (moves(i.a)) AddTo(gradients + i.a, Times(PairAt(dout), Inverse(PairAt(values + i.b))));
    if (moves(i.b)) AddTo(gradients + i.b, Times(Inverse(PairAt(values + i.a)), PairAt(dout)));
  } else {
    const Sloped slopes = Function<Used>(i.operation, values[i.a], values[i.b]);
    if (moves(i.a)) gradients[i.a] += slopes.by_a * *dout;
    if (i.operation >= kAdd && i.operation <= kMin && moves(i.b)) gradients[i.b] += slopes.by_b * *dout;
  }
}

// One sweep through the state: up to three gates that commute, or with none a constant matrix.
// Each of its `items` is the amplitudes that these mix. tables.py lays out the words.
struct Sweep {
  int gates, items;
  int places;      // the words that give each item's first place
  int grows;       // whether only that place has an amplitude yet
  int number;      // of its first gate, among all that act on the state
  int gate[3];     // their registers; or for a matrix, its words and its adjoint's
  int partner[3];  // what each changes in a place
};
