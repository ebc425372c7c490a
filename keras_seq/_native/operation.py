"""What a binding gives the backends: a function of float32 arrays, with or without a gradient of its own."""

import abc
import itertools
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

#: The shape of a tensor. In a TensorFlow graph, the batch and the number of steps may be None.
Sizes = tuple[Any, ...]
Tape = TypeVar("Tape")

#: What `CallSite.forward` gives in place of a ticket if it kept no tape.
NO_TICKET = -1
_MAX_TICKET = 2**31


class Operation(abc.ABC):
    """A function that the kernel computes. The backend takes its derivatives from the same function in plain ops."""

    @abc.abstractmethod
    def result_shapes(self, *operand_shapes: Sizes) -> list[Sizes]:
        """Returns the shape of each result."""

    @abc.abstractmethod
    def forward(self, *operands: np.ndarray) -> list[np.ndarray]:
        """Checks the operands' shapes and types, and returns the results."""


class TrainableOperation(Operation, Generic[Tape]):
    """An operation whose gradient the kernel computes too. Other derivatives still come from plain ops."""

    @abc.abstractmethod
    def record(self, *operands: np.ndarray) -> tuple[list[np.ndarray], Tape]:
        """Returns the results of `forward`, and a tape: what `backward` needs beside the operands."""

    @abc.abstractmethod
    def backward(self, tape: Tape, upstream: Sequence[np.ndarray], operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the gradient of each operand, given the gradient of each result."""


class CallSite(Generic[Tape]):
    """One place in a backend's graph at which a trainable operation runs.

    It keeps the tape of its latest pass, so that only a ticket travels through the graph, which would copy the tape.
    If the gradient of an earlier pass is asked for, that pass is run again.
    """

    def __init__(self, operation: TrainableOperation[Tape]) -> None:
        self.operation = operation
        self._tickets = itertools.count()
        # Other threads may be in this call site too, so a tape is stored and taken with its ticket in one step.
        self._tapes: dict[int, tuple[Tape, list[Sizes]]] = {}

    def forward(self, keeps_tape: bool, *operands: np.ndarray) -> list[np.ndarray]:
        """Returns the results, and then a ticket for `backward`."""
        if not keeps_tape:
            return [*self.operation.forward(*operands), np.array(NO_TICKET, np.int32)]
        self._tapes = {}  # The new tape can then use the memory of the old one.
        results, tape = self.operation.record(*operands)
        ticket = next(self._tickets) % _MAX_TICKET
        self._tapes = {ticket: (tape, _shapes_of(operands))}
        return [*results, np.array(ticket, np.int32)]

    def backward(self, num_results: int, ticket: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """Takes the gradients of the results and then the operands, and returns the gradients of the operands."""
        upstream = arrays[:num_results]
        operands = arrays[num_results:]
        tape, shapes = self._tapes.pop(int(ticket), (None, None))
        if tape is None or shapes != _shapes_of(operands):
            _, tape = self.operation.record(*operands)
        return self.operation.backward(tape, upstream, operands)


def _shapes_of(arrays: Sequence[np.ndarray]) -> list[Sizes]:
    return [array.shape for array in arrays]
