// The vectors of a cell's step. A thread has its own units of a wide one, and all of a narrow one.

template <int Count, bool IsWide>
struct Vector {
  float entries[Count];
  QLSTM_INLINE float& operator[](int i) { return entries[i]; }
  QLSTM_INLINE float operator[](int i) const { return entries[i]; }
};

typedef Vector<kUnits, true> Wide;
template <int Count>
using Narrow = Vector<Count, false>;

// The entry at a place that differs from lane to lane, or zero outside [First, End). Indexing by it
// would move the vector out of its registers.
template <int First, int End, int Count>
QLSTM_INLINE float Entry(const Narrow<Count>& v, int place) {
  float entry = 0.0f;
  FOR(k, End - First) entry = place == k ? v[First + k] : entry;
  return entry;
}

QLSTM_INLINE void Load(Wide& v, const float* row) { FOR_UNITS(u) v[u] = LoadUnit(row, u); }
QLSTM_INLINE void Store(float* row, const Wide& v) { FOR_UNITS(u) StoreUnit(row, u, v[u]); }
QLSTM_INLINE void Prefetch(const Wide&, const float* row) { PrefetchRow(row); }

template <int Count>
QLSTM_INLINE void Load(Narrow<Count>& v, const float* row) {
  FOR(k, Count) v[k] = row[k];
}

template <int Count>
QLSTM_INLINE void Store(float* row, const Narrow<Count>& v) {
  for (int place = threadIdx.x; place < Count; place += kThreads) row[place] = Entry<0, Count>(v, place);
}

template <int Count>
QLSTM_INLINE void Prefetch(const Narrow<Count>&, const float* row) {
  Prefetch(row + min(Lane(), Count - 1));
}

template <int Count>
QLSTM_INLINE void Turn(Wide& v, const Narrow<Count>& from) {
  FOR_UNITS(u) v[u] = Entry<0, Count>(from, u * kThreads + threadIdx.x);
}

template <int Count>
QLSTM_INLINE void Turn(Narrow<Count>& v, const Wide& from) {
  __shared__ float row[Count];
  __syncthreads();
  Store(row, from);
  __syncthreads();
  Load(v, row);
}

// A step's weights, and on the way back their gradients. In memory, the wide ones come first, as
// rows of kUnits × kThreads. Every thread reads the narrow ones, and the first sums their gradients.
constexpr int kWideWeights = QLSTM_ROWS * kUnits, kNarrowWeights = QLSTM_NARROW;
constexpr int kWeights = kWideWeights * kThreads + kNarrowWeights;

template <bool Back>
struct Weighed {
  Weights<kWideWeights, kThreads, kHeld && kWideWeights> wide;
  Weights<kNarrowWeights, 1, false> narrow;
  Sums<kWideWeights, kThreads, kHeld && kWideWeights> dwide;
  Sums<kNarrowWeights, 1, false> dnarrow;
  Adder adder;

  QLSTM_INLINE void Open(const float* weights, float* gradients) {
    wide.Open(weights + threadIdx.x);
    narrow.Open(weights + kWideWeights * kThreads);
    if (Back) dwide.Open(gradients + threadIdx.x, true);
    if (Back) dnarrow.Open(gradients + kWideWeights * kThreads, threadIdx.x == 0);
  }
};

// A buffer of rows is [tokens, passes, ...], and the other arrays have the passes first.
struct Forward {
  Index reversed, keeps;  // a bit for each pass; whether a gradient will be asked for
  Sequences all;
  Array<const unsigned> keys;
  In values, carry, weights, coefficients, drive;
  Out last, kept_wide, kept_narrow, out;
};

struct Backward {
  Index reversed, keeps;
  Sequences all;
  Array<const unsigned> keys;
  In values, carry, weights, coefficients, drive, kept_wide, kept_narrow, out;
  Out last, ddrive;
  Out dweights, dcoefficients;  // [blocks, passes, ...]: each block's share, for XLA to add up
};
