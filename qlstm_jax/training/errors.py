"""The ways in which training ends early, other than bad input."""


class TrainingError(RuntimeError):
    """Training cannot go on. What the run folder held before is intact.

    >>> import qlstm_jax as qj
    >>> try:
    ...     qj.train("forecast", "sine", learning_rate=1e30)
    ... except qj.TrainingError as error:
    ...     print(error)  # doctest: +ELLIPSIS
    training stopped because the loss is ...; no checkpoint was replaced. ...
    """


class PeerLost(TrainingError):
    """Another process of the team is gone."""

    def __str__(self) -> str:
        detail = f" ({self.args[0]})" if self.args else ""
        return (
            f"another process has stopped or cannot be reached{detail}, so training stopped; its "
            "output, or QLSTM_WORKER_LOGS=1, may say why. What was saved is intact: "
            "continue with `qlstm resume`"
        )


class Interrupted(KeyboardInterrupt):
    """A signal asked training to stop, and it stopped between two steps."""
