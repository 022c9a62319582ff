// Binomial counts, with one in each lane. engines/shots/sampling.py is the specification.

typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));

// What each lane's draws depend on: its sequence's key, and its place in that sequence. Nothing is
// carried from one draw to the next, so the way back draws the same counts again.
struct alignas(64) ShotKeys {
  Words key[2], place;

  void Set(int lane, const int32_t* sequence_key, int64_t at) {
    key[0][lane] = sequence_key[0];
    key[1][lane] = sequence_key[1];
    place[lane] = at;
  }
};

// Two uniform numbers inside (0, 1), by Threefry-2x32 with 20 rounds, as JAX has it.
QLSTM_INLINE void Uniforms(const ShotKeys& shot_keys, uint32_t draw, Vec (&u)[2]) {
  constexpr int kTurns[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Words* key = shot_keys.key;
  const Words keys[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  Words x[2] = {shot_keys.place + keys[0], draw + keys[1]};
#pragma GCC unroll 5
  for (uint32_t round = 0; round < 5; ++round) {
#pragma GCC unroll 4
    for (int turn : kTurns[round % 2]) {
      x[0] += x[1];
      x[1] = (x[1] << turn | x[1] >> (32 - turn)) ^ x[0];
    }
    x[0] += keys[(round + 1) % 3];
    x[1] += keys[(round + 2) % 3] + (round + 1);
  }
  for (int k = 0; k < 2; ++k) {
    const Bits whole = __builtin_convertvector(x[k] >> 9, Bits);
    u[k] = (__builtin_convertvector(whole, Vec) + Real(0.5)) * Real(0x1p-23);
  }
}

constexpr Real kGaussianFrom = 10;  // the least expected count of the rarer side
constexpr int kLongestSearch = 32;

// The first count, from 0, at which the probabilities add up to u. The mean is below kGaussianFrom.
QLSTM_INLINE Vec Search(Vec n, Vec p, Vec u) {
  const Vec odds = p / (1 - p);
  Vec chance = Exp(n * LogRatio(p / (p - 2))), count = {};
  for (int k = 0; k < kLongestSearch; ++k) {
    u -= chance;
    chance *= (n - Real(k)) * odds * (1 / Real(k + 1));
    const Bits more = (u > 0) & (chance > Real(0x1p-26));
    count = more ? count + 1 : count;
    chance = more ? chance : Vec{};
    if (k % 4 == 0 && !Any(more)) break;
  }
  return count;
}

// The count at the standard normal z: the Gaussian limit, with its next two Cornish-Fisher terms.
QLSTM_INLINE Vec Expansion(Vec n, Vec p, Vec z) {
  const Vec pq = p * (1 - p), deviation = Sqrt(n * pq), square = z * z;
  const Vec skew = (2 + 2 * p + (1 - 2 * p) * square) * Real(1.0 / 6);
  const Vec tails = z * (14 * pq - 2 - (1 + 2 * pq) * square) / (72 * deviation);
  Vec count = n * p + (deviation * z + skew + tails);
  count = count > 0 ? count : Vec{};
  count = count < n ? count : n;
  return __builtin_convertvector(__builtin_convertvector(count, Bits), Vec);
}

// How many of n shots go to the left, where the two sides' probabilities are in this proportion.
__attribute__((noinline)) inline void Divide(const Vec& n, const Vec& left, const Vec& right,
                                             const ShotKeys& shot_keys, uint32_t draw, Vec& lefts) {
  Vec u[2], rarer = {};
  Uniforms(shot_keys, draw, u);
  const Bits turned = right < left;
  const Vec total = left + right, p = total > 0 ? (turned ? right : left) / total : Vec{};
  const Bits many = n * p >= kGaussianFrom;
  if (Any(~many & (n > 0))) rarer = Search(many ? Vec{} : n, p, turned ? 1 - u[0] : u[0]);
  if (Any(many)) {
    Vec sin, cos;
    SinCos(u[1] * Real(6.283185307179586), sin, cos);
    const Vec z = Sqrt(-2 * Log(u[0])) * cos;  // Box and Muller's
    rarer = many ? Expansion(n, p, turned ? -z : z) : rarer;
  }
  lefts = turned ? n - rarer : rarer;
}
