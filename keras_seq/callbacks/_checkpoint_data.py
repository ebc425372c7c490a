"""A run's position in its training data."""

from typing import Any

import keras

from keras_seq._keras_private import FitLoop, keeps_positions, upstream
from keras_seq._order import Order, order_of, orders_in


class DataPosition:
    """Decides which pass each of `fit`'s iterators starts with, so that no other reader of a loader can shift it."""

    def __init__(self, loop: FitLoop, tracked: list[Order], steps: int | None) -> None:
        self._loop, self._steps = loop, steps
        self.orders = orders_in(loop.data)
        self._opaque = not self.orders and not hasattr(loop.data, "element_spec") and not _is_arrays(loop.data)
        if self._opaque:  # A generator or the like, which may be reading a loader that the user tracks.
            self.orders = [order for order in tracked if order not in orders_in(loop.validation_data)]
        self._seekable = _seekable(loop.data)
        #: For each loader, the pass at which the iterator in use started, or at which the next one will.
        self._passes = [order.next_pass for order in self.orders]
        #: Batches that this iterator had yielded before this epoch.
        self._carried = 0

    def begin_epoch(self) -> None:
        if not self._carried:
            self._seek(0)

    def end_epoch(self) -> None:
        self._carried = self._loop.carried_batches()
        if not self._carried:
            # `train.repeat(2)` takes two passes an epoch.
            used = [max(1, -(-(self._steps or 0) // order.batches)) for order in self.orders]
            self._passes = [first + count for first, count in zip(self._passes, used, strict=True)]

    def _seek(self, batch: int) -> None:
        for order, first in zip(self.orders, self._passes, strict=True):
            order.seek(first, batch)

    def _layout(self) -> list[Any]:
        return [self._steps, *([order.size, order.batch_size, order.batches, order.shuffle] for order in self.orders)]

    def get_state(self) -> dict[str, Any]:
        seeds = [order.seed for order in self.orders]
        return {"layout": self._layout(), "seeds": seeds, "passes": list(self._passes), "carried": self._carried}

    def warm_up(self, state: dict[str, Any], step: int) -> None:
        """Builds the model's variables on a full batch that lies ahead.

        TensorFlow traces the first shape it meets and a generic one for all others, and the two may round differently.
        So the first shape must be a full batch, as in an unbroken run.
        """
        position = state["carried"] + step
        for order in self.orders:
            order.seek(0, position if self._seekable and position % order.batches < order.batches - 1 else 0)
        self._loop.warm_up()

    def resume(self, state: dict[str, Any], step: int) -> str:
        """Arranges for the next epoch to start at `step`. Returns what could not be restored, if anything."""
        if state["layout"] != self._layout():
            self._seek(0)
            self._loop.skip_steps(0, step, 0)
            return "the data's order cannot be restored: its size, batch size or shuffling has changed."
        self._passes, self._carried = state["passes"], state["carried"]
        for order, seed in zip(self.orders, state["seeds"], strict=True):
            order.seed = seed
        position = self._carried + step
        self._seek(position if self._seekable else 0)
        # Data that is not ours is not wound forward through earlier epochs, which could take as long as they did.
        discard = 0 if self._seekable else position if self.orders or _is_arrays(self._loop.data) else step
        self._loop.skip_steps(self._carried, step, discard)
        if (self.orders and not self._opaque and not _reshuffles(self._loop.data)) or (
            _is_arrays(self._loop.data) and not self._loop.shuffle
        ):
            return ""
        return (
            "the data's order cannot be restored, so the result may differ from an unbroken run's. For an exact "
            "resume, train on a keras_seq loader such as array_dataset, and let it do the shuffling."
        )


def _is_arrays(data: Any) -> bool:
    return all(hasattr(leaf, "shape") for leaf in keras.tree.flatten(data))


def _seekable(data: Any) -> bool:
    """Whether batch `n` of `data` is made from batch `n` of one of our loaders."""
    return bool(order_of(data)) or (keeps_positions(data) and _seekable(upstream(data)[0]))


def _reshuffles(dataset: Any) -> bool:
    """Whether a stage after our loaders has an order of its own."""
    return not order_of(dataset) and ("Shuffle" in type(dataset).__name__ or any(map(_reshuffles, upstream(dataset))))
