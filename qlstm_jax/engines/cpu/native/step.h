// A cell's step as a list of instructions. engines/cpu/assembler.py writes the words read here.
//
// A narrow value is some consecutive vectors, with a sequence in each lane. A wide value is a tile:
// a row for each sequence, with a hidden unit in each lane. An instruction names a narrow value by
// its first vector, a wide one by its tile's number, and wide weights by their first row.
#pragma once

#include "program.h"

namespace qlstm::step {

constexpr char kMalformed[] = "the step's program is malformed";
constexpr int kBuffers = 5;  // the most with a row for each token: first those read, then those written

enum Op : int32_t {
  // out = f(a), f(a, b) or f(a, b, c), on n narrow vectors or on tiles.
  kCopy, kNeg, kAbs, kSign, kFloor, kSqrt, kRsqrt, kExp, kExpm1, kLog, kLog1p, kSin, kCos, kTan,
  kAsin, kAcos, kAtan, kTanh, kLogistic, kErf, kErfc,
  kAdd, kSub, kMul, kDiv, kMax, kMin, kPow, kLt, kLe, kEq, kNe, kTanhSlope, kLogisticSlope,
  kSelect, kMulAdd, kMulTanhSlope, kMulLogisticSlope,

  kConstant,  // out = constant a
  kWeights,   // out = the weights from a, for every sequence
  kLoad,      // out = buffer b's rows, from place c
  kStore,     // those places = a
  kTurn,      // out = a, in the other layout
  kDots,      // narrow out = n rows of weights from b, times a; plus narrow c, unless it is -1
  kCombine,   // out = Σ narrow a[k] × row b + k, for k below n; plus c, unless it is -1
  kBiased,    // the same, wide, where c is a row of weights
  kOuter,     // adds narrow a[k] × c to row b + k's gradient; if wide, c to row `out`'s, or -1
  kTotal,     // adds a to the gradient of the weights from b
  kCircuit,   // out = bank b's n copies from copy c, on a
  kCircuitGradient,      // out = the gradient of their inputs, where a is that of their outputs
};

// Narrow weights have rows of m. A wide kCombine or kBiased then applies op m, as kCopy or kTanh.
struct Instruction {
  int32_t op, wide, out, a, b, c, n, m;
};

struct Part {
  int32_t wide, place, start, size;  // `start` is in a row of the carry
};

struct Code {
  int64_t width, tiles, narrow, rows, narrow_weights, carried, read;
  std::vector<int32_t> widths;
  bool loaded[kBuffers];
  std::vector<Part> carry;
  std::vector<Instruction> once, each;
  const double* constants;
  int64_t n_constants;
  double wide_cost, narrow_cost;  // in vector operations, for each vector of a tile and in all

  int buffers() const { return widths.size(); }

  static void Within(int64_t first, int64_t count, int64_t size) {
    Require(first >= 0 && count >= 0 && first + count <= size, kMalformed);
  }
  void Narrow(int64_t first, int64_t count) const { Within(first, count, narrow); }
  void Value(bool wide, int64_t place, int64_t count) const {
    Require(!wide || (width > 0 && count == width), kMalformed);
    wide ? Within(place, 1, tiles) : Narrow(place, count);
  }
  void Weights(bool wide, int64_t first, int64_t count, int64_t each) const {
    Require(count >= 0 && each >= 0, kMalformed);
    wide ? Within(first, count, rows) : Within(first, count * each, narrow_weights);
  }
};

class Words {
 public:
  Words(const int32_t* words, size_t count) : next_(words), end_(words + count) {}

  const int32_t* Skip(int64_t count) {
    Require(count <= end_ - next_, kMalformed);
    return (next_ += count) - count;
  }
  int32_t Next() {
    const int32_t word = *Skip(1);
    Require(word >= 0, kMalformed);
    return word;
  }
  template <typename Item>
  std::vector<Item> List() {
    const int64_t count = Next();
    const Item* first = reinterpret_cast<const Item*>(Skip(count * (sizeof(Item) / 4)));
    return {first, first + count};
  }

 private:
  const int32_t *next_, *end_;
};

// Refuses an instruction that would reach outside its memory, and returns about what it costs.
inline double Check(Code& code, const Instruction& i) {
  const int64_t size = i.wide ? code.width : i.m;
  switch (i.op) {
    case kConstant:
      Code::Within(i.a, 1, code.n_constants);
      return code.Value(i.wide, i.out, i.n), 1;
    case kWeights:
      code.Weights(i.wide, i.a, 1, i.n);
      return code.Value(i.wide, i.out, i.n), 1;
    case kLoad:
    case kStore:
      Require(i.b >= 0 && i.b < code.buffers() && (i.op == kLoad) == (i.b < code.read), kMalformed);
      Code::Within(i.c, i.n, code.widths[i.b]);
      code.loaded[i.b] |= i.op == kLoad;
      return code.Value(i.wide, i.op == kLoad ? i.out : i.a, i.n), 4;
    case kTurn:
      code.Value(i.wide, i.out, i.n);
      return code.Value(!i.wide, i.a, i.n), 16;
    case kDots:
      code.Weights(i.wide, i.b, i.n, i.m);
      code.Narrow(i.out, i.n);
      if (i.c != -1) code.Narrow(i.c, i.n);
      return code.Value(i.wide, i.a, size), i.wide ? i.n : i.m;
    case kCombine:
    case kBiased:
      Require(i.wide ? i.m == kCopy || i.m == kTanh || i.m == kLogistic : i.op == kCombine, kMalformed);
      code.Weights(i.wide, i.b, i.n, i.m);
      code.Narrow(i.a, i.n);
      if (i.op == kBiased) code.Weights(true, i.c, 1, 0);
      if (i.op == kCombine && i.c != -1) code.Value(i.wide, i.c, size);
      return code.Value(i.wide, i.out, size), i.wide ? i.n + 12 * (i.m != kCopy) : i.m;
    case kOuter:
      code.Weights(i.wide, i.b, i.n, i.m);
      code.Narrow(i.a, i.n);
      if (i.wide && i.out != -1) code.Weights(true, i.out, 1, 0);
      return code.Value(i.wide, i.c, size), i.wide ? i.n : i.m;
    case kTotal:
      code.Weights(i.wide, i.b, 1, i.n);
      return code.Value(i.wide, i.a, i.n), 1;
    case kCircuit:
    case kCircuitGradient: return Require(!i.wide, kMalformed), 0;  // the caller knows the banks
    default:
      Require(i.op >= 0 && i.op < kConstant, kMalformed);
      for (int32_t place : {i.out, i.a, i.b, i.c}) code.Value(i.wide, place, i.n);
      return i.op >= kSqrt && i.op < kAdd ? 12 : 1;
  }
}

inline Code Read(Words& words, const double* constants, int64_t n_constants) {
  Code code = {};
  code.constants = constants;
  code.n_constants = n_constants;
  for (int64_t* count : {&code.width, &code.tiles, &code.narrow, &code.rows, &code.narrow_weights,
                         &code.carried, &code.read}) {
    *count = words.Next();
  }
  code.widths = words.List<int32_t>();
  Require(code.read < code.buffers() && code.buffers() <= kBuffers, kMalformed);
  code.carry = words.List<Part>();
  for (const Part& part : code.carry) {
    code.Value(part.wide, part.place, part.size);
    Code::Within(part.start, part.size, code.carried);
  }
  code.once = words.List<Instruction>();
  for (const Instruction& i : code.once) {
    Require(i.op == kConstant || i.op == kWeights, kMalformed);
    Check(code, i);
  }
  code.each = words.List<Instruction>();
  for (const Instruction& i : code.each) {
    const double cost = Check(code, i);
    i.wide ? code.wide_cost += cost : code.narrow_cost += cost * i.n;
  }
  return code;
}

}  // namespace qlstm::step
