// Binomial counts. engines/shots/sampling.py is the specification.

// Two uniform numbers inside (0, 1), by Threefry-2x32 with 20 rounds, as JAX has it.
template <typename Keys>
QLSTM_INLINE void Uniforms(const Keys& shot_keys, unsigned draw, Vec (&u)[2]) {
  constexpr int kTurns[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Words* key = shot_keys.key;
  const Words keys[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  Words x[2] = {shot_keys.place + keys[0], draw + keys[1]};
  QLSTM_UNROLL(5) for (unsigned round = 0; round < 5; ++round) {
    QLSTM_UNROLL(4) for (int turn : kTurns[round % 2]) {
      x[0] += x[1];
      x[1] = (x[1] << turn | x[1] >> (32 - turn)) ^ x[0];
    }
    x[0] += keys[(round + 1) % 3];
    x[1] += keys[(round + 2) % 3] + (round + 1);
  }
  for (int k = 0; k < 2; ++k) u[k] = (ToReal(x[k] >> 9) + Real(0.5)) * Real(0x1p-23);
}

constexpr Real kGaussianFrom = 10;  // the least expected count of the rarer side
constexpr int kLongestSearch = 32;

// The first count, from 0, at which the probabilities add up to u. The mean is below kGaussianFrom.
QLSTM_INLINE Vec Search(Vec n, Vec p, Vec u) {
  const Vec odds = p / (1 - p);
  Vec chance = Exp(n * LogOneMinus(p)), count = {};
  QLSTM_UNROLL(1) for (int k = 0; k < kLongestSearch; ++k) {
    u -= chance;
    chance *= (n - Real(k)) * odds * (1 / Real(k + 1));
    const auto more = (u > 0) & (chance > Real(0x1p-26));
    count = more ? count + 1 : count;
    chance = more ? chance : Vec{};
    if (k % kAnyEvery == 0 && !Any(more)) break;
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
  return Truncate(count < n ? count : n);
}

// How many of n shots go to the left, where the two sides' probabilities are in this proportion.
template <typename Keys>
QLSTM_INLINE Vec Divide(Vec n, Vec left, Vec right, const Keys& shot_keys, unsigned draw) {
  Vec u[2], rarer = {};
  if (!Any(n > 0)) return rarer;
  Uniforms(shot_keys, draw, u);
  const auto turned = right < left;
  const Vec total = left + right, p = total > 0 ? (turned ? right : left) / total : Vec{};
  const auto many = n * p >= kGaussianFrom;
  if (Any((many == 0) & (n > 0))) rarer = Search(many ? Vec{} : n, p, turned ? 1 - u[0] : u[0]);
  if (Any(many)) {
    const Vec z = Sqrt(-2 * Log(u[0])) * CosOfTurns(u[1]);  // Box and Muller's
    rarer = many ? Expansion(n, p, turned ? -z : z) : rarer;
  }
  return turned ? n - rarer : rarer;
}
