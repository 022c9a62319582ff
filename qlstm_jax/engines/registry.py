"""Every engine and every fused loop, each in the order that `auto` tries them."""

from typing import Protocol

from jaxtyping import Array, Float

from qlstm_jax.circuits import Circuit
from qlstm_jax.engines import cpu, gpu, polynomial, qnode, statevector, unitary
from qlstm_jax.engines.base import Engine, Shots, Work
from qlstm_jax.engines.features import Codes, Tanh
from qlstm_jax.engines.fused import Gate, Spans
from qlstm_jax.engines.steps.program import Arrays, Plan
from qlstm_jax.engines.steps.tracing import Step


class FusedLoop(Protocol):
    """A module with these names, listed in `FUSED`. A circuit of None is a step that has none.

    Its kernels need only first derivatives in reverse mode: `twins` gives the others.
    """

    WIDE_FROM: int
    """The least size of a state that it lays out as a wide vector."""

    def platform(self) -> str:
        """The platform that it runs on, as `hardware.platform` names them."""

    def unavailable(self) -> str | None:
        """Why it cannot run on this machine at all, with the remedy; or None."""

    def objection(self, circuit: Circuit | Tanh | None, work: Work) -> str | None:
        """Why it cannot do this work here, or None. That includes being `unavailable`."""

    def build(self) -> str:
        """A few words on the code that would run, for the reason that `auto` gives."""

    def walk(
        self,
        plan: Plan,
        backward: bool,
        spans: Spans,
        shots: list[tuple[Array, ...]],
        arrays: Arrays,
        shapes: list[tuple[int, int]],
    ) -> Arrays:
        """Run one of the program's walks, for the last carry and for rows of these shapes.

        On the way back, the weights and the numbers that it returns are their gradients.
        """

    def attend(
        self,
        codes: Codes,
        spans: Spans,
        states: Float[Array, "tokens width"],
        gate: Gate,
        shots: Shots | None = None,
    ) -> Float[Array, "batch width"]:
        """Σ αₜ hₜ over each sequence's rows."""


FUSED: dict[str, FusedLoop] = {"gpu_kernel": gpu, "cpu_kernel": cpu}

ENGINES: dict[str, Engine] = {
    "gpu_kernel": gpu.engine,
    "cpu_kernel": polynomial,
    "polynomial": polynomial,
    "statevector": statevector,
    "unitary": unitary,
    "qnode": qnode,
}


def fused_loop(engine: str, circuit: Circuit | Tanh, part: object) -> FusedLoop | None:
    """The loop that runs this `Work.part` under the chosen engine, or None if JAX does."""
    if engine == "statevector" and isinstance(circuit, Circuit):
        return cpu if isinstance(part, Step) and statevector.fits_a_loop(circuit) else None
    if engine == "gpu_kernel" and not gpu.fuses(circuit, part):
        return None
    return FUSED.get(engine)
