"""Where a batch's sequences lie in an array of [rows, time]."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from qlstm_jax.engines.fused import Spans


class Layout(NamedTuple):
    """Either one sequence a row, padded; or packed, with several sequences end to end in a row."""

    starts: Int[Array, " batch"]
    """Each sequence's first place, counting through the rows."""
    lengths: Int[Array, " batch"]
    owners: Int[Array, "rows time"]
    """The sequence at each place, or ``batch`` where there is none."""

    @classmethod
    def padded(cls, lengths: Int[Array, " batch"], time: int) -> "Layout":
        """Sequence i at the start of row i."""
        rows = jnp.arange(len(lengths))
        owners = jnp.where(jnp.arange(time) < lengths[:, None], rows[:, None], len(lengths))
        return cls(rows * time, lengths, owners)

    @property
    def real(self) -> Bool[Array, "rows time"]:
        """The places that hold a token."""
        return self.owners < len(self.lengths)

    @property
    def places(self) -> Int[Array, "rows time"]:
        """Each token's place in its sequence."""
        flat = jnp.arange(self.owners.size, dtype=self.starts.dtype).reshape(self.owners.shape)
        return flat - jnp.append(self.starts, 0)[self.owners]

    @property
    def spans(self) -> Spans:
        """The same, for arrays whose rows and time are one axis."""
        return Spans(self.starts, self.lengths, self.real.reshape(-1))

    def total(self, values: Float[Array, "rows time ..."]) -> Float[Array, "batch ..."]:
        """The sum over each sequence's tokens."""
        flat = values.reshape(self.owners.size, *values.shape[2:])
        # A spare segment for the gaps is cheaper than a mask in the gradient.
        segments = len(self.lengths) + 1
        return jax.ops.segment_sum(flat, self.owners.reshape(-1), segments, mode="clip")[:-1]

    def mean(self, values: Float[Array, "rows time width"]) -> Float[Array, "batch width"]:
        """The mean over each sequence's tokens, or zero if it has none."""
        return self.total(values) / jnp.maximum(self.lengths, 1)[:, None].astype(values.dtype)

    def softmax(self, scores: Float[Array, "rows time"]) -> Float[Array, "rows time"]:
        """Weights that sum to 1 over each sequence's tokens, and are 0 elsewhere."""
        flat = jax.lax.stop_gradient(scores).reshape(-1)
        highest = jax.ops.segment_max(flat, self.owners.reshape(-1), len(self.lengths) + 1)
        weights = jnp.where(self.real, jnp.exp(scores - highest[self.owners]), 0)
        return weights / jnp.append(self.total(weights), 1)[self.owners]

    def last(
        self, states: Float[Array, "rows time width"], bidirectional: bool
    ) -> Float[Array, "batch width"]:
        """The state after each whole sequence, or zero if it has no tokens.

        If the second half of each state was read backward, that half ends at the first token.
        """
        flat, half = states.reshape(-1, states.shape[-1]), states.shape[-1] // 2
        ends = flat.at[self.starts + self.lengths - 1].get(mode="clip")
        if bidirectional:
            beginnings = flat.at[self.starts].get(mode="clip")
            ends = jnp.concatenate([ends[:, :half], beginnings[:, half:]], axis=1)
        return jnp.where(self.lengths[:, None] > 0, ends, 0)
