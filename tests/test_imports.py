"""Imports run one way. The source is parsed, so late imports and typing's count too."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "qlstm_jax"

# A part may import those before it. Two that share a line know nothing of each other.
ORDER = """
    console drawing
    errors
    settings
    circuits data
    engines
    diagnostics nn
    tasks
    training
    storage
    distributed
    report
    run
    sklearn torch
    __init__
    cli
    __main__
"""
LEVELS = {name: n for n, line in enumerate(ORDER.splitlines()) for name in line.split()}
MOST_MODULES = 13
JAX_AND_ITS_USERS = {"jax", "jaxlib", "flax", "optax", "orbax", "pennylane"}


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


FILES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "write imports in full"
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in FILES else node.module


@pytest.fixture(scope="module")
def trees():
    return {name: ast.parse(path.read_bytes()) for name, path in FILES.items()}


@pytest.fixture(scope="module")
def imports(trees):
    return [(name, other) for name, tree in trees.items() for other in imported(ast.walk(tree))]


def part(module):
    return [*module.split("."), "__init__"][1]


def test_every_part_has_its_place():
    assert set(map(part, FILES)) == set(LEVELS)


def test_a_part_imports_only_those_below_it(imports):
    own = [(name, o) for name, o in imports if o in FILES and part(o) != part(name)]
    assert own
    assert [(name, other) for name, other in own if LEVELS[part(other)] >= LEVELS[part(name)]] == []


def test_training_knows_tasks_by_their_protocol_alone(imports):
    used = {o for name, o in imports if part(name) == "training" and o in FILES}
    assert {other for other in used if part(other) == "tasks"} == {"qlstm_jax.tasks.protocol"}


def test_no_module_imports_itself_through_others(trees):
    needs = {name: set(imported(ast.walk(tree))) - {name} for name, tree in trees.items()}
    graphlib.TopologicalSorter(needs).prepare()  # raises CycleError, which lists the cycle


def test_data_and_settings_import_no_jax(imports):
    heavy = {part(name) for name, other in imports if other.split(".")[0] in JAX_AND_ITS_USERS}
    assert "nn" in heavy
    light = {"data", "settings"}
    light |= {part(other) for name, other in imports if part(name) in light and other in FILES}
    assert not heavy & light


def test_a_folder_holds_about_a_dozen_modules_at_most():
    counts = Counter(path.parent for path in PACKAGE.rglob("*.py") if path.stem != "__init__")
    assert {folder: n for folder, n in counts.items() if n > MOST_MODULES} == {}
