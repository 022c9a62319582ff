// A circuit on samples that no loop joins, forward and backward. A block takes kCalls samples at a
// time, and the grid's y axis is the circuit's copies.

struct Forward {
  Index batch;
  In inputs, parameters;  // [copies, batch, inputs] and [copies, parameters]
  Out outputs;
};

struct Backward {
  Index batch;
  In inputs, parameters, doutputs;
  Out dinputs;
  Out dparameters;  // [blocks, copies, calls, parameters]: each call's share, for XLA to add up
};

// Calls past the last sample repeat it.
template <typename Arguments>
QLSTM_INLINE void EvaluateFrom(const Arguments& a, Index first) {
  for (int i = threadIdx.x; i < kCalls * kInputs; i += kThreads) {
    const Index row = blockIdx.y * a.batch + min(first + i / kInputs, a.batch - 1);
    Values(i / kInputs)[kFirstInput + i % kInputs] = a.inputs[row * kInputs + i % kInputs];
  }
  Evaluate(Shots());
}

extern "C" __global__ void __launch_bounds__(kThreads) qlstm_forward(const Forward a) {
  Open(a.parameters + blockIdx.y * kParameters, 0);
  for (Index first = Index(blockIdx.x) * kCalls; first < a.batch; first += gridDim.x * kCalls) {
    const Index row = blockIdx.y * a.batch + first, real = min(a.batch - first, Index(kCalls));
    EvaluateFrom(a, first);
    for (int i = threadIdx.x; i < real * kOutputs; i += kThreads) a.outputs[row * kOutputs + i] = Results(0)[i];
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) qlstm_backward(const Backward a) {
  Open(a.parameters + blockIdx.y * kParameters, 0);
  for (Index first = Index(blockIdx.x) * kCalls; first < a.batch; first += gridDim.x * kCalls) {
    const Index row = blockIdx.y * a.batch + first, real = min(a.batch - first, Index(kCalls));
    EvaluateFrom(a, first);
    for (int i = threadIdx.x; i < kCalls * kOutputs; i += kThreads) {
      Results(0)[i] = i < real * kOutputs ? a.doutputs[row * kOutputs + i] : 0.0f;
    }
    EvaluateBack(Shots());
    for (int i = threadIdx.x; i < real * kInputs; i += kThreads) {
      a.dinputs[row * kInputs + i] = Gradients(i / kInputs)[kFirstInput + i % kInputs];
    }
  }
  CloseInto(a.dparameters + (Index(blockIdx.x) * gridDim.y + blockIdx.y) * kCalls * kParameters);
}
