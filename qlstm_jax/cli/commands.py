"""A function for each command. JAX and pandas are imported only by those that need them."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import qlstm_jax
from qlstm_jax.cli.parser import varied
from qlstm_jax.console import say, user_path
from qlstm_jax.errors import InputError
from qlstm_jax.report.text import figures_line, summary_text
from qlstm_jax.settings import declarations
from qlstm_jax.storage import outputs
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks import TASKS, load, resolve

Output = tuple[dict[str, Any], str] | None
"""A command's result, for ``--json`` and for people. Of several hosts, only the first has one."""


def train(task: str, data: str, out: str | None = None, **options: Any) -> Output:
    # Python's `train` takes up a run that the same call began. Here `qlstm resume` does that.
    if out is not None and (folder := RunFolder(out)).holds_a_run():
        folder.check_unused()
    return _summary(qlstm_jax.train(task, data, out=out, **options))


def study(
    task: str,
    data: str,
    out: str,
    seeds: int = 5,
    vary: Sequence[str] = (),
    controls: bool = False,
    dask: str | None = None,
    preset: str | None = None,
    config: str | None = None,
    **settings: Any,
) -> Output:
    from qlstm_jax.report.comparison import as_json
    from qlstm_jax.run import studies
    from qlstm_jax.run.studies import grid, remote

    axes = varied(vary, declarations(TASKS[task].settings))
    members = grid.members(task, data, out, seeds, axes, preset, config, settings)
    with nullcontext() if dask is None else remote.dask_executor(dask) as executor:
        comparison, members, failed = studies.conduct(members, controls, executor)
    found = as_json(comparison)
    runs = [str(member.folder.path) for member in members]
    found |= {"runs": runs, "table": found.pop("rows"), "failed": failed}
    return found, f"{comparison}\nThe runs, and the table as CSV, Markdown and LaTeX, are in {out}"


def resume(run: str, circuit: str | None = None, cell: str | None = None, **options: Any) -> Output:
    return _summary(qlstm_jax.load(run, circuit=circuit, cell=cell).resume(**options))


def _summary(run: "qlstm_jax.Run") -> Output:
    return None if run.process_id else (summary := run.summary, summary_text(summary))


def doctor(task: str = "classify", **options: Any) -> Output:
    from qlstm_jax.cli.doctor import examine, report_text

    return (found := examine(task, **options)), report_text(found)


def diagnose(
    run: str | None = None,
    out: str | None = None,
    seed: int = 0,
    data: str | None = None,
    cell: str | None = None,
    **settings: Any,
) -> Output:
    from qlstm_jax.report.diagnosis import FILES, as_json
    from qlstm_jax.run import diagnosing, user_objects

    if out is not None:  # it is refused before the work is done
        outputs.Output(out, FILES, data)
    if run is None:
        if data is not None:
            raise InputError("--data is a run's training data; give the run's folder too")
        if cell is not None:
            raise InputError("--cell is a run's own cell; give the run's folder too")
        chosen, own, *_ = user_objects.separate("classify", None, None, settings)
        found = qlstm_jax.diagnose(diagnosing.circuit_of(chosen, own), seed=seed)
    else:
        circuit = settings.pop("circuit", None)
        for name in settings:
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"a run has its own circuit; give the run or {flag}, not both")
        found = qlstm_jax.diagnose(run, seed=seed, data=data, circuit=circuit, cell=cell)
    if out is None:
        return as_json(found), f"{found}\nFor the picture, add --out diagnosis.png."
    found.save(out)
    return as_json(found) | {"out": out}, f"{found}\nWrote {out}"


def evaluate(
    run: str,
    other: str | None = None,
    data: str | None = None,
    circuit: str | None = None,
    cell: str | None = None,
    **options: Any,
) -> Output:
    opened = qlstm_jax.load(run, data=data, circuit=circuit, cell=cell)
    figures = opened.evaluate(other, **options)
    return {"run": str(opened.path), "task": opened.task, **figures}, figures_line(figures)


def predict(
    run: str,
    data: str | None = None,
    moved: str | None = None,
    out: str | None = None,
    circuit: str | None = None,
    cell: str | None = None,
    **options: Any,
) -> Output:
    from qlstm_jax.data.output import to_csv

    if out is not None:
        folder = RunFolder(run)
        recorded = folder.read_record().data_path if folder.holds_a_run() else None
        file = outputs.Output(out, outputs.PREDICTIONS, data, moved, recorded)
    frame = qlstm_jax.load(run, data=moved, circuit=circuit, cell=cell).predict(data, **options)
    if out is not None:
        file.write(to_csv(frame))
        return {"out": out, "rows": len(frame)}, f"Wrote {len(frame):,} rows to {out}"
    return {"predictions": frame.to_dict("records")}, to_csv(frame).removesuffix("\n")


def inspect(task: str, data: str, **options: Any) -> Output:
    dataset = load(task, data, resolve(task, **options))
    say(*dataset.notes)
    found, decided = dataset.describe(), dataset.notes.decided
    lines = [
        f"{name}: {', '.join(f'{k} ({v})' for k, v in x.items()) if isinstance(x, dict) else x}"
        for name, x in found.items()
    ]
    lines += ["read with:", *(f"  {name}: {x!r}" for name, x in decided.items())]
    return found | {"reading": decided, "notes": list(dataset.notes)}, "\n".join(lines)


def circuits(
    run: str,
    qasm: str | None = None,
    inputs: list[float] | None = None,
    circuit: str | None = None,
    cell: str | None = None,
) -> Output:
    if qasm is None and inputs is not None:
        raise InputError("--inputs sets the inputs of exported circuits; give --qasm DIR too")
    opened = qlstm_jax.load(run, circuit=circuit, cell=cell)
    if qasm is None:
        drawings = opened.draw()
        return {"circuits": drawings}, "\n\n".join(f"{n}\n{text}" for n, text in drawings.items())
    programs = opened.to_qasm(inputs)
    files = {name: str(user_path(qasm) / f"{name.replace('/', '.')}.qasm") for name in programs}
    checked = {name: outputs.Output(path, outputs.QASM) for name, path in files.items()}
    for name, file in checked.items():
        file.write(programs[name])
    return {"files": files}, "\n".join(files.values())


def report(
    run: str,
    out: str | None = None,
    data: str | None = None,
    circuit: str | None = None,
    cell: str | None = None,
) -> Output:
    from qlstm_jax.run import reporting

    opened = reporting.open_for_report(run, circuit, cell)
    path, left_out = reporting.write(opened, out, data)
    found = {"run": str(opened.folder.path), "out": str(path), "left_out": left_out}
    return found, f"Wrote {path}"


def compare(runs: list[str], out: str | None = None) -> Output:
    from qlstm_jax.report.comparison import as_json

    comparison = qlstm_jax.compare(runs)
    if out is None:
        return as_json(comparison), f"{comparison}\nFor the curves, add --out compare.html."
    comparison.save(out)
    return as_json(comparison) | {"out": out}, f"{comparison}\nWrote {out}"
