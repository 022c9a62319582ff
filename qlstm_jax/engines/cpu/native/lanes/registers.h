// A program's arithmetic, from parameters and inputs to gates, with its reverse-mode derivative.
// program.h describes the registers. The gradient of a complex z is ∂/∂Re z + i ∂/∂Im z.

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
        const Sloped result = Function(i.op, values[i.a], values[i.b]);
        *out = result.value, slopes[0] = result.by_a, slopes[1] = result.by_b;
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

  const Program& p_;
  Vecs values_, gradients_, slopes_;
};
