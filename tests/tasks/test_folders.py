"""Each task keeps to its folder, and is listed without loading anything slow."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import qlstm_jax as qj
from qlstm_jax.tasks import TASKS

PACKAGE = Path(qj.__file__).parent


def test_nothing_outside_its_folder_imports_a_task_or_tests_its_name():
    found = []
    # A migration says what each task once stored.
    exempt = {PACKAGE / "tasks/__init__.py", PACKAGE / "storage/migration.py"}
    for path in set(PACKAGE.rglob("*.py")) - exempt:
        others = {task for task in TASKS if PACKAGE / "tasks" / task not in path.parents}
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                named = re.findall(r"^qlstm_jax\.tasks\.(\w+)", node.module)
            elif isinstance(node, ast.Compare | ast.Dict | ast.MatchValue):
                named = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
            else:
                continue
            found += [(path, node.lineno) for name in named if name in others]
    assert found == []


def test_the_help_imports_nothing_slow():
    code = "import sys; from qlstm_jax import cli; cli.build_parser(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "qlstm_jax.tasks.lm.settings" in loaded
    assert not loaded & {"jax", "pennylane", "pandas", "numpy", "matplotlib"}
