// Products between the two kinds of value. A tile is kLanes rows of hidden units, with a unit in
// each lane: these are the wide values. A narrow value holds one number for each row of a tile.

class Tiles {
 protected:
  explicit Tiles(int64_t hidden) : hidden_(hidden), chunks_(Ceiling(hidden, kLanes)) {}

  // Lane s of narrow[k] is matrix[k] · tile[s], for n rows of the matrix.
  __attribute__((noinline)) void Dots(const Vec* matrix, int n, const Vec* tile, Vec* narrow) const {
    const int64_t chunks = chunks_;
    // Two rows of the matrix at a time meet half the tile, so that each load serves two products.
    constexpr int kHalf = kLanes / 2;
    for (; n >= 2; n -= 2, matrix += 2 * chunks, narrow += 2) {
      Vec halves[2][2];
      for (int half = 0; half < 2; ++half) {
        const Vec* rows = tile + half * kHalf * chunks;
        Vec sums[2][kHalf] = {};
        for (int64_t j = 0; j < chunks; ++j) {
          for (int s = 0; s < kHalf; ++s) {
            const Vec unit = rows[s * chunks + j];
            for (int k = 0; k < 2; ++k) sums[k][s] += matrix[k * chunks + j] * unit;
          }
        }
        for (int k = 0; k < 2; ++k) halves[k][half] = SumEach<kHalf>(sums[k]);
      }
      for (int k = 0; k < 2; ++k) narrow[k] = AddHalves<kHalf>(halves[k][0], halves[k][1]);
    }
    if (n == 0) return;
    Vec sums[kLanes] = {};
    for (int64_t j = 0; j < chunks; ++j) {
      for (int s = 0; s < kLanes; ++s) sums[s] += matrix[j] * tile[s * chunks + j];
    }
    *narrow = SumEach(sums);
  }

  // matrix[k] += Σ_s narrow[k][s] tile[s] for n rows, and unless it is null, total += Σ_s tile[s].
  void AddOuter(const Vec* narrow, int n, const Vec* tile, int active, Vec* matrix,
                Vec* total = nullptr) const {
    for (; n > 4; n -= 4, narrow += 4, matrix += 4 * chunks_) {
      AddRows<4>(narrow, tile, active, matrix, nullptr);
    }
    switch (n) {
      case 1: return AddRows<1>(narrow, tile, active, matrix, total);
      case 2: return AddRows<2>(narrow, tile, active, matrix, total);
      case 3: return AddRows<3>(narrow, tile, active, matrix, total);
      case 4: return AddRows<4>(narrow, tile, active, matrix, total);
    }
  }

  // tile[s] = Σ_k narrow[k][s] matrix[k] over n rows of the matrix, for each active s.
  __attribute__((noinline)) void Combine(const Vec* narrow, int n, const Vec* matrix, int active, Vec* tile) const {
    const int64_t chunks = chunks_;
    for (int64_t j = 0; j < chunks; ++j) {
      Vec sums[kLanes] = {};
      for (int k = 0; k < n; ++k) {
        const Vec w = matrix[k * chunks + j];
        for (int s = 0; s < kLanes; ++s) sums[s] += Lane(narrow[k], s) * w;
      }
      for (int s = 0; s < kLanes; ++s) {
        if (s < active) tile[s * chunks + j] = sums[s];
      }
    }
  }

  void LoadRows(const Real* from, int rows, Vec* to) const {
    const int64_t chunks = chunks_, hidden = hidden_;
    for (int k = 0; k < rows; ++k) {
      for (int64_t j = 0; j < chunks; ++j) *to++ = Load(from + k * hidden, j, hidden);
    }
  }

  void StoreRows(const Vec* from, int rows, Real* to) const {
    const int64_t chunks = chunks_, hidden = hidden_;
    for (int k = 0; k < rows; ++k) {
      for (int64_t j = 0; j < chunks; ++j) Store(*from++, to + k * hidden, j, hidden);
    }
  }

  std::vector<double> Rows(const Vec* from, int rows) const {
    std::vector<double> flat(rows * hidden_);
    for (int k = 0; k < rows; ++k) {
      std::copy_n(Reals(from + k * chunks_), hidden_, &flat[k * hidden_]);
    }
    return flat;
  }

  // The sum of each narrow value's lanes.
  static std::vector<double> Totals(const Vec* narrow, int n) {
    std::vector<double> totals(n);
    for (int k = 0; k < n; ++k) totals[k] = Total(narrow[k]);
    return totals;
  }

  const int64_t hidden_;
  const int64_t chunks_;  // vectors in a row

 private:
  template <int N>
  __attribute__((noinline)) void AddRows(const Vec* narrow, const Vec* tile, int active, Vec* matrix, Vec* total) const {
    const int64_t chunks = chunks_;
    for (int64_t j = 0; j < chunks; ++j) {
      Vec sums[N] = {}, sum = {};
      for (int s = 0; s < active; ++s) {
        const Vec w = tile[s * chunks + j];
        for (int k = 0; k < N; ++k) sums[k] += Lane(narrow[k], s) * w;
        sum += w;
      }
      for (int k = 0; k < N; ++k) matrix[k * chunks + j] += sums[k];
      if (total) total[j] += sum;
    }
  }
};
