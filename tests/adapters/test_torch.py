"""The PyTorch modules against plain PyTorch over PennyLane, and against ``nn.LSTM``'s manners."""

import copy
import io
import multiprocessing
import os
import pickle
import subprocess
import sys

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from bench.torch_loop import LoopQLSTM
from flax import nnx
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import qlstm_jax as qj
from qlstm_jax.torch import QGRU, QLSTM, QLSTMCell, QuantumLayer, bridge

pytestmark = pytest.mark.heavy

BASIC = qj.circuits.basic(2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def numbers(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def gradients(results, tensors):
    """Of a sum that weighs every entry differently."""
    weighed = (x.flatten() @ torch.arange(x.numel(), dtype=x.dtype).cos() for x in results)
    return torch.autograd.grad(sum(weighed), tensors)


def assert_matches_the_loop(module, x, state):
    loop = LoopQLSTM(module)
    (y, last), (wanted, wanted_last) = module(x, state), loop(x, state)
    assert_close((y, last), (wanted, wanted_last), rtol=1e-9, atol=1e-11)
    tensors = [x, *(state or ()), *module.parameters()]
    ours, theirs = gradients([y, *last], tensors), gradients([wanted, *wanted_last], tensors)
    assert all(gradient.any() for gradient in theirs)
    assert_close(ours, theirs, rtol=1e-8, atol=1e-10)


@pytest.fixture(scope="module")
def deep():
    return QLSTM(6, 3, 2, bidirectional=True, circuit=BASIC).double()


def test_two_layers_in_both_directions_match_a_loop_over_pennylane(deep):
    assert_matches_the_loop(
        copy.deepcopy(deep), numbers(5, 4, 6), (numbers(4, 4, 3), numbers(4, 4, 3))
    )


@pytest.mark.parametrize("share", ["input", "both"])
def test_so_do_shared_maps(share):
    module = QLSTM(2, 3, batch_first=True, circuit=BASIC, share=share).double()
    assert_matches_the_loop(module, numbers(4, 5, 2), None)


def test_gradcheck_passes_for_the_inputs_the_state_and_every_weight(deep):
    module = copy.deepcopy(deep)
    names = [name for name, _ in module.named_parameters()]

    def function(x, h, c, *weights):
        given = dict(zip(names, weights, strict=True))
        y, last = torch.func.functional_call(module, given, (x, (h, c)))
        return torch.cat([part.flatten() for part in (y, *last)])

    arguments = numbers(5, 4, 6), numbers(4, 4, 3), numbers(4, 4, 3), *module.parameters()
    assert torch.autograd.gradcheck(function, arguments, fast_mode=True)


@pytest.mark.slow
def test_a_packed_sequence_gives_what_each_sequence_does_alone(deep):
    x, lengths, h, c = numbers(5, 3, 6), [2, 5, 3], numbers(4, 3, 3), numbers(4, 3, 3)
    packed, last = deep(pack_padded_sequence(x, lengths, enforce_sorted=False), (h, c))
    y, found = pad_packed_sequence(packed)
    assert found.tolist() == lengths
    ours, theirs, loop = [], [], LoopQLSTM(deep)
    for i, length in enumerate(lengths):
        wanted, wanted_last = loop(x[:length, [i]], (h[:, [i]], c[:, [i]]))
        ours += y[:length, [i]], *(part[:, [i]] for part in last)
        theirs += wanted, *wanted_last
    assert_close(ours, theirs)
    tensors = [x, h, c, *deep.parameters()]
    assert_close(gradients(ours, tensors), gradients(theirs, tensors))


@pytest.fixture(scope="module")
def small():
    return QLSTM(2, 3, batch_first=True)


@torch.no_grad()
def test_many_lengths_compile_a_few_times_and_padding_changes_nothing(small):
    module, x = copy.deepcopy(small), torch.randn(32, 2)
    whole, before = module(x)[0], bridge._values._cache_size()
    for length in range(1, 32):
        y, (h, c) = module(x[:length])
        assert (y.shape, h.shape, c.shape) == ((length, 3), (1, 3), (1, 3))
        assert_close((y, h[0]), (whole[:length], whole[length - 1]))
    assert bridge._values._cache_size() - before <= 3


def test_it_trains_saves_and_copies_as_any_module_does(small):
    module, x = copy.deepcopy(small), torch.randn(8, 6, 2)
    optimizer, losses = torch.optim.Adam(module.parameters(), 0.05), []
    for _ in range(40):
        optimizer.zero_grad()
        losses.append((module(x)[0].relu_() - 0.5).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 10
    torch.save(module, file := io.BytesIO())
    fresh = QLSTM(2, 3, batch_first=True)
    fresh.load_state_dict(module.state_dict())
    for other in (fresh, torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(other(x)[0], module(x)[0])
    assert not torch.equal(small(x)[0], module(x)[0])


def test_it_takes_the_arguments_of_lstm_in_their_order():
    given = 2, 3, 2, True, False, 0.25, True, 0, "cpu", torch.float64
    ours, theirs = QLSTM(*given), torch.nn.LSTM(*given)
    for name in ("num_layers", "bias", "batch_first", "dropout", "bidirectional", "proj_size"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert {weight.dtype for weight in ours.parameters()} == {torch.float64}


def test_without_bias_it_is_the_module_whose_biases_are_zero(small):
    module, x = QLSTM(2, 3, bias=False, batch_first=True), torch.randn(8, 6, 2)
    zeros = {name: 0 * weight for name, weight in small.state_dict().items() if "bias" in name}
    assert module.state_dict().keys() == small.state_dict().keys() - zeros.keys()
    biased = copy.deepcopy(small)
    biased.load_state_dict(module.state_dict() | zeros)
    assert torch.equal(module(x)[0], biased(x)[0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_and_does_not_hang(small):
    def work():
        with pytest.raises(qj.InputError, match="spawn"):
            small(torch.ones(1, 1, 2))

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_pytorchs_seed_decides_the_first_weights():
    def first(seed):
        torch.manual_seed(seed)
        return torch.nn.utils.parameters_to_vector(QLSTM(2, 3).parameters())

    assert torch.equal(first(1), first(1))
    assert not torch.equal(first(1), first(2))


def test_dropout_acts_between_layers_in_training_only(deep):
    module, x, state = copy.deepcopy(deep), numbers(5, 4, 6), (numbers(4, 4, 3), numbers(4, 4, 3))
    whole, (h, _) = module(x, state)
    module.dropout = 0.5
    y, (dropped, _) = module(x, state)
    assert y.all()
    assert torch.equal(dropped[:2], h[:2])
    assert not torch.equal(y, whole)
    assert torch.equal(module.eval()(x, state)[0], whole)


def test_an_input_that_changes_before_the_backward_pass_is_noticed(small):
    x = torch.randn(8, 6, 2)
    y = copy.deepcopy(small)(x)[0]
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_large_tensors_cross_without_a_copy():
    tensor = torch.randn(1024, 8)
    array = jax.device_put(bridge.to_jax(tensor))
    back = bridge.to_torch(array, tensor.device)
    assert array.unsafe_buffer_pointer() == tensor.data_ptr() == back.data_ptr()


@pytest.fixture(scope="module")
def cell():
    return QLSTMCell(2, 3, dtype=torch.float64, circuit=BASIC)


def test_stepping_a_cell_matches_a_loop_over_pennylane(cell):
    xs, first = numbers(4, 1, 2), (numbers(1, 3), numbers(1, 3))
    loop, ours, theirs = LoopQLSTM(cell), [first], [first]
    for x in xs:
        ours.append(cell(x, ours[-1]))
        theirs.append(loop.step(cell.cells[0], x, *theirs[-1]))
    assert_close(ours, theirs, rtol=1e-9, atol=1e-11)
    tensors = [xs, *first, *cell.parameters()]
    found, wanted = (gradients(states[-1], tensors) for states in (ours, theirs))
    assert all(gradient.any() for gradient in wanted)
    assert_close(found, wanted, rtol=1e-8, atol=1e-10)


def test_a_step_follows_weights_that_change_in_place(cell):
    module, x, state = copy.deepcopy(cell), numbers(1, 2), (numbers(1, 3), numbers(1, 3))
    loop, optimizer = LoopQLSTM(module), torch.optim.SGD(module.parameters(), 0.5)
    angles = module.cells[0].circuits.weights
    before = module(x, state)[0]
    before.sum().backward()
    for change in (
        optimizer.step,
        lambda: angles.data.add_(1),
        lambda: setattr(angles, "data", angles.data / 2),
        lambda: module.load_state_dict(cell.state_dict()),
    ):
        change()
        after = module(x, state)[0]
        assert_close(after, loop.step(module.cells[0], x, *state)[0])
        assert not torch.allclose(after, before)
        before = after


@torch.no_grad()
def test_a_cell_is_called_and_copied_as_pytorchs_is(cell):
    x, zeros = numbers(3, 2), torch.zeros(3, 3, dtype=torch.float64)
    wanted = LoopQLSTM(cell).step(cell.cells[0], x, zeros, zeros)
    layer = QLSTM(2, 3, circuit=BASIC).double()
    layer.load_state_dict(cell.state_dict())
    assert_close(layer(x[:1])[1], [part[:1] for part in wanted])
    for other in (cell, copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        h, c = other(x[0])
        assert_close((h.detach_(), c.detach_()), [part[0] for part in wanted])
    padded = copy.deepcopy(cell)
    padded._shapes._exact += [(98, 1), (99, 1)]
    assert_close(padded(x), wanted)


def test_a_single_step_is_never_padded_in_time(small, monkeypatch):
    module, shapes = copy.deepcopy(small), []
    module._shapes._exact += [(98, 1), (99, 1)]

    def call(layer, x, *others):
        shapes.append(x.shape)
        return x, x, x

    monkeypatch.setattr(bridge, "call", call)
    module(torch.ones(1, 1, 2))
    module(torch.ones(3, 1, 2))
    assert shapes == [(1, 1, 2), (4, 1, 2)]


def gru_loop(module, x, first):
    """The GRU's equations, on [time, batch, features]."""
    gate, ways, lasts = LoopQLSTM(module).gate, 1 + module.bidirectional, []
    for layer in range(module.num_layers):
        outputs = []
        for way, i in enumerate(range(layer * ways, (layer + 1) * ways)):
            cell, h, hs = module.cells[i], first[i], []
            for step in x.flip(0) if way else x:
                update, reset = (gate(cell, k, step, h).sigmoid() for k in range(2))
                h = update * h + (1 - update) * gate(cell, 2, step, reset * h).tanh()
                hs.append(h)
            outputs.append(torch.stack(hs[::-1] if way else hs))
            lasts.append(h)
        x = torch.cat(outputs, dim=-1)
    return x, torch.stack(lasts)


@pytest.mark.parametrize(
    ("layers", "both", "time"), [(1, False, 3), pytest.param(2, True, 1, marks=pytest.mark.slow)]
)
def test_a_gru_matches_a_loop_over_pennylane(layers, both, time):
    module = QGRU(2, 3, layers, bidirectional=both, circuit=BASIC).double()
    x, h = numbers(time, 2, 2), numbers(len(module.cells), 2, 3)
    ours, theirs = module(x, h), gru_loop(module, x, h)
    assert_close(ours, theirs, rtol=1e-9, atol=1e-11)
    tensors = [x, h, *module.parameters()]
    assert_close(gradients(ours, tensors), gradients(theirs, tensors), rtol=1e-8, atol=1e-10)


@pytest.mark.slow
@torch.no_grad()
def test_a_gru_is_called_and_copied_as_pytorchs_is():
    module, x = QGRU(2, 3, circuit=BASIC).double(), numbers(4, 2, 2)
    wanted, last = gru_loop(module, x, x.new_zeros(1, 2, 3))
    fresh = QGRU(2, 3, circuit=BASIC).double()
    fresh.load_state_dict(module.state_dict())
    copies = copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    for other in (module, fresh, *copies, QGRU.from_flax(module.to_flax())):
        assert_close(other(x[:, 0]), (wanted[:, 0], last[:, 0]))
    packed, h = module(pack_padded_sequence(x, [2, 4], enforce_sorted=False))
    assert_close(pad_packed_sequence(packed)[0][:, 1], wanted[:, 1])
    assert_close(h[0], torch.stack([wanted[1, 0], wanted[3, 1]]))


@pytest.mark.slow
def test_weights_go_to_flax_and_back(deep):
    x, flax = numbers(5, 4, 6), deep.to_flax()
    with jax.enable_x64(True):
        y = nnx.jit(lambda model, x: model(x))(flax, x.detach().numpy())
    np.testing.assert_allclose(y, LoopQLSTM(deep)(x)[0].detach(), atol=1e-10)
    back = QLSTM.from_flax(flax)
    assert repr(back) == repr(deep)
    assert_close(back.state_dict(), deep.state_dict(), rtol=0, atol=0)
    shared = QLSTM.from_flax(qj.QLSTM(2, 3, BASIC, share="input", rngs=nnx.Rngs(0)))
    assert shared.batch_first
    assert shared.to_flax().cell.recurrent_kernel.shape == (1, 2, 3)


WORKER = """
import os, sys, torch

def gradients(module, x, rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/team", world_size=2, rank=rank)
    try:
        together = torch.nn.parallel.DistributedDataParallel(module)
        for _ in range(2):
            together.zero_grad()
            together(x[rank])[0].square().mean().backward()
        del together  # if it outlives the group, PyTorch may deadlock in freeing them
        return [weight.grad for weight in module.parameters()]
    finally:
        torch.distributed.destroy_process_group()

if __name__ == "__main__":
    given = torch.load(f"{sys.argv[1]}/given", weights_only=False)
    print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], flush=True)
    gradients(*given, 1, sys.argv[1])
"""


@pytest.mark.slow
def test_distributed_data_parallel_gives_the_whole_batchs_gradient(small, tmp_path, monkeypatch):
    module, x = copy.deepcopy(small), torch.randn(2, 8, 6, 2)
    loss = sum(module(half)[0].square().mean() for half in x) / 2
    wanted = list(torch.autograd.grad(loss, list(module.parameters())))
    torch.save((module, x), tmp_path / "given")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    exec(WORKER, here := {"__name__": "here"})
    command = [sys.executable, "-c", WORKER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as other:
        try:
            assert other.stdout.readline() == "false\n", "JAX would take the card's memory"
            assert_close(here["gradients"](module, x, 0, tmp_path), wanted)
            assert other.wait(300) == 0
        finally:
            other.kill()


@pytest.mark.parametrize(
    ("cards", "current", "rank", "opened"),
    [(4, 0, None, None), (4, 2, None, "2"), (4, 0, "3", "3"), (4, 1, "3", "1"), (1, 0, "3", None)],
)
def test_a_training_process_opens_only_its_own_card(cards, current, rank, opened, monkeypatch):
    told = {}
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
    monkeypatch.setattr(os, "environ", {"LOCAL_RANK": rank} if rank else {})
    monkeypatch.setattr(bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(bridge.jax.config, "update", told.__setitem__)
    bridge.start_jax()
    assert told.get("jax_cuda_visible_devices") == opened


def test_a_card_is_refused_where_two_cudas_have_overwritten_each_other(tmp_path, monkeypatch):
    for version in (12, 13):
        (folder := tmp_path / f"nvidia_nccl_cu{version}-1.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: nvidia-nccl-cu{version}\nVersion: 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(qj.InputError, match=r"nvidia-nccl-cu12 and .*\[torch,cuda13\]"):
        bridge._device(torch.device("cuda:7"))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m(torch.ones(4, 5, 3)), r"shape \[4, 5, 3\]; give \[batch, time, 2\]"),
        (lambda m: m(torch.ones(4, 5, 2).double()), "float64 on cpu, but the weights are"),
        (lambda m: m(np.ones((4, 5, 2))), "input is a ndarray"),
        (lambda m: m(torch.ones(4, 5, 2), torch.ones(1, 4, 3)), r"the pair \(h, c\)"),
        (lambda m: m(torch.ones(4, 5, 2), [torch.ones(4, 3)] * 2), r"needs \[1, 4, 3\]"),
        (lambda m: QGRU(2, 3)(torch.ones(5, 2), (torch.ones(1, 3),) * 2), "hx is a tuple"),
        (lambda m: QLSTMCell(2, 3)(torch.ones(4, 5, 2)), r"give \[batch, 2\], or \[2\]"),
        (lambda m: QLSTMCell(2, 3)(torch.ones(2), [torch.ones(1, 3)] * 2), r"needs \[3\]"),
        (lambda m: QGRU.from_flax(m.to_flax()), r"this QLSTM; give a qj\.QGRU"),
        (lambda m: m.half()(torch.ones(4, 5, 2).half()), r"\.float\(\) or \.double\(\)"),
        (lambda m: m.to("meta")(torch.ones(4, 5, 2, device="meta")), "tensors on meta"),
        (lambda m: m(torch.ones(8, 6, 2))[0].sum().backward(create_graph=True), "first deriv"),
        (lambda m: torch.jit.trace(m, torch.ones(8, 6, 2)), "cannot record"),
        (lambda m: torch.jit.trace(QuantumLayer(BASIC), torch.ones(8, 2)), "cannot record"),
        (lambda m: torch.export.export(m, (torch.ones(8, 6, 2),)), "cannot record"),
        (lambda m: QLSTM(2, 3, proj_size=2), "no projection"),
        (lambda m: QLSTM(2, 3, 2, True, 0.5), "give dropout by name"),
        (lambda m: QLSTM(2, 0), "hidden_size=0"),
        (lambda m: QLSTM(2, 3, dropout=2), "dropout is 2"),
        (lambda m: QLSTM(2, 3, share="all"), "share cannot be 'all'"),
        (lambda m: QLSTM(2, 3, circuit="chain"), r"pass a qj\.Circuit"),
        (lambda m: QLSTM.from_flax(nnx.Dropout(0.1)), "cannot copy this Dropout"),
        (
            lambda m: QLSTM.from_flax(nnx.Bidirectional(*[m.to_flax()] * 2, merge_fn=np.add)),
            "its own merge_fn",
        ),
        (lambda m: QuantumLayer(two_weights), "a QNode and a dict"),
        (lambda m: QuantumLayer(BASIC)(torch.ones(3)), "takes 2 features"),
    ],
)
@pytest.mark.filterwarnings("ignore:Using backward", "ignore:.*torch.jit.trace")
def test_misuse_gets_its_cause(small, misuse, message):
    with pytest.raises(qj.InputError, match=message):
        misuse(copy.deepcopy(small))


@qml.qnode(qml.device("default.qubit", wires=["a", "b", "c"]))
def two_weights(inputs, layers, tilt):
    qml.AngleEmbedding(inputs, wires=["a", "b"])
    qml.BasicEntanglerLayers(layers, wires=["a", "b", "c"])
    qml.RY(tilt, wires="c")
    return qml.expval(qml.Z("a")), qml.expval(qml.X("c"))


@qml.qnode(qml.device("default.qubit"))
def one_value(inputs, turn):
    qml.AmplitudeEmbedding(inputs, wires=0, normalize=True)
    qml.RY(turn, wires=0)
    return qml.expval(qml.Z(0))


@qml.qnode(qml.device("default.qubit", wires=1))
def a_list(inputs, weights):
    qml.RX(inputs[..., 0] * weights[0] + inputs[..., 1] * weights[1], wires=0)
    return [qml.expval(qml.Z(0)), qml.expval(qml.Y(0))]


@pytest.mark.parametrize(
    ("qnode", "shapes"),
    [
        (two_weights, {"layers": (2, 3), "tilt": 1}),
        (one_value, {"turn": 1}),
        (a_list, {"weights": 2}),
    ],
)
def test_the_quantum_layer_stands_in_for_torch_layer(qnode, shapes):
    theirs, ours = qml.qnn.TorchLayer(qnode, shapes).double(), QuantumLayer(qnode, shapes).double()
    ours.load_state_dict(theirs.state_dict())
    ours._shapes._exact += [(98,), (99,)]  # so that these are padded
    for x in numbers(2), numbers(3, 4, 2):
        y, wanted = ours(x), theirs(x)
        assert_close(y, wanted)
        found = gradients([y], [x, *ours.parameters()])
        assert_close(found, gradients([wanted], [x, *theirs.parameters()]))
    back = QuantumLayer.from_flax(ours.to_flax())
    assert_close(back.state_dict(), ours.state_dict(), rtol=0, atol=0)


def test_a_quantum_layer_compiles_before_its_first_call():
    layer, x = QuantumLayer(a_list, {"weights": 2}), torch.randn(3, 2)
    assert_close(torch.compile(layer, backend="eager")(x), layer(x))


def test_a_quantum_layer_takes_amplitudes_of_norm_1_and_no_others():
    @qml.qnode(qml.device("default.qubit"))
    def node(inputs, turn):
        qml.AmplitudeEmbedding(inputs, wires=0)
        qml.RY(turn, wires=0)
        return [qml.expval(qml.Z(0))]

    layer, x = QuantumLayer(node, {"turn": 1}), torch.tensor([[0.6, 0.8], [1, 0]])
    assert_close(layer(x)[:, 0], (2 * x[:, 0].acos() + layer.turn).cos())
    with pytest.raises(qj.InputError, match="norm 1, but the inputs of sample 1"):
        layer(x + torch.tensor([[0], [1]]))


def test_the_quantum_layer_starts_as_it_is_told():
    starts = {"layers": torch.nn.init.zeros_, "tilt": torch.tensor(2.0)}
    weights = QuantumLayer(two_weights, {"layers": (2, 3), "tilt": 1}, starts).qnode_weights
    assert (weights["layers"].count_nonzero(), weights["tilt"]) == (0, 2)


@pytest.mark.heavy
@pytest.mark.parametrize("recurrent", [False, True])
def test_shots_are_new_at_each_call_and_follow_pytorchs_seed(recurrent):
    circuit, x = qj.circuits.chain(2), torch.ones(3, 4, 2)
    module = QLSTM(2, 3, shots=50) if recurrent else QuantumLayer(circuit, shots=50)

    def call():
        return module(x)[0]

    torch.manual_seed(0)
    first, second = call(), call()
    torch.manual_seed(0)
    assert torch.equal(first, call())
    assert not torch.equal(first, second)
    first.sum().backward()
    assert all(weight.grad.any() for weight in module.parameters())
    assert "shots=50" in repr(type(module).from_flax(module.to_flax()))
