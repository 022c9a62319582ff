"""A study's members: their settings, and the names of their folders."""

import functools
import hashlib
import itertools
import math
import numbers
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qlstm_jax import tasks
from qlstm_jax.console import command, on_command_line, option, quietly, say, short_path
from qlstm_jax.data.datasets.base import Dataset
from qlstm_jax.data.source import Source
from qlstm_jax.errors import InputError
from qlstm_jax.report.comparison.seed_groups import own_name, unused
from qlstm_jax.run import user_objects
from qlstm_jax.run.plan import Plan
from qlstm_jax.run.starting import left_to_do
from qlstm_jax.run.studies import data_sets
from qlstm_jax.run.user_objects import UserObjects, as_names
from qlstm_jax.settings import CELLS, CIRCUITS, NOISES, POSITIVE, SEED, Role, Settings, read_toml
from qlstm_jax.settings.declaring import checked
from qlstm_jax.storage.folder import RunFolder
from qlstm_jax.storage.record import Record

if TYPE_CHECKING:
    from qlstm_jax.run.fitting import Job
    from qlstm_jax.training.lockstep import Lockstep

MOST_MEMBERS = 100_000
CONTROL = "control-"
"""How the name of a control's folder starts."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Member(Plan):
    """A run of a study. Those of one ``row`` differ only in their seed."""

    row: str
    labels: dict[str, Any]
    """The values that it has of the varied settings."""
    place: int = 0
    seeds: int
    """It has the seed in that ``place``, of the row's ``seeds`` in all."""
    read: Callable[[Settings], Dataset] | None = None
    """Gives the data that other members have read already."""
    lockstep: "Lockstep | None" = None

    @property
    def name(self) -> str:
        return Path(self.out or "").name

    def refusal(self, held: str, resumes_with: str = "") -> InputError:
        return InputError(
            f"{short_path(self.folder.path)} already holds a run {held}; to keep that study, "
            f"choose another {option('out')}, and to replace it, delete "
            f"{short_path(self.folder.path.parent)}"
        )

    def intended_record(self) -> Record:
        """What a comparison must know of the run, before it has a folder."""
        with quietly():
            return self.new_record(self.dataset())

    def dataset(self, earlier: Record | None = None) -> Dataset:
        if self.read is not None:
            shared = self.read(self.settings)
            if earlier is None or earlier.data_digest == shared.digest:
                return shared
        return super().dataset(earlier)

    def job(self, dataset: Dataset, resumed: RunFolder | None = None) -> "Job":
        job = super().job(dataset, resumed)  # first, since it imports JAX safely from Ctrl-C
        from qlstm_jax.training.many_steps import ManySteps

        if self.lockstep is not None and isinstance(job.trainer, ManySteps):
            job.trainer.join(self.lockstep, self.place % self.lockstep.width)
        return job


def members(
    task: str,
    data: Source,
    out: str | os.PathLike,
    seeds: int | Iterable[int],
    vary: Mapping[str, Iterable[Any]] | None,
    preset: str | None,
    config: str | os.PathLike | None,
    given: dict[str, Any],
) -> list[Member]:
    """Every combination with every seed, on each data set."""
    home, axes, sources = _home(out), _axes(vary, given), data_sets.listed(data)
    filed = {} if config is None else read_toml(config)
    usual = tasks.resolve(task).in_studies
    given = {name: x for name, x in usual.items() if name not in filed} | given
    firsts = {name: values[0] for name, values in axes.items()}
    settings = tasks.resolve(task, preset, config, **as_names(given | firsts))
    chosen = _seeds(seeds, settings.seed)
    check_size(len(sources) * len(chosen) * math.prod(map(len, axes.values())))
    words = data_sets.words(task, sources, settings, _other_rows(home, {}))
    return [
        member
        for source, word in zip(sources, words, strict=True)
        for member in _on_one(task, source, word, home, chosen, axes, preset, config, given)
    ]


def _on_one(
    task: str,
    data: Source,
    word: str,
    home: Path,
    seeds: Sequence[int],
    axes: dict[str, list[Any]],
    preset: str | None,
    config: str | os.PathLike | None,
    given: dict[str, Any],
) -> list[Member]:
    """One data set's members. A row whose cell ignores a varied setting comes once."""
    data, read = tasks.locate(task, data) or data, _reader(task, data)
    rows: dict[str, list[Member]] = {}
    combinations: dict[str, dict[str, Any]] = {}
    tried_cells: dict[tuple[int, int], dict[str, Any]] = {}
    notes: dict[str, None] = {}
    begun = [f for f in _other_rows(home, {}) if data_sets.word_in(f.path.name) == word]
    earlier = [folder.read_record().settings for folder in begun[:1]]
    for values in itertools.product(*axes.values()):
        varied = dict(zip(axes, values, strict=True))
        asked = tasks.resolve(task, preset, config, **as_names(given | varied))
        if "cell" not in axes:
            user_objects.check_memory(asked, varied)
        if asked.cell in CELLS:
            varied = {name: value for name, value in varied.items() if name not in ignored(asked)}
        # The user's cell is read and tried once, so that its rows can share their programs.
        tried = tried_cells.setdefault((id(varied.get("cell")), id(varied.get("circuit"))), {})
        settings, own = user_objects.separate(
            task, preset, config, given | varied | tried, among_cells="cell" in axes
        )
        if own.cell is not None:
            tried["cell"] = own.cell
            for name, why in user_objects.out_of_reach(settings, own.cell.fingerprint).items():
                varied.pop(name, None)
                if getattr(asked, name) != getattr(settings, name):
                    note = f"The setting {name} is left out for {own.cell.name}, which {why}."
                    notes[note] = None
        if own.noise is not None:
            notes[user_objects.noise_notice(settings, own)] = None
        _check_one_process(settings)
        settings = settings.continuing(*earlier) if earlier else settings
        labels = ({"data": word} if word else {}) | _labels(varied, asked, settings, own)
        row = row_of(labels)
        if (first := combinations.setdefault(row, varied)) != varied:
            name = next(n for n in varied if first[n] != varied[n])
            raise InputError(
                f"two values of {name} cannot be told apart, and would share {row}seed-*; "
                "leave one out, or give each function or class its own name"
            )
        one = Member(
            task, data, None, settings, own, row=row, labels=labels, seeds=len(seeds), read=read
        )
        rows[row] = seeded(one, home, seeds)
    say(*notes)
    for folder in _other_rows(home, rows):
        if data_sets.word_in(folder.path.name) == word:
            _check_related(replace(one, out=folder.path), [*axes], preset, config, given)
    return [member for row in rows.values() for member in row]


def _check_one_process(settings: Settings) -> None:
    if settings.nprocs > 1 or settings.coordinator or (settings.processes or 1) > 1:
        raise InputError(
            "a study gives each run one process, and uses every core by itself; leave out "
            f"{option('nprocs')} and the settings for hosts, and for more machines use "
            + ("--dask" if on_command_line() else "executor=")
        )
    if settings.profile:
        raise InputError(
            f"a study's runs cannot be profiled; give {option('profile', True)} to "
            f"{command('train')}"
        )


def _labels(
    varied: Iterable[str], asked: Settings, settings: Settings, own: UserObjects
) -> dict[str, Any]:
    """A row's value of each varied setting. The user's own objects go by name and fingerprint."""
    labels = {name: getattr(settings, name) for name in sorted(varied)}
    if "circuit" in labels and own.circuit is not None:
        labels["circuit"] = own_name(own.fingerprints()["circuit"])
        # The noise that came with the circuit is now in the settings.
        labels |= {n: x for n in NOISES if (x := getattr(settings, n)) != getattr(asked, n)}
    if "cell" in labels and own.cell is not None:
        labels["cell"] = own_name(own.cell.fingerprint)
    if "noise" in labels:
        found = user_objects.noise_fingerprint(settings, own)
        labels["noise"] = found and own_name(found)
        labels |= {n: x for n in NOISES if (x := getattr(settings, n)) != getattr(asked, n)}
    return labels


def check_size(runs: int) -> None:
    """Refuse a study of too many runs."""
    if runs > MOST_MEMBERS:
        raise InputError(
            f"the study has {runs:,} runs, and the most is {MOST_MEMBERS:,}; vary less"
        )


def row_of(labels: dict[str, Any]) -> str:
    """What the names of a row's folders start with."""
    return "".join(f"{name}-{_word(value)}_" for name, value in labels.items())


def seeded(one: Member, home: Path, seeds: Iterable[int]) -> list[Member]:
    """This member's row."""
    return [
        replace(
            one,
            out=home / f"{one.row}seed-{seed}",
            settings=replace(one.settings, seed=seed),
            place=place,
        )
        for place, seed in enumerate(seeds)
    ]


def ignored(settings: Settings, own: dict[str, Any] | None = None) -> set[str]:
    """The settings that give a row of these no further members when they are varied."""
    names = set(unused(settings, own)) - {*settings.having(Role.READ | Role.LOG | Role.DEFAULTS)}
    # The user's circuit gives a control its width.
    if "qubits" not in names and settings.circuit not in CIRCUITS:
        names -= {"circuit"}
    return names


def _other_rows(home: Path, rows: dict[str, list[Member]]) -> Iterable[RunFolder]:
    """A trained run of each row in the study's folder, among the runs that are no members.

    A control needs no check, since the row that it was made for gets one.
    """
    ours = {member.name for row in rows.values() for member in row}
    folders = {p.parent.name: RunFolder(p.parent) for p in sorted(home.glob("*seed-*/run.json"))}
    return {
        name.rpartition("seed-")[0]: folder
        for name, folder in folders.items()
        if name not in ours and not name.startswith(CONTROL) and not folder.saved_nothing()
    }.values()


def _check_related(
    other: Member,
    varied: list[str],
    preset: str | None,
    config: str | os.PathLike | None,
    given: dict[str, Any],
) -> None:
    """Refuse the run in this folder, unless the study gives it with other values or seeds."""
    record = other.folder.read_record()
    began = asdict(record.settings) | record.began_with
    left_out = ignored(record.settings, record.cell)
    varied = [name for name in varied if name in began and name not in left_out]
    given = given | {name: began[name] for name in (*varied, "seed")}
    lacking = [n for n in ("circuit", "cell", "noise") if n in varied and getattr(record, n)]
    if lacking:  # they may not be at hand, and they decided these settings
        decided = ["qubits", "noise", *NOISES] if record.circuit else []
        if record.cell:
            decided += user_objects.out_of_reach(record.settings, record.cell)
            decided += record.settings.having(Role.DEFAULTS)
        settings = tasks.resolve(other.task, preset, config, **as_names(given))
        settings = replace(settings, **{name: began[name] for name in decided})
        own = UserObjects()
        if record.circuit and "circuit" not in lacking:
            _, own = user_objects.separate(
                other.task, preset, config, given | {"cell": "qlstm", "noise": None}
            )
            own = UserObjects(own.circuit)
    else:
        if other.own.cell and "cell" not in varied:
            given["cell"] = other.own.cell
        settings, own = user_objects.separate(other.task, preset, config, given)
    with quietly():
        left_to_do(replace(other, settings=settings, own=own))


def _home(out: object) -> Path:
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out is {out!r}, but it must name the folder for the study's runs")
    folder = RunFolder(out)
    if folder.holds_a_run() or folder.path.is_file():
        what = "a file" if folder.path.is_file() else "one run"
        raise InputError(
            f"{folder.path} is {what}, and a study needs a folder; choose another {option('out')}"
        )
    return folder.path


def _axes(vary: object, given: dict[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(vary, Mapping | None):
        raise InputError(f'vary is {vary!r}, but it must be a dict, as {{"qubits": [2, 4]}}')
    axes = {}
    for name, values in (vary or {}).items():
        if name in given or name == "seed":
            remedy = f"use {option('seeds')}" if name == "seed" else "it is also given one value"
            raise InputError(f"{name} cannot be varied: {remedy}")
        several = isinstance(values, Iterable) and not isinstance(values, str)
        axes[name] = list(values) if several else []
        if not axes[name]:
            raise InputError(f"vary gives {name} {values!r}, but it must give a list of values")
    if not all(isinstance(name, str) for name in axes.get("optimizer", [])):
        raise InputError(
            "only adam and rmsprop can be varied, since an Optax transformation has no name; "
            "make a study of each, and set their runs side by side with `compare`"
        )
    return axes


def _seeds(seeds: object, first: int) -> list[int] | range:
    if isinstance(seeds, numbers.Number | str) or not isinstance(seeds, Iterable):
        how_many = checked("seeds", seeds, int, POSITIVE)
        last = checked("the last seed", first + how_many - 1, int, SEED)
        return range(first, last + 1)
    if not (listed := list(dict.fromkeys(checked("a seed", s, int, SEED) for s in seeds))):
        raise InputError("seeds is empty; give how many, or a list of them")
    return listed


def _word(value: object) -> str:
    """A part of a folder's name that no other value has, also where case is not told apart."""
    text = str(value).lower() if isinstance(value, bool | None) else str(value)
    word = re.sub(r"[^a-z0-9._+-]+", "-", text.lower()).strip("-.")[-32:]
    tag = hashlib.sha256(ascii(text).encode()).hexdigest()[:6]
    return word if word == text else f"{word}-{tag}"


def _reader(task: str, data: Source) -> Callable[[Settings], Dataset]:
    """Reads the data once for the members that differ only in what no reader looks at."""
    lock, load = threading.Lock(), functools.lru_cache(2)(functools.partial(tasks.load, task, data))

    def read(settings: Settings) -> Dataset:
        others = settings.having(Role.VALUE | Role.PLAN | Role.LOG)
        with lock:
            return load(replace(settings, **{n: getattr(type(settings), n) for n in others}))

    return read
