"""Training as it goes: lines in a terminal, and in a notebook a loss curve redrawn in one output.

That needs no widget. The curve is a few lines of SVG, because matplotlib would take a tenth of a
second from training at each redraw.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from qlstm_jax.console import notebook, number, say, short_path
from qlstm_jax.drawing.markup import (
    BLUE,
    FAINT,
    LOG_SPAN,
    MOST_DOTS,
    ORANGE,
    Html,
    image,
    piece,
    tag,
)
from qlstm_jax.errors import InputError, Interrupted
from qlstm_jax.report.text import epoch_line, figures_line
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.training.interrupts import Interrupt
from qlstm_jax.training.watching import Callback, Epoch, Watcher

Points = list[tuple[float, float]]

_SECONDS_BETWEEN = 0.25
_MOST_POINTS = 400
_FEW_EPOCHS = 15
"""Until so many are done, a faint line gives the loss of the steps between redraws too."""
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 640, 220, 70, 620, 30, 192
_KEY_WIDTH = 192


@contextmanager
def watching(
    callback: Callback | None, folder: RunFolder | None, epochs: int
) -> Iterator[Callback | None]:
    """The callback to train with: in a notebook a panel that calls ``callback``, else that one."""
    if not notebook():
        yield callback
        return
    panel = _Panel(callback, folder, epochs)
    ending = "Failed"
    try:
        yield panel
        ending = "Finished"
    except KeyboardInterrupt as error:
        ending = "Interrupted"
        # A stop that did not wait gets no traceback either.
        vars(error)["_render_traceback_"] = Interrupted()._render_traceback_
        raise
    finally:
        with Interrupt() as late:  # the second half of a double click may come only now
            panel.end(ending)
    late.check()


def _history(folder: RunFolder | None) -> list[Epoch]:
    try:
        return folder.read_metrics() if folder else []
    except InputError:  # resuming writes the file again
        return []


class Lines(Watcher):
    """A line for each epoch, and in a terminal a bar for its steps."""

    def __init__(self, callback: Callback | None, epochs: int) -> None:
        self.callback, self._epochs = callback, epochs
        self._bar: tqdm | None = None

    def step(self, epoch: int, batch: int, batches: int, loss: float, weight: float) -> None:
        if self._bar is None:
            label = f"epoch {epoch + 1}"
            self._bar = tqdm(desc=label, total=batches, initial=batch, leave=False, disable=None)
        self._bar.update(batch - self._bar.n)

    def __call__(self, record: Epoch) -> None:
        self.close()
        say(epoch_line(record, self._epochs))
        if self.callback is not None:
            self.callback(record)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None


class _Panel(Watcher):
    def __init__(self, callback: Callback | None, folder: RunFolder | None, epochs: int) -> None:
        from IPython.display import display

        self.callback, self._folder, self._epochs = callback, folder, epochs
        self._history = _history(folder)
        self._position = 0.0
        """Epochs done, with their fraction."""
        self._first: tuple[float, float] | None = None
        """The time and the position at the first step."""
        self._recent: Points = []
        self._counted = -1, 0.0, 0.0
        """At the last redraw: the epoch, and its sums of the loss and of the loss's weight."""
        self._drawn = -math.inf
        self._output = display(_bundle("Reading and compiling", {}), raw=True, display_id=True)

    def begins(self, folder: Path, epochs: int) -> None:
        self._folder, self._epochs = RunFolder(folder), epochs

    def step(self, epoch: int, batch: int, batches: int, loss: float, weight: float) -> None:
        self._advance(epoch + batch / batches)
        if time.monotonic() - self._drawn < _SECONDS_BETWEEN:
            return
        _, old_loss, old_weight = self._counted if self._counted[0] == epoch else (epoch, 0, 0)
        if weight > old_weight and _finite(loss - old_loss):
            self._recent.append((self._position, (loss - old_loss) / (weight - old_weight)))
            if len(self._recent) > _MOST_POINTS:
                self._recent = self._recent[::2]
        self._counted = epoch, loss, weight
        self._draw(f"Epoch {epoch + 1} of {self._epochs}, step {batch} of {batches}{self._left()}")

    def __call__(self, record: Epoch) -> None:
        epoch = record["epoch"]
        while self._history and self._history[-1]["epoch"] >= epoch:  # a resume went back
            self._history.pop()
        self._history.append(dict(record))
        self._advance(epoch)
        if epoch == self._epochs:
            self._draw("Testing the best weights and the baselines")
        elif time.monotonic() - self._drawn >= _SECONDS_BETWEEN:
            self._draw(f"Epoch {epoch} of {self._epochs} is done{self._left()}")
        if self.callback is not None:
            self.callback(record)

    def end(self, how: str) -> None:
        """Leave a picture of what the folder holds, or nothing if no step was taken."""
        if self._first is None:
            self._output.update({"text/plain": "", "text/html": ""}, raw=True)
            return
        if self._folder is not None:
            self._position = saved = self._folder.saved_epochs()
            self._history = _history(self._folder)
            self._recent = [point for point in self._recent if point[0] <= saved]
            how += f", with {saved} of {self._epochs} epochs saved"
        self._draw(how, goes_on=False)

    def _how_to_check(self) -> str:
        path = "runs/..." if self._folder is None else short_path(self._folder.path)
        return (
            "If you reload the page, training goes on but this panel may stand still. "
            f"To check on the run, call qj.load({path!r}) in another notebook."
        )

    def _advance(self, position: float) -> None:
        self._position = position
        self._first = self._first or (time.monotonic(), position)

    def _left(self) -> str:
        start, first = self._first or (0, self._position)
        spent, done = time.monotonic() - start, self._position - first
        if spent < 1 or done <= 0:
            return ""
        seconds = spent / done * (self._epochs - self._position)
        return f", about {tqdm.format_interval(seconds)} left"

    def _draw(self, state: str, goes_on: bool = True) -> None:
        stride = 1 + len(self._history) // _MOST_POINTS
        shown = self._history[::-stride][::-1]  # counted from the newest, which is always shown
        lines = [
            [(line["epoch"], line[name]) for line in shown if _finite(line[name])]
            for name in ("train_loss", "val_loss")
        ]
        last = _figures(self._history[-1], self._epochs) if self._history else ""
        recent = self._recent if len(self._history) < _FEW_EPOCHS else []
        # The axis ends at 10, 20, 40, ... epochs, so that the curve seldom moves.
        reach = 10 * 2 ** math.ceil(math.log2(max(self._position / 10, 1)))
        chart = _chart(recent, lines[0], lines[1], min(reach, self._epochs))
        bar = {"value": f"{self._position:.3f}", "max": self._epochs}
        hint = tag("div", self._how_to_check(), style=FAINT) if goes_on else None
        self._output.update(_bundle(state, bar, last, chart, hint), raw=True)
        self._drawn = time.monotonic()


def _finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _figures(record: Epoch, epochs: int) -> str:
    """An epoch's line, which says which of its figures are the validation's."""
    training = {name: record[name] for name in ("epoch", "seconds", "train_loss")}
    rest = {name.removeprefix("val_"): x for name, x in record.items() if name not in training}
    validation = figures_line(rest)
    line = epoch_line(training, epochs)
    return f"{line}\non the validation split:  {validation}" if validation else line


def _bundle(
    state: str, bar: dict[str, object], figures: str = "", *below: Html | None
) -> dict[str, str]:
    progress = tag("progress", **bar, style="width:16em;margin-right:1em")
    shown = piece(
        tag("div", progress, state),
        tag("div", figures, style=f"{FAINT};white-space:pre-wrap"),
        *below,
    )
    return {"text/plain": f"{state}\n{figures}".strip(), "text/html": str(shown)}


def _chart(recent: Points, training: Points, validation: Points, epochs: int) -> Html | None:
    """The losses over so many epochs."""
    values = [y for _, y in (*recent, *training, *validation)]
    if not values:
        return None
    low, high = min(values), max(values)
    logarithmic = 0 < LOG_SPAN * low < high
    scale: Callable[[float], float] = math.log if logarithmic else float

    def at(x: float, y: float) -> tuple[float, float]:
        share = (scale(y) - scale(low)) / (scale(high) - scale(low)) if high > low else 0.5
        across, up = _LEFT + x / epochs * (_RIGHT - _LEFT), _BOTTOM - share * (_BOTTOM - _TOP)
        return round(across, 1), round(up, 1)

    def line(points: Points, colour: str, **style: float) -> Html:
        joined = " ".join("{},{}".format(*at(*point)) for point in points)
        return tag("polyline", points=joined, fill="none", stroke=colour, **style)

    def label(text: str, x: float, y: float, anchor: str, colour: str = "#888") -> Html:
        return tag("text", text, x=x, y=y, text_anchor=anchor, fill=colour)

    parts = [line(recent, BLUE, opacity=0.35)]
    for y in {low, math.sqrt(low * high) if logarithmic else (low + high) / 2, high}:
        parts.append(line([(0, y), (epochs, y)], "#888", opacity=0.25))
        parts.append(label(number(y), _LEFT - 6, at(0, y)[1] + 4, "end"))
    for x in sorted({0, epochs // 2, epochs}):
        parts.append(label(str(x) if x else "epoch 0", at(x, low)[0], _BOTTOM + 20, "middle"))
    for points, colour in ((training, BLUE), (validation, ORANGE)):
        parts.append(line(points, colour, stroke_width=2))
        dots = (at(*point) for point in (points[-1:] if epochs > MOST_DOTS else points))
        parts += [tag("circle", cx=x, cy=y, r=3, fill=colour) for x, y in dots]
    keys: list[tuple[Points, str, str, dict[str, float]]] = [
        (training, "training loss, by epoch", BLUE, {"stroke_width": 2}),
        (validation, "validation loss, by epoch", ORANGE, {"stroke_width": 2}),
        (recent, "training loss, by step", BLUE, {"opacity": 0.35}),
    ]
    for place, (_, text, colour, style) in enumerate(key for key in keys if key[0]):
        x = _LEFT + place * _KEY_WIDTH
        parts.append(tag("line", x1=x, x2=x + 14, y1=10, y2=10, stroke=colour, **style))
        parts.append(label(text, x + 18, 14, "start", colour))
    if logarithmic:
        parts.append(label("log scale", _LEFT - 6, 14, "end"))
    frame = {"width": _WIDTH, "height": _HEIGHT, "viewBox": f"0 0 {_WIDTH} {_HEIGHT}"}
    font = {"font_family": "sans-serif", "font_size": "12px"}
    svg = tag("svg", *parts, xmlns="http://www.w3.org/2000/svg", **frame, **font)
    return image(str(svg).encode(), "the loss so far")
