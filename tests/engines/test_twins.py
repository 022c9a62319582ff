"""What the kernels leave to their twins: other derivatives, other platforms, and exporting."""

import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from reference import QUICKLY

import qlstm_jax as qj
from qlstm_jax.engines import qnode
from qlstm_jax.engines.twins import twinned

X = np.random.default_rng(0).normal(size=(2, 3, 2)).astype(np.float32)


def plain(x, times, w):
    return {"y": jnp.sin(w * x) * times, "nothing": None}


@jax.custom_vjp
def reverse_only(x, times, w):
    return plain(x, times, w)


reverse_only.defvjp(
    lambda x, times, w: (plain(x, times, w), (x, w, jnp.cos(w * x) * times)),
    lambda kept, d: (d["y"] * kept[2] * kept[1], None, jnp.sum(d["y"] * kept[2] * kept[0])),
)


def stepped(f):
    return lambda x, w: jax.lax.scan(lambda c, _: (f(x, c), None), w, length=2)[0]


TRANSFORMATIONS = {
    "value": lambda f: f,
    "grad": lambda f: jax.grad(f, (0, 1)),
    "jacfwd": lambda f: jax.jacfwd(f, (0, 1)),
    "hessian": lambda f: jax.hessian(f, (0, 1)),
    "reverse twice": lambda f: jax.jacrev(jax.jacrev(f, 1), 0),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(f, 1), 0),
    "reverse of forward": lambda f: jax.jacrev(jax.jacfwd(f, 0), 1),
    "third": lambda f: jax.grad(jax.grad(jax.grad(f, 1), 1), 1),
    "vmap of grad": lambda f: jax.vmap(jax.grad(f, 1), (0, None)),
    "grad of vmap": lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w).sum(), 1),
    "checkpoint": lambda f: jax.hessian(jax.checkpoint(f), 1),
    "scan": lambda f: jax.hessian(stepped(jax.checkpoint(f)), (0, 1)),
    "linearize": lambda f: lambda x, w: jax.linearize(f, x, w)[1](x, w),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", TRANSFORMATIONS)
@pytest.mark.versions
@pytest.mark.one_in(3)
def test_every_transformation_gives_what_it_gives_the_twin(name, compiled):
    def run(function):
        transformed = TRANSFORMATIONS[name](lambda x, w: (function(x, 2, w)["y"] ** 2).mean())
        transformed = jax.jit(transformed, compiler_options=QUICKLY) if compiled else transformed
        return jax.tree.leaves(transformed(X[0, 0], 0.7))

    actual = run(lambda *arguments: twinned("cpu", reverse_only, plain, *arguments))
    for got, wanted in zip(actual, run(plain), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_kernel_for_another_platform_is_not_run():
    def total(x):
        return twinned("cuda", jnp.sin, jnp.cos, x).sum()

    for gradient in jax.grad(total), jax.jit(jax.grad(total)):
        np.testing.assert_allclose(gradient(X), -np.sin(X), atol=1e-6)


def layers():
    rngs, strong = nnx.Rngs(0), qj.circuits.strong(2, 2)
    return {
        "layer": qj.QuantumLayer(strong, rngs=rngs),
        "qgru": qj.QGRU(2, 3, strong, "cpu_kernel", rngs=rngs),
        "chen": qj.ChenQLSTM(2, 1, qj.circuits.chen(3), rngs=rngs),
    }


@pytest.mark.parametrize("name", ["layer", "qgru", "chen"])
@pytest.mark.one_in(3)
def test_a_gradient_never_traces_the_simulator(name, monkeypatch):
    layer = layers()[name]
    jax.clear_caches()
    monkeypatch.setattr(qnode, "results", None)
    text = jax.jit(jax.grad(lambda x: layer(x).sum())).lower(X).as_text()
    assert "@qlstm_kernel" in text and "stablehlo.while" not in text


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["layer", "qgru", "chen"])
@pytest.mark.one_in(3)
def test_an_exported_gradient_needs_no_kernel_and_agrees_with_it(name):
    layer = layers()[name]
    gradient = jax.jit(jax.grad(lambda x: layer(x).sum()))
    exported = jax.export.export(gradient, platforms=["cpu", "cuda"])(X)
    assert "@qlstm_" not in exported.mlir_module()
    call = jax.jit(exported.call, compiler_options=QUICKLY)
    np.testing.assert_allclose(call(X), gradient(X), atol=1e-5)


@pytest.mark.heavy
@pytest.mark.slow
def test_under_shard_map_with_its_checks_on():
    program = """
        import jax, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        from flax import nnx
        import qlstm_jax as qj

        graph, state = nnx.split(qj.QGRU(2, 3, qj.circuits.chain(2), rngs=nnx.Rngs(0)))
        x = np.linspace(0, 1, 16, dtype=np.float32).reshape(4, 2, 2)
        mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
        whole = lambda state, x: nnx.merge(graph, state)(x)
        specs = {"in_specs": (jax.P(), jax.P("batch")), "out_specs": jax.P("batch")}
        gradients = [
            jax.jit(jax.grad(lambda state: (f(state, x) ** 2).sum()))(state)
            for f in (jax.shard_map(whole, mesh=mesh, **specs), whole)
        ]
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *gradients)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
