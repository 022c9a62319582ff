// One gate's circuit as a polynomial, with a sequence in each lane:
//
//   e[o] = Σ_t coefficients[t, o] m[t],   m = features(a[0]) ⊗ ... ⊗ features(a[inputs - 1])
//
// engines/polynomial.py is its specification.

QLSTM_INLINE void Features(int code, Vec x, Vec* value, Vec* slope) {
  if (code == kTanh) return TanhFeature(x, value, slope);
  if (code == kArctan) return ArctanFeatures(x, value, slope);
  if (code == 0) return;
  Vec sin, cos;
  SinCos(x, sin, cos);
  WaveFeatures(code, cos, sin, value, slope);
}

// M is the number of outputs, or 0 when that is known only at run time.
template <int M>
class Polynomial {
 public:
  Polynomial(const Bank& p, int64_t copy, bool backward)
      : p_(p),
        coefficients_(Reals(p.numbers) + copy * p.each),
        values_(p.terms, false),
        slopes_(p.terms, false),
        monomials_(p.terms, false),
        dcoefficients_(backward ? p.each : 0) {}

  void Evaluate(const Vec* angles, Vec* e) {
    // The last input varies fastest. Every first feature is 1, so each partial product is a
    // prefix of the next, and one array holds them all.
    Vec* m = monomials_;
    m[0] = Splat(1);
    for (int i = p_.inputs - 1, size = 1, at = 0; i >= 0; --i) {
      const int count = FeatureCount(p_.codes[i]);
      Features(p_.codes[i], angles[i], values_ + at, slopes_ + at);
      for (int k = 1; k < count; ++k) {
        const Vec feature = values_[at++];
        for (int t = 0; t < size; ++t) m[k * size + t] = feature * m[t];
      }
      size *= count;
    }
    const int outputs = M ? M : p_.outputs;
    if constexpr (M > 0) return Contract<M>(coefficients_, M, e);
    for (int o = 0; o < outputs;) {
      const int count = outputs - o >= 4 ? 4 : 1;
      count == 4 ? Contract<4>(coefficients_ + o, outputs, e + o)
                 : Contract<1>(coefficients_ + o, outputs, e + o);
      o += count;
    }
  }

  // The way back through the latest Evaluate. dm is scratch space.
  void Backward(const Vec* de, Vec* dangles, Vec* dm) {
    Vec* dcoefficients = dcoefficients_;
    const int outputs = M ? M : p_.outputs;
    const Vec* m = monomials_;
    Vec seed[M ? M : kMaxOutputs];
    for (int o = 0; o < outputs; ++o) seed[o] = de[o];
    for (int t = 0; t < p_.terms; ++t) {
      const Vec monomial = m[t];
      Vec sum = {};
      for (int o = 0; o < outputs; ++o) {
        sum += coefficients_[t * outputs + o] * seed[o];
        dcoefficients[t * outputs + o] += monomial * seed[o];
      }
      dm[t] = sum;
    }
    int at = 0;
    for (int i = 0; i < p_.inputs; ++i) at += FeatureCount(p_.codes[i]) - 1;
    for (int i = 0, size = p_.terms; i < p_.inputs; ++i) {
      const int count = FeatureCount(p_.codes[i]);
      size /= count;
      at -= count - 1;
      Vec dangle = {};
      for (int k = 1; k < count; ++k) {
        const Vec feature = values_[at + k - 1];
        Vec dfeature = {};
        for (int t = 0; t < size; ++t) {
          dfeature += dm[k * size + t] * m[t];
          dm[t] += dm[k * size + t] * feature;
        }
        dangle += dfeature * slopes_[at + k - 1];
      }
      dangles[i] = dangle;
    }
  }

  // The coefficients' gradient, summed over every Backward.
  void Collect(double* total) const {
    for (int64_t k = 0; k < p_.each; ++k) total[k] = Total(dcoefficients_[k]);
  }

 private:
  // N outputs, whose coefficients are `stride` apart from one term to the next. Several terms are
  // summed apart, so that no sum waits for its own last step.
  template <int N>
  QLSTM_INLINE void Contract(const Real* c, int stride, Vec* e) const {
    constexpr int kApart = N > 2 ? 2 : 4;
    const Vec *m = monomials_, *end = m + p_.terms;
    Vec sums[kApart][N] = {};
    for (; end - m >= kApart; m += kApart, c += kApart * stride) {
      for (int t = 0; t < kApart; ++t) {
        for (int o = 0; o < N; ++o) sums[t][o] += c[t * stride + o] * m[t];
      }
    }
    for (; m < end; ++m, c += stride) {
      for (int o = 0; o < N; ++o) sums[0][o] += c[o] * *m;
    }
    for (int o = 0; o < N; ++o) {
      for (int t = 1; t < kApart; ++t) sums[0][o] += sums[t][o];
      e[o] = sums[0][o];
    }
  }

  const Bank& p_;
  const Real* coefficients_;
  Vecs values_, slopes_, monomials_, dcoefficients_;
};
