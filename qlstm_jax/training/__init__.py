"""The one training loop, its steps and its optimisers.

To follow a step, read these in order.

- ``loop.fit`` trains epoch after epoch, and saves on the way.
- ``trainer.Trainer`` takes an epoch's steps, sums their losses, validates and keeps the best.
- ``progress.Orders`` says which examples each step takes, and at what learning rate.
- ``steps.training_step`` is the compiled step: the task's ``forward``, its gradient and the update.
- ``many_steps.ManySteps`` is the trainer that takes many in a call, if all batches have one shape.

A batch is laid out as ``[parts, size]``: a *part* is what one device takes in one pass, so with one
device and no ``accumulate`` there is one. ``params`` are the trained arrays, and ``fixed`` the
model's others. ``qlstm_jax.tasks.protocol`` holds all that the loop asks of a task. From a task's
``forward``, the way to the kernel goes through its ``model.py``, ``nn.stack`` and ``nn.loop``.
"""
