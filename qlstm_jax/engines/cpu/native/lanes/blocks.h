// A state vector too large for the cache, which meets its gates a block at a time: see stages.h.
//
// The first stage makes its blocks from the product state, and the last measures each wire's ⟨Z⟩.
// Threads share the blocks. Each block has sums of its own, which are then added in order, so the
// same inputs give the same bits.

class BlockedStateVector final : public StateVector {
 public:
  BlockedStateVector(const Program& p, const Stages& stages, Workspace& workspace, bool backward)
      : StateVector(p, workspace, backward),
        stages_(stages),
        psi_(Amplitudes(states_)),
        lambda_(Amplitudes(workspace.lambda)),
        sums_(SumsNeeded(), false) {}
  ~BlockedStateVector() override {}

  void Evaluate(Vec* outputs) override {
    registers.Vary();
    psi_ = Amplitudes(states_);
    for (const Stage& stage : stages_.list) {
      const Complex* before = psi_;
      if (stage.keeps && backward_) psi_ += p_.size();
      stages_.share(stage.blocks.size(), [&](int64_t block) { RunBlock(stage, block, before); });
    }
    for (int wire = 0; p_.any_wire && wire < p_.bits; ++wire) {
      workspace_.by_wire[wire] = Summed(stages_.list.back(), wire);
    }
    Measure(psi_, outputs);
  }

  void Backward(const Vec* doutputs) override {
    registers.ClearVarying();
    if (p_.any_wire) SeedWires(doutputs);
    if (p_.any_word || !p_.any_wire) BackwardWithoutWires(psi_, doutputs, lambda_);
    for (auto stage = stages_.list.rbegin(); stage != stages_.list.rend(); ++stage) {
      stages_.share(stage->blocks.size(), [&](int64_t block) { ReverseBlock(*stage, block); });
      for (size_t k = 0; k < stage->steps.size(); ++k) {
        const Step& step = stage->steps[k];
        for (int part = 0; step.kind == Step::kGate && part < 4; ++part) {
          registers.gradients()[step.gate + part] += Summed(*stage, 4 * k + part);
        }
      }
      if (stage->keeps) psi_ -= p_.size();
    }
    registers.BackwardKron<true>(p_.start, lambda_);
    registers.BackwardVarying();
  }

 private:
  __attribute__((noinline)) void RunBlock(const Stage& stage, int64_t block, const Complex* before) {
    const int32_t least = stage.blocks[block];
    if (&stage == &stages_.list.front()) Start(Walk(stage.places, least));
    for (Walk at(stage.places, least); before != psi_ && at; ++at) psi_[*at] = before[*at];
    for (const Stage::Part& step : stage.steps) {
      const int32_t first = step.first(least);
      if (first >= 0) Run(step, first, psi_);
    }
    if (p_.any_wire && &stage == &stages_.list.back()) MeasureBlock(stage, block);
  }

  __attribute__((noinline)) void ReverseBlock(const Stage& stage, int64_t block) {
    const int32_t least = stage.blocks[block];
    if (p_.any_wire && &stage == &stages_.list.back()) SeedBlock(stage, block);
    for (int k = stage.steps.size() - 1; k >= 0; --k) {
      const Stage::Part& step = stage.steps[k];
      Vec* dgate = Sums(stage, block) + 4 * k;
      std::memset(dgate, 0, sizeof(Pair));
      const int32_t first = step.first(least);
      if (first >= 0) Reverse(step, first, psi_, lambda_, dgate);
    }
  }

  // ψ[j n + k] = a[j] b[k]
  void Start(Walk at) const {
    const Complex* a = Amplitudes(registers.values() + p_.start.a);
    const Complex* b = Amplitudes(registers.values() + p_.start.b);
    const int n = p_.start.n, shift = __builtin_ctz(n);
    Complex* psi = psi_;
    for (; at; ++at) {
      const int32_t place = Scrambled(*at);
      psi[*at] = AddProduct({Vec{}, Vec{}}, a[place >> shift], b[place & (n - 1)]);
    }
  }

  // The Walsh-Hadamard transform, v[s] ← Σ_i (-1)^(s·i) v[i], which is its own transpose.
  // It takes three bits of i in each pass, and then one.
  static void Transform(Vec* v, int64_t size) {
    int64_t apart = 1;
    for (; 8 * apart <= size; apart *= 8) Butterflies<8>(v, size, apart);
    for (; apart < size; apart *= 2) Butterflies<2>(v, size, apart);
  }

  template <int N>
  static void Butterflies(Vec* v, int64_t size, int64_t apart) {
    for (Vec* run = v; run < v + size; run += N * apart) {
      for (Vec* first = run; first < run + apart; ++first) {
        Vec own[N];
        for (int k = 0; k < N; ++k) own[k] = first[k * apart];
        for (int bit = 1; bit < N; bit *= 2) {
          for (int k = 0; k < N; ++k) {
            if (k & bit) continue;
            const Vec up = own[k], down = own[k + bit];
            own[k] = up + down;
            own[k + bit] = up - down;
          }
        }
        for (int k = 0; k < N; ++k) first[k * apart] = own[k];
      }
    }
  }

  // ⟨Z_w⟩ = ± Σ_i (-1)^(signs[w]·i) |ψ_i|² in a block, which is one number of that transform.
  void MeasureBlock(const Stage& stage, int64_t block) {
    const int32_t least = stage.blocks[block], wires = stages_.wires(least);
    Vec spectrum[1 << kBlockBits], *next = spectrum;
    for (Walk at(stage.places, least); at; ++at) {
      const Complex v = psi_[*at];
      *next++ = v.re * v.re + v.im * v.im;
    }
    Transform(spectrum, stage.inside.size());
    for (int wire = 0; wire < p_.bits; ++wire) {
      Sums(stage, block)[wire] = kSigns[wires >> wire & 1] * spectrum[stages_.signs[wire]];
    }
  }

  // λ = 2 Σ_w d⟨Z_w⟩ Z_w ψ, besides what the other outputs gave.
  void SeedBlock(const Stage& stage, int64_t block) const {
    const int32_t least = stage.blocks[block], wires = stages_.wires(least);
    Vec spectrum[1 << kBlockBits], *next = spectrum;
    std::memset(spectrum, 0, stage.inside.size() * sizeof(Vec));
    for (int wire = 0; wire < p_.bits; ++wire) {
      spectrum[stages_.signs[wire]] += kSigns[wires >> wire & 1] * workspace_.by_wire[wire];
    }
    Transform(spectrum, stage.inside.size());
    for (Walk at(stage.places, least); at; ++at, ++next) {
      const Complex v = psi_[*at], sum = p_.any_word ? lambda_[*at] : Complex{Vec{}, Vec{}};
      lambda_[*at] = {sum.re + *next * v.re, sum.im + *next * v.im};
    }
  }

  // A block's sums are its wires' on the way forward, and its gates' gradients on the way back.
  int64_t SumsEach(const Stage& stage) const {
    return std::max<int64_t>(p_.bits, 4 * stage.steps.size());
  }
  Vec* Sums(const Stage& stage, int64_t block) const { return sums_ + block * SumsEach(stage); }

  int64_t SumsNeeded() const {
    int64_t most = 0;
    for (const Stage& stage : stages_.list) most = std::max(most, stage.blocks.size() * SumsEach(stage));
    return most;
  }

  QLSTM_INLINE Vec Summed(const Stage& stage, int64_t k) const {
    Vec sum = {};
    for (int64_t block = 0; block < stage.blocks.size(); ++block) sum += Sums(stage, block)[k];
    return sum;
  }

  const Stages& stages_;
  Complex *psi_, *const lambda_;
  Vecs sums_;
};
