"""From a cell's step, as JAX traces it, to the program that every fused loop runs.

| module | gives |
|---|---|
| ``tracing`` | the step's equations, sorted by what they read, with its circuits as one primitive |
| ``lowering`` | those that read the carry, as a graph of operations on one sample's vectors |
| ``graph`` | that graph's nodes, and in JAX the values of those outside the loop |
| ``gradient`` | the graph of the way back, and what the way forward must keep for it |
| ``program`` | both together, and the call of a kernel that runs them |

The CPU's kernel interprets the program (``engines.cpu.walk`` calls it), and the GPU's is written
out from it. The *drive* is all that the step computes from its input alone, such as W x + b. JAX
computes it for every token before the loop.
"""
