"""A function for each command. JAX and pandas are imported only by those that need them."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import qlstm_jax
from qlstm_jax.cli.parser import varied
from qlstm_jax.console import option, say, user_path
from qlstm_jax.errors import InputError
from qlstm_jax.report.text import figures_line, summary_text
from qlstm_jax.settings import Settings, declarations
from qlstm_jax.storage import outputs
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.tasks import TASKS, load, resolve

Answer = tuple[dict[str, Any], str] | None
"""A command's result, for ``--json`` and for people. Of several hosts, only the first has one."""
_SPANS = "dates", "lengths"
"""The findings of ``inspect`` that are a least and a greatest value."""


def train(task: str, data: str, out: str | None = None, **options: Any) -> Answer:
    # Python's `train` takes up a run that the same call began. Here `qlstm resume` does that.
    if out is not None and (folder := RunFolder(out)).holds_a_run():
        folder.check_unused()
    return _summary(qlstm_jax.train(task, data, out=out, **options))


def study(
    task: str,
    data: list[str],
    out: str,
    vary: Sequence[str] = (),
    dask: str | None = None,
    **options: Any,
) -> Answer:
    from qlstm_jax.report.comparison import as_json
    from qlstm_jax.run.studies import remote

    axes = varied(vary, declarations(TASKS[task].settings))
    with nullcontext() if dask is None else remote.dask_executor(dask) as executor:
        comparison = qlstm_jax.study(task, data, out=out, vary=axes, executor=executor, **options)
    found = as_json(comparison)
    runs = [str(run.path) for run in comparison._runs]
    failed = {run.path.name: run.failure for run in comparison._runs if run.summary is None}
    found |= {"runs": runs, "table": found.pop("rows"), "failed": failed}
    return found, f"{comparison}\nThe runs, and the table as CSV, Markdown and LaTeX, are in {out}"


def resume(run: str, **options: Any) -> Answer:
    opened = qlstm_jax.load(run, **_own_code(options))
    return _summary(opened.resume(**options))


def _own_code(options: dict[str, Any]) -> dict[str, str]:
    """Take out the flags that every command on a run hands to ``load``."""
    return {name: options.pop(name) for name in ("circuit", "cell", "noise") if name in options}


def _summary(run: "qlstm_jax.Run") -> Answer:
    return None if run.process_id else (run.summary, summary_text(run.summary))


def doctor(task: str = "classify", **options: Any) -> Answer:
    from qlstm_jax.cli.doctor import examine, report_text

    found = examine(task, **options)
    return found, report_text(found)


def diagnose(
    run: str | None = None,
    out: str | None = None,
    seed: int = 0,
    data: str | None = None,
    cell: str | None = None,
    **settings: Any,
) -> Answer:
    from qlstm_jax.report.diagnosis import Diagnosis, as_json
    from qlstm_jax.run import diagnosing, user_objects

    if out is not None:  # it is refused before the work is done
        outputs.Output(out, Diagnosis.FILES, data)
    if run is None:
        if data is not None:
            raise InputError("--data is a run's training data; give the run's folder too")
        if cell is not None:
            raise InputError("--cell is a run's own cell; give the run's folder too")
        chosen, own = user_objects.separate("classify", None, None, settings)
        found = qlstm_jax.diagnose(diagnosing.circuit_of(chosen, own), seed=seed)
    else:
        again = _own_code(settings)
        if settings:
            flag = option(next(iter(settings)))
            raise InputError(f"a run has its own circuit; give the run or {flag}, not both")
        found = qlstm_jax.diagnose(run, seed=seed, data=data, cell=cell, **again)
    return _saved(found, as_json(found), out, "For the picture, add --out diagnosis.png.")


def _saved(result: Any, found: dict[str, Any], out: str | None, hint: str, **how: str) -> Answer:
    """A diagnosis or a comparison, which is also written if ``out`` is given."""
    if out is None:
        return found, f"{result}\n{hint}"
    result.save(out, **how)
    return found | {"out": out}, f"{result}\nWrote {out}"


def evaluate(run: str, other: str | None = None, data: str | None = None, **options: Any) -> Answer:
    noise = options.pop("noise", None)  # any noise, and not the run's own again
    opened = qlstm_jax.load(run, data=data, **_own_code(options))
    figures = opened.evaluate(other, noise=noise, **options)
    return {"run": str(opened.path), "task": opened.task, **figures}, figures_line(figures)


def predict(
    run: str,
    data: str | None = None,
    moved: str | None = None,
    out: str | None = None,
    **options: Any,
) -> Answer:
    from qlstm_jax.data.output import to_csv

    if out is not None:
        folder = RunFolder(run)
        recorded = folder.read_record().data_path if folder.holds_a_run() else None
        file = outputs.Output(out, outputs.PREDICTIONS, data, moved, recorded)
    opened = qlstm_jax.load(run, data=moved, **_own_code(options))
    frame = opened.predict(data, **options)
    if out is not None:
        file.write(to_csv(frame))
        return {"out": out, "rows": len(frame)}, f"Wrote {len(frame):,} rows to {out}"
    return {"predictions": frame.to_dict("records")}, to_csv(frame).removesuffix("\n")


def inspect(task: str, data: str, **options: Any) -> Answer:
    dataset = load(task, data, resolve(task, **options))
    say(*dataset.notes)
    found, decided = dataset.describe(), dataset.notes.decided
    lines = [f"{name}: {_in_words(x, name in _SPANS)}" for name, x in found.items()]
    if decided:
        lines += ["read with:", *(f"  {name}: {_in_words(x)}" for name, x in decided.items())]
    return found | {"reading": decided, "notes": list(dataset.notes)}, "\n".join(lines)


def _in_words(value: object, span: bool = False) -> str:
    """A finding for people. Text is quoted if it is only marks, or could pass for several."""
    if isinstance(value, dict):
        return ", ".join(f"{name} ({_in_words(x)})" for name, x in value.items())
    if isinstance(value, list):
        return (" to " if span else ", ").join(map(_in_words, value)) or "none"
    if isinstance(value, str) and ("," in value or not any(map(str.isalnum, value))):
        return json.dumps(value, ensure_ascii=False)
    return "none" if value is None else str(value)


def circuits(
    run: str, qasm: str | None = None, inputs: list[float] | None = None, **own: Any
) -> Answer:
    if qasm is None and inputs is not None:
        raise InputError("--inputs sets the inputs of exported circuits; give --qasm DIR too")
    opened = qlstm_jax.load(run, **own)
    if qasm is None:
        drawings = opened.draw()
        return {"circuits": drawings}, "\n\n".join(f"{n}\n{text}" for n, text in drawings.items())
    programs = opened.to_qasm(inputs)
    files = {name: str(user_path(qasm) / f"{name.replace('/', '.')}.qasm") for name in programs}
    checked = {name: outputs.Output(path, outputs.QASM) for name, path in files.items()}
    for name, file in checked.items():
        file.write(programs[name])
    return {"files": files}, "\n".join(files.values())


def report(run: str, out: str | None = None, data: str | None = None, **own: str) -> Answer:
    from qlstm_jax.run.opened import Opened
    from qlstm_jax.run.pictures import write_report

    # Unlike `load`, this does without a run's own circuit or cell that is not given.
    opened = Opened.at(run).given_again(**own) if own else Opened.at(run)
    path, left_out = write_report(opened, out, data)
    found = {"run": str(opened.folder.path), "out": str(path), "left_out": left_out}
    return found, f"Wrote {path}"


def compare(
    runs: list[str], out: str | None = None, against: str | None = None, **plot: str
) -> Answer:
    from qlstm_jax.report.comparison import as_json

    if plot and out is None:
        raise InputError("--plot chooses the picture in a file; give --out seeds.png too")
    comparison = qlstm_jax.compare(runs, against=against)
    hint = "For the plots, add --out compare.html."
    return _saved(comparison, as_json(comparison), out, hint, **plot)


def robustness(
    runs: list[str], vary: Sequence[str], out: str | None = None, **options: Any
) -> Answer:
    from qlstm_jax.report.robustness import Robustness

    if out is not None:  # it is refused before the work is done
        outputs.Output(out, Robustness.FILES)
    result = qlstm_jax.robustness(runs, vary=varied(vary, declarations(Settings)), **options)
    found = {"table": result.table.to_dict("index"), "scores": result.scores.to_dict("records")}
    return _saved(result, found, out, "For the plot, add --out robustness.png.")
