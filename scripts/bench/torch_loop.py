"""A QLSTM as PyTorch users write it: a Python loop that calls PennyLane for each gate and step."""

import pennylane as qml
import torch
from torch import Tensor

from qlstm_jax.torch import QLSTM

State = tuple[Tensor, Tensor]


class LoopQLSTM:
    """Computes with the parameters of ``module``, whose circuit is ``basic``."""

    def __init__(self, module: QLSTM) -> None:
        wires = range(module.cells[0].circuits.weights.shape[-1])

        @qml.qnode(qml.device("default.qubit", wires), interface="torch", diff_method="backprop")
        def basic(inputs: Tensor, weights: Tensor) -> list:
            qml.AngleEmbedding(inputs, wires)
            qml.BasicEntanglerLayers(weights, wires)
            return [qml.expval(qml.Z(wire)) for wire in wires]

        self.module, self.qnode = module, basic

    def __call__(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        module, ways = self.module, 1 + self.module.bidirectional
        steps = list(x.unbind(1 if module.batch_first else 0))
        zeros = x.new_zeros(len(module.cells), len(steps[0]), module.hidden_size)
        hs, cs = map(list, state or (zeros, zeros))
        for layer in range(module.num_layers):
            outputs = [[] for _ in steps]
            for way, i in enumerate(range(layer * ways, (layer + 1) * ways)):
                for t in range(len(steps))[:: -1 if way else 1]:
                    hs[i], cs[i] = self.step(module.cells[i], steps[t], hs[i], cs[i])
                    outputs[t].append(hs[i])
            steps = [torch.cat(both, dim=1) for both in outputs]
        return torch.stack(steps, 1 if module.batch_first else 0), (
            torch.stack(hs),
            torch.stack(cs),
        )

    def gate(self, cell: torch.nn.Module, k: int, x: Tensor, h: Tensor) -> Tensor:
        before, after = len(cell.recurrent_kernel), len(cell.readout_kernel)
        drives = (x @ cell.input_map.kernel + cell.input_map.bias).chunk(before, dim=1)
        angles = drives[k % before] + h @ cell.recurrent_kernel[k % before].T
        measured = torch.stack(self.qnode(angles, cell.circuits.weights[k]), dim=1).to(x.dtype)
        return measured @ cell.readout_kernel[k % after] + cell.readout_bias[k % after]

    def step(self, cell: torch.nn.Module, x: Tensor, h: Tensor, c: Tensor) -> State:
        f, i, g, o = (self.gate(cell, k, x, h) for k in range(4))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c
