// The attention gate, forward and backward, in one pass each over a sequence's states:
//
//   a = map · h + bias      s = polynomial(a)      pooled = Σ_t α_t h_t,  α = softmax(s)
//
// With shots, s is the mean over the shots of their outcomes' values, which have a gradient too.
// The way back keeps only pooled and log Σ_t exp(s_t), and recomputes the rest.
//
// AttentionGate is the specification.

class Attention : Tiles {
 public:
  Attention(const Gate& p, bool backward)
      : Tiles(p.hidden),
        p_(p),
        inputs_(p.bank.inputs),
        circuit_(MakeCircuits(p.bank, kLanes, backward, shot_keys_)),
        map_((inputs_ + 1) * chunks_),
        h_(kLanes * chunks_),
        pooled_(chunks_),
        a_(inputs_),
        dmap_(inputs_ * chunks_),
        dbias_(inputs_),
        da_(inputs_ + 1),
        dvalues_(p.bank.shots.outcomes) {
    LoadRows(Reals(p.map), inputs_, map_);
  }

  void Forward(int64_t sequence) {
    const int64_t length = p_.lengths[sequence];
    // The sums are relative to the highest score so far, so that no exponential overflows.
    Real highest = -INFINITY;
    double total = 0;
    pooled_.Clear();
    for (int64_t first = 0; first < length; first += kLanes) {
      const int rows = std::min<int64_t>(kLanes, length - first);
      Vec alpha = Scores(sequence, first, rows);
      const Real before = highest;
      for (int t = 0; t < rows; ++t) highest = std::max(highest, Lane(alpha, t));
      if (highest > before) Scale(std::exp(before - highest), total);
      for (int t = 0; t < rows; ++t) total += Lane(alpha, t) = std::exp(Lane(alpha, t) - highest);
      AddOuter(&alpha, 1, h_, rows, pooled_);
    }
    Reals(p_.normaliser)[sequence] = length ? highest + std::log(total) : 0;
    if (length) Scale(1 / total, total);
    StoreRows(pooled_, 1, Reals(p_.pooled) + sequence * hidden_);
  }

  // Reads each row of the states before it writes that row of dh, so they may be one buffer.
  void Backward(int64_t sequence) {
    const int64_t length = p_.lengths[sequence];
    const Real* pooled = Reals(p_.pooled) + sequence * hidden_;
    const Real* dpooled_row = Reals(p_.dpooled) + sequence * hidden_;
    // With dpooled below the map and α below da, one product gives dh = α dpooled + da · map.
    Vec *dpooled = map_ + inputs_ * chunks_, &alpha = da_[inputs_];
    LoadRows(dpooled_row, 1, dpooled);
    const Real mean = std::inner_product(pooled, pooled + hidden_, dpooled_row, 0.0);
    for (int64_t first = 0; first < length; first += kLanes) {
      const int rows = std::min<int64_t>(kLanes, length - first);
      const int64_t row = p_.starts[sequence] + first;
      alpha = Scores(sequence, first, rows) - Reals(p_.normaliser)[sequence];
      for (int t = 0; t < kLanes; ++t) Lane(alpha, t) = t < rows ? std::exp(Lane(alpha, t)) : 0;
      Vec dscore;
      Dots(dpooled, 1, h_, &dscore);
      dscore = alpha * (dscore - mean);
      for (int k = 0; k < p_.bank.shots.outcomes; ++k) {
        const Vec share = static_cast<Sampled&>(*circuit_).Counts()[k] / Real(p_.bank.shots.count);
        dvalues_[k] += LaneNumbers() < rows ? share * dscore : Vec{};
      }
      circuit_->Backward(0, 1, &dscore, rows, da_);
      for (int k = 0; k < inputs_; ++k) dbias_[k] += da_[k];
      AddOuter(da_, inputs_, h_, rows, dmap_);
      Combine(da_, inputs_ + 1, map_, rows, h_);
      StoreRows(h_, rows, Reals(p_.dh) + row * hidden_);
    }
  }

  Gradients Collect() {
    return {Rows(dmap_, inputs_), Totals(dbias_, inputs_), circuit_->Collect(),
            Totals(dvalues_, p_.bank.shots.outcomes)};
  }

 private:
  // Loads some of a sequence's rows into h_, and returns their scores.
  Vec Scores(int64_t sequence, int64_t first, int rows) {
    const int64_t row = p_.starts[sequence] + first;
    for (int t = 0; p_.bank.shots.count && t < rows; ++t) {
      shot_keys_.Set(t, p_.bank.shots.keys + 2 * sequence, first + t);
    }
    LoadRows(Reals(p_.h) + row * hidden_, rows, h_);
    // The next rows arrive while these are worked on.
    const Real* next = Reals(p_.h) + (row + rows) * hidden_;
    const int64_t ahead = std::min<int64_t>(kLanes, p_.tokens - row - rows) * hidden_;
    for (int64_t k = 0; k < ahead; k += 64 / sizeof(Real)) __builtin_prefetch(next + k, 0, 2);
    Dots(map_, inputs_, h_, a_);
    for (int k = 0; k < inputs_; ++k) a_[k] += Reals(p_.bias)[k];
    Vec scores;
    circuit_->Evaluate(0, 1, a_, rows, &scores);
    return scores;
  }

  void Scale(Real factor, double& total) {
    total *= factor;
    for (int64_t j = 0; j < chunks_; ++j) pooled_[j] *= factor;
  }

  const Gate& p_;
  const int inputs_;
  ShotKeys shot_keys_ = {};
  const std::unique_ptr<Circuits> circuit_;
  Vecs map_, h_, pooled_, a_, dmap_, dbias_, da_, dvalues_;
};

// Runs every tasks-th sequence: the way forward, or with `gradients` the way back.
inline void Attend(const Gate& p, int64_t task, int64_t tasks, Gradients* gradients) {
  Attention attention(p, gradients);
  for (int64_t s = task; s < p.batch; s += tasks) {
    gradients ? attention.Backward(s) : attention.Forward(s);
  }
  if (gradients) *gradients = attention.Collect();
}
