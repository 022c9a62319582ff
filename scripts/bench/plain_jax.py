"""The benchmarks' baseline: the same model written the obvious way, as QNode + vmap + scan.

It reads the package's own weights by name, and the tests check that it gives the same numbers.
"""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import pennylane as qml
from flax import nnx
from jax import Array

import qlstm_jax as qj

# PennyLane always asks for 64 bits, and JAX warns each time that it has only 32.
warnings.filterwarnings("ignore", "Explicitly requested dtype")

Weights = dict[str, Array]


def weights_of(module: nnx.Module, kind: Any = nnx.Param) -> Weights:
    """A module's variables of one kind, by dotted name."""
    flat = nnx.to_flat_state(nnx.state(module, kind))
    return {".".join(map(str, path)): variable[...] for path, variable in flat}


def batched(circuit: qj.Circuit) -> Callable[[Array, Array], Array]:
    """The circuit's QNode, vmapped over a batch of inputs."""
    device = qml.device("default.qubit", wires=circuit.n_qubits)
    node = qml.QNode(circuit.fn, device, interface="jax", diff_method="backprop")
    return jax.vmap(lambda x, weights: jnp.stack(node(x, weights)), in_axes=(0, None))


def qlstm(circuit: qj.Circuit, weights: Weights, x: Array, prefix: str = "cell.") -> Array:
    """[batch, time, in] to [batch, time, hidden]."""
    w = {name.removeprefix(prefix): array for name, array in weights.items()}
    run, hidden = batched(circuit), w["readout_bias"].shape[1]
    both = jnp.concatenate([w["input_map.kernel"], w["recurrent_kernel"].reshape(-1, hidden).T])

    def step(carry: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        c, h = carry
        angles = jnp.concatenate([x, h], axis=1) @ both + w["input_map.bias"]
        f, i, g, o = (
            run(a, w["circuits.weights"][k]) @ w["readout_kernel"][k] + w["readout_bias"][k]
            for k, a in enumerate(jnp.split(angles, 4, axis=1))
        )
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (c, h), h

    zeros = jnp.zeros((len(x), hidden), x.dtype)
    return jax.lax.scan(step, (zeros, zeros), x.swapaxes(0, 1))[1].swapaxes(0, 1)


def classifier(circuit: qj.Circuit, w: Weights, tokens: Array, keep: Array | float) -> Array:
    """One logit for each row of padded tokens. ``keep`` is dropout's scaled mask."""
    v = w["embed.embedding"][tokens]
    phase = v @ w["embed.phase.kernel"] + w["embed.phase.bias"]
    x = jnp.concatenate([v * jnp.cos(phase), v * jnp.sin(phase)], axis=-1)
    states = qlstm(circuit, w, x, "rnn.layers.0.0.cell.")
    angles = states @ w["attention.angles.kernel"] + w["attention.angles.bias"]
    measured = batched(circuit)(angles.reshape(tokens.size, -1), w["attention.circuits.weights"])
    scores = (measured @ w["attention.score.kernel"]).reshape(tokens.shape)
    pooled = jnp.einsum("bt,bth->bh", jax.nn.softmax(scores, where=tokens > 0), states)
    return ((pooled * keep) @ w["head.kernel"] + w["head.bias"])[:, 0]
