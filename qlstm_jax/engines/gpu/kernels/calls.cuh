// Up to four calls of the circuit in polynomial.cuh, each in a group of lanes. The vectors hold all
// of a round's calls, of which these are Count from the First.

template <int First, int Count, typename Ran, int N, int M>
QLSTM_INLINE void RunCalls(Ran& circuits, const Shots&, const Narrow<N>& inputs,
                           Narrow<M>& outputs) {
  float results[kGroups][kOutputs];
  circuits.Run(Entry<First * kInputs, (First + Count) * kInputs>(inputs, Place<kInputs>()), results);
  FOR(g, Count) FOR(o, kOutputs) outputs[(First + g) * kOutputs + o] = results[g][o];
}

template <int First, int Count, typename Ran, int N, int M>
QLSTM_INLINE void BackwardCalls(CircuitsBack& back, const Ran& circuits, const Shots&,
                                const Narrow<M>& doutputs, Narrow<N>& dinputs) {
  float seeds[kSlots], results[kGroups][kInputs];
  FOR(slot, kSlots) {
    seeds[slot] = Entry<First * kOutputs, (First + Count) * kOutputs>(doutputs, Column(slot));
  }
  back.Backward(circuits, seeds, results);
  FOR(g, Count) FOR(i, kInputs) dinputs[(First + g) * kInputs + i] = results[g][i];
}
