"""However a sequence is cut into pieces, each scored step is answered once, with its context."""

import jax
import numpy as np
import pytest

from qlstm_jax.tasks.per_step import Steps


def numbered(lengths, window, both_ways, scored=None):
    """Each row's input is its own number, from 1."""
    rows = np.arange(sum(lengths))
    scored = np.ones(len(rows), bool) if scored is None else scored
    return Steps(rows[:, None] + 1, rows, scored, np.array(lengths), window, both_ways)


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize("window", [1, 2, 7, 16])
def test_each_scored_step_is_answered_once_with_enough_around_it(window, both_ways):
    lengths = [1, 16, 17, 3, 100, 24, 25]
    scored = np.random.default_rng(0).random(sum(lengths)) < 0.3
    steps = numbered(lengths, window, both_ways, scored)
    part, ends = steps.collate(np.arange(len(steps))), np.cumsum(lengths)
    assert part["targets"][steps.answered].tolist() == np.flatnonzero(scored).tolist()
    assert part["scored"].any(axis=1).all()
    for piece, place in zip(*np.nonzero(part["scored"]), strict=True):
        read, row = (
            part["inputs"][piece, : part["lengths"][piece], 0] - 1,
            part["targets"][piece, place],
        )
        sequence = steps.owners[row]
        assert set(steps.owners[read]) == {sequence}
        before, after = (window // 4,) * 2 if both_ways else (window // 2, 0)
        assert read[0] <= max(row - before, ends[sequence] - lengths[sequence])
        assert read[-1] >= min(row + after, ends[sequence] - 1)


def test_removing_later_rows_moves_no_earlier_row_in_its_piece():
    whole = np.argwhere(numbered([70], 16, False).answered)
    for length in range(1, 70):
        assert (np.argwhere(numbered([length], 16, False).answered) == whole[:length]).all()


def test_the_device_cuts_the_pieces_as_the_host_does():
    steps, ids = numbered([3, 9], 4, True), np.array([[3, 0, -1]])
    arrays, cut = steps.on_device()
    part = steps.collate(ids)
    assert part["inputs"][0, :, :, 0].tolist() == [[8, 9, 10, 11], [1, 2, 3, 0], [0, 0, 0, 0]]
    assert part["scored"][0].tolist() == [[0, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    jax.tree.map(np.testing.assert_array_equal, jax.jit(cut)(arrays, ids), part)
