// The arithmetic of a program of gates. A `Pair` is the amplitudes of |0⟩ and |1⟩, or the
// single-qubit gate [[α, -β*], [β, α*]] as its first column.

// sum + a b, and sum + a* b.
QLSTM_INLINE Complex AddProduct(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}
QLSTM_INLINE Complex AddConjugateProduct(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re + a.im * b.im, sum.im + a.re * b.im - a.im * b.re};
}

QLSTM_INLINE Pair Inverse(const Pair& u) { return {{u.up.re, -u.up.im}, {-u.down.re, -u.down.im}}; }

// A function's value, and its slopes by each operand.
struct Sloped {
  Vec value, by_a, by_b = {};
};

// `Used` has a bit for each operation that may occur, so that the others cost no code. At a kink,
// the slopes are those that JAX takes.
template <unsigned Used = ~0u>
QLSTM_INLINE Sloped Function(int op, Vec a, Vec b) {
#define IS(wanted) ((Used >> wanted & 1) && op == wanted)
  const Vec one = Splat(1);
  if (IS(kAdd)) return {a + b, one, one};
  if (IS(kSub)) return {a - b, one, -one};
  if (IS(kMul)) return {a * b, b, a};
  if (IS(kDiv)) return {a / b, 1 / b, -(a / b) * (1 / b)};
  if (IS(kMax) || IS(kMin)) {
    const Vec value = ((op == kMax ? a > b : a < b) | (a != a)) ? a : b;
    const Vec share = a == b ? Splat(0.5) : value == a ? one : Vec{};
    return {value, share, 1 - share};
  }
  if (IS(kNeg)) return {-a, -one};
  if (IS(kAbs)) return {a < 0 ? -a : a, a < 0 ? -one : one};
  if (IS(kSqrt)) return {Sqrt(a), Real(0.5) / Sqrt(a)};
  if (IS(kSin) || IS(kCos)) {
    Vec sin, cos;
    SinCos(a, sin, cos);
    return {op == kSin ? sin : cos, op == kSin ? cos : -sin};
  }
  if (IS(kAtan)) return {Arctan(a), 1 / (1 + a * a)};
  if (IS(kHyperbolic)) {
    const Vec value = Clamp(Tanh(a), 1);
    return {value, 1 - value * value};
  }
  if (IS(kExp)) {
    const Vec value = EachLane(a, exp);
    return {value, value};
  }
  if (IS(kLog)) return {EachLane(a, log), 1 / a};
  if (IS(kAsin)) return {EachLane(a, asin), Rsqrt((1 - a) * (1 + a))};
  if (IS(kAcos)) return {EachLane(a, acos), -Rsqrt((1 - a) * (1 + a))};
  if (IS(kLogistic)) {  // not through tanh, which loses the digits of a small result
    const Vec value = 1 / (1 + EachLane(-a, exp));
    return {value, value * (1 - value)};
  }
  return {a, one};
#undef IS
}
