// Up to four calls of a circuit, each as a state vector ψ in shared memory. tables.py writes the
// constants and tables before this text. cpu/native/lanes/statevector.h is the specification.
//
// The block's threads form teams, and each team takes one call at a time. In a sweep, a thread
// loads up to eight amplitudes, applies up to three gates to them in its registers, and stores them.
// The first sweeps double the state out of one wire's, so they have few items.
//
// The way back is the adjoint method: λ starts as the gradient of the last state, and each sweep is
// undone on both ψ and λ. Every function here is for the whole block, and ends after a barrier.

constexpr int kSize = 1 << kBits, kTeam = kThreads / kTeams, kTeamWarps = (kTeam + 31) / 32;

// The calls' own part of shared memory, from kOwn on. All circuits' states lie before it.
QLSTM_INLINE float* Values(int call) { return shared_floats + kOwn + call * kRegisters; }
QLSTM_INLINE float* Gradients(int call) { return Values(kCalls + call); }
// A call's outputs, and on the way back their gradients.
QLSTM_INLINE float* Results(int call) { return Values(2 * kCalls) + call * kOutputs; }

struct Moves {
  QLSTM_INLINE bool operator()(int i) const { return i < kParameters || i >= kParameters + kConstants; }
};

// The place of an item's first amplitude: one word for its five low bits, and one for the rest.
QLSTM_INLINE int PlaceOf(int words, int item) {
  return kWords[words + item % 32] ^ kWords[words + 32 + item / 32];
}

QLSTM_INLINE float Signed(float value, int place, int mask) {
  return __popc(place & mask) & 1 ? -value : value;
}

// A team that is left over has no items, but keeps step with the others.
#define FOR_ITEMS(i, count) QLSTM_PRAGMA(unroll 1) for (int i = rank_; i < (busy_ ? (count) : 0); i += kTeam)
#define FOR_TURNS(first) QLSTM_PRAGMA(unroll 1) for (int first = 0; first < kCalls; first += kTeams)

class Team {
 public:
  // The teams take the calls from `first` on.
  QLSTM_INLINE explicit Team(int first)
      : rank_(threadIdx.x % kTeam),
        busy_(first + threadIdx.x / kTeam < kCalls),
        call_(min(first + int(threadIdx.x / kTeam), kCalls - 1)),
        psi_(reinterpret_cast<Complex*>(shared_floats) + threadIdx.x / kTeam * 2 * kSize),
        sums_(Results(kCalls) + threadIdx.x / kTeam * kSums * kTeamWarps) {}

  // Each round's instructions are independent, and no two of them add to the same gradient.
  QLSTM_INLINE void Compute(int first, int end) const {
#pragma unroll 1
    for (int round = first; round < end; ++round) {
      FOR_ITEMS(i, kRounds[round + 1] - kRounds[round]) {
        Execute<kUsed>(kInstructions[kRounds[round] + i], Values(call_));
      }
      __syncthreads();
    }
  }

  QLSTM_INLINE void ComputeBack(int first, int end) const {
#pragma unroll 1
    for (int round = end - 1; round >= first; --round) {
      FOR_ITEMS(k, kRounds[round + 1] - kRounds[round]) {
        const Instruction i = kInstructions[kRounds[round] + k];
        if (i.operation == kApplied) {
          const Pair turning = {{0.0f, Total(3 * i.out)}, {Total(3 * i.out + 1), Total(3 * i.out + 2)}};
          AddTo(Gradients(call_) + i.a, Times(turning, PairAt(Values(call_) + i.a)));
        } else {
          ExecuteBack<kUsed>(i, Values(call_), Gradients(call_), Moves());
        }
      }
      __syncthreads();
    }
  }

  // From the registers to the last state.
  QLSTM_INLINE void Simulate() const {
    const float* const first = Values(call_) + kFirstState;
    FOR_ITEMS(i, kFirstSize) psi_[PlaceOf(kFirstPlaces, i)] = {first[2 * i], first[2 * i + 1]};
    __syncthreads();
#pragma unroll 1
    for (int k = 0; k < kSweepCount; ++k) {
      const Sweep& sweep = kSweeps[k];
      if (Is<3>(sweep)) Apply<3>(sweep);
      if (Is<2>(sweep)) Apply<2>(sweep);
      if (Is<1>(sweep)) Apply<1>(sweep);
      if (Is<0>(sweep)) Multiply(sweep, sweep.gate[0], psi_);
      __syncthreads();
    }
  }

  // From the last state to the results.
  QLSTM_INLINE void Measure(const Shots& shots) const {
    if constexpr (kOutcomes && !kHasShots) {
      FOR_ITEMS(outcome, kOutcomes) Results(call_)[outcome] = Probability(outcome);
    } else {
      float sums[kOutputs] = {};
      if constexpr (kHasShots) Sample(shots, sums);
      else Expect(sums);
      FOR(o, kOutputs) Share(o, sums[o]);
      __syncthreads();
      FOR_ITEMS(o, kOutputs) Results(call_)[o] = Total(o);
    }
    __syncthreads();
  }

  // From the last state and the results' gradients, to the gradients of the inputs. Those of the
  // fixed registers go on adding up from step to step.
  QLSTM_INLINE void Backward(const Shots& shots) const {
    float* const gradients = Gradients(call_);
    FOR_ITEMS(i, kRegisters - kFirstInput) gradients[kFirstInput + i] = 0.0f;
    if constexpr (kOutcomes) SeedByOutcome(shots);
    else SeedByTerm();
    __syncthreads();
#pragma unroll 1
    for (int k = kSweepCount - 1; k >= 0; --k) {
      const Sweep& sweep = kSweeps[k];
      if (Is<3>(sweep)) Undo<3>(sweep);
      if (Is<2>(sweep)) Undo<2>(sweep);
      if (Is<1>(sweep)) Undo<1>(sweep);
      if (Is<0>(sweep)) Multiply(sweep, sweep.gate[1], psi_), Multiply(sweep, sweep.gate[1], Lambda());
      __syncthreads();
    }
    FOR_ITEMS(i, kFirstSize) {
      const Complex d = Lambda()[PlaceOf(kFirstPlaces, i)];
      gradients[kFirstState + 2 * i] += d.re, gradients[kFirstState + 2 * i + 1] += d.im;
    }
    __syncthreads();
    ComputeBack(kFixedRounds, kAllRounds);
  }

 private:
  QLSTM_INLINE Complex* Lambda() const { return psi_ + kSize; }

  template <int Gates>
  QLSTM_INLINE bool Is(const Sweep& sweep) const {
    return (kSweepKinds >> Gates & 1) && sweep.gates == Gates;
  }

  // A sum over the team: each warp shares its part, and after a barrier any thread has the total.
  QLSTM_INLINE void Share(int sum, float part) const {
    FOR(round, 5) if (1 << round < kTeam) part += Across(part, 1 << round);
    if (rank_ % 32 == 0) sums_[sum * kTeamWarps + rank_ / 32] = part;
  }

  QLSTM_INLINE float Total(int sum) const {
    float total = 0.0f;
    FOR(warp, kTeamWarps) total += sums_[sum * kTeamWarps + warp];
    return total;
  }

  // An item's places. Bit g of the index is the value of gate g's wire.
  template <int Gates>
  QLSTM_INLINE void Locate(const Sweep& sweep, int item, int (&places)[1 << Gates]) const {
    places[0] = PlaceOf(sweep.places, item);
    FOR(g, Gates) FOR(j, 1 << Gates) if (j >> g == 1) places[j] = places[j - (1 << g)] ^ sweep.partner[g];
  }

  template <int Count>
  QLSTM_INLINE void Turn(const Pair& gate, int bit, Complex (&v)[Count]) const {
    FOR(j, Count) if (!(j & bit)) {
      const Pair turned = Times(gate, {v[j], v[j | bit]});
      v[j] = turned.up, v[j | bit] = turned.down;
    }
  }

  template <int Gates>
  QLSTM_INLINE void Apply(const Sweep& sweep) const {
    FOR_ITEMS(item, sweep.items) {
      int places[1 << Gates];
      Complex v[1 << Gates];
      Locate<Gates>(sweep, item, places);
      FOR(j, 1 << Gates) v[j] = j && sweep.grows ? Complex{} : psi_[places[j]];
      FOR(g, Gates) Turn(PairAt(Values(call_) + sweep.gate[g]), 1 << g, v);
      FOR(j, 1 << Gates) psi_[places[j]] = v[j];
    }
  }

  // A gate can only change by turning a little more about each axis, so three sums give its gradient.
  template <int Gates>
  QLSTM_INLINE void Undo(const Sweep& sweep) const {
    float z[Gates] = {}, y[Gates] = {}, x[Gates] = {};
    FOR_ITEMS(item, sweep.items) {
      int places[1 << Gates];
      Complex v[1 << Gates], d[1 << Gates];
      Locate<Gates>(sweep, item, places);
      FOR(j, 1 << Gates) v[j] = psi_[places[j]], d[j] = Lambda()[places[j]];
      FOR(g, Gates) {
        FOR(j, 1 << Gates) if (!(j >> g & 1)) {
          const Complex a = v[j], b = v[j | 1 << g], da = d[j], db = d[j | 1 << g];
          z[g] += da.im * a.re - da.re * a.im + db.re * b.im - db.im * b.re;
          y[g] += db.re * a.re - da.re * b.re + db.im * a.im - da.im * b.im;
          x[g] += da.im * b.re - da.re * b.im + db.im * a.re - db.re * a.im;
        }
        const Pair inverse = Inverse(PairAt(Values(call_) + sweep.gate[g]));
        Turn(inverse, 1 << g, v), Turn(inverse, 1 << g, d);
      }
      FOR(j, 1 << Gates) psi_[places[j]] = v[j], Lambda()[places[j]] = d[j];
    }
    FOR(g, Gates) {
      const int first = 3 * (sweep.number + g);
      Share(first, z[g]), Share(first + 1, y[g]), Share(first + 2, x[g]);
    }
  }

  // A matrix's words are its number of rows, each row's place and number of entries, and then each
  // entry's place and constant. Rows that leave their amplitude alone are left out.
  QLSTM_INLINE void Multiply(const Sweep& sweep, int words, Complex* state) const {
    const int rows = kWords[words], *const row = kWords + words + 1;
    const float* const constants = Values(call_) + kParameters;
    FOR_ITEMS(item, sweep.items) {
      const int place = PlaceOf(sweep.places, item), *entry = row + 2 * rows;
      Complex sums[kMostRows] = {};
      FOR(r, kMostRows) {
#pragma unroll 1
        for (int left = r < rows ? row[2 * r + 1] : 0; left; --left, entry += 2) {
          const Complex factor = {constants[entry[1]], constants[entry[1] + 1]};
          sums[r] = AddProduct(sums[r], factor, state[place ^ entry[0]]);
        }
      }
      FOR(r, kMostRows) if (r < rows) state[place ^ row[2 * r]] = sums[r];
    }
  }

  // An output is a sum of Pauli words. One takes the amplitude at a place to the place ^ flip, times
  // re + i im, and times -1 for each of the place's bits in `signs`.
  QLSTM_INLINE void Expect(float (&sums)[kOutputs]) const {
    FOR_ITEMS(place, kSize) {
#define TERM(output, flip, signs, re_, im_)                                        \
  {                                                                                \
    const Complex a = psi_[place], b = psi_[place ^ flip];                         \
    float term = re_ ? re_ * (a.re * b.re + a.im * b.im) : 0.0f;                   \
    if (im_) term -= im_ * (a.im * b.re - a.re * b.im);                            \
    sums[output] += Signed(term, place, signs);                                    \
  }
      QLSTM_TERMS
#undef TERM
    }
  }

  QLSTM_INLINE void SeedByTerm() const {
    const float* const seeds = Results(call_);
    FOR_ITEMS(place, kSize) {
      Complex sum = {};
      float diagonal = 0.0f;
#define TERM(output, flip, signs, re_, im_)                                        \
  {                                                                                \
    const float seed = Signed(2.0f * seeds[output], place ^ flip, signs);          \
    if (flip) sum = AddProduct(sum, {seed * re_, seed * im_}, psi_[place ^ flip]); \
    else diagonal += seed * re_;                                                   \
  }
      QLSTM_TERMS
#undef TERM
      Lambda()[place] = {sum.re + diagonal * psi_[place].re, sum.im + diagonal * psi_[place].im};
    }
  }

  static constexpr int kPerOutcome = kOutcomes ? kSize / (kOutcomes + !kOutcomes) : 1;

  QLSTM_INLINE float Probability(int outcome) const {
    float sum = 0.0f;
#pragma unroll 1
    for (int k = 0; k < kPerOutcome; ++k) {
      const Complex a = psi_[PlaceOf(kByOutcome, outcome * kPerOutcome + k)];
      sum += a.re * a.re + a.im * a.im;
    }
    return sum;
  }

  // The shots are divided among the outcomes one bit at a time, in a tree that lies where λ will.
  // Node i has nodes 2i and 2i + 1 below it. Each holds its probability, and then its count.
  QLSTM_INLINE void Sample(const Shots& shots, float (&sums)[kOutputs]) const {
    float* const tree = reinterpret_cast<float*>(Lambda());
    FOR_ITEMS(outcome, kOutcomes) tree[kOutcomes + outcome] = Probability(outcome);
    __syncthreads();
#pragma unroll 1
    for (int nodes = kOutcomes / 2; nodes; nodes /= 2) {
      FOR_ITEMS(k, nodes) tree[nodes + k] = tree[2 * (nodes + k)] + tree[2 * (nodes + k) + 1];
      __syncthreads();
    }
#pragma unroll 1
    for (int nodes = 1; nodes < kOutcomes; nodes *= 2) {
      FOR_ITEMS(k, nodes) {
        const int i = nodes + k, draw = (kFirstCall + call_) * kOutcomes + i;
        const float count = i == 1 ? shots.Count() : tree[i];
        const float left = Divide(count, tree[2 * i], tree[2 * i + 1], shots, draw);
        tree[2 * i] = left, tree[2 * i + 1] = count - left;
      }
      __syncthreads();
    }
    FOR_ITEMS(outcome, kOutcomes) {
      // The root still holds the whole probability, through which a NaN stays a NaN.
      const float share = tree[kOutcomes + outcome] / shots.Count() + (tree[1] - tree[1]);
      FOR(o, kOutputs) sums[o] += share * shots.Value(outcome * kOutputs + o);
    }
  }

  // With shots, the way back is that of the probabilities in place of the counts' shares.
  QLSTM_INLINE void SeedByOutcome(const Shots& shots) const {
    const float* const seeds = Results(call_);
    FOR_ITEMS(i, kSize) {
      const int outcome = i / kPerOutcome, place = PlaceOf(kByOutcome, i);
      float seed = 0.0f;
      if constexpr (kHasShots) {
        FOR(o, kOutputs) seed += seeds[o] * shots.Value(outcome * kOutputs + o);
      } else {
        seed = seeds[outcome];
      }
      Lambda()[place] = {2.0f * seed * psi_[place].re, 2.0f * seed * psi_[place].im};
    }
  }

  const int rank_;
  const bool busy_;
  const int call_;
  Complex* const psi_;  // and λ after it
  float* const sums_;
};

// Call c has the parameters from c × stride on.
QLSTM_INLINE void Open(const float* parameters, int stride) {
  for (int i = threadIdx.x; i < kCalls * kRegisters; i += kThreads) {
    const int call = i / kRegisters, k = i % kRegisters;
    Values(0)[i] = k < kParameters ? parameters[call * stride + k]
                   : Moves()(k)    ? 0.0f
                                   : __int_as_float(kWords[k - kParameters]);
    Gradients(0)[i] = 0.0f;
  }
  __syncthreads();
  FOR_TURNS(first) Team(first).Compute(0, kFixedRounds);
}

// Once some thread has written the inputs' registers.
QLSTM_INLINE void Evaluate(const Shots& shots) {
  __syncthreads();
  FOR_TURNS(first) {
    const Team team(first);
    team.Compute(kFixedRounds, kForwardRounds);
    team.Simulate();
    team.Measure(shots);
  }
}

// The way back through the latest Evaluate, once some thread has written the results' gradients.
QLSTM_INLINE void EvaluateBack(const Shots& shots) {
  __syncthreads();
  FOR_TURNS(first) {
    const Team team(first);
    if (!kStatesLast) team.Simulate();
    team.Backward(shots);
  }
}

// Writes the parameters' gradients, as [calls, parameters].
QLSTM_INLINE void CloseInto(float* dparameters) {
  FOR_TURNS(first) Team(first).ComputeBack(0, kFixedRounds);
  FOR(call, kCalls) {
    for (int k = threadIdx.x; k < kParameters; k += kThreads) {
      dparameters[call * kParameters + k] = Gradients(call)[k];
    }
  }
}
