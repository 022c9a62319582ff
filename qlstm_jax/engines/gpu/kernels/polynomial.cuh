// Each group's circuit as a polynomial, with one output in each lane:
//
//   e[o] = Σ_t coefficients[t, o] m[t],   m = features(a[0]) ⊗ ... ⊗ features(a[inputs - 1])
//
// It is evaluated by Horner's rule, an input at a time, and so never forms the monomials.
// engines/polynomial.py is its specification, and engines/features.py explains the codes.

constexpr int kInputs = QLSTM_INPUTS;
constexpr int kOutputs = QLSTM_OUTPUTS;

__device__ constexpr int Code(int input) {
  constexpr int codes[] = {QLSTM_CODES};
  return codes[input];
}

// How many features an input has, counting the constant 1.
__device__ constexpr int FeatureCount(int input) {
  return Code(input) == kArctan ? 4 : Code(input) == kTanh ? 2 : 2 * Code(input) + 1;
}

// How many terms the inputs from this one on make. The last input varies fastest.
__device__ constexpr int TermsFrom(int input) {
  return input == kInputs ? 1 : FeatureCount(input) * TermsFrom(input + 1);
}

__device__ constexpr bool HasWaves(int input = 0) {
  return input < kInputs && (Code(input) > 0 || HasWaves(input + 1));
}

constexpr int kTerms = TermsFrom(0);
constexpr int kColumns = kGroups * kOutputs;  // the coefficients are [terms, groups, outputs]
constexpr int kSlots = (kOutputs + 7) / 8;    // past eight outputs, a lane has two
constexpr int kUnrolledTerms = 128;           // larger polynomials loop over their first inputs

// The features of the lane's group's inputs from I on, other than 1, and their derivatives.
template <int I = 0>
struct Features {
  static constexpr int kCode = Code(I), kCount = FeatureCount(I) - 1;
  float value[kCount ? kCount : 1], slope[kCount ? kCount : 1];
  Features<I + 1> rest;

  // Each lane has the angle of its own item, with its cosine and sine.
  QLSTM_INLINE void Gather(float angle, float cosine, float sine) {
    const int lane = 8 * Group() + I;
    if constexpr (kCode == kTanh) TanhFeature(From(angle, lane), value, slope);
    if constexpr (kCode == kArctan) ArctanFeatures(From(angle, lane), value, slope);
    if constexpr (kCode > 0) WaveFeatures(kCode, From(cosine, lane), From(sine, lane), value, slope);
    rest.Gather(angle, cosine, sine);
  }
};

template <>
struct Features<kInputs> {
  QLSTM_INLINE void Gather(float, float, float) {}
};

QLSTM_INLINE void FindFeatures(Features<>& features, float angle) {
  float cosine = 0.0f, sine = 0.0f;
  if constexpr (HasWaves()) sincosf(angle, &sine, &cosine);
  features.Gather(angle, cosine, sine);
}

// A value, and its derivative by each input.
struct Dual {
  float value, slope[kInputs];
};

// The part of a lane's polynomial that begins at term `first` and reads the inputs from I on. Where
// the slopes go unread, the compiler drops them.
template <int I, typename Coefficients>
QLSTM_INLINE Dual Evaluate(const Coefficients& coefficients, const Features<I>& features, int first) {
  if constexpr (I == kInputs) {
    return {coefficients[first], {}};
  } else {
    constexpr int stride = TermsFrom(I + 1), count = FeatureCount(I) - 1;
    [[maybe_unused]] constexpr int unrolled = TermsFrom(I) <= kUnrolledTerms && count ? count : 1;
    Dual sum = Evaluate(coefficients, features.rest, first);
#pragma unroll unrolled
    for (int k = 0; k < count; ++k) {
      const Dual part = Evaluate(coefficients, features.rest, first + (k + 1) * stride);
      sum.value += features.value[k] * part.value;
      sum.slope[I] += features.slope[k] * part.value;
      FOR(i, kInputs) if (i > I) sum.slope[i] += features.value[k] * part.slope[i];
    }
    return sum;
  }
}

// Adds seed × each of that part's monomials to its coefficient's gradient.
template <int I, typename Gradients>
QLSTM_INLINE void AddMonomials(Gradients& sums, const Features<I>& features, int first, float seed,
                               float factor = 1.0f) {
  if constexpr (I == kInputs) {
    sums.Add(first, seed, factor);
  } else {
    constexpr int stride = TermsFrom(I + 1), count = FeatureCount(I) - 1;
    [[maybe_unused]] constexpr int unrolled = TermsFrom(I) <= kUnrolledTerms && count ? count : 1;
    seed *= factor;
    AddMonomials(sums, features.rest, first, seed);
#pragma unroll unrolled
    for (int k = 0; k < count; ++k) {
      AddMonomials(sums, features.rest, first + (k + 1) * stride, seed, features.value[k]);
    }
  }
}

// The output in a lane's slot, which may lie past the last one.
QLSTM_INLINE int Output(int slot) { return 8 * slot + Item<kOutputs>(); }
QLSTM_INLINE int Column(int slot) { return Group() * kOutputs + min(Output(slot), kOutputs - 1); }

// The four groups' circuits. Up to MostHeld coefficients stay in each lane's registers.
template <int MostHeld>
class Circuits {
 public:
  Features<> features;
  Dual results[kSlots];

  QLSTM_INLINE explicit Circuits(const float* coefficients) {
    FOR(slot, kSlots) coefficients_[slot].Open(coefficients + Column(slot));
  }

  // From the angle of each lane's item, to every output in every lane.
  QLSTM_INLINE void Run(float angle, float (&outputs)[kGroups][kOutputs]) {
    FindFeatures(features, angle);
    FOR(slot, kSlots) results[slot] = Evaluate(coefficients_[slot], features, 0);
    FOR(g, kGroups) FOR(o, kOutputs) outputs[g][o] = From(results[o / 8].value, 8 * g + o % 8);
  }

 private:
  Weights<kTerms, kColumns, kTerms * kSlots <= MostHeld> coefficients_[kSlots];
};

// The way back through the circuits. The coefficients' gradients are summed in registers if they
// are few, in shared memory if they fit in 20 kB, and otherwise in the block's share of the result.
class CircuitsBack {
 public:
  QLSTM_INLINE explicit CircuitsBack(float* result) : result_(result) {
    float* scratch = result;
    if constexpr (!kFew && kTerms * kColumns <= (QLSTM_AMONG > 2 ? 10240 / QLSTM_AMONG : 5120)) {
      __shared__ float sums[kTerms * kColumns];
      scratch = sums;
    }
    FOR(slot, kSlots) sums_[slot].Open(scratch + Column(slot), Writes<8>() && 8 * slot + Lane() % 8 < kOutputs);
  }

  // From the gradient of each lane's outputs in the latest Run, to that of every angle in every
  // lane. Returns that of the lane's own item.
  template <typename Ran>
  QLSTM_INLINE float Backward(const Ran& circuits, const float (&doutputs)[kSlots],
                          float (&dangles)[kGroups][kInputs]) {
    float own[kInputs] = {}, item = 0.0f;
    FOR(slot, kSlots) {
      const float seed = Output(slot) < kOutputs ? doutputs[slot] : 0.0f;
      FOR(i, kInputs) own[i] += seed * circuits.results[slot].slope[i];
    }
    FOR(i, kInputs) {
      FOR(round, 3) if (1 << round < LanesFor(kOutputs)) own[i] += Across(own[i], 1 << round);
      FOR(g, kGroups) dangles[g][i] = From(own[i], 8 * g);
      if (Item<kInputs>() == i) item = own[i];
    }
    if (kFew || threadIdx.x < 32) {
      FOR(slot, kSlots) AddMonomials(sums_[slot], circuits.features, 0, doutputs[slot]);
    }
    return item;
  }

  QLSTM_INLINE void Close() { FOR(slot, kSlots) sums_[slot].Close(result_ + Column(slot)); }

  static constexpr int kMostHeld = 32 / QLSTM_AMONG;

 private:
  static constexpr bool kFew = kTerms * kSlots <= kMostHeld;
  Sums<kTerms, kColumns, kFew> sums_[kSlots];
  float* result_;
};
