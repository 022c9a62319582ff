// Binomial counts. engines/shots/sampling.py is the specification.

// Two uniform numbers inside (0, 1), by Threefry-2x32 with 20 rounds, as JAX has it.
QLSTM_INLINE void Uniforms(const Shots& shots, unsigned draw, float (&u)[2]) {
  const unsigned keys[3] = {shots.key[0], shots.key[1], shots.key[0] ^ shots.key[1] ^ 0x1BD11BDAu};
  unsigned x[2] = {unsigned(shots.place) + keys[0], draw + keys[1]};
  FOR(round, 5) {
    const int turns[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
    FOR(k, 4) {
      x[0] += x[1];
      x[1] = (x[1] << turns[round % 2][k] | x[1] >> (32 - turns[round % 2][k])) ^ x[0];
    }
    x[0] += keys[(round + 1) % 3];
    x[1] += keys[(round + 2) % 3] + (round + 1);
  }
  FOR(k, 2) u[k] = (float(x[k] >> 9) + 0.5f) * 0x1p-23f;
}

constexpr float kGaussianFrom = 10;  // the least expected count of the rarer side
constexpr int kLongestSearch = 32;

// The first count, from 0, at which the probabilities add up to u.
QLSTM_INLINE float Search(float n, float p, float u) {
  const float odds = p / (1.0f - p);
  float chance = expf(n * log1pf(-p));
  int count = 0;
#pragma unroll 1
  for (; count < kLongestSearch; ++count) {
    u -= chance;
    chance *= (n - count) * odds / (count + 1);
    if (!(u > 0.0f && chance > 0x1p-26f)) break;
  }
  return count;
}

// The count at the standard normal z: the Gaussian limit, with its next two Cornish-Fisher terms.
QLSTM_INLINE float Expansion(float n, float p, float z) {
  const float pq = p * (1.0f - p), deviation = sqrtf(n * pq);
  const float skew = (2.0f + 2.0f * p + (1.0f - 2.0f * p) * z * z) / 6.0f;
  const float tails = z * (14.0f * pq - 2.0f - (1.0f + 2.0f * pq) * z * z) / (72.0f * deviation);
  return floorf(fminf(fmaxf(n * p + (deviation * z + skew + tails), 0.0f), n));
}

// How many of n shots go to the left, where the two sides' probabilities are in this proportion.
QLSTM_INLINE float Divide(float n, float left, float right, const Shots& shots, unsigned draw) {
  if (n == 0.0f) return 0.0f;
  float u[2], rarer;
  Uniforms(shots, draw, u);
  const bool turned = right < left;
  const float p = left + right > 0.0f ? (turned ? right : left) / (left + right) : 0.0f;
  if (n * p >= kGaussianFrom) {
    const float z = sqrtf(-2.0f * logf(u[0])) * cospif(2.0f * u[1]);  // Box and Muller's
    rarer = Expansion(n, p, turned ? -z : z);
  } else {
    rarer = Search(n, p, turned ? 1.0f - u[0] : u[0]);
  }
  return turned ? n - rarer : rarer;
}
