// The instructions of a program of gates, which cpu/native/program.h describes: from parameters and
// inputs to single-qubit gates, and back. The gradient of a complex z is ∂/∂Re z + i ∂/∂Im z.

// The block's shared memory, whose size is given at the launch.
#if defined(__CUDA_ARCH__)
extern __shared__ __align__(16) float shared_floats[];
#endif

QLSTM_INLINE Pair PairAt(const float* at) { return {{at[0], at[1]}, {at[2], at[3]}}; }

QLSTM_INLINE Pair Times(const Pair& u, const Pair& v) {
  const Complex corner = {-u.down.re, u.down.im}, last = {u.up.re, -u.up.im};
  return {AddProduct(AddProduct({}, u.up, v.up), corner, v.down),
          AddProduct(AddProduct({}, u.down, v.up), last, v.down)};
}

QLSTM_INLINE void AddTo(float* at, const Pair& v) {
  at[0] += v.up.re, at[1] += v.up.im, at[2] += v.down.re, at[3] += v.down.im;
}

constexpr int kApplied = kKron;  // on the way back alone: gate a was the out-th to act on the state

struct Instruction {
  int operation, axis, a, b, out;
};

template <unsigned Used>
QLSTM_INLINE void Execute(const Instruction& i, float* values) {
  float* const out = values + i.out;
  if (i.operation == kRotation) {
    float sine, cosine;
    sincosf(0.5f * values[i.a], &sine, &cosine);
    out[0] = cosine, out[1] = out[2] = out[3] = 0.0f;
    out[i.axis] = i.axis == kY ? sine : -sine;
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
    const float half = i.axis == kY ? 0.5f : -0.5f;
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
