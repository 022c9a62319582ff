// A program of gates on a state vector ψ, with a sample in each lane. Under noise ψ is the density
// matrix, on twice the wires.
//
// The way back is the adjoint method: λ starts as the gradient of the final state, and each gate
// is undone on both ψ and λ, which gives that gate's gradient with no state kept.
//
// PennyLane's simulator is the specification.

// Scratch space, which several state vectors share.
struct Workspace {
  Vecs lambda, tree, by_wire;
  Workspace(const Bank& bank, bool backward)
      : lambda(backward ? 2 * bank.program->size() : 0, false),
        tree(bank.program->any_wire && !bank.stages ? bank.program->size() / 2 : 0, false),
        by_wire(bank.program->bits) {}
};

class StateVector {
 public:
  StateVector(const Program& p, Workspace& workspace, bool backward)
      : registers(p, backward),
        p_(p),
        workspace_(workspace),
        backward_(backward),
        states_(2 * p.size() * (backward ? 1 + p.kept : 1), false) {}
  virtual ~StateVector() {}

  Registers registers;

  // Once the inputs are in their registers.
  virtual void Evaluate(Vec* outputs) {
    Complex* psi = Amplitudes(states_);
    registers.Vary();
    registers.Kron(p_.start, psi);
    for (const Step& step : p_.steps) {
      if (step.kind != Step::kKeep) {
        Run(step, 0, psi);
      } else if (backward_) {
        std::memcpy(&psi[p_.size()].re, &psi->re, p_.size() * sizeof(Complex));
        psi += p_.size();
      }
    }
    if (p_.any_wire) MeasureWires(psi);
    Measure(psi, outputs);
  }

  // The way back through the latest Evaluate, into the registers' gradients.
  virtual void Backward(const Vec* doutputs) {
    Complex *psi = Amplitudes(states_) + p_.kept * p_.size(), *lambda = Amplitudes(workspace_.lambda);
    registers.ClearVarying();
    if (p_.any_wire) {
      SeedWires(doutputs);
      BackwardWires(psi, lambda);
      BackwardWords(psi, doutputs, lambda);
    } else {
      BackwardWithoutWires(psi, doutputs, lambda);
    }
    for (auto step = p_.steps.rbegin(); step != p_.steps.rend(); ++step) {
      if (step->kind == Step::kKeep) {
        psi -= p_.size();
      } else {
        Reverse(*step, 0, psi, lambda, registers.gradients() + step->gate);
      }
    }
    registers.BackwardKron(p_.start, lambda);
    registers.BackwardVarying();
  }

 protected:
  // A step, whose walk starts from the place `first`.
  QLSTM_INLINE void Run(const Step& step, int32_t first, Complex* psi) const {
    const Walk at(step.places, first);
    if (step.kind != Step::kGate) return Multiply(step.matrix, at, psi);
    switch (step.axis) {
      case kX: return Apply<kX>(step, at, psi);
      case kY: return Apply<kY>(step, at, psi);
      case kZ: return Apply<kZ>(step, at, psi);
      default: return Apply<kAnyAxis>(step, at, psi);
    }
  }

  // The way back through it. A gate adds its gradient to `dgate`.
  QLSTM_INLINE void Reverse(const Step& step, int32_t first, Complex* psi, Complex* lambda,
                            Vec* dgate) const {
    const Walk at(step.places, first);
    if (step.kind != Step::kGate) {
      Multiply(step.adjoint, at, lambda);
      if (step.kind == Step::kUnitary) Multiply(step.adjoint, at, psi);
      return;
    }
    switch (step.axis) {
      case kX: return Undo<kX>(step, at, psi, lambda, dgate);
      case kY: return Undo<kY>(step, at, psi, lambda, dgate);
      case kZ: return Undo<kZ>(step, at, psi, lambda, dgate);
      default: return Undo<kAnyAxis>(step, at, psi, lambda, dgate);
    }
  }

  template <int kAxis>
  QLSTM_INLINE void Apply(const Step& step, Walk at, Complex* psi) const {
    const Pair gate = GateAt(registers.values() + step.gate);
    const int64_t partner = step.partner;
    for (; at; ++at) {
      const Pair turned = Turn<kAxis>(gate, {psi[*at], psi[*at ^ partner]});
      psi[*at] = turned.up;
      psi[*at ^ partner] = turned.down;
    }
  }

  // A gate can only change by turning a little more about each axis, so three sums give its
  // gradient. Each is summed in two halves, which wait less for one another.
  template <int kAxis>
  QLSTM_INLINE void Undo(const Step& step, Walk at, Complex* psi, Complex* lambda, Vec* dgate) const {
    const Pair gate = GateAt(registers.values() + step.gate), inverse = Inverse(gate);
    const int64_t partner = step.partner;
    Vec z[2] = {}, y[2] = {}, x[2] = {};
    for (; at; ++at) {
      const int64_t up = *at, down = up ^ partner;
      const Pair v = {psi[up], psi[down]}, d = {lambda[up], lambda[down]};
      if constexpr (kAxis == kAnyAxis || kAxis == kZ) {
        z[0] = z[0] + d.up.im * v.up.re - d.up.re * v.up.im;
        z[1] = z[1] + d.down.re * v.down.im - d.down.im * v.down.re;
      }
      if constexpr (kAxis == kAnyAxis || kAxis == kY) {
        y[0] = y[0] + d.down.re * v.up.re - d.up.re * v.down.re;
        y[1] = y[1] + d.down.im * v.up.im - d.up.im * v.down.im;
      }
      if constexpr (kAxis == kAnyAxis || kAxis == kX) {
        x[0] = x[0] + d.up.im * v.down.re - d.up.re * v.down.im;
        x[1] = x[1] + d.down.im * v.up.re - d.down.re * v.up.im;
      }
      const Pair before = Turn<kAxis>(inverse, v), dbefore = Turn<kAxis>(inverse, d);
      psi[up] = before.up;
      psi[down] = before.down;
      lambda[up] = dbefore.up;
      lambda[down] = dbefore.down;
    }
    const Pair turning = {{Vec{}, z[0] + z[1]}, {y[0] + y[1], x[0] + x[1]}};
    Add(GateAt(dgate), Turn(turning, gate));
  }

  QLSTM_INLINE Complex Constant(int32_t index) const {
    return *Amplitudes(registers.values() + p_.parameters + index);
  }

  void Multiply(const Sparse& matrix, Walk at, Complex* psi) const {
    Complex sums[kMaxRows];
    for (; at; ++at) {
      const Sparse::Entry* entry = matrix.entry;
      for (int row = 0; row < matrix.rows; ++row) {
        Complex sum = {Vec{}, Vec{}};
        for (const auto* end = entry + matrix.row[row].entries; entry < end; ++entry) {
          sum = AddProduct(sum, Constant(entry->value), psi[*at ^ entry->place]);
        }
        sums[row] = sum;
      }
      for (int row = 0; row < matrix.rows; ++row) psi[*at ^ matrix.row[row].place] = sums[row];
    }
  }

  // Once the wires' ⟨Z⟩ are in the workspace.
  void Measure(const Complex* psi, Vec* outputs) {
    if (p_.by_outcome.moves) return MeasureOutcomes(psi, outputs);
    for (int k = 0; k < p_.outputs; ++k) outputs[k] = Vec{};
    for (const Term& term : p_.terms) {
      const Complex factor = Constant(term.factor);
      if (term.wire >= 0) {
        outputs[term.output] += factor.re * workspace_.by_wire[term.wire];
        continue;
      }
      Complex sum = {Vec{}, Vec{}};
      for (Walk at(term.places); at; ++at) {
        const int64_t place = *at & ~kMinus;
        Complex v = psi[place ^ term.flip];
        if (!p_.mixed) v = AddConjugateProduct({Vec{}, Vec{}}, v, psi[place]);
        const Real sign = kSigns[*at / kMinus];
        sum = {sum.re + sign * v.re, sum.im + sign * v.im};
      }
      outputs[term.output] += factor.re * sum.re - factor.im * sum.im;
    }
  }

  void MeasureOutcomes(const Complex* psi, Vec* outputs) const {
    const int each = (1 << p_.by_outcome.bits) / p_.outputs;
    for (Walk at(p_.by_outcome); at; ++outputs) {
      Vec sum = {};
      for (int k = 0; k < each; ++k, ++at) {
        const Complex v = psi[*at];
        sum += p_.mixed ? v.re : v.re * v.re + v.im * v.im;
      }
      *outputs = sum;
    }
  }

  void BackwardOutcomes(const Complex* psi, const Vec* doutputs, Complex* lambda) const {
    const int each = (1 << p_.by_outcome.bits) / p_.outputs;
    if (p_.mixed) Clear(lambda, p_.size());
    for (Walk at(p_.by_outcome); at; ++doutputs) {
      const Vec d = *doutputs;
      for (int k = 0; k < each; ++k, ++at) {
        lambda[*at] = p_.mixed ? Complex{d, Vec{}} : Complex{2 * d * psi[*at].re, 2 * d * psi[*at].im};
      }
    }
  }

  // ⟨Z⟩ of every wire, from one tree of sums over the probabilities.
  void MeasureWires(const Complex* psi) {
    Vec *tree = workspace_.tree, difference = {};
    int64_t count = 0;
    for (Walk at(p_.by_wire); at; ++at) {
      const Complex a = psi[*at];
      ++at;
      const Complex b = psi[*at];
      const Vec up = a.re * a.re + a.im * a.im, down = b.re * b.re + b.im * b.im;
      tree[count++] = up + down;
      difference += up - down;
    }
    workspace_.by_wire[0] = difference;
    for (int wire = 1; wire < p_.bits; ++wire) {
      count /= 2;
      difference = Vec{};
      for (int64_t k = 0; k < count; ++k) {
        difference += tree[2 * k] - tree[2 * k + 1];
        tree[k] = tree[2 * k] + tree[2 * k + 1];
      }
      workspace_.by_wire[wire] = difference;
    }
  }

  // λ from every output but the single wires' ⟨Z⟩.
  void BackwardWithoutWires(const Complex* psi, const Vec* doutputs, Complex* lambda) const {
    if (p_.by_outcome.moves) return BackwardOutcomes(psi, doutputs, lambda);
    Clear(lambda, p_.size());
    BackwardWords(psi, doutputs, lambda);
  }

  void BackwardWords(const Complex* psi, const Vec* doutputs, Complex* lambda) const {
    for (const Term& term : p_.terms) {
      if (term.wire >= 0) continue;
      const Complex factor = Constant(term.factor);
      const Vec re = doutputs[term.output] * factor.re, im = doutputs[term.output] * factor.im;
      for (Walk at(term.places); at; ++at) {
        const int64_t place = *at & ~kMinus;
        const Real sign = kSigns[*at / kMinus];
        Complex& sum = lambda[place ^ term.flip];
        if (p_.mixed) {
          sum = {sum.re + sign * re, sum.im - sign * im};
        } else {
          sum = AddProduct(sum, {2 * sign * re, 2 * sign * im}, psi[place]);
        }
      }
    }
  }

  // Puts each wire's 2 d⟨Z_w⟩ in the workspace.
  void SeedWires(const Vec* doutputs) {
    Vec* by_wire = workspace_.by_wire;
    for (int wire = 0; wire < p_.bits; ++wire) by_wire[wire] = Vec{};
    for (const Term& term : p_.terms) {
      if (term.wire >= 0) by_wire[term.wire] += 2 * Constant(term.factor).re * doutputs[term.output];
    }
  }

  // λ = 2 Σ_w d⟨Z_w⟩ Z_w ψ, with the sums built by doubling.
  void BackwardWires(const Complex* psi, Complex* lambda) {
    Vec *tree = workspace_.tree, *by_wire = workspace_.by_wire;
    tree[0] = Vec{};
    for (int64_t wire = 1, count = 1; wire < p_.bits; ++wire, count *= 2) {
      const Vec d = by_wire[wire];
      for (int64_t k = 0; k < count; ++k) {
        tree[count + k] = tree[k] - d;
        tree[k] += d;
      }
    }
    const Vec first = by_wire[0];
    for (Walk at(p_.by_wire); at; ++at, ++tree) {
      const Vec up = *tree + first, down = *tree - first;
      lambda[*at] = {up * psi[*at].re, up * psi[*at].im};
      ++at;
      lambda[*at] = {down * psi[*at].re, down * psi[*at].im};
    }
  }

  static constexpr Real kSigns[2] = {1, -1};

  const Program& p_;
  Workspace& workspace_;
  const bool backward_;
  Vecs states_;
};
