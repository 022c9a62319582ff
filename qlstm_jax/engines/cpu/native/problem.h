// One call of the kernel: its sizes and buffers, and how its work is shared out. A buffer is void*
// where it holds floats or doubles, whichever the call is in.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "pages.h"
#include "program.h"
#include "stages.h"
#include "step.h"

namespace qlstm {

// The limits of a polynomial.
constexpr int kMaxInputs = 8;
constexpr int kMaxOutputs = 16;
constexpr int kMaxTerms = 4096;

constexpr int64_t kMaxShots = 1'000'000'000;  // a count must fit 32 bits

inline int64_t FeatureCount(int64_t code) {
  return code == kArctan ? 4 : code == kTanh ? 2 : 2 * code + 1;
}

using Shape = std::vector<int64_t>;

// How a circuit is measured. With a count, the circuit itself gives its outcomes' probabilities.
struct Shots {
  int64_t count;        // 0 for exact values
  int outcomes;         // a power of two
  const void* values;   // [outcomes, outputs]
  const int32_t* keys;  // [batch, 2]
};

// Copies of one circuit, each with numbers of its own: a program's parameters, or the coefficients
// [terms, outputs] of a polynomial.
struct Bank {
  const Program* program;  // null for a polynomial
  const Stages* stages;    // null unless its state is large
  const int32_t* codes;
  int inputs, outputs, terms;
  int64_t copies, each;
  const void* numbers;  // [copies, each]

  Shots shots;

  // The circuits without their shots.
  Bank Exact() const {
    Bank exact = *this;
    if (shots.count) exact.outputs = shots.outcomes;
    exact.shots = {};
    return exact;
  }

  // About how many vector operations one evaluation takes.
  int64_t cost() const {
    if (shots.count) return Exact().cost() + int64_t{300} * shots.outcomes;
    return program ? program->cost() : 30 * inputs + terms * (outputs + 1);
  }
};

// Sequence s is the rows starts[s] .. starts[s] + lengths[s] - 1 of every [tokens, ...] buffer.
struct Sequences {
  int64_t tokens, batch, hidden;
  const int32_t *starts, *lengths;  // [batch]
};

// One pass of a time loop. Its `hidden` is the size of a wide value, and may be 0.
struct Loop : Sequences {
  // Row r of this pass starts `stride` numbers after row r - 1. A buffer without rows is null.
  struct Rows {
    void* data;
    int64_t stride;
  };

  const step::Code* code;
  std::vector<Bank> banks;
  bool reverse, backward;
  const void *first, *weights;  // [batch, carried] and [weights]
  void* last;                   // [batch, carried]
  Rows rows[step::kBuffers];

  int64_t Row(int64_t sequence, int64_t step) const {
    return starts[sequence] + (reverse ? lengths[sequence] - 1 - step : step);
  }
};

struct Gate : Sequences {
  Bank bank;
  const void* h;     // [tokens, hidden]
  const void* map;   // [inputs, hidden]
  const void* bias;  // [inputs]
  void *pooled, *normaliser;  // written on the way forward, and read on the way back
  const void* dpooled;
  void* dh;
};

// Circuits on samples, with no loop around them.
struct Samples {
  Bank bank;
  int64_t batch;
  const void *inputs, *doutputs;  // [copies, batch, ...]
  void *outputs, *dinputs;
};

// One task's share of each weight's gradient, in the order of the handler's results.
using Gradients = std::vector<std::vector<double>>;

// How work is divided depends on the problem alone, never on the threads, and the tasks' gradients
// are added in order. So the same inputs give the same bits.
constexpr int64_t kMostTasks = 64;
// Fewer vector operations than this are done before another thread has woken.
constexpr double kWorthAThread = 2e5;

inline int64_t Ceiling(int64_t count, int64_t each) { return (count + each - 1) / each; }

// The fewest lanes, a power of two, that hold a batch; or all of them.
inline int Width(int64_t batch, int lanes) {
  while (lanes > 1 && batch <= lanes / 2) lanes /= 2;
  return lanes;
}

struct Group {
  const int64_t* sequences;
  int size;
};

// The sequences, longest first, in groups of `width`. A task takes every tasks-th group. Where a
// group is narrower than a vector, state vectors fill the other lanes with other copies.
struct Schedule {
  std::vector<int64_t> order;
  int width;
  int64_t tasks;
  double cost;

  Schedule(const Loop& p, int lanes) : order(p.batch), width(Width(p.batch, lanes)) {
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return p.lengths[a] > p.lengths[b]; });
    const double tokens = std::accumulate(p.lengths, p.lengths + p.batch, 0.0);
    double circuits = 0;
    bool abreast = !p.banks.empty();
    int64_t together = 1, common = 0;  // the most copies in a call, and a divisor of each call's
    for (const Bank& bank : p.banks) {
      circuits += bank.copies * bank.cost();
      abreast &= bank.program && !bank.shots.count;  // shots are drawn copy by copy
    }
    for (const step::Instruction& i : p.code->each) {
      if (i.op == step::kCircuit) together = std::max<int64_t>(together, i.n), common = std::gcd(common, i.n);
    }
    const double narrow = p.code->narrow_cost;
    const double rest = p.code->wide_cost * Ceiling(p.hidden, lanes) * width;
    cost = tokens / width * (circuits + narrow + rest);
    // Large states take the narrowest groups that leave no lane empty, for the most tasks.
    if (abreast && common && circuits > 16 * (narrow + rest)) {
      width = std::clamp<int>(lanes / (common & -common), 1, width);
    }
    // Two cores need two groups. Halving a group halves its wide work, and its state vectors'.
    const bool shrinks = abreast ? 2 * lanes <= width * together : rest > circuits + narrow;
    if (p.batch <= width && width > 1 && shrinks && cost > kWorthAThread) width /= 2;
    tasks = std::min(Ceiling(p.batch, width), kMostTasks);
  }

  std::vector<Group> Groups(int64_t task) const {
    const int64_t batch = order.size();
    std::vector<Group> groups;
    for (int64_t first = task * width; first < batch; first += tasks * width) {
      groups.push_back({&order[first], static_cast<int>(std::min<int64_t>(width, batch - first))});
    }
    return groups;
  }
};

// A task of `Samples`: some copies, on some of their samples, `width` at a time.
struct Share {
  int64_t first_copy, copies, begin, end;
  int width;
};

// The code for one instruction set and one precision. `Gradients` are null on the way forward.
struct Kernels {
  int lanes;
  void (*recur)(const Loop&, const Schedule&, int64_t task, Gradients*);
  void (*attend)(const Gate&, int64_t task, int64_t tasks, Gradients*);
  void (*simulate)(const Samples&, const Share&, Gradients*);
};

}  // namespace qlstm
