// The attention gate, forward and backward, in one pass each over a sequence's states:
//
//   a = map · h + bias      s = polynomial(a)      pooled = Σ_t α_t h_t,  α = softmax(s)
//
// A block takes a sequence, four tokens at a time: one for each group of lanes. The way back keeps
// only pooled and log Σ_t exp(s_t), and recomputes the rest. AttentionGate is the specification.

constexpr int kWide = kInputs * kUnits;
typedef Weights<kWide, kThreads, kHeld> Map;
typedef float Tile[kGroups][kUnits];

// The states of four tokens from `first` on, with zeros past the sequence's end.
QLSTM_INLINE void LoadTile(const float* h, const Span& span, int first, Tile& tile) {
  FOR(t, kGroups) {
    const bool real = first + t < span.length;
    FOR_UNITS(u) tile[t][u] = real ? LoadUnit(h + (span.start + first + t) * kWidth, u) : 0.0f;
    const int far = first + t + 2 * kGroups;
    if (far < span.length) PrefetchRow(h + (span.start + far) * kWidth);
  }
}

QLSTM_INLINE float Angle(const Map& map, const Tile& h, Adder& adder) {
  float terms[kGroups][kInputs] = {};
  FOR_UNITS(u) FOR(t, kGroups) FOR(i, kInputs) terms[t][i] += map[i * kUnits + u] * h[t][u];
  return adder.Sum(terms);
}

struct Forward {
  Sequences all;
  In h;             // [tokens, width]
  In map;           // [kWide, threads]
  In bias;          // [groups, inputs], the same for each group
  In coefficients;  // [terms, groups], likewise
  Out pooled, normaliser;
};

extern "C" __global__ void __launch_bounds__(kThreads) qlstm_forward(const Forward a) {
  Map map;
  map.Open(a.map + threadIdx.x);
  Circuits<96> circuits(a.coefficients);
  Adder adder;
  const float bias = a.bias[Place<kInputs>()];

  for (Index turn = blockIdx.x; turn < a.all.batch; turn += gridDim.x) {
    const Span span(a.all, turn);
    // The sums are relative to the highest score so far, so that no exponential overflows.
    float highest = -3e38f, total = 0.0f, pooled[kUnits] = {};
    for (int first = 0; first < span.length; first += kGroups) {
      Tile h;
      LoadTile(a.h, span, first, h);
      float scores[kGroups][1];
      circuits.Run(bias + Angle(map, h, adder), scores);
      const float before = highest;
      FOR(t, kGroups) if (first + t < span.length) highest = fmaxf(highest, scores[t][0]);
      const float shrink = __expf(before - highest);
      total *= shrink;
      FOR_UNITS(u) pooled[u] *= shrink;
      FOR(t, kGroups) {
        const float weight = first + t < span.length ? __expf(scores[t][0] - highest) : 0.0f;
        total += weight;
        FOR_UNITS(u) pooled[u] += weight * h[t][u];
      }
    }
    float* row = a.pooled + Index(span.sequence) * kWidth;
    FOR_UNITS(u) StoreUnit(row, u, span.length ? pooled[u] / total : 0.0f);
    if (threadIdx.x == 0) a.normaliser[span.sequence] = span.length ? highest + logf(total) : 0.0f;
  }
}

struct Backward {
  Sequences all;
  In h, map, bias, coefficients, pooled, normaliser, dpooled;
  Out dh;  // may be the same buffer as h: a thread reads each number before it writes it
  Out dmap, dbias, dcoefficients;  // [blocks, ...]: each block's share, for XLA to add up
};

extern "C" __global__ void __launch_bounds__(kThreads, 1) qlstm_backward(const Backward a) {
  ZeroGaps(a.all, a.dh, kWidth, kWidth);
  const Index share = blockIdx.x;
  float* const own = a.dmap + share * kWide * kThreads + threadIdx.x;
  Map map;
  map.Open(a.map + threadIdx.x);
  Sums<kWide, kThreads, kHeld> dmap;
  dmap.Open(own, true);
  Circuits<CircuitsBack::kMostHeld> circuits(a.coefficients);
  CircuitsBack back(a.dcoefficients + share * kTerms * kColumns);
  Adder adder;
  const float bias = a.bias[Place<kInputs>()];
  float dbias = 0.0f;

  for (Index turn = blockIdx.x; turn < a.all.batch; turn += gridDim.x) {
    const Span span(a.all, turn);
    const float normaliser = a.normaliser[span.sequence];
    float pooled[kUnits], dpooled[kUnits];
    FOR_UNITS(u) pooled[u] = LoadUnit(a.pooled + Index(span.sequence) * kWidth, u);
    FOR_UNITS(u) dpooled[u] = LoadUnit(a.dpooled + Index(span.sequence) * kWidth, u);
    for (int first = 0; first < span.length; first += kGroups) {
      Tile h;
      LoadTile(a.h, span, first, h);
      float scores[kGroups][1], terms[kGroups][1] = {}, da[kGroups][kInputs];
      circuits.Run(bias + Angle(map, h, adder), scores);
      FOR_UNITS(u) FOR(t, kGroups) terms[t][0] += dpooled[u] * (h[t][u] - pooled[u]);
      const bool real = first + Group() < span.length;
      const float alpha = real ? __expf(circuits.results[0].value - normaliser) : 0.0f;
      const float dscore[kSlots] = {alpha * adder.Sum(terms)};
      dbias += back.Backward(circuits, dscore, da);
      FOR(t, kGroups) {
        const float weight = From(alpha, 8 * t);
        FOR_UNITS(u) {
          float dh = weight * dpooled[u];
          FOR(i, kInputs) {
            dh += da[t][i] * map[i * kUnits + u];
            dmap.Add(i * kUnits + u, da[t][i], h[t][u]);
          }
          if (first + t < span.length) StoreUnit(a.dh + (span.start + first + t) * kWidth, u, dh);
        }
      }
    }
  }
  if (Writes<kInputs>()) a.dbias[share * kGroups * kInputs + Place<kInputs>()] = dbias;
  dmap.Close(own);
  back.Close();
}
