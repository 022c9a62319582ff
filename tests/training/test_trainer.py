"""The step, the optimisers and the schedule, against answers worked out apart."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from training import toy
from training.toy import fit

from qlstm_jax.settings import Settings
from qlstm_jax.storage import checkpoints
from qlstm_jax.training import optimizers
from qlstm_jax.training.weights import to_host


def plain():
    return toy.Regression(dropout=0, carried=False)


def pick(points, ids):
    return points.x[ids], points.y[ids], 1.0 + ids % 2


def mean_loss(params, x, y, weights):
    guess = x @ params["kernel"] * 1.5 @ jnp.sin(params["angles"])
    return jnp.average((guess - y) ** 2, weights=weights)


@pytest.mark.versions
def test_an_epoch_equals_a_plain_optax_loop():
    trainer = toy.trainer(plain(), epochs=2, weight_decay=0.1, clip_norm=0.5)
    params = to_host(trainer.state.params)
    schedule = optax.cosine_decay_schedule(0.05, 12)
    adamw = optax.adamw(schedule, weight_decay=0.1, mask={n: n == "kernel" for n in params})
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), adamw)
    state, losses = optimizer.init(params), []
    differentiate, update = jax.jit(jax.value_and_grad(mean_loss)), jax.jit(optimizer.update)
    for ids in trainer.batches:
        loss, gradients = differentiate(params, *pick(trainer.examples, ids))
        updates, state = update(gradients, state, params)
        params = optax.apply_updates(params, updates)
        losses.append((loss, np.sum(1 + ids % 2)))

    assert trainer.train()
    record = trainer.end_epoch()
    for name, expected in params.items():
        np.testing.assert_allclose(trainer.state.params[name], expected, atol=1e-5)
    values, weights = zip(*losses, strict=True)
    assert record["train_loss"] == pytest.approx(np.average(values, weights=weights), rel=1e-5)
    expected = jax.jit(mean_loss)(params, *pick(trainer.val, np.arange(11)))
    assert record["val_loss"] == pytest.approx(float(expected), rel=1e-4)
    assert trainer.fixed["scale"] == 1.5


def test_the_running_mean_is_validated_kept_and_restored():
    trainer, steps = toy.trainer(plain(), averaging=0.5), []
    while not trainer.train(steps=1):
        steps.append(np.array(trainer.state.params["kernel"]))
        trainer.restore(trainer.snapshot())
    steps.append(np.array(trainer.state.params["kernel"]))
    mean = np.mean(steps[:3], axis=0)  # half of an epoch of six steps
    for weights in steps[3:]:
        mean += (weights - mean) / 3
    record = trainer.end_epoch()
    np.testing.assert_allclose(trainer.best["kernel"], mean, atol=1e-6)
    expected = mean_loss(trainer.best, *pick(trainer.val, np.arange(11)))
    assert record["val_loss"] == pytest.approx(float(expected), rel=1e-4)


def test_an_optimisers_fingerprint_is_the_same_for_any_size_of_model():
    small, large = (optimizers.fingerprint(optax.adam(0.01), {"w": np.ones(n)}) for n in (3, 300))
    assert small == pytest.approx(large, rel=1e-4)


def test_rmsprop_keeps_eps_outside_the_root():
    optimizer = optimizers.build(Settings(optimizer="rmsprop", clip_norm=0))
    params = {"kernel": np.ones(2, np.float32)}
    gradient = np.array([1e-6, -2.0], np.float32)
    updates, _ = optimizer.update({"kernel": gradient}, optimizer.init(params), params)
    expected = -gradient / (np.sqrt(0.01 * gradient**2) + 1e-8)
    np.testing.assert_allclose(updates["kernel"], expected, rtol=1e-5)


def test_accumulating_changes_no_result_even_with_dropout_and_carried_state():
    whole, divided = toy.trainer(), toy.trainer(accumulate=3)
    records = []
    for trainer in (whole, divided):
        trainer.train()
        records.append(trainer.end_epoch() | {"seconds": 0})
    assert divided.examples.collated[0].shape == (3, 3)
    assert records[1] == pytest.approx(records[0], rel=1e-4)
    for name, expected in whole.state.params.items():
        np.testing.assert_allclose(divided.state.params[name], expected, atol=1e-5)


@pytest.mark.versions
def test_each_program_is_traced_and_compiled_once(tmp_path):
    trainer = toy.trainer()
    trainer.step.trace(*trainer.arguments())
    fit(trainer, toy.folder(tmp_path))
    trainer.evaluate(trainer.state.params, trainer.fixed, trainer.test)
    assert trainer.objective.traces == 2
    assert (len(trainer.step), len(trainer.evaluate.program)) == (1, 1)


def test_compiling_is_not_counted_as_training(monkeypatch):
    class SlowToTrace(toy.Regression):
        def forward(self, *args):
            clock[0] += 100
            return super().forward(*args)

    def collate():
        clock[0] += 1

    clock, trainer = [0], toy.trainer(SlowToTrace(dropout=0))
    trainer.examples.on_collate = collate
    for module in ("training.trainer", "nn.programs"):
        fake = SimpleNamespace(perf_counter=lambda: clock[0])
        monkeypatch.setattr(f"qlstm_jax.{module}.time", fake)
    trainer.train()
    assert (trainer.progress.tally.seconds, trainer.compile_seconds) == (6, 100)


@pytest.mark.versions
def test_the_program_holds_no_plan_seed_or_fixed_array_and_donates_its_state():
    def text(trainer):
        return trainer.step.jitted.lower(*trainer.arguments()).as_text()

    first, second = toy.trainer(), toy.trainer(epochs=9, learning_rate=0.3, seed=5)
    second.fixed = {"scale": second.fixed["scale"] * 2}
    assert text(first) == text(second)
    before = first.state.params["kernel"]
    first.train()
    assert before.is_deleted()
    assert not first.model.kernel[...].is_deleted()


def test_the_order_follows_the_seed_and_the_epoch_and_covers_every_example():
    orders = []
    for seed, epoch in [(0, 0), (0, 0), (0, 1), (1, 0)]:
        trainer = toy.trainer(seed=seed)
        trainer.progress.epoch = epoch
        orders.append(tuple(np.concatenate(trainer.batches)))
        assert sorted(orders[-1]) == list(range(43))
    assert orders[0] == orders[1]
    assert len(set(orders)) == 3


def test_a_batch_is_no_larger_than_its_split():
    assert toy.trainer(batch_size=1024).arguments()[2].ids.shape == (1, 43)


def test_early_stopping_keeps_the_best_epoch_and_holds_across_a_resume(tmp_path):
    def make():  # what helps on the training split harms on this validation split
        return toy.trainer(plain(), toy.Points(11, 1, slope=-1.0), epochs=30, patience=2)

    def stop(record):
        after.append(to_host(trainer.state.params))
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    trainer, folder, after = make(), toy.folder(tmp_path), []
    with pytest.raises(KeyboardInterrupt):
        fit(trainer, folder, stop)
    trainer = make()
    toy.resume(trainer, folder)
    assert trainer.stopped_early
    assert (trainer.progress.best_epoch, trainer.progress.epoch) == (1, 3)
    best = checkpoints.restore(folder.checkpoints).best
    np.testing.assert_array_equal(best["kernel"], after[0]["kernel"])


def test_without_validation_the_last_weights_are_the_best(tmp_path):
    trainer, folder = toy.trainer(plain(), val=False, patience=1), toy.folder(tmp_path)
    fit(trainer, folder)
    assert [line["val_loss"] for line in folder.read_metrics()] == [None] * 4
    np.testing.assert_array_equal(trainer.best["kernel"], trainer.state.params["kernel"])


@pytest.mark.versions
def test_an_optimiser_with_a_key_and_half_precision_in_its_state_is_saved_whole(tmp_path):
    optimizer = optax.chain(
        optax.add_noise(0.01, 0.55, key=jax.random.key(1)),
        optax.adam(0.05, mu_dtype=jnp.bfloat16),
    )
    trainer = toy.trainer(plain(), optimizer=optimizer, epochs=1)
    fit(trainer, toy.folder(tmp_path))
    expected = toy.outcome(trainer, toy.folder(tmp_path))
    again = toy.trainer(plain(), optimizer=optimizer, epochs=1)
    toy.resume(again, toy.folder(tmp_path))
    assert toy.outcome(again, toy.folder(tmp_path)) == expected
