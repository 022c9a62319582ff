"""Every command's flags, help and example."""

from collections import ChainMap
from collections.abc import Callable

from qlstm_jax.cli import commands
from qlstm_jax.cli.commands import Answer
from qlstm_jax.cli.parser import Parser
from qlstm_jax.settings import NOISES, Declaration, Role, Settings, declarations
from qlstm_jax.storage.record import versions
from qlstm_jax.tasks import TASKS

_CIRCUIT_AGAIN = "--circuit", "FILE:NAME", "your own circuit again, if the run used one"
_CELL_AGAIN = "--cell", "FILE:NAME", "your own cell again, if the run used one"
_AGAINST = "--against", "ROW", "also test every row against this row or baseline"


def _having(roles: Role) -> list[Declaration]:
    """The settings of any task that have any of these roles."""
    every = ChainMap(*(declarations(kind.settings) for kind in TASKS.values()))
    return [declared for declared in every.values() if declared.roles & roles]


def _whole_or_word(text: str) -> int | str:
    try:
        return int(text)
    except ValueError:
        return text


def _command(
    parent: Parser, function: Callable[..., Answer], text: str, example: str, name: str = ""
) -> Parser:
    parser = parent.add_command(name or function.__name__, text, example)
    parser.set_defaults(command=function)
    parser.add_argument("--json", action="store_true", help="print one JSON object (default: off)")
    return parser


def _task_commands(
    top: Parser,
    function: Callable[..., Answer],
    text: str,
    flags: str = "",
    nargs: str | None = None,
) -> list[Parser]:
    parent = top.add_command(function.__name__, text, f"classify reviews.csv{flags}")
    parent.add_commands("TASK")
    for task, kind in TASKS.items():
        cls, example = kind.settings, kind.example + flags
        parser = _command(parent, function, (cls.__doc__ or "").splitlines()[0], example, task)
        parser.set_defaults(task=task)
        parser.usage = f"%(prog)s DATA {'[DATA ...] ' if nargs else ''}[flags]"
        data = "a file, a folder or a built-in data set"
        parser.add_argument("data", metavar="DATA", help=data, nargs=nargs)
        presets = ", ".join(cls.presets) or "this task has none"
        parser.flag("--preset", "NAME", f"named settings: {presets}")
        parser.flag("--config", "FILE", "a TOML file of settings")
        every, shared = declarations(cls), declarations(Settings)
        own = [one for name, one in every.items() if name not in shared]
        parser.add_settings(f"settings of {task}", (x for x in own if Role.DEFAULTS not in x.roles))
        parser.add_settings("settings of every task", (every[name] for name in shared))
    return list(parent.commands.values())


def _run_command(
    top: Parser,
    function: Callable[..., Answer],
    text: str,
    example: str,
    roles: Role = Role.NONE,
    reads_other: bool = False,
) -> Parser:
    parser = _command(top, function, text, f"runs/classify-1 {example}")
    parser.add_argument("run", metavar="RUN", help="the run folder")
    parser.flag(*_CIRCUIT_AGAIN)
    parser.flag(*_CELL_AGAIN)
    if Role.EVALUATE not in roles:
        parser.flag("--noise", "FILE:NAME", "your own noise model again, if the run used one")
    parser.usage = "%(prog)s RUN [DATA] [flags]" if reads_other else "%(prog)s RUN [flags]"
    if roles:
        parser.add_settings("what may differ", _having(roles), "the run's")
        default = "the run's, or detected in other data" if reads_other else "the run's"
        parser.add_settings("how the data is read", _having(Role.READ), default)
    return parser


def build_parser() -> Parser:
    """Every command and flag."""
    example = "example: qlstm train classify imdb"
    top = Parser(prog="qlstm", description="Train and use quantum LSTMs.", epilog=example)
    version = f"qlstm-jax {versions().get('qlstm-jax', '(not installed)')}"
    top.add_argument("--version", action="version", version=version, help="show the version")
    top.add_commands("COMMAND")
    moved = "--data", "PATH", "the training data, if it has moved", "the recorded path"

    for train in _task_commands(top, commands.train, "Train a new model."):
        train.flag("--out", "DIR", "the run folder", "runs/TASK-N")

    text = "Train every combination of some settings with many seeds, and compare them."
    example = " --out runs/s --vary cell=qlstm,lstm"
    for study in _task_commands(top, commands.study, text, example, nargs="+"):
        study.add_argument("--out", metavar="DIR", required=True, help="the study's folder")
        study.flag("--seeds", "N", "how many, counting from --seed", "5", type=int)
        study.flag("--vary", "NAME=A,B", "settings and their values", nargs="+", action="extend")
        text = "also train each circuit unentangled and frozen, bottleneck, and an LSTM of its size"
        study.add_argument("--controls", action="store_true", help=f"{text} (default: off)")
        study.flag(*_AGAINST)
        study.flag("--dask", "ADDRESS", "a Dask scheduler to train on")

    text = "Train on from the latest checkpoint; --epochs is the new total."
    resume = _run_command(top, commands.resume, text, "--epochs 10", Role.RESUME | Role.PLACE)
    resume.add_settings("for this command only", _having(Role.LAUNCH))
    resume.flag(*moved)

    text = "Score the best weights on the test split, or on other data."
    roles = Role.EVALUATE | Role.PLACE
    evaluate = _run_command(top, commands.evaluate, text, "--shots 1000", roles, reads_other=True)
    evaluate.flag("other", "DATA", "score all of this", "the test split", nargs="?")
    evaluate.flag(*moved)
    shots = "--shots", "N|exact", "measurements of each circuit at each step", "the run's"
    evaluate.flag(*shots, type=_whole_or_word)
    evaluate.flag("--seed", "N", "seeds the shots", "the run's", type=int)
    evaluate.flag("--pennylane-device", "NAME", "runs the circuits, in place of the engine")

    text, example = "Print predictions as CSV.", '--text "A fine film"'
    predict = _run_command(top, commands.predict, text, example, Role.PLACE, reads_other=True)
    predict.flag("data", "DATA", "the inputs", "a forecast's own series", nargs="?")
    predict.flag(*moved, dest="moved")
    predict.flag(*shots, type=_whole_or_word)
    predict.flag("--text", "TEXT", "an input in place of DATA; repeatable", action="append")
    predict.flag("--out", "FILE", "write the CSV here", "standard output")
    options = {o.name: o for kind in TASKS.values() for o in kind.predict_options}
    for task, kind in TASKS.items():  # a flag that several tasks take is listed under the first
        own = [options.pop(o.name) for o in kind.predict_options if o.name in options]
        predict.add_settings(f"for {task}", own)

    text = "Write a run's figures, pictures and settings into one HTML page."
    report = _run_command(top, commands.report, text, "--out report.html")
    report.flag("--out", "FILE", "write the page here", "RUN/report.html")
    report.flag(*moved)

    text = "Set runs side by side; those that differ only in seed become a mean and a spread."
    compare = _command(top, commands.compare, text, "runs/quantum-* runs/lstm-* --out compare.html")
    compare.add_argument("runs", metavar="RUN", nargs="+", help="runs of one task, or their folder")
    text = "write the table (.csv, .md, .tex), a plot (.png, .svg, .pdf) or all of them (.html)"
    compare.flag("--out", "FILE", text, "print the table only")
    compare.flag("--plot", "curves|seeds", "the learning curves, or a dot a seed", "curves")
    compare.flag(*_AGAINST)

    text = "Test trained runs at several strengths of noise or numbers of shots."
    example = "runs/s --vary shots=10,100,1000 --out shots.png"
    robustness = _command(top, commands.robustness, text, example)
    robustness.add_argument("runs", metavar="RUN", nargs="+", help="runs, or a study's folder")
    text = f"the values of one of shots, {', '.join(NOISES)} and noise"
    robustness.add_argument("--vary", metavar="NAME=A,B", required=True, action="append", help=text)
    text = "write the table (.csv, .md, .tex), the plot (.png, .svg, .pdf) or both (.html)"
    robustness.flag("--out", "FILE", text, "print the table only")
    robustness.flag(*moved)
    robustness.flag(*_CIRCUIT_AGAIN)
    robustness.flag(*_CELL_AGAIN)
    robustness.flag(*shots, type=_whole_or_word)
    robustness.add_settings("what else may differ", _having(Role.EVALUATE), "each run's")

    _task_commands(top, commands.inspect, "Show what is read, without training.")

    text = "Draw a run's circuits, or export them with their trained weights."
    circuits = _run_command(top, commands.circuits, text, "--qasm exported")
    circuits.flag("--qasm", "DIR", "write OpenQASM files here", "draw instead")
    circuits.flag("--inputs", "X", "their inputs", "all 1", type=float, nargs="+")

    text = "Measure a circuit's expressibility, entanglement and gradients, or a run's."
    diagnose = _command(
        top, commands.diagnose, text, "--circuit strong --qubits 4 --circuit-layers 2"
    )
    diagnose.usage = "%(prog)s [RUN | --circuit NAME --qubits N --circuit-layers N] [flags]"
    diagnose.flag("run", "RUN", "a run folder, to test under shots and noise too", nargs="?")
    text = "write the picture (.png, .svg, .pdf), or a page with the figures too (.html)"
    diagnose.flag("--out", "FILE", text, "print the figures only")
    diagnose.flag("--seed", "N", "seeds all that is sampled", "0", type=int)
    diagnose.flag(*moved)
    diagnose.flag(*_CELL_AGAIN)
    shared = declarations(Settings)
    design = "circuit", "qubits", "circuit_layers", "entangle", *NOISES, "noise"
    title = "the circuit; a run takes only --circuit and --noise, for its own again"
    diagnose.add_settings(title, (shared[name] for name in design))

    text = "Show the versions, devices and engine, and time a step on each backend."
    doctor = _command(top, commands.doctor, text, "--qubits 8 --circuit strong")
    doctor.flag("task", "TASK", "whose defaults to take", "classify", nargs="?")
    doctor.flag("--preset", "NAME", "named settings")
    doctor.flag("--config", "FILE", "a TOML file of settings")
    doctor.flag("--length", "N", "steps in a sequence", "the task's", type=int)
    doctor.add_settings("the step to time", _having(Role.TIMED), default="the task's")
    return top
