"""``train``, ``load``, ``compare``, ``study``, ``diagnose`` and the ``Run``: where the parts meet.

JAX and PennyLane are imported only once the settings, the folder and the data have been checked.
"""

from qlstm_jax.run.comparing import compare
from qlstm_jax.run.diagnosing import diagnose
from qlstm_jax.run.handle import Run, load
from qlstm_jax.run.starting import train
from qlstm_jax.run.studies import study
from qlstm_jax.run.studies.robustness import robustness

__all__ = ["Run", "compare", "diagnose", "load", "robustness", "study", "train"]
