"""A run as HTML: the card that a notebook shows, and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import PurePath
from typing import TYPE_CHECKING

from qlstm_jax.console import number, short_path
from qlstm_jax.drawing.markup import FAINT, Html, image, join, piece, table, tag
from qlstm_jax.report.saved_run import SavedRun
from qlstm_jax.report.text import (
    bill_line,
    breakdowns,
    cost_line,
    epoch_line,
    results_table,
    usage_lines,
)
from qlstm_jax.settings import Role, declarations
from qlstm_jax.tasks.views import Drawn, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A box that scrolls has a shadow on the edge that cuts, which its content's own end covers.
_CSS = """
body{font:16px/1.5 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:60em;
margin:2em auto;padding:0 1em;overflow-wrap:break-word}
h1{margin-bottom:0}h2{margin:1.8em 0 .3em;border-bottom:1px solid #d8dee6}
table{border-collapse:collapse;font-variant-numeric:tabular-nums;font-size:90%}
th{border-bottom:2px solid #b8c2ce}td{border-bottom:1px solid #e4e8ee}
img{display:block;mix-blend-mode:multiply}summary{cursor:pointer;margin:.6em 0}
.qlstm-wide{margin:1em 0;background:
linear-gradient(#fff,#fff) right/16px 100% no-repeat local,
linear-gradient(to left,#0005,#0000) right/16px 100% no-repeat}
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def card(run: SavedRun) -> str:
    """What the run is, and how it did beside the baselines."""
    title = tag("b", short_path(run.path)), f": {run.record.task}, {run.model_text}"
    return str(piece(tag("div", *title), _results(run)))


def report(
    run: SavedRun,
    views: Mapping[str, View],
    pictures: Mapping[str, Sequence[Drawn]],
    left_out: dict[str, str],
) -> str:
    """The whole page. ``pictures`` holds figures and pieces of HTML, by kind."""
    record = run.record
    data = "a DataFrame or arrays" if record.data_path is None else PurePath(record.data_path).name
    parts = [
        tag("p", f"{record.task} on {data}; {run.model_text}"),
        tag("h2", "Results"),
        _results(run),
    ]
    if summary := run.summary:
        for word, rows in breakdowns(summary).items():
            parts.append(tag("details", tag("summary", f"The figures of each {word}"), table(rows)))
        engine = f"Engine: {summary['engine']} ({summary['engine_reason']}), on the "
        usage = usage_lines(summary) if summary.get("examples_per_second") else []
        parts.append(tag("p", " ".join([f"{engine}{summary['device']}.", *usage]), style=FAINT))
    if left_out:
        parts.append(tag("h2", "Left out"))
        for reason, kinds in by_reason(left_out).items():
            titles = ", ".join(views[kind].title for kind in kinds)
            parts.append(tag("p", tag("b", titles), f": {reason}."))
    for kind, drawn in pictures.items():
        title, caption = views[kind].title, views[kind].caption
        parts += [tag("h2", title), tag("p", caption, style=FAINT)]
        parts += [one if isinstance(one, Html) else embedded(one, title) for one in drawn]
        if kind == "curves":
            parts.append(tag("details", tag("summary", "Every epoch"), _epochs(run)))
    return document(run.path.name, *parts, tag("h2", "Settings"), _settings(run))


def document(title: str, *parts: Html) -> str:
    """A page that needs no other file, and on which no script may run."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Html(_CSS)),
    )
    page = tag("html", head, tag("body", tag("h1", title), *parts), lang="en")
    return f"<!doctype html>\n{page}\n"


def embedded(figure: "Figure", description: str) -> Html:
    """A matplotlib figure inside a page."""
    from qlstm_jax.drawing.canvas import render, spell_out_powers

    spell_out_powers(figure)
    return image(render(figure, "svg"), description)


def by_reason(left_out: dict[str, str]) -> dict[str, list[str]]:
    """The kinds of picture that each reason accounts for."""
    return {why: [k for k in left_out if left_out[k] == why] for why in left_out.values()}


def _results(run: SavedRun) -> Html:
    summary, epochs = run.summary, run.record.settings.epochs
    if summary is None:
        state = (
            f"Failed after {len(run.history)} of {epochs} epochs, so there are no test figures or "
            f"baselines: {run.failure}."
            if run.failure
            else f"Not finished: {len(run.history)} of {epochs} epochs are done, so there are no "
            "test figures or baselines yet. Resuming the run gives them."
        )
        last = epoch_line(run.history[-1], epochs) if run.history else None
        return join([tag("p", state), tag("p", last, style=f"{FAINT};white-space:pre-wrap")])
    verdict = tag("p", tag("b", summary["verdict"])) if summary["verdict"] else None
    early = " Training stopped early." if summary["stopped_early"] else ""
    cost = tag("p", cost_line(summary), early, style=FAINT)
    bill = tag("p", bill_line(summary)) if summary.get("bill") else None
    return join([table(results_table(summary)), verdict, cost, bill])


def _epochs(run: SavedRun) -> Html:
    names = [name for name in run.history[0] if name != "epoch"]
    rows = [[str(line["epoch"]), *(number(line[n]) for n in names)] for line in run.history]
    return table([["epoch", *names], *rows])


def _settings(run: SavedRun) -> Html:
    """Those that differ from the task's defaults, and then the rest."""
    record = run.record
    values, heading = asdict(record.settings), ["setting", "value", "meaning"]
    own, usual = [heading], [heading]
    for name, setting in declarations(type(record.settings)).items():
        if Role.LAUNCH not in setting.roles:
            value = values[name]
            text = ", ".join(value) if isinstance(value, tuple) else str(value)
            if name in record.began_with:
                text += f" (began with {record.began_with[name]})"
            is_usual = value == setting.default and name not in record.began_with
            (usual if is_usual else own).append([name, text, setting.help])
    changed = table(own, "left") if own[1:] else tag("p", "Every setting has its default.")
    rest = tag("details", tag("summary", "The settings at their defaults"), table(usual, "left"))
    digest = tag("p", f"The data's digest is {record.data_digest}.", style=FAINT)
    return join([changed, rest, digest])
