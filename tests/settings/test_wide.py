"""The defaults of the tasks whose gates have several heads."""

from dataclasses import replace

import pytest

from qlstm_jax.storage.migration import migrated
from qlstm_jax.tasks import resolve

pytestmark = pytest.mark.parametrize("task", ["lm", "seq2seq", "sequences"])


def size(settings):
    return settings.qubits, settings.heads


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ({}, (2, 8)),
        ({"cell": "bottleneck", "circuit": "strong"}, (2, 8)),
        ({"heads": 3}, (2, 3)),
        ({"qubits": 8}, (8, 1)),
        ({"qubits": 3, "heads": 2}, (3, 2)),
        ({"cell": "mine.py:Cell"}, (4, 1)),
        ({"circuit": "mine.py:circuit"}, (4, 1)),
    ],
)
def test_a_size_that_the_user_chose_is_not_multiplied(task, given, wanted):
    assert size(resolve(task, **given)) == wanted


def test_only_a_run_of_format_1_keeps_the_defaults_that_it_began_under(task):
    record = migrated({"format": 1, "task": task, "settings": {"split_seed": 42, "qubits": 4}})
    stored = {name: record["settings"][name] for name in ("qubits", "heads", "not_given")}
    old, new = replace(resolve(task), **stored), resolve(task, qubits=4, heads=1)
    assert size(resolve(task).continuing(old)) == (4, 1)
    assert size(resolve(task).continuing(new)) == (2, 8)
    assert size(resolve(task, qubits=2, heads=8).continuing(old)) == (2, 8)
    # A study gives its lstm control today's default of all that it ignores.
    assert size(replace(resolve(task), cell="lstm").continuing(old)) == (4, 1)
