"""The entries of the log of what `fit` did to its data.

A checkpoint holds each as a list: `["begin", states]`, `["end", states]`, `["new"]` or `["read", executions, digest]`.
"""

import dataclasses
from typing import Any, Literal, TypeAlias

from keras_seq._core.types import Config

StoredEvent: TypeAlias = list[Any]


@dataclasses.dataclass
class HookCall:
    """Keras called the data's `on_epoch_begin` or `on_epoch_end`."""

    hook: Literal["begin", "end"]
    #: The states, just before the call, of the random generators that had changed since the last one.
    random_states: Config

    def stored(self) -> StoredEvent:
        return [self.hook, self.random_states]


@dataclasses.dataclass
class NewIterator:
    """Keras made an iterator over the data."""

    def stored(self) -> StoredEvent:
        return ["new"]


@dataclasses.dataclass
class EpochRead:
    """Keras read the batches of an epoch, or of as much of it as was trained."""

    executions: int = 0
    #: The `sample_digest` of the epoch's first batch, if that could be seen.
    first_digest: int | None = None

    def stored(self) -> StoredEvent:
        return ["read", self.executions, self.first_digest]


DataEvent: TypeAlias = HookCall | NewIterator | EpochRead


def to_stored(log: list[DataEvent]) -> list[StoredEvent]:
    """A copy of the log, as a checkpoint holds it."""
    return [event.stored() for event in log]


def from_stored(stored_log: list[StoredEvent]) -> list[DataEvent]:
    """The inverse of `to_stored`."""
    log: list[DataEvent] = []
    for tag, *fields in stored_log:
        if tag == "new":
            log.append(NewIterator())
        elif tag == "read":
            log.append(EpochRead(*fields))
        else:
            log.append(HookCall(tag, *fields))
    return log


def reads_in(log: list[DataEvent]) -> list[EpochRead]:
    """The epochs that were read, oldest first."""
    return [event for event in log if isinstance(event, EpochRead)]
