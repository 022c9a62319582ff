// The state vectors of statevector.cuh, under the names by which a step calls any circuit.

template <int>
struct Circuits {
  QLSTM_INLINE explicit Circuits(const float* parameters) { Open(parameters, kParameters); }
};

struct CircuitsBack {
  static constexpr int kMostHeld = 0;
  float* const result;
  QLSTM_INLINE explicit CircuitsBack(float* result) : result(result) {}
  QLSTM_INLINE void Close() { CloseInto(result); }
};

template <int First, int Count, typename Ran, int N, int M>
QLSTM_INLINE void RunCalls(Ran&, const Shots& shots, const Narrow<N>& inputs, Narrow<M>& outputs) {
  if (threadIdx.x == 0) {
    FOR(c, Count) FOR(i, kInputs) Values(c)[kFirstInput + i] = inputs[(First + c) * kInputs + i];
  }
  Evaluate(shots);
  FOR(k, Count * kOutputs) outputs[First * kOutputs + k] = Results(0)[k];
}

template <int First, int Count, typename Ran, int N, int M>
QLSTM_INLINE void BackwardCalls(CircuitsBack&, const Ran&, const Shots& shots,
                                const Narrow<M>& doutputs, Narrow<N>& dinputs) {
  __syncthreads();  // every warp has read the outputs
  if (threadIdx.x == 0) FOR(k, Count * kOutputs) Results(0)[k] = doutputs[First * kOutputs + k];
  EvaluateBack(shots);
  FOR(c, Count) FOR(i, kInputs) dinputs[(First + c) * kInputs + i] = Gradients(c)[kFirstInput + i];
}
