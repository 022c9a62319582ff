// A program's arithmetic, from parameters and inputs to gates, with its reverse-mode derivative.
// program.h describes the registers. The gradient of a complex z is ∂/∂Re z + i ∂/∂Im z.

// This and Pair are copied a vector at a time. For AVX2, GCC 12 copies a plain struct through the
// stack in 16-byte pieces, which makes a gate three times as slow.
struct Complex {
  Vec re, im;

  QLSTM_INLINE Complex() {}
  QLSTM_INLINE Complex(Vec re, Vec im) : re(re), im(im) {}
  QLSTM_INLINE Complex(const Complex& z) : re(z.re), im(z.im) {}
  QLSTM_INLINE void operator=(const Complex& z) { re = z.re, im = z.im; }
};

// sum + a b, and sum + a* b.
QLSTM_INLINE Complex AddProduct(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}
QLSTM_INLINE Complex AddConjugateProduct(Complex sum, Complex a, Complex b) {
  return {sum.re + a.re * b.re + a.im * b.im, sum.im + a.re * b.im - a.im * b.re};
}

// A single-qubit gate, or the amplitudes of |0⟩ and |1⟩ that it acts on.
struct Pair {
  Complex up, down;

  QLSTM_INLINE Pair(Complex up, Complex down) : up(up), down(down) {}
  QLSTM_INLINE Pair(const Pair& v) : up(v.up), down(v.down) {}
  QLSTM_INLINE void operator=(const Pair& v) { up = v.up, down = v.down; }
};

QLSTM_INLINE Pair Inverse(const Pair& u) { return {{u.up.re, -u.up.im}, {-u.down.re, -u.down.im}}; }

// The gate u on v. A rotation about one axis has two zeros, which are left out.
template <int kAxis = kAnyAxis>
QLSTM_INLINE Pair Turn(const Pair& u, const Pair& v) {
  const Vec w = u.up.re, z = u.up.im, y = u.down.re, x = u.down.im;
  const Vec a = v.up.re, b = v.up.im, c = v.down.re, d = v.down.im;
  Pair r = {{w * a, w * b}, {w * c, w * d}};
  if constexpr (kAxis == kAnyAxis || kAxis == kZ) {
    r = {{r.up.re - z * b, r.up.im + z * a}, {r.down.re + z * d, r.down.im - z * c}};
  }
  if constexpr (kAxis == kAnyAxis || kAxis == kY) {
    r = {{r.up.re - y * c, r.up.im - y * d}, {r.down.re + y * a, r.down.im + y * b}};
  }
  if constexpr (kAxis == kAnyAxis || kAxis == kX) {
    r = {{r.up.re - x * d, r.up.im + x * c}, {r.down.re - x * b, r.down.im + x * a}};
  }
  return r;
}

QLSTM_INLINE void Add(Pair& sum, const Pair& v) {
  sum = {{sum.up.re + v.up.re, sum.up.im + v.up.im},
         {sum.down.re + v.down.re, sum.down.im + v.down.im}};
}

QLSTM_INLINE Complex* Amplitudes(Vec* registers) { return reinterpret_cast<Complex*>(registers); }
QLSTM_INLINE Pair& GateAt(Vec* registers) { return *reinterpret_cast<Pair*>(registers); }
QLSTM_INLINE void Clear(Complex* z, int64_t count) { std::memset(&z->re, 0, count * sizeof *z); }

class Registers {
 public:
  Registers(const Program& p, bool backward)
      : p_(p),
        values_(p.registers),
        gradients_(backward ? p.registers : 0),
        slopes_(2 * (p.fixed.size() + p.varying.size()), false) {}

  Vec* values() const { return values_; }
  Vec* gradients() const { return gradients_; }

  // Once the parameters are in their registers.
  void Fix() {
    for (int k = 0; k < p_.n_constants; ++k) values_[p_.parameters + k] = Splat(p_.constants[k]);
    Run(p_.fixed, slopes_);
  }

  // Once the inputs are in theirs.
  void Vary() { Run(p_.varying, slopes_ + 2 * p_.fixed.size()); }

  // The gradients of what is fixed go on adding up from one evaluation to the next.
  void ClearVarying() {
    std::memset(gradients_ + p_.first_input, 0, (p_.registers - p_.first_input) * sizeof(Vec));
  }
  void BackwardVarying() { Backward(p_.varying, slopes_ + 2 * p_.fixed.size()); }
  void BackwardFixed() { Backward(p_.fixed, slopes_); }

  void Kron(const Instruction& i, Complex* out) {
    const Complex *a = Amplitudes(values_ + i.a), *b = Amplitudes(values_ + i.b);
    for (int j = 0, n = i.n; j < i.m; ++j) {
      const Complex left = a[j];
      for (int k = 0; k < n; ++k) {
        const Complex right = b[k];
        *out++ = {left.re * right.re - left.im * right.im, left.re * right.im + left.im * right.re};
      }
    }
  }

  template <bool kScrambled = false>
  void BackwardKron(const Instruction& i, const Complex* dout) {
    const Complex *a = Amplitudes(values_ + i.a), *b = Amplitudes(values_ + i.b);
    Complex *da = Amplitudes(gradients_ + i.a), *db = Amplitudes(gradients_ + i.b);
    for (int j = 0, n = i.n; j < i.m; ++j) {
      const Complex left = a[j];
      // The four products are summed apart, so that none waits for another.
      Vec rr = {}, ii = {}, ri = {}, ir = {};
      for (int k = 0; k < n; ++k) {
        const int64_t place = int64_t{j} * n + k;
        const Complex d = dout[kScrambled ? Scrambled(place) : place], right = b[k];
        rr += right.re * d.re;
        ii += right.im * d.im;
        ri += right.re * d.im;
        ir += right.im * d.re;
        db[k] = AddConjugateProduct(db[k], left, d);
      }
      da[j] = {da[j].re + (rr + ii), da[j].im + (ri - ir)};
    }
  }

 private:
  void Run(const std::vector<Instruction>& section, Vec* slopes) {
    Vec* values = values_;
    for (const Instruction& i : section) {
      Vec* out = values + i.out;
      if (i.op == kRotation) {
        Vec sin, cos;
        SinCos(Real(0.5) * values[i.a], sin, cos);
        out[0] = cos;
        out[i.n] = i.n == kY ? sin : -sin;
      } else if (i.op == kCompose) {
        GateAt(out) = Turn(GateAt(values + i.a), GateAt(values + i.b));
      } else if (i.op == kKron) {
        Kron(i, Amplitudes(out));
      } else {
        *out = Function(i.op, values[i.a], values[i.b], slopes[0], slopes[1]);
      }
      slopes += 2;
    }
  }

  void Backward(const std::vector<Instruction>& section, const Vec* slopes) {
    Vec *values = values_, *d = gradients_;
    for (int64_t k = section.size() - 1; k >= 0; --k) {
      const Instruction& i = section[k];
      if (i.op == kRotation) {
        const Vec *out = values + i.out, *dout = d + i.out;
        d[i.a] += Real(i.n == kY ? 0.5 : -0.5) * (out[0] * dout[i.n] - out[i.n] * dout[0]);
      } else if (i.op == kCompose) {
        const Pair dout = GateAt(d + i.out);
        Add(GateAt(d + i.a), Turn(dout, Inverse(GateAt(values + i.b))));
        Add(GateAt(d + i.b), Turn(Inverse(GateAt(values + i.a)), dout));
      } else if (i.op == kKron) {
        BackwardKron(i, Amplitudes(d + i.out));
      } else {
        d[i.a] += slopes[2 * k] * d[i.out];
        if (i.op >= kAdd && i.op <= kMin) d[i.b] += slopes[2 * k + 1] * d[i.out];
      }
    }
  }

  // A function of one or two numbers, and its slopes. At a kink they are those that JAX takes.
  static QLSTM_INLINE Vec Function(int op, Vec a, Vec b, Vec& by_a, Vec& by_b) {
    const Vec one = Splat(1);
    Vec value = a;
    by_a = by_b = one;
    switch (op) {
      case kCopy: return a;
      case kAdd: return a + b;
      case kSub: by_b = -one; return a - b;
      case kMul: by_a = b; by_b = a; return a * b;
      case kDiv: by_a = 1 / b; value = a / b; by_b = -value * by_a; return value;
      case kMax:
      case kMin:
        value = ((op == kMax ? a > b : a < b) | (a != a)) ? a : b;
        by_a = a == b ? Splat(0.5) : value == a ? one : Vec{};
        by_b = 1 - by_a;
        return value;
      case kNeg: by_a = -one; return -a;
      case kAbs: by_a = a < 0 ? -one : one; return by_a * a;
      case kSqrt: value = Sqrt(a); by_a = Real(0.5) / value; return value;
      case kSin:
      case kCos: {
        Vec sin, cos;
        SinCos(a, sin, cos);
        by_a = op == kSin ? cos : -sin;
        return op == kSin ? sin : cos;
      }
      case kAtan: by_a = 1 / (1 + a * a); return Arctan(a);
      case kHyperbolic: value = Clamp(Tanh(a), 1); by_a = 1 - value * value; return value;
      case kLogistic:  // not through tanh, which loses the digits of a small result
        EachLane(value, [](Real x) { return 1 / (1 + std::exp(-x)); });
        by_a = value * (1 - value);
        return value;
      case kExp: EachLane(value, std::exp); by_a = value; return value;
      case kLog: EachLane(value, std::log); by_a = 1 / a; return value;
      default:
        by_a = Real(op == kAsin ? 1 : -1) / Sqrt((1 - a) * (1 + a));
        op == kAsin ? EachLane(value, std::asin) : EachLane(value, std::acos);
        return value;
    }
  }

  __attribute__((noinline)) static void EachLane(Vec& v, Real (*function)(Real)) {
    for (int lane = 0; lane < kLanes; ++lane) Lane(v, lane) = function(Lane(v, lane));
  }

  const Program& p_;
  Vecs values_, gradients_, slopes_;
};
