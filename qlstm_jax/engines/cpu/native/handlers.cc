// The kernel's XLA FFI handlers: check every buffer, then share the work among XLA's threads.

#include <deque>
#include <optional>

#include "buffers.h"
#include "targets.h"
#include "threads.h"

// Tests set this, so that any state of more bits runs in blocks of this many.
extern "C" {
__attribute__((visibility("default"))) int qlstm_test_block_bits = 0;
}

namespace qlstm {
namespace {

using Codes = ffi::Span<const int32_t>;
using Constants = ffi::Span<const double>;

// What every call is told. library.py writes the words.
struct Options {
  std::string_view part, instructions;
  Codes words;  // the circuits, and for a loop then its step
  Constants constants;
  int64_t reversed;  // a bit for each pass of a loop
  bool backward;
};

// A program of gates, or else a polynomial's features.
struct Form {
  Codes codes;
  int64_t shots;
  std::optional<Program> program;
  std::unique_ptr<Stages> stages;
};

// One call: for each model, it takes the buffers and lists the tasks, and then it runs them all.
class Call {
 public:
  Call(Buffers buffers, const Options& options, ffi::ThreadPool& pool)
      : b_(std::move(buffers)), o_(options), kernels_(FindKernels()), threads_(pool) {
    step::Words words(o_.words.begin(), o_.words.size());
    const double* constants = o_.constants.begin();
    for (int left = words.Next(); left > 0; --left) {
      const int simulated = words.Next(), shots = words.Next(), count = words.Next();
      const int size = words.Next();
      Require(count <= o_.constants.end() - constants, step::kMalformed);
      Form& form = forms_.emplace_back(Form{Codes(words.Skip(size), size), shots, {}, {}});
      if (simulated) ReadProgram(form, constants, count);
      constants += count;
    }
    Require(o_.part == "loop" || forms_.size() == 1, "there must be one circuit");
    if (o_.part == "loop") code_ = step::Read(words, constants, o_.constants.end() - constants);
  }

  void Run() {
    for (int64_t model = 0; model < b_.models(); ++model) {
      b_.Begin(model);
      o_.part == "samples" ? PlanSamples() : o_.part == "attention" ? PlanGate() : PlanLoop();
    }
    threads_.Run(tasks_, cost_ * (o_.backward ? 3 : 1));
    for (const Sum& sum : sums_) b_.single() ? AddUp<float>(sum) : AddUp<double>(sum);
  }

 private:
  void ReadProgram(Form& form, const double* constants, int count) {
    const int tested = qlstm_test_block_bits;
    ProgramReader reader(form.codes.begin(), form.codes.size(), tested ? tested + 1 : kLargeFrom);
    form.program = reader.Read(constants, count);
    if (!form.program->large) return;
    const Sharing share = [this](int64_t blocks, const Job& job) { threads_.Share(blocks, job); };
    form.stages = std::make_unique<Stages>(*form.program, tested ? tested : kBlockBits, share);
  }

  // A result that is the sum, in order, of one entry of some tasks' gradients.
  struct Sum {
    void* result;
    int64_t size;
    size_t entry, first_task, tasks;
  };

  template <typename Real>
  void AddUp(const Sum& sum) const {
    std::vector<double> total(sum.size);
    for (size_t task = sum.first_task; task < sum.first_task + sum.tasks; ++task) {
      const std::vector<double>& share = shares_[task][sum.entry];
      for (int64_t k = 0; k < sum.size; ++k) total[k] += share[k];
    }
    std::copy(total.begin(), total.end(), static_cast<Real*>(sum.result));
  }

  // The next result, as such a sum over the tasks that are about to be listed.
  void Summed(const char* name, const Shape& shape, size_t entry, size_t tasks) {
    sums_.push_back({b_.Result(name, shape), Buffers::Product(shape), entry, shares_.size(), tasks});
  }

  Gradients* NewShare() { return o_.backward ? &shares_.emplace_back() : nullptr; }

  Kernels FindKernels() const {
    for (const Target& target : Targets()) {
      if (o_.instructions == target.name) return b_.single() ? target.f32 : target.f64;
    }
    throw std::invalid_argument("this processor lacks the instruction set " +
                                std::string(o_.instructions));
  }

  // The circuit, without its copies. A polynomial's outputs are given by its caller.
  static Bank Describe(const Form& form, int64_t outputs) {
    Bank bank = {};
    if (form.program) {
      bank.program = &*form.program;
      bank.stages = form.stages.get();
      bank.inputs = bank.program->inputs;
      bank.outputs = bank.program->outputs;
      bank.each = bank.program->parameters;
      return bank;
    }
    Require(form.codes.size() >= 1 && form.codes.size() <= kMaxInputs, "too many or too few inputs");
    Require(outputs >= 1 && outputs <= kMaxOutputs, "too many or too few outputs");
    bank.codes = form.codes.begin();
    bank.inputs = form.codes.size();
    bank.outputs = outputs;
    bank.terms = 1;
    for (int32_t code : form.codes) {
      Require(code >= kTanh, "unknown feature code");
      Require(bank.terms * FeatureCount(code) <= kMaxTerms, "too many terms");
      bank.terms *= FeatureCount(code);
    }
    bank.each = bank.terms * outputs;
    return bank;
  }

  // With shots, what the circuit gives are probabilities, and the outputs are made of those.
  static Bank Measured(Bank bank, int64_t shots, int64_t outputs) {
    const int outcomes = bank.outputs;
    Require(shots <= kMaxShots, "too many shots");
    Require(outcomes > 1 && !(outcomes & (outcomes - 1)), "the outcomes are no power of two");
    Require(outputs >= 1, "too few outputs");
    bank.shots = {shots, outcomes, nullptr, nullptr};
    bank.outputs = outputs;
    return bank;
  }

  void TakeShots(Bank& bank, const Shape& keys) {
    if (!bank.shots.count) return;
    bank.shots.keys = b_.Whole("keys", keys);
    bank.shots.values = b_.Operand("values", {bank.shots.outcomes, bank.outputs});
  }

  static Shape ShapeOf(const Bank& bank) {
    if (bank.program) return {bank.copies, bank.each};
    return {bank.copies, bank.terms, bank.Exact().outputs};
  }

  void TakeSequences(Sequences& p) {
    p.starts = b_.Whole("starts", {p.batch});
    p.lengths = b_.Whole("lengths", {p.batch});
  }

  // Zeros the rows that belong to no sequence. Refuses sequences that overlap or overrun.
  void ClearGaps(const Sequences& p, void* buffer, int64_t width) {
    std::vector<std::pair<int64_t, int64_t>> spans, gaps;
    for (int64_t s = 0; s < p.batch; ++s) {
      Require(p.lengths[s] >= 0, "a length is negative");
      if (p.lengths[s] > 0) spans.emplace_back(p.starts[s], int64_t{p.starts[s]} + p.lengths[s]);
    }
    std::sort(spans.begin(), spans.end());
    spans.emplace_back(p.tokens, p.tokens);
    int64_t covered = 0;
    for (auto [begin, end] : spans) {
      Require(begin >= covered, "sequences overlap, or lie outside the buffer");
      if (begin > covered) gaps.emplace_back(covered, begin);
      covered = end;
    }
    if (!buffer || gaps.empty()) return;
    tasks_.push_back([gaps, rows = static_cast<char*>(buffer), row = b_.bytes(width)] {
      for (auto [begin, end] : gaps) std::memset(rows + begin * row, 0, (end - begin) * row);
    });
  }

  // carry, weights, spans, each bank's numbers and shots, the rows to read
  //   -> the last carry, the rows to write, and on the way back the weights' and numbers' gradients.
  // The passes lie along the first axis, or side by side in a row.
  void PlanLoop() {
    const step::Code& code = *code_;
    const int64_t passes = b_.Axis(0, 2), weights = code.rows * code.width + code.narrow_weights;
    Require(passes < 63, "too many passes");
    Loop all = {};
    all.code = &code;
    all.backward = o_.backward;
    all.hidden = code.width;
    all.batch = b_.Axis(0, 1);
    all.first = b_.Operand("carry", {passes, all.batch, code.carried});
    all.weights = b_.Operand("weights", {passes, weights});
    TakeSequences(all);
    std::vector<Shape> numbers;
    for (const Form& form : forms_) {
      Bank bank = Describe(form, b_.NextOperandAxis(0));
      if (form.shots) bank = Measured(bank, form.shots, b_.NextOperandAxis(0, 2));
      bank.copies = b_.NextOperandAxis(form.program ? 1 : 2);
      Shape& shape = numbers.emplace_back(ShapeOf(bank));
      shape.insert(shape.begin(), passes);
      bank.numbers = b_.Operand("coefficients", shape);
      TakeShots(bank, {passes, all.batch, 2});
      all.banks.push_back(bank);
    }
    CheckCircuits(code, all.banks);
    all.last = b_.Result("last", {passes, all.batch, code.carried});
    TakeRows(all, passes);

    const Schedule& schedule = schedules_.emplace_back(all, kernels_.lanes);
    std::vector<void*> gradients;
    if (o_.backward) gradients.push_back(b_.Result("dweights", {passes, weights}));
    for (size_t k = 0; o_.backward && k < numbers.size(); ++k) {
      gradients.push_back(b_.Result("dcoefficients", numbers[k]));
    }
    for (int64_t pass = 0; pass < passes; ++pass) {
      const auto own = [&](const void* data, int64_t each) -> void* {
        return data ? const_cast<char*>(static_cast<const char*>(data)) + b_.bytes(pass * each) : nullptr;
      };
      Loop& p = loops_.emplace_back(all);
      p.reverse = o_.reversed >> pass & 1;
      p.first = own(all.first, p.batch * code.carried);
      p.last = own(all.last, p.batch * code.carried);
      p.weights = own(all.weights, weights);
      for (int k = 0; k < code.buffers(); ++k) p.rows[k].data = own(all.rows[k].data, code.widths[k]);
      for (Bank& bank : p.banks) {
        bank.numbers = own(bank.numbers, bank.copies * bank.each);
        if (bank.shots.count) bank.shots.keys += 2 * pass * p.batch;
      }
      for (size_t k = 0; k < gradients.size(); ++k) {
        const int64_t size = k ? p.banks[k - 1].copies * p.banks[k - 1].each : weights;
        sums_.push_back({own(gradients[k], size), size, k, shares_.size(), size_t(schedule.tasks)});
      }
      for (int64_t task = 0; task < schedule.tasks; ++task) {
        tasks_.push_back([this, &p, &schedule, task, share = NewShare()] {
          kernels_.recur(p, schedule, task, share);
        });
      }
      cost_ += schedule.cost;
    }
  }

  // The last result has a row for every token. Any other buffer may have none, and is then unused.
  void TakeRows(Loop& p, int64_t passes) {
    const step::Code& code = *p.code;
    p.tokens = b_.NextResultAxis(1, code.buffers() - code.read - 1);
    for (int k = 0; k < code.buffers(); ++k) {
      const bool read = k < code.read;
      const int64_t stride = passes * code.widths[k];
      const bool absent = (read ? b_.NextOperandAxis(1) : b_.NextResultAxis(1)) == 0;
      const Shape shape = {absent && !code.loaded[k] ? 0 : p.tokens, stride};
      void* data = read ? b_.Operand("rows", shape) : b_.Result("rows", shape);
      p.rows[k] = {shape[0] && stride ? data : nullptr, stride};
      if (!read) AdviseHugePages(data, b_.bytes(shape[0] * stride));
    }
    const Loop::Rows& last = p.rows[code.buffers() - 1];
    ClearGaps(p, last.data, last.stride);
  }

  static void CheckCircuits(const step::Code& code, const std::vector<Bank>& banks) {
    for (const step::Instruction& i : code.each) {
      if (i.op != step::kCircuit && i.op != step::kCircuitGradient) continue;
      Require(i.b >= 0 && size_t(i.b) < banks.size(), step::kMalformed);
      const Bank& bank = banks[i.b];
      const bool backward = i.op == step::kCircuitGradient;
      Require(i.c >= 0 && i.n > 0 && int64_t{i.c} + i.n <= bank.copies,
              "coefficients must have a shape with a copy for each call");
      code.Narrow(backward ? i.out : i.a, int64_t{i.n} * bank.inputs);
      code.Narrow(backward ? i.a : i.out, int64_t{i.n} * bank.outputs);
    }
  }

  // Forward: states, spans, map, bias, coefficients -> pooled, normaliser.
  // Back: those seven and d pooled -> the operands' gradients. The first may be the states' buffer.
  void PlanGate() {
    constexpr int kEach = 8;  // the fewest sequences that are worth a task
    const Form& form = forms_[0];
    Require(!form.program, "the attention gate takes a polynomial");
    Gate& p = gates_.emplace_back();
    p.tokens = b_.Axis(0, 1);
    p.hidden = b_.Axis(0, 0);
    p.batch = b_.Axis(1, 0);
    Require(p.hidden >= 1, "the hidden size must be at least 1");
    p.bank = Describe(form, form.shots ? b_.Axis(5, 0) : 1);
    if (form.shots) p.bank = Measured(p.bank, form.shots, b_.LastOperandAxis(0));
    Require(p.bank.outputs == 1, "the attention gate has one score");
    const Shape numbers = form.shots ? Shape{p.bank.terms, p.bank.shots.outcomes} : Shape{p.bank.terms};
    p.bank.copies = 1;
    const Shape states = {p.tokens, p.hidden}, map = {p.bank.inputs, p.hidden};
    p.h = b_.Operand("the states", states);
    TakeSequences(p);
    p.map = b_.Operand("map", map);
    p.bias = b_.Operand("bias", {p.bank.inputs});
    p.bank.numbers = b_.Operand("coefficients", numbers);
    const int64_t tasks = std::min(Ceiling(p.batch, kEach), kMostTasks);
    if (o_.backward) {
      p.pooled = b_.Operand("pooled", {p.batch, p.hidden});
      p.normaliser = b_.Operand("normaliser", {p.batch});
      p.dpooled = b_.Operand("dpooled", {p.batch, p.hidden});
      p.dh = b_.Result("dh", states);
      Summed("dmap", map, 0, tasks);
      Summed("dbias", {p.bank.inputs}, 1, tasks);
      Summed("dcoefficients", numbers, 2, tasks);
      if (form.shots) Summed("dvalues", {p.bank.shots.outcomes, 1}, 3, tasks);
    } else {
      p.pooled = b_.Result("pooled", {p.batch, p.hidden});
      p.normaliser = b_.Result("normaliser", {p.batch});
    }
    TakeShots(p.bank, {p.batch, 2});
    ClearGaps(p, p.dh, p.hidden);
    for (int64_t task = 0; task < tasks; ++task) {
      tasks_.push_back([this, &p, task, tasks, share = NewShare()] {
        kernels_.attend(p, task, tasks, share);
      });
    }
    cost_ += 1.0 * p.tokens * (p.bank.cost() + 8 * p.hidden) / kernels_.lanes;
  }

  // Forward: inputs, parameters -> outputs. Back: those two and d outputs -> their gradients.
  // Every model is planned with the first, because models are only more copies.
  void PlanSamples() {
    if (samples_) return;
    const Form& form = forms_[0];
    Require(form.program.has_value(), "only a program of gates runs outside a loop");
    Require(!form.shots, "shots are drawn inside a loop only");
    Samples& p = samples_.emplace();
    p.bank = Describe(form, 0);
    p.bank.copies = b_.Axis(0, 2);
    p.batch = b_.Axis(0, 1);
    const Shape inputs = {p.bank.copies, p.batch, p.bank.inputs};
    const Shape outputs = {p.bank.copies, p.batch, p.bank.outputs};
    p.inputs = b_.Operand("inputs", inputs);
    p.bank.numbers = b_.Operand("parameters", ShapeOf(p.bank));
    char* dparameters = nullptr;
    if (o_.backward) {
      p.doutputs = b_.Operand("doutputs", outputs);
      p.dinputs = b_.Result("dinputs", inputs);
      dparameters = static_cast<char*>(b_.Result("dparameters", ShapeOf(p.bank)));
    } else {
      p.outputs = b_.Result("outputs", outputs);
    }
    p.bank.copies *= b_.models();

    const int width = Width(p.batch, kernels_.lanes), abreast = kernels_.lanes / width;
    const int64_t vectors = Ceiling(p.batch, width);
    // A task pays for its memory and its fixed gates, so it takes several vectors of samples.
    const int64_t least = Ceiling(kWorthAThread / 2, p.bank.cost());
    const int64_t each = std::max({least, Ceiling(vectors, 16), int64_t{1}}) * width;
    for (int64_t first = 0; first < p.bank.copies; first += abreast) {
      const int64_t copies = std::min<int64_t>(abreast, p.bank.copies - first);
      if (o_.backward) {
        const size_t tasks = Ceiling(p.batch, each);
        void* result = dparameters + b_.bytes(first * p.bank.each);
        sums_.push_back({result, copies * p.bank.each, 0, shares_.size(), tasks});
      }
      for (int64_t begin = 0; begin < p.batch; begin += each) {
        const Share part = {first, copies, begin, std::min(begin + each, p.batch), width};
        tasks_.push_back([this, &p, part, share = NewShare()] { kernels_.simulate(p, part, share); });
      }
      cost_ += 1.0 * vectors * p.bank.cost();
    }
  }

  Buffers b_;
  const Options o_;
  const Kernels kernels_;
  Threads threads_;
  std::optional<step::Code> code_;
  // Tasks point into these, and a deque never moves what it holds.
  std::deque<Form> forms_;
  std::deque<Loop> loops_;
  std::deque<Schedule> schedules_;
  std::deque<Gate> gates_;
  std::optional<Samples> samples_;
  std::deque<Gradients> shares_;
  std::vector<Task> tasks_;
  std::vector<Sum> sums_;
  double cost_ = 0;
};

ffi::Error Handle(ffi::ThreadPool pool, ffi::RemainingArgs operands, ffi::RemainingRets results,
                  std::string_view part, std::string_view instructions, Codes words,
                  Constants constants, int64_t reversed, bool backward) try {
  const Options options = {part, instructions, words, constants, reversed, backward};
  Call(Buffers(operands, results, part == "attention" ? 2 : 3), options, pool).Run();
  return ffi::Error::Success();
} catch (const std::exception& error) {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&error);
  return ffi::Error(memory ? ffi::ErrorCode::kResourceExhausted : ffi::ErrorCode::kInvalidArgument,
                    std::string("qlstm kernel: ") + error.what());
}

}  // namespace
}  // namespace qlstm

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(qlstm_kernel, qlstm::Handle,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("part")
                                  .Attr<std::string_view>("instructions")
                                  .Attr<qlstm::Codes>("words")
                                  .Attr<qlstm::Constants>("constants")
                                  .Attr<int64_t>("reversed")
                                  .Attr<bool>("backward"));

// The name of this processor's i-th fastest instruction set, or null past the last.
extern "C" const char* qlstm_instruction_set(int i) {
  const auto targets = qlstm::Targets();
  return i >= 0 && i < static_cast<int>(targets.size()) ? targets[i].name : nullptr;
}

#pragma GCC visibility pop
