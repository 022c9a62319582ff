// A circuit as a program of gates. engines/statevector/program.py writes the words read here.
//
// A register holds one real number for each lane. The registers are, in order: the parameters, the
// constants, what follows from those alone, the inputs, and what follows from the inputs. A complex
// number is two registers. A single-qubit gate [[α, -β*], [β, α*]] is the four registers of α and
// β, which are also the state that it makes of |0⟩.
//
// A CNOT moves no amplitude. It changes which bits of an amplitude's place stand for which wire,
// so each later step is told, by masks to XOR, where its amplitudes lie.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <vector>

namespace qlstm {

inline void Require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(what);
}

constexpr int kMaxBits = 28;
constexpr int kMaxRows = 64;          // of a sparse matrix
constexpr int32_t kMinus = 1 << 30;  // a bit of a place that is a sign, and no part of the index

// Where a large state keeps the amplitude of a place, and also the reverse. A cache chooses a line's
// set by the low bits of its address, so places that differ only in high bits would evict one
// another. This XORs the high bits into the low ones.
inline int32_t Scrambled(int32_t place) { return place ^ ((place >> 7 ^ place >> 14) & 0x3f8); }

#include "../../formulas/codes.h"

struct Instruction {
  int32_t op, out, a, b, m, n;
};

// The 2^bits places that some masks span. The k-th differs from the one before by moves[ctz(k)].
struct Places {
  int bits = 0;
  const int32_t* moves = nullptr;
};

class Walk {
 public:
  explicit Walk(const Places& places, int32_t first = 0)
      : moves_(places.moves), end_(1u << places.bits), at_(first) {}
  explicit operator bool() const { return count_ < end_; }
  void operator++() { at_ ^= moves_[__builtin_ctz(++count_)]; }
  int64_t operator*() const { return at_; }

 private:
  const int32_t* moves_;
  uint32_t count_ = 0, end_;
  int32_t at_;
};

// A constant matrix on a few wires. Rows that leave their amplitude alone are left out.
struct Sparse {
  struct Row {
    int32_t place, entries;
  };
  struct Entry {
    int32_t place, value;  // the value is a complex number among the constants
  };
  int rows = 0, entries = 0;
  const Row* row = nullptr;
  const Entry* entry = nullptr;
};

struct Step {
  enum Kind : int32_t {
    kGate,     // a single-qubit gate from the registers
    kUnitary,  // a sparse matrix, which the way back undoes
    kChannel,  // a sparse matrix that cannot be undone
    kKeep,     // keeps the state for the way back
  };
  int32_t kind, gate = 0, axis = 0, partner = 0;
  Places places;  // where the step's own wires are 0
  Sparse matrix, adjoint;
};

// One term of an output: a constant times ⟨Z⟩ of one wire, or times ⟨P⟩ of a Pauli word.
struct Term {
  int32_t output, factor, wire, flip = 0;  // the wire is -1 for a word
  Places places;
};

struct Program {
  std::unique_ptr<int32_t[]> words;  // which the steps and terms point to
  bool large;  // whether it runs in stages, with every place scrambled
  int bits, mixed, parameters, inputs, outputs, first_input, registers;
  const double* constants;
  int n_constants;
  std::vector<Instruction> fixed, varying;
  Instruction start;  // the Kronecker product that is the first state
  std::vector<Step> steps;
  std::vector<Term> terms;
  Places by_wire;  // every place, with wire w as bit w of the count
  // If there are such places, the outputs are the probabilities of some wires' outcomes. Each is
  // the sum over as many of the places in turn.
  Places by_outcome;
  int kept = 0;
  bool any_wire = false, any_word = false;

  int64_t size() const { return int64_t{1} << bits; }

  // About how many vector operations one evaluation takes.
  int64_t cost() const {
    return 30 * varying.size() + (8 * steps.size() + terms.size() + 8) * size();
  }
};

// Reads a program, and refuses one that would reach outside its registers or its state.
class ProgramReader {
 public:
  ProgramReader(const int32_t* words, size_t count, int large_from) : large_from_(large_from) {
    p_.words.reset(new int32_t[count]);
    next_ = p_.words.get();
    end_ = std::copy_n(words, count, next_);
  }

  Program Read(const double* constants, int n_constants) {
    p_.constants = constants;
    p_.n_constants = n_constants;
    p_.bits = Number(1, kMaxBits);
    p_.large = p_.bits >= large_from_;
    p_.mixed = Number(0, 1);
    p_.registers = Number(0, kMost);
    p_.parameters = Number(0, p_.registers - n_constants);
    p_.first_input = Number(p_.parameters + n_constants, p_.registers);
    p_.inputs = Number(1, p_.registers - p_.first_input);
    p_.outputs = Number(1, kMost);
    for (auto* section : {&p_.fixed, &p_.varying}) {
      for (int left = Number(0, kMost); left > 0; --left) section->push_back(ReadInstruction());
    }
    p_.start = ReadOperands(kKron);
    Require(int64_t{p_.start.m} * p_.start.n == p_.size(), kMalformed);
    for (int left = Number(0, kMost); left > 0; --left) p_.steps.push_back(ReadStep());
    p_.by_wire = ReadPlaces(0);
    Require(p_.by_wire.bits == p_.bits, kMalformed);
    for (int left = Number(0, kMost); left > 0; --left) p_.terms.push_back(ReadTerm());
    if (next_ < end_) {
      p_.by_outcome = ReadPlaces(0);
      Require(p_.terms.empty() && (1 << p_.by_outcome.bits) % p_.outputs == 0, kMalformed);
    }
    Require(next_ == end_, kMalformed);
    return std::move(p_);
  }

 private:
  static constexpr int kMost = 1 << 28;
  static constexpr const char* kMalformed = "the program of gates is malformed";

  int32_t Number(int64_t least, int64_t most) {
    Require(next_ < end_ && least <= *next_ && *next_ <= most, kMalformed);
    return *next_++;
  }
  int32_t Register(int64_t width) { return Number(0, p_.registers - width); }
  int32_t Place(int32_t sign = 0) {
    const int32_t place = Number(0, INT32_MAX);
    Require((place & ~sign) < p_.size(), kMalformed);
    return next_[-1] = p_.large ? Scrambled(place) : place;
  }
  int32_t Complex() { return Number(0, p_.n_constants - 2); }

  Instruction ReadOperands(int32_t op) {
    Instruction i = {op, 0, 0, 0, 0, 0};
    i.m = Number(0, kMost);
    i.n = op == kRotation ? Number(kZ, kX) : Number(0, kMost);
    i.a = Register(op == kKron ? 2 * i.m : op == kCompose ? 4 : 1);
    i.b = Register(op == kKron ? 2 * i.n : op == kCompose ? 4 : 1);
    return i;
  }

  Instruction ReadInstruction() {
    Instruction i = ReadOperands(Number(kCopy, kKron));
    i.out = Register(i.op == kKron ? int64_t{2} * i.m * i.n : i.op >= kRotation ? 4 : 1);
    return i;
  }

  Places ReadPlaces(int32_t sign) {
    Places places;
    places.bits = Number(0, p_.bits);
    places.moves = next_;
    for (int k = 0; k <= places.bits; ++k) Place(sign);
    return places;
  }

  Sparse ReadSparse() {
    Sparse matrix;
    matrix.rows = Number(0, kMaxRows);
    matrix.row = reinterpret_cast<const Sparse::Row*>(next_);
    for (int row = 0; row < matrix.rows; ++row) {
      Place();
      matrix.entries += Number(0, kMaxRows);
    }
    matrix.entry = reinterpret_cast<const Sparse::Entry*>(next_);
    for (int entry = 0; entry < matrix.entries; ++entry) {
      Place();
      Complex();
    }
    return matrix;
  }

  Step ReadStep() {
    Step step;
    step.kind = Number(Step::kGate, Step::kKeep);
    if (step.kind == Step::kKeep) {
      ++p_.kept;
      return step;
    }
    step.places = ReadPlaces(0);
    if (step.kind == Step::kGate) {
      step.gate = Register(4);
      step.axis = Number(kAnyAxis, kX);
      step.partner = Place();
    } else {
      step.matrix = ReadSparse();
      step.adjoint = ReadSparse();
    }
    return step;
  }

  Term ReadTerm() {
    Term term;
    term.output = Number(0, p_.outputs - 1);
    term.factor = Complex();
    term.wire = Number(-1, p_.bits - 1);
    p_.any_wire |= term.wire >= 0;
    if (term.wire < 0) {
      p_.any_word = true;
      term.flip = Place();
      term.places = ReadPlaces(kMinus);
    }
    return term;
  }

  const int large_from_;
  int32_t *next_, *end_;
  Program p_;
};

}  // namespace qlstm
