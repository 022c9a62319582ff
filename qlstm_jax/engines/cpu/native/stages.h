// A large state's steps, in stages that each take the state through the cache only once.
//
// A step mixes the amplitudes whose places differ by one of its masks. So if the masks of several
// steps span V, under XOR, those steps never mix two cosets c ⊕ V. Each coset is a block, which
// meets all those steps while it is in the cache.
#pragma once

#include <deque>
#include <functional>

#include "program.h"

namespace qlstm {

// ψ and λ of a block take 256 kB with AVX-512, which is half of a small second-level cache.
constexpr int kBlockBits = 10;
constexpr int kLargeFrom = 14;     // bits; a smaller state is faster without stages
constexpr size_t kMostSteps = 64;  // in a stage, because each block keeps a sum for each

// The masks that XOR makes of some masks. Gaussian elimination keeps its basis in rising order, with
// each member's highest bit in no other.
struct Span {
  std::vector<int64_t> basis;

  int bits() const { return basis.size(); }
  int64_t size() const { return int64_t{1} << bits(); }

  // The least of mask ⊕ V. This is linear in the mask.
  int64_t Reduce(int64_t mask) const {
    for (int64_t member : basis) mask = std::min(mask, mask ^ member);
    return mask;
  }

  void Add(int64_t mask) {
    if (!(mask = Reduce(mask))) return;
    for (int64_t& member : basis) member = std::min(member, member ^ mask);
    basis.insert(std::upper_bound(basis.begin(), basis.end(), mask), mask);
  }

  // The XOR of the members that the bits of a count choose.
  int64_t operator[](int64_t count) const {
    int64_t mask = 0;
    for (int k = 0; k < bits(); ++k) mask ^= (count >> k & 1) * basis[k];
    return mask;
  }
};

// A linear map under XOR, given by some keys and their values. It is their span, side by side.
struct LinearMap {
  Span pairs;

  void Add(int64_t key, int32_t value) { pairs.Add(key << kMaxBits | value); }

  // A value of this key, or -1 if it has none.
  int32_t operator()(int64_t key) const {
    const int64_t rest = pairs.Reduce(key << kMaxBits);
    return rest >> kMaxBits ? -1 : rest;
  }
};

struct Stage {
  // A step whose places are only those in V. In block c it walks from first(c), if there is one.
  struct Part : Step {
    LinearMap first;
  };

  bool keeps;     // whether the state before it is kept for the way back
  Span inside;    // V
  Places places;  // a walk through V
  Span blocks;    // each block's least place c
  std::vector<Part> steps;
};

// Runs job(0) to job(count - 1), on any threads that are free.
using Job = std::function<void(int64_t)>;
using Sharing = std::function<void(int64_t count, const Job& job)>;

class Stages {
 public:
  Stages(const Program& p, int block_bits, Sharing share)
      : share(std::move(share)), p_(p), block_bits_(block_bits) {
    const Step *step = p.steps.data(), *end = step + p.steps.size();
    do {
      const bool keeps = !list.empty() && step->kind == Step::kKeep;
      step = AddStage(keeps, step + keeps, end);
    } while (step < end);
    if (p.any_wire) FindSigns();
  }
  Stages(const Stages&) = delete;

  const Sharing share;
  std::vector<Stage> list;
  // At the i-th place of the last stage's block c, wire w is wires(c)_w ⊕ signs[w]·i.
  LinearMap wires;
  std::vector<int32_t> signs;

 private:
  // Takes as many steps as fit in a block, and returns the first that is left.
  const Step* AddStage(bool keeps, const Step* first, const Step* end) {
    Stage& stage = list.emplace_back();
    stage.keeps = keeps;
    Span& inside = stage.inside;
    for (int k = 0; k < block_bits_ / 3; ++k) inside.Add(1 << k);  // neighbours are fetched together
    const Step* step = first;
    for (; step < end && step->kind != Step::kKeep && size_t(step - first) < kMostSteps; ++step) {
      const Span wider = With(inside, *step);
      if (wider.bits() > block_bits_ && step > first) break;
      inside = wider;
    }
    Require(inside.bits() <= kBlockBits, "a gate has too many wires");
    for (int k = 0; inside.bits() < block_bits_; ++k) inside.Add(1 << k);
    for (int k = 0; k < p_.bits; ++k) stage.blocks.Add(inside.Reduce(1 << k));
    stage.places = PlacesOf(inside);
    for (; first < step; ++first) stage.steps.push_back(Within(inside, *first));
    return step;
  }

  static Span With(Span span, const Step& step) {
    span.Add(step.partner);
    for (const Sparse& matrix : {step.matrix, step.adjoint}) {
      for (int k = 0; k < matrix.rows; ++k) span.Add(matrix.row[k].place);
      for (int k = 0; k < matrix.entries; ++k) span.Add(matrix.entry[k].place);
    }
    return span;
  }

  Stage::Part Within(const Span& inside, const Step& step) {
    Stage::Part part = {step, {}};
    for (int k = 0; k < step.places.bits; ++k) {
      part.first.Add(inside.Reduce(step.places.moves[k]), step.places.moves[k]);
    }
    part.places = PlacesOf(part.first.pairs);  // the values of the key 0
    return part;
  }

  // A walk through those masks of a span that are places, in rising order.
  Places PlacesOf(const Span& span) {
    std::vector<int32_t>& moves = moves_.emplace_back();
    for (int k = 0; k < span.bits() && span.basis[k] < p_.size(); ++k) {
      moves.push_back(span[(2 << k) - 1]);
    }
    moves.push_back(0);
    return {static_cast<int>(moves.size()) - 1, moves.data()};
  }

  void FindSigns() {
    for (int k = 0; k < p_.bits; ++k) wires.Add(p_.by_wire.moves[k], (2 << k) - 1);
    const Span& inside = list.back().inside;
    signs.resize(p_.bits);
    for (int k = 0; k < inside.bits(); ++k) {
      const int32_t flipped = wires(inside.basis[k]);
      for (int wire = 0; wire < p_.bits; ++wire) signs[wire] |= (flipped >> wire & 1) << k;
    }
  }

  const Program& p_;
  const int block_bits_;
  std::deque<std::vector<int32_t>> moves_;  // which the stages' places point to
};

}  // namespace qlstm
