"""When to stop before the planned epochs are done.

``patience`` counts epochs with no better validation loss. ``plateau`` N stops once the mean
validation loss of the last N epochs differs from that of the N before by less than half the last
N's standard deviation. With no validation split, the last weights count as the best.
"""

import numpy as np

from qlstm_jax.settings import Settings
from qlstm_jax.training.watching import Epoch


def _is_level(history: list[Epoch], plateau: int) -> bool:
    """The rule of Fellner et al. (arXiv 2504.12416)."""
    if not plateau or len(history) < 2 * plateau or history[-1]["val_loss"] is None:
        return False
    losses = np.array([record["val_loss"] for record in history[-2 * plateau :]], float)
    before, later = losses[:plateau], losses[plateau:]
    return abs(before.mean() - later.mean()) < later.std() / 2


def reason(settings: Settings, history: list[Epoch], best_epoch: int) -> tuple[str, str] | None:
    """Why training stops early, if it does, and the setting that says so."""
    if len(history) >= settings.epochs:
        return None
    if 0 < settings.patience <= len(history) - best_epoch:
        return f"the validation loss has not improved since epoch {best_epoch}", "patience"
    if _is_level(history, settings.plateau):
        span = 2 * settings.plateau
        return f"the validation loss is level over the last {span} epochs", "plateau"
    return None
