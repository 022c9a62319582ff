"""The state of the wires that are kept from step to step, as an array of real numbers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

_PAULIS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [0, -1j, 1j, 0], [1, 0, 0, -1]])
_TO_ENTRIES, _TO_COEFFICIENTS = _PAULIS.T / 2, _PAULIS.conj()


class Kept(NamedTuple):
    """Some wires in ascending order, and the form of their state.

    A ``pure`` state is its amplitudes: the real parts, and then the imaginary ones. Any other is
    the expectation values of the Pauli words, in the order II, IX, IY, IZ, XI and so on.
    """

    wires: tuple[int, ...]
    pure: bool

    @property
    def size(self) -> int:
        return 2 * 2 ** len(self.wires) if self.pure else 4 ** len(self.wires)

    def turned(self, angles: Float[Array, "... wires"]) -> Float[Array, "... size"]:
        """The state that RY(angle) makes of each wire's |0⟩."""
        state = jnp.ones((*angles.shape[:-1], 1), angles.dtype)
        for a in jnp.unstack(angles, axis=-1):
            if self.pure:
                wire = jnp.stack([jnp.cos(a / 2), jnp.sin(a / 2)], axis=-1)
            else:
                wire = jnp.stack([jnp.ones_like(a), jnp.sin(a), 0 * a, jnp.cos(a)], axis=-1)
            state = jax.lax.collapse(state[..., None] * wire[..., None, :], state.ndim - 1)
        return jnp.concatenate([state, 0 * state], axis=-1) if self.pure else state

    def normalised(self, carry: Float[Array, "... size"]) -> Float[Array, "... size"]:
        """With a trace of 1, from which rounding would let it drift over many steps."""
        norm = jnp.linalg.norm(carry, axis=-1, keepdims=True) if self.pure else carry[..., :1]
        return carry / norm

    def amplitudes(self, carry: Float[Array, " size"]) -> Complex[Array, " states"]:
        return jax.lax.complex(*jnp.split(carry, 2))

    def matrix(self, carry: Float[Array, " size"]) -> Complex[Array, "states states"]:
        """The density matrix."""
        if self.pure:
            return jnp.outer(self.amplitudes(carry), self.amplitudes(carry).conj())
        entries = self._on_each_wire(_TO_ENTRIES, carry + 0j).reshape((2, 2) * len(self.wires))
        return entries.transpose(self._rows_first).reshape(2 ** len(self.wires), -1)

    def carry(self, state: Complex[Array, "states *states"]) -> Float[Array, " size"]:
        """From the amplitudes if it is pure, and else from the density matrix."""
        if self.pure:
            return jnp.concatenate([state.real, state.imag])
        entries = state.reshape((2, 2) * len(self.wires)).transpose(np.argsort(self._rows_first))
        return self._on_each_wire(_TO_COEFFICIENTS, entries.reshape(-1)).real

    def basis_states(self, n_qubits: int, dtype: Any) -> Complex[Array, "states amplitudes"]:
        """Each basis state of these wires, with all the others in |0⟩."""
        index = tuple(slice(None) if wire in self.wires else 0 for wire in range(n_qubits))
        places = np.arange(2**n_qubits).reshape((2,) * n_qubits)[index]
        return jax.nn.one_hot(places.reshape(-1), 2**n_qubits, dtype=dtype)

    @property
    def _rows_first(self) -> list[int]:
        """From each wire's row and column in turn, to all the rows and then all the columns."""
        axes = range(2 * len(self.wires))
        return [*axes[::2], *axes[1::2]]

    def _on_each_wire(self, matrix: np.ndarray, numbers: Array) -> Array:
        for _ in self.wires:  # each pass moves its wire to the end
            numbers = jnp.matmul(numbers.reshape(4, -1).T, matrix.T, precision="highest")
        return numbers.reshape(-1)
