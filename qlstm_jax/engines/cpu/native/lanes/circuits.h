// The copies of a circuit as a cell uses them, whether they are polynomials or state vectors.

// Inputs are [count, inputs] and outputs [count, outputs], for `count` copies from the first. A
// caller always groups the copies in the same way. Lanes from `active` on may hold anything: they
// run a real sample's inputs, at which nothing is undefined, and add nothing to any gradient.
class Circuits {
 public:
  Circuits() {}
  virtual ~Circuits() {}
  virtual void Evaluate(int first, int count, const Vec* inputs, int active, Vec* outputs) = 0;
  // The way back through these copies' latest Evaluate.
  virtual void Backward(int first, int count, const Vec* doutputs, int active, Vec* dinputs) = 0;
  // The gradient of the bank's numbers, summed over every Backward. Call it once.
  virtual std::vector<double> Collect() = 0;
};

template <int M>
class Polynomials final : public Circuits {
 public:
  Polynomials(const Bank& bank, bool backward) : bank_(bank), scratch_(bank.terms, false) {
    for (int copy = 0; copy < bank.copies; ++copy) {
      copies_.emplace_back(new Polynomial<M>(bank, copy, backward));
    }
  }
  ~Polynomials() override {}

  void Evaluate(int first, int count, const Vec* inputs, int active, Vec* outputs) override {
    const Bits real = LaneNumbers() < active;
    for (int k = 0; k < count; ++k) {
      Vec angles[kMaxInputs];
      for (int i = 0; i < bank_.inputs; ++i) angles[i] = real ? inputs[k * bank_.inputs + i] : Vec{};
      copies_[first + k]->Evaluate(angles, outputs + k * bank_.outputs);
    }
  }

  void Backward(int first, int count, const Vec* doutputs, int active, Vec* dinputs) override {
    const Bits real = LaneNumbers() < active;
    const int m = M ? M : bank_.outputs;
    for (int k = 0; k < count; ++k) {
      Vec seeds[kMaxOutputs];
      for (int o = 0; o < m; ++o) seeds[o] = real ? doutputs[k * m + o] : Vec{};
      copies_[first + k]->Backward(seeds, dinputs + k * bank_.inputs, scratch_);
    }
  }

  std::vector<double> Collect() override {
    std::vector<double> total(bank_.copies * bank_.each);
    for (int copy = 0; copy < bank_.copies; ++copy) copies_[copy]->Collect(&total[copy * bank_.each]);
    return total;
  }

 private:
  const Bank& bank_;
  std::vector<std::unique_ptr<Polynomial<M>>> copies_;
  Vecs scratch_;
};

// With samples in only the first `width` lanes, one state vector runs several copies side by side.
class StateVectors final : public Circuits {
 public:
  StateVectors(const Bank& bank, int width, bool backward)
      : bank_(bank),
        p_(*bank.program),
        width_(width),
        abreast_(kLanes / width),
        backward_(backward),
        workspace_(bank, backward),
        outputs_(bank.outputs),
        packs_(bank.copies) {}
  ~StateVectors() override {}

  void Evaluate(int first, int count, const Vec* inputs, int active, Vec* outputs) override {
    const Bits sample = LaneNumbers() & (width_ - 1), source = sample < active ? sample : Bits{};
    const int n = bank_.inputs, m = bank_.outputs;
    for (int k = 0; k < count; k += abreast_) {
      const int copies = std::min(abreast_, count - k);
      StateVector& state = Open(first + k, copies);
      Vec* packed = state.registers.values() + p_.first_input;
      for (int c = 0; c < copies; ++c) {
        const Bits later = LaneNumbers() >= c * width_;
        const Vec* own = inputs + (k + c) * n;
        for (int i = 0; i < n; ++i) packed[i] = later ? Pick(own[i], source) : packed[i];
      }
      state.Evaluate(outputs_);
      Unpack(outputs_, copies, m, outputs + k * m);
    }
  }

  void Backward(int first, int count, const Vec* doutputs, int active, Vec* dinputs) override {
    const Bits sample = LaneNumbers() & (width_ - 1);
    const int n = bank_.inputs, m = bank_.outputs;
    for (int k = 0; k < count; k += abreast_) {
      const int copies = std::min(abreast_, count - k);
      Vec* packed = outputs_;
      for (int o = 0; o < m; ++o) packed[o] = Vec{};
      for (int c = 0; c < copies; ++c) {
        const Bits own = (LaneNumbers() - sample == c * width_) & (sample < active);
        const Vec* seeds = doutputs + (k + c) * m;
        for (int o = 0; o < m; ++o) packed[o] = own ? Pick(seeds[o], sample) : packed[o];
      }
      StateVector& state = *packs_[first + k].state;
      state.Backward(packed);
      Unpack(state.registers.gradients() + p_.first_input, copies, n, dinputs + k * n);
    }
  }

  std::vector<double> Collect() override {
    std::vector<double> total(bank_.copies * bank_.each);
    for (int64_t first = 0; first < bank_.copies; ++first) {
      const Pack& pack = packs_[first];
      if (!pack.state) continue;
      pack.state->registers.BackwardFixed();
      const Vec* gradients = pack.state->registers.gradients();
      for (int c = 0; c < pack.copies; ++c) {
        for (int64_t k = 0; k < bank_.each; ++k) {
          total[(first + c) * bank_.each + k] = Total(gradients[k], c * width_, width_);
        }
      }
    }
    return total;
  }

 private:
  struct Pack {
    std::unique_ptr<StateVector> state;
    int copies = 0;
  };

  // The state vector of some copies. Lanes past the last copy repeat it.
  StateVector& Open(int first, int copies) {
    Pack& pack = packs_[first];
    if (pack.state) return *pack.state;
    pack.state.reset(bank_.stages ? new BlockedStateVector(p_, *bank_.stages, workspace_, backward_)
                                  : new StateVector(p_, workspace_, backward_));
    pack.copies = copies;
    Vec* parameters = pack.state->registers.values();
    for (int c = 0; c < copies; ++c) {
      const Real* own = Reals(bank_.numbers) + (first + c) * bank_.each;
      const Bits later = LaneNumbers() >= c * width_;
      for (int64_t k = 0; k < bank_.each; ++k) parameters[k] = later ? Splat(own[k]) : parameters[k];
    }
    pack.state->registers.Fix();
    return *pack.state;
  }

  QLSTM_INLINE void Unpack(const Vec* packed, int copies, int each, Vec* to) const {
    for (int c = 0; c < copies; ++c) {
      const Bits own = LaneNumbers() + c * width_;
      for (int k = 0; k < each; ++k) *to++ = Pick(packed[k], own);
    }
  }

  const Bank& bank_;
  const Program& p_;
  const int width_, abreast_;
  const bool backward_;
  Workspace workspace_;
  Vecs outputs_;
  std::vector<Pack> packs_;
};

inline std::unique_ptr<Circuits> MakeExact(const Bank& bank, int width, bool backward) {
  using Made = std::unique_ptr<Circuits>;
  if (bank.program) return Made(new StateVectors(bank, width, backward));
  switch (bank.outputs) {
    case 1: return Made(new Polynomials<1>(bank, backward));
    case 2: return Made(new Polynomials<2>(bank, backward));
    case 3: return Made(new Polynomials<3>(bank, backward));
    case 4: return Made(new Polynomials<4>(bank, backward));
    default: return Made(new Polynomials<0>(bank, backward));
  }
}

// One task of circuits on samples: the way forward, or with `gradients` the way back.
inline void Simulate(const Samples& p, const Share& share, Gradients* gradients) {
  Bank bank = p.bank;
  bank.copies = share.copies;
  bank.numbers = Reals(bank.numbers) + share.first_copy * bank.each;
  const int n = bank.inputs, m = bank.outputs, copies = share.copies;
  const auto circuits = MakeExact(bank, share.width, gradients);
  Vecs inputs(copies * n), outputs(copies * m);
  for (int64_t first = share.begin; first < share.end; first += share.width) {
    const int active = std::min<int64_t>(share.width, share.end - first);
    const auto row = [&](int c, int s) { return (share.first_copy + c) * p.batch + first + s; };
    for (int c = 0; c < copies; ++c) {
      for (int s = 0; s < active; ++s) LoadLane(Reals(p.inputs) + row(c, s) * n, n, inputs + c * n, s);
    }
    circuits->Evaluate(0, copies, inputs, active, outputs);
    for (int c = 0; c < copies; ++c) {
      for (int s = 0; s < active; ++s) {
        if (gradients) {
          LoadLane(Reals(p.doutputs) + row(c, s) * m, m, outputs + c * m, s);
        } else {
          StoreLane(outputs + c * m, s, m, Reals(p.outputs) + row(c, s) * m);
        }
      }
    }
    if (!gradients) continue;
    circuits->Backward(0, copies, outputs, active, inputs);
    for (int c = 0; c < copies; ++c) {
      for (int s = 0; s < active; ++s) {
        StoreLane(inputs + c * n, s, n, Reals(p.dinputs) + row(c, s) * n);
      }
    }
  }
  if (gradients) gradients->push_back(circuits->Collect());
}
