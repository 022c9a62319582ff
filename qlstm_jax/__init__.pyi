# The public names. lazy_loader reads this file too, and takes only relative imports.
# ruff: noqa: I001

from . import circuits as circuits
from .circuits import Circuit as Circuit, Noise as Noise
from .errors import InputError as InputError, TrainingError as TrainingError
from .run.keywords import train as train
from .nn.cells import ChenCell as ChenCell, QGRUCell as QGRUCell, QLSTMCell as QLSTMCell
from .nn.cells import QRNNCell as QRNNCell
from .nn.quantum import QuantumLayer as QuantumLayer
from .nn.recurrent import QGRU as QGRU, QLSTM as QLSTM, RNN as RNN, ChenQLSTM as ChenQLSTM
from .nn.recurrent import choose_engine as choose_engine
from .run import Run as Run, compare as compare, diagnose as diagnose, load as load, study as study
from .run import robustness as robustness
