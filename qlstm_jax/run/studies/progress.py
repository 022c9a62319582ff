"""One progress bar for a whole study, and the record of which members failed."""

import threading

from tqdm import tqdm

from qlstm_jax.console import notebook, say, stream
from qlstm_jax.training.watching import Epoch, Watcher


class StudyProgress(Watcher):
    """It counts finished runs, and the epochs of those that train in this process."""

    def __init__(self, runs: int, finished: int) -> None:
        self.failed: dict[str, str] = {}
        self.stop = threading.Event()
        self._lock, self._epochs, self._ended, self._runs = threading.Lock(), 0, finished, runs
        hide = False if notebook() else None  # None hides it wherever there is no terminal
        self._bar = tqdm(
            total=runs, initial=finished, unit="run", miniters=0, disable=hide, file=stream()
        )

    def __call__(self, record: Epoch) -> None:
        with self._lock:
            self._epochs += 1
            self._bar.set_postfix_str(f"{self._epochs:,} epochs", refresh=False)
            self._bar.update(0)

    def interrupts(self) -> bool:
        return self.stop.is_set()

    def ended(self, name: str, failure: str | None) -> None:
        """A member has finished, or has failed for this reason."""
        with self._lock:
            self._ended += 1
            self._bar.update()
        if failure is not None:
            self.failed[name] = failure
            say(f"Warning: {name} is left out: {failure}")
        elif self._bar.disable:
            say(f"run {self._ended}/{self._runs}  {name}")

    def close(self) -> None:
        """Leave the bar as it stands."""
        self._bar.close()
