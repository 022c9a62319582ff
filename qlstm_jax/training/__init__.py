"""The one training loop, its steps and its optimisers.

To follow a step, read these in order.

- ``loop.fit`` trains epoch after epoch, and saves on the way.
- ``trainer.Trainer`` takes an epoch's steps, sums their losses, validates and keeps the best.
- ``steps.training_step`` is the compiled step: a task's loss, its gradient and the update.
- ``many_steps.ManySteps`` takes many of those in one call, where all batches have one shape.
"""
