"""The recurrent cells, one a file."""

from qlstm_jax.nn.cells.base import LSTM_GATES, Cell
from qlstm_jax.nn.cells.chen import ChenCell
from qlstm_jax.nn.cells.lstm import LSTMCell
from qlstm_jax.nn.cells.qgru import QGRUCell
from qlstm_jax.nn.cells.qlstm import QLSTMCell
from qlstm_jax.nn.cells.qrnn import QRNNCell

__all__ = ["LSTM_GATES", "Cell", "ChenCell", "LSTMCell", "QGRUCell", "QLSTMCell", "QRNNCell"]
