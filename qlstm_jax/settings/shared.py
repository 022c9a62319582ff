"""The settings that tasks share, each declared once with its default, explanation, check and roles.

The same names serve as Python keywords, as keys in a TOML file and, with dashes, as flags.
A task changes a shared setting's default by plain assignment; the rest is inherited.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

from qlstm_jax.console import option
from qlstm_jax.errors import InputError
from qlstm_jax.settings.declaring import Check, Role, declarations, setting
from qlstm_jax.settings.registry import CELLS, cell_kind

CUSTOM = "custom"
"""Recorded in place of a Python object that a run folder cannot hold."""
Share = Literal["none", "input", "both"]
Gradient = Literal["exact", "parameter-shift"]
CIRCUITS = ("chain", "basic", "strong", "chen", "reupload", "fellner")
OPTIMIZERS = ("adam", "rmsprop")
NOISES = ("depolarizing", "amplitude_damping", "readout_error")

POSITIVE = Check(lambda x: x > 0, "more than 0")
NOT_NEGATIVE = Check(lambda x: x >= 0, "0 or more")
PROBABILITY = Check(lambda x: 0 <= x <= 1, "from 0 to 1")
HALF = Check(lambda x: 0 <= x <= 0.5, "from 0 to 0.5")
SHARE = Check(lambda x: 0 <= x < 1, "at least 0 and less than 1")
SOME_SHARE = Check(lambda x: 0 < x < 1, "more than 0 and less than 1")
SEED = Check(lambda x: 0 <= x < 2**31, f"from 0 to {2**31 - 1}")
SHOTS = Check(lambda x: 1 <= x <= 10**9, "from 1 to 1,000,000,000")
OPTIMIZER = Check(lambda x: x in (*OPTIMIZERS, CUSTOM), "adam or rmsprop")
CIRCUIT = Check(
    lambda x: x in (*CIRCUITS, CUSTOM) or ":" in x, f"{', '.join(CIRCUITS)} or file.py:name"
)
OWN_OBJECT = Check(lambda x: x == CUSTOM or ":" in x, "FILE.py:NAME")
_DATA_WIRES = 2
"""Of the qrnn cell, by default."""
_RULE = Role.UPDATE | Role.VALUE
_NOISE = Role.EVALUATE | Role.CIRCUIT | Role.TIMED


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every task has."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    in_studies: ClassVar[dict[str, Any]] = {}
    """The defaults that differ for a study's members."""
    decodes: ClassVar[bool] = False
    """Whether training feeds each step the output of the one before, which no fused loop does."""
    has_totals: ClassVar[bool] = True
    """Whether a table's last row, if it is called Total or the like, is a sum and not data."""

    epochs: int = setting(10, "passes over the training split", POSITIVE, Role.RESUME | Role.PLAN)
    batch_size: int = setting(64, "examples in each step of the optimiser", POSITIVE, Role.TIMED)
    learning_rate: float = setting(0.005, "the learning rate at the start", POSITIVE, _RULE)
    optimizer: str = setting("adam", "adam or rmsprop", OPTIMIZER)
    schedule: Literal["cosine", "constant"] = setting(
        "cosine", "how the learning rate changes over the planned epochs", roles=_RULE
    )
    clip_norm: float = setting(
        1.0, "the largest gradient norm; 0 clips nothing", NOT_NEGATIVE, _RULE
    )
    weight_decay: float = setting(
        0.0,
        "decoupled decay of matrices and embeddings, never of biases or angles",
        NOT_NEGATIVE,
        _RULE,
    )
    patience: int = setting(
        0,
        "stop after this many epochs with no better validation loss; 0 never stops",
        NOT_NEGATIVE,
        Role.RESUME | Role.PLAN,
    )
    plateau: int = setting(
        0,
        "stop once the validation loss over this many epochs is level with as many before; 0 never",
        Check(lambda x: x == 0 or 2 <= x <= 100_000, "0, or from 2 to 100,000"),
        Role.RESUME | Role.PLAN,
    )
    averaging: float = setting(
        0.0,
        "validate and keep the weights' mean over about this many last epochs",
        NOT_NEGATIVE,
        Role.VALUE,
    )
    seed: int = setting(0, "seeds the first weights, the data order and dropout", SEED, Role.VALUE)

    hidden_size: int = setting(32, "width of the recurrent state", POSITIVE, Role.TIMED)
    cell: str = setting(
        "qlstm",
        "the recurrent cell, or your own as file.py:name; lstm and bottleneck are classical",
        roles=Role.TIMED,
        choices=CELLS,
        others=OWN_OBJECT,
    )
    circuit: str = setting(
        "chain",
        f"{', '.join(CIRCUITS)}, or your own Circuit as file.py:name",
        CIRCUIT,
        Role.CIRCUIT | Role.TIMED,
    )
    qubits: int = setting(2, "wires in each of the cell's circuits", POSITIVE, Role.TIMED)
    circuit_layers: int = setting(
        1, "trainable layers in each circuit", POSITIVE, Role.CIRCUIT | Role.TIMED
    )
    heads: int = setting(
        1, "circuits side by side in each gate, each with its own weights", POSITIVE, Role.TIMED
    )
    memory_qubits: int = setting(
        2, "how many of the qrnn cell's wires keep their state", NOT_NEGATIVE, Role.TIMED
    )
    reset: bool = setting(
        True, "set the qrnn cell's other wires to |0⟩ after each step", roles=Role.TIMED
    )
    memory: bool = setting(
        True, "keep the qrnn cell's state; without it, a run is a control", roles=Role.TIMED
    )
    rnn_layers: int = setting(1, "recurrent layers, stacked", POSITIVE, Role.TIMED)
    share: Share = setting(  # noqa: RUF009
        "none",
        "whether a cell's gates share the linear map before their circuits, or both maps",
        roles=Role.TIMED,
    )
    freeze_circuits: bool = setting(
        False, "keep the circuits' weights at their first values", roles=Role.CIRCUIT
    )
    entangle: bool = setting(
        True,
        "keep the circuits' gates on several wires; without them, a run is a control",
        roles=Role.CIRCUIT | Role.TIMED,
    )
    depolarizing: float = setting(0.0, "probability of depolarising noise", PROBABILITY, _NOISE)
    amplitude_damping: float = setting(0.0, "probability of amplitude damping", PROBABILITY, _NOISE)
    readout_error: float = setting(0.0, "probability that a measured bit flips", HALF, _NOISE)
    noise: str | None = setting(None, "a PennyLane NoiseModel, as file.py:name", OWN_OBJECT, _NOISE)
    shots: int | None = setting(
        None,
        "measurements of each circuit at each time step; with none, its values are exact",
        SHOTS,
        Role.CIRCUIT | Role.TIMED,
    )
    gradient: Gradient = setting(  # noqa: RUF009
        "exact",
        "with shots: the exact gradient at the sampled values, or a device's, which is slower",
        roles=Role.CIRCUIT | Role.TIMED,
    )
    dropout: float = setting(0.0, "share of features zeroed in training", SHARE)

    engine: Literal[
        "auto", "qnode", "polynomial", "unitary", "statevector", "cpu_kernel", "gpu_kernel"
    ] = setting(
        "auto",
        "how circuits are evaluated; auto takes the fastest exact one",
        roles=Role.PLACE | Role.TIMED,
    )
    precision: Literal["float32", "float64"] = setting(
        "float32", "floating-point precision", roles=Role.TIMED
    )
    device: Literal["auto", "cpu", "gpu"] = setting(
        "auto", "where to compute; auto takes every GPU, unless the CPU is faster", roles=Role.PLACE
    )
    checkpoint_every: int = setting(
        0,
        "also save every this many optimiser steps; 0 saves by the clock only",
        NOT_NEGATIVE,
        Role.RESUME | Role.LOG,
    )
    accumulate: int = setting(
        1, "passes that a batch is divided into, to save memory", POSITIVE, Role.RESUME
    )
    nprocs: int = setting(1, "CPU processes to start on this machine", POSITIVE, Role.LAUNCH)
    coordinator: str | None = setting(
        None, "several hosts: HOST:PORT where process 0 listens", roles=Role.LAUNCH
    )
    processes: int | None = setting(
        None, "several hosts: the number of processes", POSITIVE, Role.LAUNCH
    )
    process_id: int | None = setting(
        None, "several hosts: this process, from 0", NOT_NEGATIVE, Role.LAUNCH
    )
    profile: bool = setting(
        False,
        "write a JAX trace of the first optimiser steps into the run folder",
        roles=Role.LAUNCH | Role.LOG,
    )
    tensorboard: bool = setting(
        False, "write TensorBoard logs into the run folder", roles=Role.RESUME | Role.LOG
    )

    val_fraction: float = setting(
        0.15, "share of the data kept for validation", SHARE, Role.SCORING
    )
    test_fraction: float = setting(
        0.15, "share of the data kept for the test", SOME_SHARE, Role.SCORING
    )
    encoding: str | None = setting(
        None, "the file's text encoding, if not the one detected", roles=Role.READ
    )
    separator: str | None = setting(
        None, "the column separator, if not the one detected", roles=Role.READ
    )
    sheet: str | None = setting(
        None, "the sheet to read, in a workbook with several", roles=Role.READ
    )
    header: Literal["auto", "yes", "no"] = setting(
        "auto", "whether the file names its columns", roles=Role.READ
    )
    header_line: int | None = setting(
        None, "the line of column names, from 1, if not the one detected", POSITIVE, Role.READ
    )

    def __post_init__(self) -> None:
        for name, declaration in declarations(type(self)).items():
            object.__setattr__(self, name, declaration.accept(getattr(self, name)))
        if self.val_fraction + self.test_fraction >= 1:
            raise InputError(
                f"val_fraction {self.val_fraction} and test_fraction {self.test_fraction} leave "
                "nothing to train on; their sum must be less than 1"
            )
        # The user's circuit may put its data on any wire, and ours on those that are not memory.
        most_memory = self.qubits - 1 if self.circuit in CIRCUITS else self.qubits
        if self.cell == "qrnn" and self.memory_qubits > most_memory:
            raise InputError(
                f"{option('memory_qubits', self.memory_qubits)} leaves none of the {self.qubits} "
                f"wires for the data; lower it, or raise {option('qubits')}"
            )
        if self.accumulate > self.batch_size:
            raise InputError(
                f"accumulate is {self.accumulate}, but it must be at most batch_size "
                f"({self.batch_size})"
            )

    @property
    def classical(self) -> bool:
        """Whether the model is a control, with no circuit anywhere. Of the user's own cell, only
        the run's `Record` knows."""
        return cell_kind(self.cell).classical

    @property
    def sampled(self) -> bool:
        """Whether the model has circuits, and they have shots."""
        return self.shots is not None and not self.classical

    def rows(self, examples: int) -> int:
        """The size of a training batch, for a split of this many examples."""
        return min(self.batch_size, examples)

    def sequence_shape(self) -> tuple[int, int]:
        """The usual steps and features of a sequence, which ``qlstm doctor`` times."""
        return 64, 1

    @classmethod
    def with_cell(cls, given: dict[str, Any]) -> dict[str, Any]:
        """What was given, and what the cell that it names implies."""
        if given.get("cell") != "qrnn":
            return given
        kept = declarations(cls)["memory_qubits"]
        qubits = _DATA_WIRES + kept.accept(given.get("memory_qubits", kept.default))
        return {"circuit": "strong", "circuit_layers": 3, "qubits": qubits, "heads": 1} | given

    @classmethod
    def from_given(cls, given: dict[str, Any]) -> Self:
        """The settings, where giving one changes the default of another."""
        return cls(**given)

    def continuing(self, earlier: "Settings") -> Self:
        """These settings, for a folder whose run may have begun under other defaults."""
        return self

    @classmethod
    def having(cls, roles: Role) -> list[str]:
        """The names of the settings that have any of these roles."""
        return [name for name, declared in declarations(cls).items() if declared.roles & roles]

    def examined(self) -> list[str]:
        """The names of the settings that decide what this run is tested on."""
        return self.having(Role.SCORING)

    def recorded(self) -> "Settings":
        """These settings, without the ones that hold for one command only."""
        return replace(self, **{name: getattr(Settings, name) for name in self.having(Role.LAUNCH)})


@dataclass(frozen=True, kw_only=True)
class ShuffledSettings(Settings):
    """What the tasks share whose examples are split at random."""

    split_seed: int = setting(
        42, "seeds the split into training, validation and test", SEED, Role.SCORING
    )


@dataclass(frozen=True, kw_only=True)
class DatedSettings(Settings):
    """What the tasks that read dates and numbers from a table share."""

    date_column: str | None = setting(
        None,
        "the column of dates, several as a,b, or none to keep the rows' order",
        roles=Role.READ,
    )
    date_format: str | None = setting(
        None, "how dates are written, such as '%d.%m.%Y %H.%M'", roles=Role.READ
    )
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = setting(
        "auto", "the order of day, month and year in dates", roles=Role.READ
    )
    decimal: Literal["auto", ".", ","] = setting(
        "auto", "the decimal mark in numbers", roles=Role.READ
    )
    missing: tuple[str, ...] = setting(
        (), "codes that stand for a gap, such as -999; none reads all as data", roles=Role.READ
    )


@dataclass(frozen=True, kw_only=True)
class GeneratingSettings(Settings):
    """What the tasks that write text share."""

    embedding_size: int = setting(32, "width of the tokens' learned vectors", POSITIVE)
    vocab_size: int = setting(30_000, "the most tokens in a vocabulary", POSITIVE, Role.SCORING)
    min_count: int = setting(
        1, "occurrences that a token needs to enter a vocabulary", POSITIVE, Role.SCORING
    )

    def sequence_shape(self) -> tuple[int, int]:
        return 64, self.embedding_size
