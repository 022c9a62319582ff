// Circuits that are measured with shots. The circuits inside give the probability of each outcome,
// the shots are divided among the outcomes one bit at a time, and
//
//   e[o] = Σ_k values[k, o] counts[k] / shots
//
// The way back is that of the probabilities in place of counts / shots.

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

class Sampled final : public Circuits {
 public:
  Sampled(const Bank& bank, int width, bool backward, const ShotKeys& shot_keys)
      : bank_(bank),
        exact_(bank.Exact()),
        outcomes_(exact_.outputs),
        inside_(MakeExact(exact_, width, backward)),
        shot_keys_(shot_keys),
        leaves_(bank.copies * outcomes_),
        sums_(2 * outcomes_),
        counts_(2 * outcomes_) {}
  ~Sampled() override {}

  void Evaluate(int first, int count, const Vec* inputs, int active, Vec* outputs) override {
    const int64_t size = outcomes_, m = bank_.outputs;
    const Real* values = Reals(bank_.shots.values);
    const Vec shots = Splat(bank_.shots.count);
    inside_->Evaluate(first, count, inputs, active, leaves_);
    for (int k = 0; k < count; ++k) {
      // Node i of the tree divides into nodes 2i and 2i + 1, and the outcomes are its leaves.
      Vec *sums = sums_, *counts = counts_;
      const Vec* chances = leaves_ + k * size;
      for (int64_t i = 0; i < size; ++i) sums[size + i] = chances[i] < 0 ? Vec{} : chances[i];
      for (int64_t i = size - 1; i > 0; --i) sums[i] = sums[2 * i] + sums[2 * i + 1];
      counts[1] = LaneNumbers() < active ? shots : Vec{};
      for (int64_t i = 1; i < size; ++i) {
        const unsigned draw = (first + k) * size + i;
        counts[2 * i] = Divide(counts[i], sums[2 * i], sums[2 * i + 1], shot_keys_, draw);
        counts[2 * i + 1] = counts[i] - counts[2 * i];
      }
      for (int o = 0; o < m; ++o) {
        Vec sum = sums[1] - sums[1];  // so that a NaN stays a NaN
        for (int64_t i = 0; i < size; ++i) sum += values[i * m + o] * counts[size + i];
        outputs[k * m + o] = sum / shots;
      }
    }
  }

  void Backward(int first, int count, const Vec* doutputs, int active, Vec* dinputs) override {
    const int64_t m = bank_.outputs;
    const Real* values = Reals(bank_.shots.values);
    Vec* dchance = leaves_;
    for (int k = 0; k < count; ++k) {
      for (int64_t i = 0; i < outcomes_; ++i) {
        Vec sum = {};
        for (int o = 0; o < m; ++o) sum += values[i * m + o] * doutputs[k * m + o];
        *dchance++ = sum;
      }
    }
    inside_->Backward(first, count, leaves_, active, dinputs);
  }

  std::vector<double> Collect() override { return inside_->Collect(); }

  // How often the last copy to be evaluated gave each outcome.
  const Vec* Counts() const { return counts_ + outcomes_; }

 private:
  const Bank& bank_;
  const Bank exact_;
  const int64_t outcomes_;
  const std::unique_ptr<Circuits> inside_;
  const ShotKeys& shot_keys_;
  Vecs leaves_, sums_, counts_;
};

// The caller keeps `shot_keys` up to date, if the bank has shots.
inline std::unique_ptr<Circuits> MakeCircuits(const Bank& bank, int width, bool backward,
                                              const ShotKeys& shot_keys) {
  if (!bank.shots.count) return MakeExact(bank, width, backward);
  return std::unique_ptr<Circuits>(new Sampled(bank, width, backward, shot_keys));
}
