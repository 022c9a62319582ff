// Vectors of kLanes real numbers, in the vector extensions of GCC and Clang.

constexpr bool kSingle = sizeof(Real) == 4;
constexpr int kLanes = kBytes / sizeof(Real);

using Whole = std::conditional_t<kSingle, int32_t, int64_t>;
typedef Real Vec __attribute__((vector_size(kBytes)));
typedef Whole Bits __attribute__((vector_size(kBytes)));
typedef std::make_unsigned_t<Whole> Unsigned __attribute__((vector_size(kBytes)));
typedef uint32_t Words __attribute__((vector_size(4 * kLanes)));

// This and Pair are copied a vector at a time. For AVX2, GCC 12 copies a plain struct through the
// stack in 16-byte pieces, which makes a gate three times as slow.
struct Complex {
  Vec re, im;

  QLSTM_INLINE Complex() {}
  QLSTM_INLINE Complex(Vec re, Vec im) : re(re), im(im) {}
  QLSTM_INLINE Complex(const Complex& z) : re(z.re), im(z.im) {}
  QLSTM_INLINE void operator=(const Complex& z) { re = z.re, im = z.im; }
};

struct Pair {
  Complex up, down;

  QLSTM_INLINE Pair(Complex up, Complex down) : up(up), down(down) {}
  QLSTM_INLINE Pair(const Pair& v) : up(v.up), down(v.down) {}
  QLSTM_INLINE void operator=(const Pair& v) { up = v.up, down = v.down; }
};

// An aligned array of vectors, which starts as zeros unless it is only scratch space.
class Vecs {
 public:
  explicit Vecs(int64_t size, bool zeroed = true)
      : size_(size), data_(static_cast<Vec*>(operator new(size * sizeof(Vec), Alignment()))) {
    AdviseHugePages(data_, size * sizeof(Vec));
    if (zeroed) Clear();
  }
  Vecs(const Vecs&) = delete;
  ~Vecs() { operator delete(data_, Alignment()); }
  void Clear() { std::memset(data_, 0, size_ * sizeof(Vec)); }
  QLSTM_INLINE operator Vec*() const { return data_; }

 private:
  // A large array starts on a huge page, so that all of it can lie in them.
  std::align_val_t Alignment() const { return std::align_val_t{size_ * sizeof(Vec) < kPage ? 64 : kPage}; }

  int64_t size_;
  Vec* data_;
};

QLSTM_INLINE const Real* Reals(const void* buffer) { return static_cast<const Real*>(buffer); }
QLSTM_INLINE Real* Reals(void* buffer) { return static_cast<Real*>(buffer); }

QLSTM_INLINE Vec Splat(Real x) { return x - Vec{}; }

// One lane of a vector in memory.
QLSTM_INLINE Real& Lane(Vec& v, int lane) { return reinterpret_cast<Real*>(&v)[lane]; }
QLSTM_INLINE Real Lane(const Vec& v, int lane) { return reinterpret_cast<const Real*>(&v)[lane]; }

template <int... I>
QLSTM_INLINE Bits Count(std::integer_sequence<int, I...>) {
  return Bits{I...};
}

// 0, 1, 2, ...
QLSTM_INLINE Bits LaneNumbers() { return Count(std::make_integer_sequence<int, kLanes>()); }

constexpr int kAnyEvery = 4;  // turns of a short loop, since asking is slow
QLSTM_INLINE bool Any(Bits mask) {
  typedef int64_t Pair __attribute__((vector_size(16)));
  Pair pairs[kBytes / 16], any = {};
  std::memcpy(pairs, &mask, kBytes);
  for (Pair pair : pairs) any |= pair;
  return (any[0] | any[1]) != 0;
}

// Lane s of the result is lane from[s] of v.
QLSTM_INLINE Vec Pick(Vec v, Bits from) {
#if defined(__clang__)
  Vec picked;
  for (int lane = 0; lane < kLanes; ++lane) picked[lane] = v[from[lane] & (kLanes - 1)];
  return picked;
#else
  return __builtin_shuffle(v, from);
#endif
}

// The j-th vector of a row of `width` numbers; lanes past the row's end read as zero.
QLSTM_INLINE Vec Load(const Real* row, int64_t j, int64_t width) {
  const int64_t left = width - j * kLanes;
  if (__builtin_expect(left >= kLanes, 1)) {
    Vec v;
    std::memcpy(&v, row + j * kLanes, sizeof v);
    return v;
  }
  Vec v = {};
  for (int lane = 0; lane < kLanes; ++lane) v[lane] = lane < left ? row[j * kLanes + lane] : 0;
  return v;
}

QLSTM_INLINE void Store(Vec v, Real* row, int64_t j, int64_t width) {
  const int64_t left = width - j * kLanes;
  if (__builtin_expect(left >= kLanes, 1)) {
    std::memcpy(row + j * kLanes, &v, sizeof v);
    return;
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < left) row[j * kLanes + lane] = v[lane];
  }
}

// A row into one lane of as many vectors, and back.
QLSTM_INLINE void LoadLane(const Real* row, int64_t width, Vec* to, int lane) {
  for (int64_t k = 0; k < width; ++k) Lane(to[k], lane) = row[k];
}

QLSTM_INLINE void StoreLane(const Vec* from, int lane, int64_t width, Real* row) {
  for (int64_t k = 0; k < width; ++k) row[k] = Lane(from[k], lane);
}

// Of each run of 2 Run lanes in a and in b: a's first half then b's, or else the second halves.
template <int Run, bool kSecond, int... I>
QLSTM_INLINE Vec Halves(Vec a, Vec b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, ((I & ~Run) + kSecond * Run + (I & Run ? kLanes : 0))...);
#else
  return __builtin_shuffle(a, b, Bits{((I & ~Run) + kSecond * Run + (I & Run ? kLanes : 0))...});
#endif
}

template <int Run>
QLSTM_INLINE Vec AddHalves(Vec a, Vec b) {
  constexpr auto lanes = std::make_integer_sequence<int, kLanes>();
  return Halves<Run, false>(a, b, lanes) + Halves<Run, true>(a, b, lanes);
}

// Lane s of the result is the sum of v[s]'s lanes. The shuffles that cross the most lanes are the
// slowest, and come last, when they are fewest.
template <int N = kLanes>
QLSTM_INLINE Vec SumEach(const Vec* v) {
  if constexpr (N == 1) {
    return v[0];
  } else {
    return AddHalves<N / 2>(SumEach<N / 2>(v), SumEach<N / 2>(v + N / 2));
  }
}

// The sum of some of a vector's lanes.
QLSTM_INLINE double Total(const Vec& v, int first = 0, int count = kLanes) {
  double total = 0;
  for (int lane = first; lane < first + count; ++lane) total += Lane(v, lane);
  return total;
}
