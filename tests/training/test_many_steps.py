"""Whole epochs in one compiled call, against the trainer that takes one step a call."""

import threading
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest
from run.outcomes import stop_after
from training import toy

from qlstm_jax.errors import Interrupted, TrainingError
from qlstm_jax.run.fitting import fit_into
from qlstm_jax.settings import Settings
from qlstm_jax.storage import checkpoints
from qlstm_jax.training import loop, many_steps, stopping
from qlstm_jax.training.lockstep import Lockstep
from qlstm_jax.training.watching import Watcher


def figures(trainer):
    return [record | {"seconds": 0} for record in trainer.progress.history]


def finished(trainer, path, callback=None):
    fit_into(folder := toy.folder(path), trainer, callback)
    return toy.outcome(trainer, folder)


def calls(trainer):
    """The epochs, the steps and the validation batches of each call that the trainer makes."""

    def counted(plan):
        counts.append((plan.epochs, plan.steps, plan.val_batches))
        return call(plan)

    counts, call = [], trainer._call
    trainer._call = counted
    return counts


@pytest.fixture(autouse=True)
def _a_busy_machine_changes_nothing(monkeypatch):
    monkeypatch.setattr(many_steps, "CALL_SECONDS", 1e6)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 1e3)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 30, "weight_decay": 0.1, "clip_norm": 0.5},
        {"epochs": 8, "averaging": 0.5, "accumulate": 3},
        {"epochs": 8, "val": False, "patience": 1},
    ],
)
def test_it_trains_validates_and_keeps_what_single_steps_do(tmp_path, settings):
    one, many = toy.trainer(toy.Regression(carried=False), **settings), toy.on_device(**settings)
    finished(one, tmp_path / "one")
    finished(many, tmp_path / "many")
    for ours, theirs in zip(figures(many), figures(one), strict=True):
        assert ours.keys() == theirs.keys()
        values = (np.array(list(record.values()), float) for record in (ours, theirs))
        np.testing.assert_allclose(*values, rtol=1e-4, atol=1e-6)
    assert many.progress.best_epoch == one.progress.best_epoch
    for name, expected in one.best.items():
        np.testing.assert_allclose(many.best[name], expected, atol=1e-5)
    assert (many.usage.examples, many.usage.tokens) == (one.usage.examples, one.usage.tokens)


def test_how_training_is_cut_into_calls_and_resumed_changes_no_bit(tmp_path, monkeypatch):
    whole = toy.on_device(epochs=70)
    counts, expected = calls(whole), finished(whole, tmp_path / "whole")
    assert counts == [(1, 1, 0), (1, 5, 0), (1, 0, 1), (64, 6, 1), (5, 6, 1)]
    assert (len(whole.examples.collated), whole.val.collated) == (1, [])  # one row, for its size
    assert finished(toy.on_device(epochs=70, checkpoint_every=200), tmp_path / "200") == expected

    class Impatient(Watcher):
        def interrupts(self):
            return trainer.progress.step > 20

    monkeypatch.setattr(many_steps, "CALL_SECONDS", 0)  # one step a call
    trainer, folder = toy.on_device(epochs=70), toy.folder(tmp_path / "cut")
    with pytest.raises(Interrupted):
        fit_into(folder, trainer, Impatient())
    assert folder.newest() == "epoch-0003-batch-000003"
    trainer = toy.on_device(epochs=70)
    trainer.restore(checkpoints.restore(folder.checkpoints))
    assert not trainer.train(steps=2)
    assert finished(trainer, folder.path) == expected


def test_epochs_that_were_trained_ahead_are_dropped_when_training_goes_another_way(tmp_path):
    expected, trainer = (
        finished(toy.on_device(epochs=9), tmp_path / "whole"),
        toy.on_device(epochs=9),
    )
    first = trainer.snapshot()
    for _ in range(3):
        trainer.train()
        trainer.end_epoch()
    assert trainer.next_epoch_is_sound
    trainer.train(steps=2)
    assert trainer.progress.step == 20
    assert finished(trainer, tmp_path / "shorter")[0] == expected[0]

    trainer.restore(first)
    trainer.train()
    trainer.restore(first)
    assert finished(trainer, tmp_path / "restored") == expected


def test_a_long_epoch_and_its_validation_take_several_calls_and_stop_between_them(
    tmp_path, monkeypatch
):
    def make():
        return toy.on_device(toy.PointsOnDevice(70, 1), epochs=2)

    class Impatient(Watcher):
        def interrupts(self):
            return len(counts) == 4

    whole = make()
    finished(whole, tmp_path / "whole")
    monkeypatch.setattr(many_steps, "_MOST_EXAMPLES", 32)
    monkeypatch.setattr(many_steps, "_MOST_LOGGED_BYTES", 1000)
    counts, folder = calls(trainer := make()), toy.folder(tmp_path / "cut")
    with pytest.raises(Interrupted):
        fit_into(folder, trainer, Impatient())
    assert counts == [(1, 1, 0), (1, 4, 0), (1, 1, 0), (1, 0, 2)]  # of three validation batches
    assert folder.newest() == "epoch-0000-batch-000006"
    toy.resume(trainer := make(), folder)
    for ours, theirs in zip(figures(trainer), figures(whole), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)


def test_data_that_would_crowd_the_device_stays_on_the_host(monkeypatch):
    needed = (43 + 11) * 16
    monkeypatch.setattr(many_steps, "device_memory", lambda: 4 * needed)
    assert isinstance(toy.on_device(), many_steps.ManySteps)
    monkeypatch.setattr(many_steps, "device_memory", lambda: 4 * needed - 1)
    assert not isinstance(toy.on_device(), many_steps.ManySteps)


def test_the_epochs_of_one_call_share_its_time(monkeypatch):
    class Slow:
        seconds = 0

        def __call__(self, *arguments):
            clock[0] += 90
            return program(*arguments)

    clock, trainer = [0], toy.on_device(epochs=10)
    program, trainer.program = trainer.program, Slow()
    fake = SimpleNamespace(perf_counter=lambda: clock[0])
    monkeypatch.setattr("qlstm_jax.training.trainer.time", fake)
    while not trainer.finished:
        trainer.train()
        trainer.end_epoch()
    seconds = [record["seconds"] for record in trainer.progress.history]
    assert seconds == pytest.approx([180] + [10] * 9)


@pytest.mark.versions
def test_an_optimiser_with_a_random_key_in_its_state_resumes_exactly(tmp_path):
    noisy = optax.chain(optax.add_noise(0.01, 0.55, key=jax.random.key(1)), optax.adam(0.05))
    expected = finished(trainer := toy.on_device(optimizer=noisy), tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        finished(toy.on_device(optimizer=noisy), tmp_path / "cut", stop_after(2))
    trainer.restore(checkpoints.restore(tmp_path / "cut" / "checkpoints"))
    assert finished(trainer, tmp_path / "cut") == expected


@pytest.mark.parametrize("make", [toy.on_device, toy.trainer])
def test_saves_follow_the_clock_and_a_callback_sees_each_epoch_saved(tmp_path, monkeypatch, make):
    class Ticking(Watcher):
        def __call__(self, record):
            clock[0] += 100

    def save(checkpoint):
        saved.append(checkpoint.progress["epoch"])

    clock, saved = [0], []
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    loop.fit(make(epochs=25), save, Ticking(), loop.Interrupt())
    assert saved == [11, 21, 25]

    folder, seen = toy.folder(tmp_path), []
    fit_into(folder, make(), lambda record: seen.append((record["epoch"], folder.newest())))
    assert seen == [(n, f"epoch-{n:04d}-batch-000000") for n in (1, 2, 3, 4)]


def test_patience_stops_inside_a_call_and_holds_across_a_resume(tmp_path):
    def make():
        return toy.on_device(toy.PointsOnDevice(11, 1, slope=0.5), epochs=60, patience=9)

    trainer = make()
    counts, expected = calls(trainer), finished(trainer, tmp_path / "whole")
    best = 1 + np.argmin([record["val_loss"] for record in trainer.progress.history])
    assert trainer.progress.epoch == best + 9 == trainer.progress.best_epoch + 9
    assert trainer.progress.epoch < 1 + sum(epochs for epochs, *_ in counts[3:]) < best + 18
    with pytest.raises(KeyboardInterrupt):
        finished(make(), tmp_path / "cut", stop_after(5))
    (trainer := make()).restore(checkpoints.restore(tmp_path / "cut" / "checkpoints"))
    assert finished(trainer, tmp_path / "cut") == expected


def test_a_plateau_stops_at_the_first_epoch_that_meets_the_published_rule(tmp_path):
    settings = {"epochs": 150, "schedule": "constant", "learning_rate": 0.01}
    finished(free := toy.on_device(**settings), tmp_path / "free")
    losses = [record["val_loss"] for record in free.progress.history]
    first = next(
        n
        for n in range(20, 150)
        if abs(np.mean(losses[n - 20 : n - 10]) - np.mean(losses[n - 10 : n]))
        < np.std(losses[n - 10 : n]) / 2
    )
    finished(trainer := toy.on_device(plateau=10, **settings), tmp_path / "level")
    assert 20 < first == trainer.progress.epoch
    assert trainer.stopped_early[1] == "plateau"
    unvalidated = [{"val_loss": None}] * 30
    assert stopping.reason(Settings(epochs=99, plateau=10), unvalidated, 30) is None


@pytest.mark.parametrize("make", [toy.on_device, toy.trainer])
def test_the_epochs_before_a_loss_runs_away_are_saved(tmp_path, make):
    class Exploding(toy.Regression):
        def forward(self, model, part, carry, training):
            result = super().forward(model, part, carry, training)
            late = False if training is None else training.progress > 0.52
            return result._replace(loss=result.loss / (1 - late))

    trainer = make(objective=Exploding(dropout=0.1, carried=False), epochs=20)
    with pytest.raises(TrainingError, match=r"the loss is \w+ at step 64;"):
        fit_into(folder := toy.folder(tmp_path), trainer)
    assert (folder.newest(), len(folder.read_metrics())) == ("epoch-0010-batch-000000", 10)


def test_models_in_lockstep_train_as_they_do_alone_and_stop_by_their_own_rules(tmp_path):
    def train(place):
        try:
            finished(together[place], tmp_path / f"together-{place}")
        finally:
            lockstep.leave(place)

    plans = [{"epochs": 5}, {"epochs": 12, "seed": 1}, {"epochs": 9, "learning_rate": 0.01}]
    together, lockstep = [toy.on_device(**plan) for plan in plans], Lockstep(4)
    for place, trainer in enumerate(together):
        trainer.join(lockstep, place)
    threads = [threading.Thread(target=train, args=[place]) for place in range(3)]
    for act in ("start", "join"):
        for thread in threads:
            getattr(thread, act)()
    for place, plan in enumerate(plans):
        finished(alone := toy.on_device(**plan), tmp_path / f"alone-{place}")
        assert len(together[place].program) == 0
        for ours, theirs in zip(figures(together[place]), figures(alone), strict=True):
            assert ours == pytest.approx(theirs, rel=1e-4)
