"""The arguments of `Checkpoint`."""

import dataclasses

from keras_seq._core.types import PathLike


@dataclasses.dataclass(frozen=True)
class CheckpointOptions:
    """The callback's arguments as they stand when a `fit` begins. `Checkpoint` describes them."""

    directory: PathLike
    track: list[object]
    every_epochs: int | None
    every_steps: int | None
    every_minutes: float | None
    keep: int
    monitor: str | None
    mode: str
    resume: bool
