"""A circuit as the kernels take it: a polynomial in a few features of each input."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.circuits.encoding import Fourier
from qlstm_jax.engines import polynomial, statevector
from qlstm_jax.engines.base import Bound, Shots
from qlstm_jax.engines.library import Form

MAX_INPUTS, MAX_OUTPUTS, MAX_TERMS = 8, 16, 4096

Codes = tuple[int, ...]
"""Each input's features. A code d >= 0 is a Fourier series of degree d."""
ARCTAN = -1
"""1 and the Bloch vector after H, RY(arctan x) and RZ(arctan x²)."""
TANH = -2
"""1 and tanh x."""


class Tanh(NamedTuple):
    """Stands in for a circuit in the classical controls: tanh of each input, with no weights."""

    n_inputs: int

    @property
    def n_outputs(self) -> int:
        return self.n_inputs


class Features(NamedTuple):
    """The inputs are multiplied by ``scales``, and then give the features that ``codes`` name."""

    codes: Codes
    scales: tuple[float, ...]


def terms(codes: Codes) -> int:
    """How many monomials these features make."""
    return math.prod({ARCTAN: 4, TANH: 2}.get(code, 2 * code + 1) for code in codes)


def features_of(circuit: Circuit | Tanh) -> Features:
    """The features of a circuit to which there is no `objection`."""
    n = circuit.n_inputs
    if isinstance(circuit, Tanh):
        return Features((TANH,) * n, (1.0,) * n)
    basis = polynomial.basis_of(circuit)
    if isinstance(basis, Fourier):
        return Features(basis.degrees, basis.scales)
    return Features((ARCTAN,) * n, (1.0,) * n)


def objection(circuit: Circuit | Tanh) -> str | None:
    """Why the kernels cannot take this circuit as a polynomial, or None."""
    if isinstance(circuit, Circuit):
        if reason := polynomial.objection(circuit):
            return reason
        basis = polynomial.basis_of(circuit)
        if not (isinstance(basis, Fourier) or basis.arctan):
            return "the kernel has only Fourier features and those of the chen circuit"
    size = terms(features_of(circuit).codes)
    if circuit.n_inputs > MAX_INPUTS or circuit.n_outputs > MAX_OUTPUTS or size > MAX_TERMS:
        return (
            f"the kernel takes at most {MAX_INPUTS} inputs, {MAX_OUTPUTS} outputs "
            f"and {MAX_TERMS} terms"
        )
    return None


class Operands(NamedTuple):
    """Bound circuits, for a fused loop. Their inputs are first multiplied by ``scales``."""

    form: Form
    scales: Float[np.ndarray, " inputs"]
    numbers: Float[Array, "copies ..."]
    """Each copy's coefficients [terms, outputs], or the parameters of its program."""
    shots: Shots | None = None


def operands(circuit: Circuit | Tanh, bound: Bound, dtype: Any) -> Operands:
    """What a fused loop needs of circuits that were bound for it."""
    n = circuit.n_inputs
    if isinstance(circuit, Circuit) and not isinstance(bound.prepared, polynomial.Prepared):
        program = statevector.program_of(circuit)
        parameters = statevector.parameters_given(circuit, program, bound.prepared)
        return Operands(program.form, np.ones(n, dtype), parameters)
    codes, scales = features_of(circuit)
    if isinstance(circuit, Circuit):
        return Operands(Form(codes), np.array(scales, dtype), bound.prepared.coefficients)
    # Output i is the one monomial that holds tanh xᵢ alone.
    picks = np.arange(2**n)[:, None] == 2 ** np.arange(n)[::-1]
    numbers = jnp.asarray(picks[None], dtype)
    return Operands(Form(codes), np.array(scales, dtype), numbers)
