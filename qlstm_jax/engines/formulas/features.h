// An input's features other than the constant 1, and their derivatives.

QLSTM_INLINE void TanhFeature(Vec x, Vec* value, Vec* slope) {
  value[0] = Tanh(x);
  slope[0] = 1 - value[0] * value[0];
}

QLSTM_INLINE void ArctanFeatures(Vec x, Vec* value, Vec* slope) {
  // x⁴ must not overflow. Past the limit the slope is zero, as a huge x may yet multiply it.
  constexpr Real kLimit = kSingle ? 1e9 : 1e70;
  const Vec within = x * x > kLimit * kLimit ? Vec{} : Splat(1);
  x = Clamp(x, kLimit);
  const Vec u = x * x;
  const Vec ca = Rsqrt(1 + u), sa = x * ca;      // of arctan x
  const Vec cb = Rsqrt(1 + u * u), sb = u * cb;  // of arctan x²
  const Vec da = within * ca * ca, db = 2 * within * (x * cb) * cb;
  value[0] = ca * cb;
  value[1] = ca * sb;
  value[2] = -sa;
  slope[0] = -sa * cb * da - ca * sb * db;
  slope[1] = -sa * sb * da + ca * cb * db;
  slope[2] = -ca * da;
}

// Those of a Fourier series, from the input's cosine and sine.
QLSTM_INLINE void WaveFeatures(int degree, Vec cos1, Vec sin1, Vec* value, Vec* slope) {
  Vec sin = sin1, cos = cos1;
  for (int d = 0; d < degree; ++d) {
    value[2 * d] = cos;
    value[2 * d + 1] = sin;
    slope[2 * d] = -sin * Real(d + 1);
    slope[2 * d + 1] = cos * Real(d + 1);
    const Vec next = cos * cos1 - sin * sin1;
    sin = sin * cos1 + cos * sin1;
    cos = next;
  }
}
