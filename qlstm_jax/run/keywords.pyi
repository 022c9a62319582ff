# Written by scripts/generate/write_keywords.py from the settings. Do not edit.
# This is `run.train` as editors and type checkers see it.
# fmt: off
# ruff: noqa: ANN001, E501, RUF100
# mypy: disable-error-code="no-untyped-def, overload-cannot-match"

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Literal, Never, TypedDict, Unpack, overload

from flax.nnx import RNNCellBase
from optax import GradientTransformation
from pandas import DataFrame, Series
from pennylane import NoiseModel

from qlstm_jax.circuits import Circuit, Noise
from qlstm_jax.run import Run

_Data = str | PathLike | DataFrame | Series | tuple[Any, Any] | dict[str, Any]

class _Shared(TypedDict, total=False):
    out: str | PathLike | None
    """the run folder; by default a fresh one under runs/"""
    preset: str | None
    """a named group of settings"""
    config: str | PathLike | None
    """a TOML file of settings; it overrides the preset"""
    callback: Callable[[dict[str, Any]], object] | None
    """called with each epoch's record"""
    epochs: int
    """passes over the training split (default: 10)"""
    batch_size: int
    """examples in each step of the optimiser (default: 64)"""
    learning_rate: float
    """the learning rate at the start (default: 0.005)"""
    optimizer: str | GradientTransformation
    """adam or rmsprop (default: 'adam')"""
    schedule: Literal["cosine", "constant"]
    """how the learning rate changes over the planned epochs (default: 'cosine')"""
    clip_norm: float
    """the largest gradient norm; 0 clips nothing (default: 1.0)"""
    weight_decay: float
    """decoupled decay of matrices and embeddings, never of biases or angles (default: 0.0)"""
    patience: int
    """stop after this many epochs with no better validation loss; 0 never stops (default: 0)"""
    plateau: int
    """stop once the validation loss over this many epochs is level with as many before; 0 never (default: 0)"""
    averaging: float
    """validate and keep the weights' mean over about this many last epochs (default: 0.0)"""
    seed: int
    """seeds the first weights, the data order and dropout (default: 0)"""
    hidden_size: int
    """width of the recurrent state (default: 32)"""
    cell: Literal["qlstm", "qgru", "chen", "qrnn", "lstm", "bottleneck"] | Callable[..., RNNCellBase]
    """the recurrent cell, or your own as file.py:name; lstm and bottleneck are classical (default: 'qlstm')"""
    circuit: str | Circuit
    """chain, basic, strong, chen, reupload, fellner, or your own Circuit as file.py:name (default: 'chain')"""
    qubits: int
    """wires in each of the cell's circuits (default: 2)"""
    circuit_layers: int
    """trainable layers in each circuit (default: 1)"""
    heads: int
    """circuits side by side in each gate, each with its own weights (default: 1)"""
    memory_qubits: int
    """how many of the qrnn cell's wires keep their state (default: 2)"""
    reset: bool
    """set the qrnn cell's other wires to |0⟩ after each step (default: True)"""
    memory: bool
    """keep the qrnn cell's state; without it, a run is a control (default: True)"""
    rnn_layers: int
    """recurrent layers, stacked (default: 1)"""
    share: Literal["none", "input", "both"]
    """whether a cell's gates share the linear map before their circuits, or both maps (default: 'none')"""
    freeze_circuits: bool
    """keep the circuits' weights at their first values (default: False)"""
    entangle: bool
    """keep the circuits' gates on several wires; without them, a run is a control (default: True)"""
    depolarizing: float
    """probability of depolarising noise (default: 0.0)"""
    amplitude_damping: float
    """probability of amplitude damping (default: 0.0)"""
    readout_error: float
    """probability that a measured bit flips (default: 0.0)"""
    noise: str | Noise | NoiseModel | None
    """a PennyLane NoiseModel, as file.py:name (default: None)"""
    shots: int | None
    """measurements of each circuit at each time step; with none, its values are exact (default: None)"""
    gradient: Literal["exact", "parameter-shift"]
    """with shots: the exact gradient at the sampled values, or a device's, which is slower (default: 'exact')"""
    dropout: float
    """share of features zeroed in training (default: 0.0)"""
    engine: Literal["auto", "qnode", "polynomial", "unitary", "statevector", "cpu_kernel", "gpu_kernel"]
    """how circuits are evaluated; auto takes the fastest exact one (default: 'auto')"""
    precision: Literal["float32", "float64"]
    """floating-point precision (default: 'float32')"""
    device: Literal["auto", "cpu", "gpu"]
    """where to compute; auto takes every GPU, unless the CPU is faster (default: 'auto')"""
    checkpoint_every: int
    """also save every this many optimiser steps; 0 saves by the clock only (default: 0)"""
    accumulate: int
    """passes that a batch is divided into, to save memory (default: 1)"""
    nprocs: int
    """CPU processes to start on this machine (default: 1)"""
    coordinator: str | None
    """several hosts: HOST:PORT where process 0 listens (default: None)"""
    processes: int | None
    """several hosts: the number of processes (default: None)"""
    process_id: int | None
    """several hosts: this process, from 0 (default: None)"""
    profile: bool
    """write a JAX trace of the first optimiser steps into the run folder (default: False)"""
    tensorboard: bool
    """write TensorBoard logs into the run folder (default: False)"""
    val_fraction: float
    """share of the data kept for validation (default: 0.15)"""
    test_fraction: float
    """share of the data kept for the test (default: 0.15)"""
    encoding: str | None
    """the file's text encoding, if not the one detected (default: None)"""
    separator: str | None
    """the column separator, if not the one detected (default: None)"""
    sheet: str | None
    """the sheet to read, in a workbook with several (default: None)"""
    header: Literal["auto", "yes", "no"]
    """whether the file names its columns (default: 'auto')"""
    header_line: int | None
    """the line of column names, from 1, if not the one detected (default: None)"""

class _Shuffled(TypedDict, total=False):
    split_seed: int
    """seeds the split into training, validation and test (default: 42)"""

class _Dated(TypedDict, total=False):
    date_column: str | int | None
    """the column of dates, several as a,b, or none to keep the rows' order (default: None)"""
    date_format: str | None
    """how dates are written, such as '%d.%m.%Y %H.%M' (default: None)"""
    date_order: Literal["auto", "dmy", "mdy", "ymd"]
    """the order of day, month and year in dates (default: 'auto')"""
    decimal: Literal["auto", ".", ","]
    """the decimal mark in numbers (default: 'auto')"""
    missing: Sequence[str | int]
    """codes that stand for a gap, such as -999; none reads all as data (default: ())"""

class _Generating(TypedDict, total=False):
    embedding_size: int
    """width of the tokens' learned vectors (default: 32)"""
    vocab_size: int
    """the most tokens in a vocabulary (default: 30000)"""
    min_count: int
    """occurrences that a token needs to enter a vocabulary (default: 1)"""

class _Wide(TypedDict, total=False):
    not_given: Sequence[str | int]
    """which of qubits and heads were left to the defaults (default: ())"""

class _Classify(_Shared, _Shuffled, total=False):
    min_batches: int
    """shrink a small file's batches until an epoch has this many; 0 if the batch size is given (default: 32)"""
    text_column: str | int | None
    """the column of texts, or several to join, as a,b (default: None)"""
    label_column: str | int | None
    """the column of labels, if not the one detected (default: None)"""
    keep_na: bool
    """take labels such as NA and - as classes, not as missing (default: False)"""
    missing: Sequence[str | int]
    """codes that stand for a missing label or value, such as -1; none reads all as data (default: ())"""
    exact_labels: bool
    """keep labels apart that differ only in case or surrounding space (default: False)"""
    widen: Sequence[str | int]
    """the settings that change for over 20 classes, unless given (default: ('qubits', 'embedding_size', 'learning_rate', 'dropout', 'word_dropout'))"""
    limit: int | None
    """use only this many rows, sampled across classes (default: None)"""
    max_length: int
    """the most tokens read from one text (default: 512)"""
    embeddings: str | PathLike
    """word vectors: learned, a gensim name, or a file (default: 'learned')"""
    embedding_size: int
    """width of learned word vectors (default: 8)"""
    word_pairs: int
    """with learned vectors, the most pairs of words that get one too (default: 50000)"""
    weigh_words: bool
    """scale and start learned vectors by how unevenly the classes use each word (default: True)"""
    word_dropout: float
    """share of a text's words hidden in training (default: 0.5)"""
    tune_embeddings: bool
    """train pretrained word vectors too (default: False)"""
    vocab_size: int
    """the most words in the vocabulary (default: 30000)"""
    min_count: int
    """occurrences that a word needs to enter the vocabulary (default: 2)"""
    pooling: Literal["gate", "mean", "last", "self-attention"]
    """how a text's hidden states become one vector (default: 'gate')"""
    attention_qubits: int
    """wires in the attention's circuits (default: 2)"""
    bidirectional: bool
    """read each text in both directions (default: True)"""

class _Forecast(_Shared, _Dated, total=False):
    widen: Sequence[str | int]
    """the settings that the data may choose, unless given (default: ('qubits', 'hidden_size', 'batch_size', 'learning_rate', 'epochs', 'averaging'))"""
    target: str | int | Sequence[str | int] | None
    """the column to forecast, if not the one detected; repeatable, or all (default: None)"""
    features: Sequence[str | int]
    """other columns that the model reads (default: ())"""
    known: Sequence[str | int]
    """features whose future is known, such as holidays or prices (default: ())"""
    calendar: bool
    """read the hour, the weekday and the time of year as known features (default: False)"""
    series_column: str | int | None
    """in a long table of several series, the column that names them, several as a,b, or none (default: None)"""
    series: str | None
    """one series of that column to forecast alone (default: None)"""
    series_in_rows: bool | None
    """whether time runs across the columns, with a series, or a year of one, in each row; with neither flag, a table that looks so is refused (default: None)"""
    repeated: Literal["last", "mean"] | None
    """which value counts where a date comes again with others (default: None)"""
    window: int
    """past rows that the model reads; 0 chooses them from the season (default: 0)"""
    patch: int
    """rows that the cell reads at each of its steps; 0 chooses (default: 0)"""
    season: int | None
    """rows after which the pattern repeats, if not as the dates say; 1 for no season (default: None)"""
    horizon: int
    """future steps that it predicts (default: 1)"""
    lead: int
    """the first future step that it predicts (default: 1)"""
    split_by: Literal["rows", "windows"]
    """what the validation and test shares are shares of (default: 'rows')"""
    split: Sequence[str | int]
    """A,B or A,B,C: the rows or dates at which validation begins, the test begins and the test ends, in place of the shares (default: ())"""
    loss: Literal["auto", "mse", "mae", "smape"]
    """train on the squared, the absolute or the symmetric percentage error; auto takes smape for several positive series, and otherwise mse (default: 'auto')"""
    refit: bool
    """after the test, train again on all rows for the forecasts of the future; off in a study (default: True)"""
    intervals: Sequence[str | int]
    """levels of prediction intervals in per cent, such as 80,95 (default: ())"""
    residual: Literal["none", "linear"]
    """with linear, the cell learns only what the linear baseline leaves (default: 'none')"""
    independent: bool
    """forecast each target from its own past, with one model for all (default: False)"""
    blend: int
    """train on random weighted sums of this many windows, which curbs overfitting; 0 for none (default: 0)"""
    init: Literal["default", "pytorch"]
    """pytorch draws the linear maps' first weights as PyTorch does (default: 'default')"""
    scaling: Literal["auto", "adjusted", "changes", "window", "standard", "minmax", "zero-one"]
    """adjusted, changes and window can follow a trend, and the others read levels on the training part's scale; auto chooses from the training part (default: 'auto')"""
    shuffle: bool
    """take the training windows in a new order each epoch (default: True)"""

class _Lm(_Shared, _Generating, _Wide, total=False):
    text_column: str | int | None
    """the column of texts, if the data is a table (default: None)"""
    limit: int | None
    """use only this many characters, from the start (default: None)"""
    chunk_length: int
    """characters that a gradient reaches back through (default: 32)"""

class _Seq2Seq(_Shared, _Shuffled, _Generating, _Wide, total=False):
    source_column: str | int | None
    """the column of sources, if not the one detected (default: None)"""
    target_column: str | int | None
    """the column of targets, if not the one detected (default: None)"""
    limit: int | None
    """use only this many rows, sampled at random (default: None)"""
    source_tokens: Literal["characters", "words"]
    """how sources are cut (default: 'characters')"""
    target_tokens: Literal["characters", "words"]
    """how targets are cut (default: 'characters')"""
    max_length: int
    """pairs with more tokens on a side are left out (default: 200)"""
    teacher_forcing: float
    """the share of true tokens fed to the decoder falls from 1 to this (default: 0.9)"""
    matching: bool
    """train with the auto-encoder matching objective (default: False)"""

class _Sequences(_Shared, _Shuffled, _Dated, _Wide, total=False):
    test_data: str | None
    """a file to test on, in place of a share of the data (default: None)"""
    per_step: bool
    """answer at every step, from that row and earlier ones; this changes some other defaults (default: False)"""
    window: int | None
    """per step: the most rows that the cell reads at once; unset, it suits the data (default: None)"""
    id_column: str | int | None
    """the column that names each row's sequence, if not the one detected; none if a row is one (default: None)"""
    label_column: str | int | None
    """the column of labels, if not the one detected (default: None)"""
    group_column: str | int | None
    """the column, such as a subject, whose sequences stay in one split; none if there is none (default: None)"""
    features: Sequence[str | int]
    """the columns that the model reads, if not all that hold numbers (default: ())"""
    labels: Literal["auto", "classes", "numbers"]
    """whether the labels are classes, or numbers to predict (default: 'auto')"""
    min_validation: int
    """hold out no validation split smaller than this; 0 if the validation fraction is given (default: 100)"""
    patch: int | None
    """steps that the cell moves on by; unset, it grows with the usual length (default: None)"""
    bidirectional: bool
    """read each sequence in both directions (default: True)"""
    jitter: float
    """noise added to the standardised inputs in training, as a deviation (default: 0.2)"""
    stretch: float
    """the most that training stretches or shrinks time by (default: 0.1)"""
    label_smoothing: float
    """share of a class's weight spread over all (default: 0.1)"""

class _Tag(_Shared, _Shuffled, total=False):
    test_data: str | None
    """a file to test on, in place of a share of the data (default: None)"""
    word_column: str | int | None
    """the column of words, by name or number, if not the one detected (default: None)"""
    tag_column: str | int | None
    """the column of tags, such as xpos or 2, if not CoNLL-U's upos or else the last (default: None)"""
    id_column: str | int | None
    """the column that names each word's sentence, if not the one detected (default: None)"""
    embedding_size: int
    """width of the words' learned vectors (default: 32)"""
    word_dropout: float
    """training hides a word or an affix that occurs n times with the odds of this to n (default: 0.5)"""
    bidirectional: bool
    """read each sentence in both directions (default: True)"""
    label_smoothing: float
    """share of a class's weight spread over all (default: 0.1)"""

@overload
def train(task: Literal["classify"], data: _Data, **settings: Unpack[_Classify]) -> Run:
    """Train a new model, test its best weights, and return the run. classify: Label a text. Its own
    defaults are learning_rate=0.003, patience=2, averaging=0.3, dropout=0.5."""

@overload
def train(task: Literal["forecast"], data: _Data, **settings: Unpack[_Forecast]) -> Run:
    """Train a new model, test its best weights, and return the run. forecast: Continue a time
    series. Its own defaults are epochs=100, batch_size=16, learning_rate=0.02, weight_decay=None,
    patience=30."""

@overload
def train(task: Literal["lm"], data: _Data, **settings: Unpack[_Lm]) -> Run:
    """Train a new model, test its best weights, and return the run. lm: Model a text, character by
    character. Its own defaults are batch_size=32, learning_rate=0.03, hidden_size=128, heads=8."""

@overload
def train(task: Literal["seq2seq"], data: _Data, **settings: Unpack[_Seq2Seq]) -> Run:
    """Train a new model, test its best weights, and return the run. seq2seq: Turn one sequence into
    another. Its own defaults are learning_rate=0.02, hidden_size=64, heads=8."""

@overload
def train(task: Literal["sequences"], data: _Data, **settings: Unpack[_Sequences]) -> Run:
    """Train a new model, test its best weights, and return the run. sequences: Give a class or a
    number to a sequence of vectors, or to each of its steps. Its own defaults are epochs=200,
    batch_size=16, learning_rate=0.015, weight_decay=0.01, heads=8, dropout=0.2."""

@overload
def train(task: Literal["tag"], data: _Data, **settings: Unpack[_Tag]) -> Run:
    """Train a new model, test its best weights, and return the run. tag: Give each word of a
    sentence a tag, such as its part of speech. Its own defaults are epochs=20, batch_size=32,
    learning_rate=0.02, weight_decay=0.4, qubits=4, heads=4, dropout=0.3, val_fraction=0.1."""

@overload
def train(task: Never, data: _Data, *, out=..., preset=..., config=..., callback=..., epochs=...,
    batch_size=..., learning_rate=..., optimizer=..., schedule=..., clip_norm=..., weight_decay=...,
    patience=..., plateau=..., averaging=..., seed=..., hidden_size=..., cell=..., circuit=...,
    qubits=..., circuit_layers=..., heads=..., memory_qubits=..., reset=..., memory=...,
    rnn_layers=..., share=..., freeze_circuits=..., entangle=..., depolarizing=...,
    amplitude_damping=..., readout_error=..., noise=..., shots=..., gradient=..., dropout=...,
    engine=..., precision=..., device=..., checkpoint_every=..., accumulate=..., nprocs=...,
    coordinator=..., processes=..., process_id=..., profile=..., tensorboard=..., val_fraction=...,
    test_fraction=..., encoding=..., separator=..., sheet=..., header=..., header_line=...,
    split_seed=..., min_batches=..., text_column=..., label_column=..., keep_na=..., missing=...,
    exact_labels=..., widen=..., limit=..., max_length=..., embeddings=..., embedding_size=...,
    word_pairs=..., weigh_words=..., word_dropout=..., tune_embeddings=..., vocab_size=...,
    min_count=..., pooling=..., attention_qubits=..., bidirectional=..., date_column=...,
    date_format=..., date_order=..., decimal=..., target=..., features=..., known=..., calendar=...,
    series_column=..., series=..., series_in_rows=..., repeated=..., window=..., patch=...,
    season=..., horizon=..., lead=..., split_by=..., split=..., loss=..., refit=..., intervals=...,
    residual=..., independent=..., blend=..., init=..., scaling=..., shuffle=..., not_given=...,
    chunk_length=..., source_column=..., target_column=..., source_tokens=..., target_tokens=...,
    teacher_forcing=..., matching=..., test_data=..., per_step=..., id_column=..., group_column=...,
    labels=..., min_validation=..., jitter=..., stretch=..., label_smoothing=..., word_column=...,
    tag_column=...) -> Run:
    """No call matches this. It lists the names for Jedi, which does not read ``Unpack``."""

@overload
def train(task: str, data: _Data, **settings: Unpack[_Shared]) -> Run:
    """Train a new model, test its best weights, and return the run."""
