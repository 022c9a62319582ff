// The time loop of any cell, for a group of sequences at a time. Each step runs the instructions
// that step.h describes; the way back is other instructions, run from the last step to the first.
//
// A tile's rows past the active sequences, its lanes past the width, and a narrow value's lanes past
// the active sequences may hold anything, so they are kept out of every sum.

class TimeLoop : Tiles {
 public:
  TimeLoop(const Loop& p, int width)
      : Tiles(p.hidden),
        p_(p),
        code_(*p.code),
        tile_(std::max(kLanes, 4) * chunks_),
        tiles_(code_.tiles * tile_),
        narrow_(code_.narrow + 1),
        wide_weights_(code_.rows * chunks_, false),
        narrow_weights_(Reals(p.weights) + code_.rows * hidden_),
        dwide_(p.backward * code_.rows * chunks_),
        dnarrow_(p.backward * code_.narrow_weights),
        shot_keys_(p.banks.size()) {
    LoadRows(Reals(p.weights), code_.rows, wide_weights_);
    for (size_t k = 0; k < p.banks.size(); ++k) {
      circuits_.push_back(MakeCircuits(p.banks[k], width, p.backward, shot_keys_[k]));
    }
    for (const step::Instruction& i : code_.once) Fill(i);
    for (const step::Instruction& i : code_.each) {
      if ((i.op == step::kLoad || i.op == step::kStore) && p.rows[i.b].data) moves_.push_back(&i);
    }
  }

  void Run(const Group& group) {
    sequences_ = group.sequences;
    p_.backward ? WalkBack(group.size) : WalkForward(group.size);
  }

  Gradients Collect() {
    Gradients gradients = {Rows(dwide_, code_.rows)};
    const std::vector<double> narrow = Totals(dnarrow_, code_.narrow_weights);
    gradients[0].insert(gradients[0].end(), narrow.begin(), narrow.end());
    for (const auto& circuits : circuits_) gradients.push_back(circuits->Collect());
    return gradients;
  }

 private:
  using Instruction = step::Instruction;

  void WalkForward(int size) {
    for (active_ = 0; active_ < size; ++active_) Enter(active_);
    for (int64_t step = 0;; ++step) {
      while (active_ > 0 && Length(active_ - 1) <= step) Leave(--active_);
      if (active_ == 0) return;
      Step(step, 2);
    }
  }

  void WalkBack(int size) {
    active_ = 0;
    for (int64_t step = Length(0) - 1;; --step) {
      while (active_ < size && Length(active_) > step) Enter(active_++);
      if (step < 0) break;
      Step(step, -2);
    }
    for (int s = 0; s < size; ++s) Leave(s);
  }

  int64_t Length(int s) const { return p_.lengths[sequences_[s]]; }
  QLSTM_INLINE Vec* Tile(int place) const { return tiles_ + place * tile_; }
  QLSTM_INLINE Vec* At(bool wide, int place) const { return wide ? Tile(place) : narrow_ + place; }

  void Enter(int s) {
    for (const step::Part& part : code_.carry) {
      const Real* row = Reals(p_.first) + sequences_[s] * code_.carried + part.start;
      part.wide ? LoadRows(row, 1, Tile(part.place) + s * chunks_)
                : LoadLane(row, part.size, narrow_ + part.place, s);
    }
  }

  void Leave(int s) const {
    for (const step::Part& part : code_.carry) {
      Real* row = Reals(p_.last) + sequences_[s] * code_.carried + part.start;
      part.wide ? StoreRows(Tile(part.place) + s * chunks_, 1, row)
                : StoreLane(narrow_ + part.place, s, part.size, row);
    }
  }

  void Fill(const Instruction& i) {
    Vec* out = At(i.wide, i.out);
    for (int64_t k = 0; k < (i.wide ? tile_ : i.n); ++k) {
      out[k] = i.op == step::kConstant ? Splat(code_.constants[i.a])
               : i.wide                ? wide_weights_[i.a * chunks_ + k % chunks_]
                                       : Splat(narrow_weights_[i.a + k]);
    }
  }

  void Step(int64_t step, int ahead) {
    for (int s = 0; s < active_; ++s) {
      rows_[s] = p_.Row(sequences_[s], step);
      soon_[s] = p_.Row(sequences_[s], std::clamp<int64_t>(step + ahead, 0, Length(s) - 1));
    }
    for (size_t k = 0; k < shot_keys_.size(); ++k) {
      const Shots& shots = p_.banks[k].shots;
      for (int s = 0; shots.count && s < active_; ++s) {
        shot_keys_[k].Set(s, shots.keys + 2 * sequences_[s], rows_[s] - p_.starts[sequences_[s]]);
      }
    }
    // The group's rows are too many streams for the processor to fetch ahead by itself. Asking for
    // them all at once would stall it, so each instruction asks for a few of those `ahead` steps on.
    const int few = Ceiling(moves_.size() * active_, std::max<int>(code_.each.size(), 1));
    auto move = moves_.begin();
    int s = 0;
    for (const Instruction& i : code_.each) {
      for (int k = 0; k < few && move != moves_.end(); ++k) {
        Fetch(**move, s);
        if (++s == active_) s = 0, ++move;
      }
      i.wide ? RunWide(i) : RunNarrow(i);
    }
  }

  QLSTM_INLINE void Fetch(const Instruction& i, int s) const {
    const Real* row = Reals(p_.rows[i.b].data) + soon_[s] * p_.rows[i.b].stride + i.c;
    for (int k = 0; k < i.n; k += 64 / sizeof(Real)) __builtin_prefetch(row + k, 0, 2);
  }

  void RunWide(const Instruction& i) {
    const int64_t chunks = chunks_;
    switch (i.op) {
      case step::kLoad: return Move<false>(i, Tile(i.out));
      case step::kStore: return Move<true>(i, Tile(i.a));
      case step::kTurn:
        for (int s = 0; s < active_; ++s) StoreLane(narrow_ + i.a, s, i.n, Reals(Tile(i.out) + s * chunks));
        return;
      case step::kDots:
        ClearSpareLanes(Tile(i.a));
        Dots(wide_weights_ + i.b * chunks, i.n, Tile(i.a), narrow_ + i.out);
        for (int k = 0; i.c >= 0 && k < i.n; ++k) narrow_[i.out + k] += narrow_[i.c + k];
        return;
      case step::kCombine:
      case step::kBiased:
        return i.m == step::kTanh       ? Spread<step::kTanh>(i)
               : i.m == step::kLogistic ? Spread<step::kLogistic>(i)
                                        : Spread<step::kCopy>(i);
      case step::kOuter:
        return AddOuter(narrow_ + i.a, i.n, Tile(i.c), active_, dwide_ + i.b * chunks,
                        i.out < 0 ? nullptr : dwide_ + i.out * chunks);
      case step::kTotal: {
        const Vec one = Splat(1);
        return AddOuter(&one, 1, Tile(i.a), active_, dwide_ + i.b * chunks);
      }
      default: return Elementwise(i.op, active_ * chunks, Tile(i.out), Tile(i.a), Tile(i.b), Tile(i.c));
    }
  }

  void RunNarrow(const Instruction& i) {
    Vec* v = narrow_;
    const Bits real = LaneNumbers() < active_;
    switch (i.op) {
      case step::kLoad:
      case step::kStore: {
        const Loop::Rows& buffer = p_.rows[i.b];
        for (int s = 0; buffer.data && s < active_; ++s) {
          Real* row = Reals(buffer.data) + rows_[s] * buffer.stride + i.c;
          i.op == step::kLoad ? LoadLane(row, i.n, v + i.out, s) : StoreLane(v + i.a, s, i.n, row);
        }
        return;
      }
      case step::kTurn:
        for (int s = 0; s < active_; ++s) LoadLane(Reals(Tile(i.a) + s * chunks_), i.n, v + i.out, s);
        return;
      case step::kDots: return Map(i, i.n, i.m, i.m, 1);
      case step::kCombine: return Map(i, i.m, i.n, 1, i.m);
      case step::kOuter:
        for (int r = 0; r < i.n; ++r) {
          Vec *sums = dnarrow_ + i.b + r * i.m, left = v[i.a + r];
          for (int k = 0; k < i.m; ++k) sums[k] += real ? left * v[i.c + k] : Vec{};
        }
        return;
      case step::kTotal:
        for (int k = 0; k < i.n; ++k) dnarrow_[i.b + k] += real ? v[i.a + k] : Vec{};
        return;
      case step::kCircuit: return circuits_[i.b]->Evaluate(i.c, i.n, v + i.a, active_, v + i.out);
      case step::kCircuitGradient:
        return circuits_[i.b]->Backward(i.c, i.n, v + i.a, active_, v + i.out);
      default: return Elementwise(i.op, i.n, v + i.out, v + i.a, v + i.b, v + i.c);
    }
  }

  // A narrow linear map, whose weights are these steps apart along its outputs and its inputs.
  void Map(const Instruction& i, int outputs, int inputs, int by_output, int by_input) {
    Vec* v = narrow_;
    for (int r = 0; r < outputs; ++r) {
      const Real* weights = narrow_weights_ + i.b + r * by_output;
      Vec sum = i.c < 0 ? Vec{} : v[i.c + r];
      for (int k = 0; k < inputs; ++k) sum += weights[k * by_input] * v[i.a + k];
      v[i.out + r] = sum;
    }
  }

  void ClearSpareLanes(Vec* tile) const {
    const Bits real = LaneNumbers() < Whole(hidden_ % kLanes);
    for (int s = 1; hidden_ % kLanes && s <= active_; ++s) {
      tile[s * chunks_ - 1] = real ? tile[s * chunks_ - 1] : Vec{};
    }
  }

  template <bool kWrite>
  __attribute__((noinline)) void Move(const Instruction& i, Vec* tile) const {
    const Loop::Rows& buffer = p_.rows[i.b];
    if (!buffer.data) return;
    const int64_t chunks = chunks_, hidden = hidden_, whole = hidden / kLanes;
    Real* first = Reals(buffer.data) + i.c;
    for (int s = 0; s < active_; ++s, tile += chunks) {
      Real* row = first + rows_[s] * buffer.stride;
#pragma GCC unroll 4
      for (int64_t j = 0; j < whole; ++j) {
        kWrite ? std::memcpy(row + j * kLanes, tile + j, kBytes) : std::memcpy(tile + j, row + j * kLanes, kBytes);
        asm("");  // or the compiler calls the library's copy, which is slow on short rows
      }
      if (whole == chunks) continue;
      if (kWrite) Store(tile[whole], row, whole, hidden);
      if (!kWrite) tile[whole] = Load(row, whole, hidden);
    }
  }

  // From a narrow value to a wide one, and through a function, for four sequences at a time.
  template <int kOp>
  void Spread(const Instruction& i) {
    i.n == 2 ? Spread<kOp, 2>(i) : i.n == 4 ? Spread<kOp, 4>(i) : Spread<kOp, 0>(i);
  }

  template <int kOp, int N>
  __attribute__((noinline)) void Spread(const Instruction& i) {
    const int64_t chunks = chunks_, down = i.op == step::kBiased ? 0 : chunks;
    const int n = N ? N : i.n;
    const Vec* matrix = wide_weights_ + i.b * chunks;
    const Vec* added = i.c < 0 ? nullptr : down ? Tile(i.c) : wide_weights_ + i.c * chunks;
    Vec* z = Tile(i.out);
    for (int s = 0; s < active_; s += 4, z += 4 * chunks) {
      const Real* e = Reals(narrow_ + i.a) + s;
      for (int64_t j = 0; j < chunks; ++j) {
        Four sum = {};
        if (added) {
          const Vec* own = added + s * down + j;
          sum = {own[0], own[down], own[2 * down], own[3 * down]};
        }
        for (int k = 0; k < n; ++k) {
          const Vec w = matrix[k * chunks + j];
          const Real* four = e + k * kLanes;
          sum = sum + Four{four[0] * w, four[1] * w, four[2 % kLanes] * w, four[3 % kLanes] * w};
        }
        sum = Activate<kOp>(sum);
        z[j] = sum.a, z[chunks + j] = sum.b, z[2 * chunks + j] = sum.c, z[3 * chunks + j] = sum.d;
      }
    }
  }

  const Loop& p_;
  const step::Code& code_;
  const int64_t tile_;  // vectors in a tile
  Vecs tiles_, narrow_, wide_weights_;
  const Real* const narrow_weights_;
  Vecs dwide_, dnarrow_;
  std::vector<ShotKeys> shot_keys_;
  std::vector<std::unique_ptr<Circuits>> circuits_;
  std::vector<const Instruction*> moves_;
  const int64_t* sequences_ = nullptr;
  int active_ = 0;  // how many of the sequences, which come longest first, have this step
  int64_t rows_[kLanes], soon_[kLanes];
};

// Runs one task of the schedule: the way forward, or with `gradients` the way back.
inline void Recur(const Loop& p, const Schedule& schedule, int64_t task, Gradients* gradients) {
  TimeLoop loop(p, schedule.width);
  for (const Group& group : schedule.Groups(task)) loop.Run(group);
  if (gradients) *gradients = loop.Collect();
}
