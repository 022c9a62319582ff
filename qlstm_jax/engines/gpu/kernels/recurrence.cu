// The time loop of any cell, forward and backward, each as one launch. A block walks a whole
// sequence with `Step` or `StepBack`, which writer.py makes from the cell's step. The grid's y axis
// is the passes, such as a layer's two directions.

// Where a sequence's steps lie in a buffer of [tokens, passes, ...], in the order of this walk.
struct Walk : Span {
  Index first, stride;

  QLSTM_INLINE Walk(const Sequences& all, Index turn, bool reverse) : Span(all, turn) {
    first = (start + (reverse ? length - 1 : 0)) * gridDim.y + blockIdx.y;
    stride = reverse ? -Index(gridDim.y) : Index(gridDim.y);
  }

  // Fetching ahead may ask for a step beyond the end, and gets the last.
  QLSTM_INLINE Index Row(int step) const { return first + stride * min(step, length - 1); }
};

template <typename Stepping, typename Arguments>
QLSTM_INLINE void WalkAll(Stepping& stepping, const Arguments& a, bool reverse) {
  for (Index turn = blockIdx.x; turn < a.all.batch; turn += gridDim.x) {
    const Walk walk(a.all, turn, reverse);
    const Index carry = (blockIdx.y * a.all.batch + walk.sequence) * Stepping::kCarried;
    stepping.Enter(a.carry + carry);
    if (walk.length) stepping.Fetch(a, walk.first);
    for (int step = 0; step < walk.length; ++step) {
      const Token token = {walk.sequence, reverse ? walk.length - 1 - step : step};
      const Index row = walk.first + walk.stride * step;
      stepping.Run(a, row, walk.Row(step + 1), walk.Row(step + kAhead), token);
    }
    stepping.Leave(a.last + carry);
  }
}

// Asking for one block at a time keeps the compiler from spilling registers to fit in more.
extern "C" __global__ void __launch_bounds__(kThreads, 1) qlstm_forward(const Forward a) {
  ZeroGaps(a.all, a.out + blockIdx.y * QLSTM_OUT, gridDim.y * QLSTM_OUT, QLSTM_OUT);
  Step step(a.coefficients + blockIdx.y * kCoefficients, nullptr);
  step.Open(a.weights + blockIdx.y * kWeights, nullptr);
  WalkAll(step, a, a.reversed >> blockIdx.y & 1);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) qlstm_backward(const Backward a) {
  ZeroGaps(a.all, a.ddrive + blockIdx.y * QLSTM_DRIVE, gridDim.y * QLSTM_DRIVE, QLSTM_DRIVE);
  const Index share = Index(blockIdx.x) * gridDim.y + blockIdx.y;
  float* const dweights = a.dweights + share * kWeights;
  StepBack step(a.coefficients + blockIdx.y * kCoefficients, a.dcoefficients + share * kCoefficients);
  step.Open(a.weights + blockIdx.y * kWeights, dweights);
  WalkAll(step, a, !(a.reversed >> blockIdx.y & 1));
  step.dwide.Close(dweights + threadIdx.x);
  step.CloseCircuits();
}
