"""The live panel names what it shows, and after a stop it says what the folder holds."""

import base64
import re
import signal
from types import SimpleNamespace

import pytest
from training import toy

from qlstm_jax.errors import Interrupted
from qlstm_jax.report import live
from qlstm_jax.run.fitting import fit_into
from qlstm_jax.storage import checkpoints
from qlstm_jax.training import interrupts


@pytest.fixture
def stopped(monkeypatch, tmp_path):
    """Trains until a stop. Gives its kind, the panel's last state, and the epochs on the disk."""
    shown, folder = [], toy.folder(tmp_path)
    output = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/plain"]))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: output)
    for module in (live, interrupts):
        monkeypatch.setattr(module, "notebook", lambda: True)

    def train(trainer):
        with pytest.raises(KeyboardInterrupt) as raised, live.watching(len, None, 9) as panel:
            fit_into(folder, trainer, panel)
        saved = checkpoints.restore(folder.checkpoints).progress["epoch"]
        assert len(folder.read_metrics()) == saved
        assert shown[-1].startswith(f"Interrupted, with {saved} of 9 epochs saved\nepoch {saved}/9")
        return raised.type, saved

    return train


@pytest.mark.parametrize(("seconds", "kind"), [(0.2, Interrupted), (3, KeyboardInterrupt)])
def test_an_epoch_whose_validation_is_stopped_is_not_counted(stopped, monkeypatch, seconds, kind):
    trainer, times = toy.trainer(epochs=9), iter([0, seconds])
    monkeypatch.setattr(interrupts, "time", SimpleNamespace(monotonic=lambda: next(times)))

    def stop_twice():
        if trainer.progress.epoch == 2 and not clicked:
            clicked.extend(signal.raise_signal(signal.SIGINT) for _ in "12")

    clicked, trainer.val.on_collate = [], stop_twice
    assert stopped(trainer) == (kind, 2)


@pytest.mark.parametrize(("whole", "saved"), [(False, 1), (True, 2)])
def test_a_save_that_is_cut_short_counts_if_it_is_whole(stopped, monkeypatch, whole, saved):
    def cut_short(directory, checkpoint, save=checkpoints.save):
        if checkpoint.progress["epoch"] == 1 or whole:
            save(directory, checkpoint)
        if checkpoint.progress["epoch"] == 2:
            raise KeyboardInterrupt

    def stop_again(folder, read=live._history):
        if folder:
            signal.raise_signal(signal.SIGINT)  # while the panel draws its last picture
        return read(folder)

    monkeypatch.setattr(checkpoints, "save", cut_short)
    monkeypatch.setattr(live, "_history", stop_again)
    assert stopped(toy.trainer(epochs=9)) == (KeyboardInterrupt, saved)


def test_the_panel_names_its_lines_its_scale_and_the_split_of_its_figures(monkeypatch):
    shown = []
    output = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: output)
    monkeypatch.setattr(live, "_SECONDS_BETWEEN", 0)
    panel = live._Panel(None, None, 9)

    def labels_after(epoch, loss):
        panel.step(epoch - 1, 1, 2, loss, 1.0)
        panel({"epoch": epoch, "seconds": 1.0, "train_loss": loss, "val_loss": loss, "rmse": 3.0})
        chart = base64.b64decode(re.search('base64,([^"]*)', shown[-1]["text/html"])[1]).decode()
        assert "nan" not in chart + shown[-1]["text/plain"]
        return re.findall(r">((?:training|validation|log) [^<]*)</text>", chart)

    lines = ["training loss, by epoch", "validation loss, by epoch", "training loss, by step"]
    assert labels_after(1, 2.0) == lines
    assert labels_after(2, 0.01) == [*lines, "log scale"]
    assert shown[-1]["text/plain"].endswith("on the validation split:  loss 0.01000  rmse 3.000")
    labels_after(3, float("nan"))
