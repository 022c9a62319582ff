// How a block of threads shares one sequence. Python defines the QLSTM_ macros, and joins this
// file and others into the text that is compiled.
//
// Wide values (states and their weights) give each thread kUnits hidden units. Narrow values (angles
// and expectations) come in four groups, such as an LSTM's gates, and each group has eight lanes of
// a warp. Every warp holds all the narrow values, so warps meet only to add up their sums.

#define QLSTM_INLINE __device__ __forceinline__

typedef long long Index;

constexpr int kWidth = QLSTM_WIDTH;
constexpr int kWarps = QLSTM_WARPS;
constexpr int kUnits = QLSTM_UNITS;
constexpr int kThreads = 32 * kWarps;
constexpr int kGroups = 4;
constexpr unsigned kAllLanes = 0xffffffffu;

// Whether the wide weights fit in registers. If not, they are read through the cache.
constexpr bool kHeld = QLSTM_HELD;
constexpr int kUnrolledUnits = kHeld || kUnits <= 4 ? kUnits : 1;

#define QLSTM_PRAGMA(text) _Pragma(#text)
#define FOR(i, count) QLSTM_PRAGMA(unroll) for (int i = 0; i < (count); ++i)
#define FOR_UNITS(u) QLSTM_PRAGMA(unroll kUnrolledUnits) for (int u = 0; u < kUnits; ++u)

// The lanes that `count` items of a group take: a power of two, and at most all eight.
__device__ constexpr int LanesFor(int count) { return count > 4 ? 8 : count > 2 ? 4 : count; }

QLSTM_INLINE int Lane() { return threadIdx.x % 32; }
QLSTM_INLINE int Group() { return Lane() / 8; }

// Which of its group's Count items a lane holds. Spare lanes repeat the first ones.
template <int Count>
QLSTM_INLINE int Item() {
  return Lane() % LanesFor(Count);
}

// That item's place in an array [groups, Count]. A lane past the last item reads the last.
template <int Count>
QLSTM_INLINE int Place() {
  return Group() * Count + min(Item<Count>(), Count - 1);
}

// Whether this is the block's one thread that writes that place.
template <int Count>
QLSTM_INLINE bool Writes() {
  return threadIdx.x < 32 && Lane() % 8 < Count;
}

QLSTM_INLINE float From(float value, int lane) { return __shfl_sync(kAllLanes, value, lane); }
QLSTM_INLINE float Across(float value, int bit) { return __shfl_xor_sync(kAllLanes, value, bit); }

// Lanes that differ in `bit` swap one value each, and end with the sum of the value they kept.
QLSTM_INLINE float Halve(float low, float high, int bit) {
  const bool upper = Lane() & bit;
  return (upper ? high : low) + Across(upper ? low : high, bit);
}

// Sums over the block's threads, always in the same order.
class Adder {
 public:
  // Each lane gets the sum of its own group's own item, in five rounds of shuffles for them all.
  template <int Count>
  QLSTM_INLINE float Sum(const float (&terms)[kGroups][Count]) {
    constexpr int lanes = LanesFor(Count);
    float x[lanes] = {};
    FOR(k, Count) {
      const float even = Halve(terms[0][k], terms[2][k], 16);
      x[k] = Halve(even, Halve(terms[1][k], terms[3][k], 16), 8);
    }
    FOR(round, 3) {
      const int bit = 4 >> round;
      if (bit < lanes) FOR(k, 4) if (k < bit) x[k] = Halve(x[k], x[k + bit], bit);
    }
    FOR(round, 3) if (4 >> round >= lanes) x[0] += Across(x[0], 4 >> round);
    return OverWarps(x[0]);
  }

 private:
  QLSTM_INLINE float OverWarps(float value) {
    if constexpr (kWarps > 1) {
      // Two buffers in turn: a warp can be one sum ahead of the others, but the barrier stops it there.
      __shared__ float shares[2][kThreads];
      turn_ ^= 1;
      shares[turn_][threadIdx.x] = value;
      __syncthreads();
      value = shares[turn_][Lane()];
      FOR(warp, kWarps - 1) value += shares[turn_][32 * (warp + 1) + Lane()];
    }
    return value;
  }

  int turn_ = 0;
};

// A thread's Count weights, which lie Stride apart in memory.
template <int Count, int Stride, bool Held>
class Weights {
 public:
  QLSTM_INLINE void Open(const float* first) {
    first_ = first;
    if constexpr (Held) FOR(i, Count) held_[i] = first[i * Stride];
  }

  QLSTM_INLINE float operator[](int i) const {
    if constexpr (Held) return held_[i];
    else return __ldg(first_ + i * Stride);
  }

 private:
  float held_[Held ? Count : 1];
  const float* first_;
};

// The running sums of those weights' gradients, in registers or else in `scratch`. No other thread
// touches them, and a thread that is not the `owner` of its sums leaves memory alone.
template <int Count, int Stride, bool Held>
class Sums {
 public:
  QLSTM_INLINE void Open(float* scratch, bool owner) {
    scratch_ = scratch;
    owner_ = owner;
    if constexpr (Held) {
      FOR(i, Count) held_[i] = 0.0f;
    } else if (owner) {
      for (int i = 0; i < Count; ++i) scratch[i * Stride] = 0.0f;
    }
  }

  QLSTM_INLINE void Add(int i, float a, float b) {
    if constexpr (Held) held_[i] += a * b;
    else if (owner_) scratch_[i * Stride] += a * b;
  }

  QLSTM_INLINE void Close(float* result) {
    if (!owner_) return;
    if constexpr (Held) {
      FOR(i, Count) result[i * Stride] = held_[i];
    } else if (result != scratch_) {
      for (int i = 0; i < Count; ++i) result[i * Stride] = scratch_[i * Stride];
    }
  }

 private:
  float held_[Held ? Count : 1];
  float* scratch_;
  bool owner_;
};

// A thread's u-th unit of a row of kWidth. Units past the end read as zero, as their weights do.
QLSTM_INLINE bool HasUnit(int u) {
  return kWidth == kUnits * kThreads || u * kThreads + int(threadIdx.x) < kWidth;
}

QLSTM_INLINE float LoadUnit(const float* row, int u) {
  return HasUnit(u) ? row[u * kThreads + threadIdx.x] : 0.0f;
}

QLSTM_INLINE void StoreUnit(float* row, int u, float value) {
  if (HasUnit(u)) row[u * kThreads + threadIdx.x] = value;
}

// A step is shorter than a read from memory. So a row is asked into the second-level cache
// kAhead steps early, and read into registers one step early.
constexpr int kAhead = 6;

QLSTM_INLINE void Prefetch([[maybe_unused]] const float* address) {
#if defined(__CUDA_ARCH__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
#endif
}

QLSTM_INLINE void PrefetchRow(const float* row) {
  FOR_UNITS(u) if (HasUnit(u)) Prefetch(row + u * kThreads + threadIdx.x);
}

// An operand or a result, as the launcher packs it. The grid's z axis is the models of a vmap, and
// each has its own array, so many bytes after the one before.
template <typename Number>
struct Array {
  char* first;
  Index bytes;
  QLSTM_INLINE operator Number*() const { return reinterpret_cast<Number*>(first + blockIdx.z * bytes); }
};

typedef Array<const float> In;
typedef Array<float> Out;

// The first arguments of a kernel over sequences.
struct Sequences {
  Index tokens, batch;
  Array<const int> order, starts, lengths;  // [batch]; blocks take the sequences in `order`
  Array<const bool> real;                   // [tokens]
};

struct Token {
  int sequence, place;
};

// All that a circuit's shots depend on. No generator's state passes from draw to draw, so the way
// back draws the same counts again.
struct Shots {
  const unsigned* key;  // two words: the sequence's
  int place;
  const float* values;  // the number of shots, and then each outcome's value of each output

  Shots() = default;
  template <typename Arguments>
  QLSTM_INLINE Shots(const Arguments& a, Token token, int bank, int first_value)
      : key(a.keys + 2 * ((bank * gridDim.y + blockIdx.y) * a.all.batch + token.sequence)),
        place(token.place),
        values(a.values + first_value) {}

  QLSTM_INLINE float Count() const { return __ldg(values); }
  QLSTM_INLINE float Value(int i) const { return __ldg(values + 1 + i); }
};

// A sequence's rows. A kernel cannot refuse a span, so it keeps each inside the buffer.
struct Span {
  int sequence, length;
  Index start;

  QLSTM_INLINE Span(const Sequences& all, Index turn) : sequence(all.order[turn]) {
    start = min(Index(max(all.starts[sequence], 0)), all.tokens);
    length = int(min(Index(max(all.lengths[sequence], 0)), all.tokens - start));
  }
};

// Zeros `count` numbers in each row that is in no sequence. The blocks along x share the rows.
QLSTM_INLINE void ZeroGaps(const Sequences& all, float* rows, Index stride, int count) {
  const Index warp = Index(blockIdx.x) * kWarps + threadIdx.x / 32;
  for (Index first = 32 * warp; first < all.tokens; first += Index(gridDim.x) * kThreads) {
    unsigned gaps = __ballot_sync(kAllLanes, first + Lane() < all.tokens && !all.real[first + Lane()]);
    for (; gaps; gaps &= gaps - 1) {
      float* row = rows + (first + __ffs(gaps) - 1) * stride;
      for (int i = Lane(); i < count; i += 32) row[i] = 0.0f;
    }
  }
}
