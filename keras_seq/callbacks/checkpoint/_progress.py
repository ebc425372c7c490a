"""How far a run has come. Checkpoints hold these fields under their names."""

import dataclasses
import math

from keras_seq._core.types import Config, Logs


@dataclasses.dataclass
class Progress:
    """The place in training, and what has been logged up to there.

    A script may call `fit` several times, as in fine-tuning. Each call is a "stage", which is described by a dict of:

    - `initial_epoch` and `epochs`, as `fit` was given them;
    - `trainable`, a flag for each weight;
    - `rates`, the plain learning rates that it began with;
    - `first_row`, the place in `history` of its first epoch;
    - once a later stage has begun, `last_row`, and the `data`, `random` and `given` of its last checkpoint.
    """

    #: Epochs that are finished.
    epoch: int = 0
    #: Steps that are finished in the next epoch.
    step: int = 0
    total_steps: int = 0
    #: The logs of the latest step.
    logs: Logs = dataclasses.field(default_factory=dict)
    #: The logs of each finished epoch, with its number as `epoch`.
    history: list[Logs] = dataclasses.field(default_factory=list)
    #: The best value so far, under the name of the monitor. Empty if there is none.
    best: dict[str, float] = dataclasses.field(default_factory=dict)
    #: If a callback stopped `fit` at the end of an epoch, the `epochs` that this `fit` had been given.
    stopped_early_of: int | None = None
    #: The `fingerprint` of the callback that stopped training, if it is an untracked one.
    stopped_by: str | None = None
    #: The classes of the untracked objects whose numbers have changed.
    unsaved: list[str] = dataclasses.field(default_factory=list)
    #: The latest stage. Empty in a checkpoint of version 1.
    stage: Config = dataclasses.field(default_factory=dict)
    earlier_stages: list[Config] = dataclasses.field(default_factory=list)

    def has_ended(self) -> bool:
        """Whether the latest `fit` has trained all its epochs, or was stopped early."""
        return bool(self.stopped_early_of) or self.epoch >= self.stage.get("epochs", math.inf)

    def place(self) -> str:
        """The epoch and the step, for a message."""
        return f"epoch {self.epoch + 1}, step {self.step}"
