"""``train``, with the settings as keywords that Tab completes.

Editors read ``keywords.pyi``. IPython reads the function's one signature, which cannot depend on
the task, so there it lists every task's settings.
"""

import inspect
import sys

from qlstm_jax.run import train
from qlstm_jax.settings import declarations
from qlstm_jax.tasks import TASKS

if "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
    *own, others = inspect.signature(train).parameters.values()
    names = {name: None for kind in TASKS.values() for name in declarations(kind.settings)}
    listed = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=...) for n in names]
    vars(train)["__signature__"] = inspect.Signature([*own, *listed, others])
