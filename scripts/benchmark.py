"""Time qlstm-jax beside PyTorch, plain JAX and classical LSTMs. Run nothing else meanwhile.

sections (all of them, if none is named):
  epoch    an epoch of the reference workload, by every contender
  sweeps   the layer alone, by qubits, hidden size, batch and length
  circuits the layer at 4 to 16 qubits, in each cell and precision, and its first call
  heads    the layer with 2 to 8 circuits side by side in each gate, beside one
  peers    the layer beside other simulators of its circuit, at 4 to 20 qubits
  cores    the kernel on one core and on several, and --nprocs beside one process
  startup  what `qlstm train` spends outside its epochs
  scaling  ten times the rows, and ten times the length

Each is written to --out when it ends, as Markdown and JSON; the first two have a plot too.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from bench import cells, circuits, cores, epoch, heads, machine, peers, scaling, startup, sweeps
from bench.measuring import Lab, Row
from bench.workload import Reference, write_reviews

from qlstm_jax import InputError
from qlstm_jax.settings import CIRCUITS

SECTIONS = {
    s.__name__.split(".")[1]: s
    for s in (epoch, sweeps, circuits, cells, heads, peers, cores, startup, scaling)
}
SMOKE_SETTINGS = {"epochs": 2, "batch_size": 14, "hidden_size": 4, "max_length": 40}
SMOKE_SIZES = {"qubits": [2], "hidden": [4], "batch": [4], "length": [4, 8], "rows": 30, "words": 4}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} must be 1 or more")
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    contenders = {"epoch": epoch.CONTENDERS, "sweeps": sweeps.CONTENDERS}

    def add(group: Any, flag: str, text: str, default: Any, **how: Any) -> None:
        shown = " ".join(map(str, default)) if isinstance(default, list) else default
        how = {"type": positive, "metavar": "N"} | how
        group.add_argument(flag, default=default, help=f"{text} (default: {shown})", **how)

    parser.add_argument("sections", nargs="*", metavar="SECTION")
    add(parser, "--out", "the folder to write", Path("runs/benchmark"), type=Path, metavar="DIR")
    parser.add_argument("--embeddings", metavar="FILE", help="GloVe-50, in place of its download")
    listing = "; ".join(f"{name}: {', '.join(known)}" for name, known in contenders.items())
    parser.add_argument("--only", nargs="+", metavar="NAME", help=f"contenders. {listing}")
    add(parser, "--seconds", "repeat an epoch for this long", 4, type=float, metavar="S")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--redraw", action="store_true", help="time nothing: use --out's JSON")

    group = parser.add_argument_group("sweeps", "One size varies; the others keep their first.")
    add(group, "--circuit", ", ".join(CIRCUITS), "chain", type=str, choices=CIRCUITS, metavar="C")
    add(group, "--circuit-layers", "its trainable layers", 1)
    for axis, (label, sizes) in sweeps.AXES.items():
        add(group, f"--{axis}", label, sizes, nargs="+")
    add(parser.add_argument_group("cores"), "--cores", "to compare with one", 2)
    group = parser.add_argument_group("scaling")
    add(group, "--rows", "in the smaller file", 5000)
    add(group, "--words", "in each of the shorter texts", 100)

    if parser.parse_known_intermixed_args()[0].smoke:
        parser.set_defaults(seconds=0, **SMOKE_SIZES)
    options = parser.parse_intermixed_args()
    if strange := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {strange[0]!r}; choose from {', '.join(SECTIONS)}")
    options.sections = options.sections or list(contenders if options.only else SECTIONS)
    known = [name for section in options.sections for name in contenders.get(section, ())]
    if strange := [name for name in options.only or () if name not in known]:
        parser.error(f"these sections have no contender {strange[0]!r}; the names are, {listing}")
    if options.embeddings and not Path(options.embeddings).is_file():
        parser.error(f"--embeddings: there is no file {options.embeddings}")
    if options.cores < 2:
        parser.error("--cores must be 2 or more")
    return options


def reference(options: argparse.Namespace, scratch: Path) -> Reference:
    changes = {"embeddings": options.embeddings} if options.embeddings else {}
    if not options.smoke:
        return Reference("imdb", changes)
    write_reviews(path := scratch / "smoke.csv", rows=40, words=range(3, 30))
    return Reference(
        str(path), {"embeddings": "learned", "word_pairs": 0} | SMOKE_SETTINGS | changes
    )


def write(name: str, results: Row, out: Path) -> None:
    """The section's table, here and on standard output, and its plot if it has one."""
    section = SECTIONS[name]
    smoke = "\n\n**Smoke size: these figures mean nothing.**" * results["smoke"]
    text = f"## {name}\n\n{machine.describe(results['machine'])}{smoke}\n\n"
    text += f"{section.markdown(results)}\n"
    (out / f"{name}.md").write_text(text, encoding="utf-8")
    print(text, flush=True)
    if section in (epoch, sweeps):
        from bench import plots

        getattr(plots, name)(results, out / f"{name}.png")


def main() -> int | str:
    options = parse()
    out = options.out
    if options.redraw:
        stored = [path for name in options.sections if (path := out / f"{name}.json").exists()]
        if not stored:
            raise InputError(f"{out} has no results of these sections; run them without --redraw")
        for path in stored:
            write(path.stem, json.loads(path.read_text()), out)
        return 0
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch), options.smoke)
        work, facts = reference(options, lab.scratch), lab.alone("machine.facts")
        for name in options.sections:
            start = time.perf_counter()
            results = SECTIONS[name].measure(lab, work, options)
            results |= {"machine": facts, "smoke": options.smoke}
            results["section_seconds"] = time.perf_counter() - start
            (out / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
            write(name, results, out)
    print(f"Written to {out}", file=sys.stderr)
    return f"benchmark: failed: {', '.join(lab.failed)}" if lab.failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (InputError, OSError) as error:
        sys.exit(f"benchmark: {error}")
