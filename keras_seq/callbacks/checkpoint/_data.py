"""A run's position in its training data."""

import keras

from keras_seq._backend.fit_loop import FitLoop
from keras_seq._backend.pipelines import kinds, loader_of, loaders_in
from keras_seq._core.loader import Loader
from keras_seq._core.types import Config, Data


class DataPosition:
    """Decides which pass each of `fit`'s iterators starts with, so that no other reader of a loader can shift it."""

    def __init__(self, loop: FitLoop, tracked: list[Loader], steps: int | None) -> None:
        self._loop, self._steps = loop, steps
        self.loaders = loaders_in(loop.data)
        self._opaque = not self.loaders and not hasattr(loop.data, "element_spec") and not _is_arrays(loop.data)
        if self._opaque:  # A generator or the like, which may be reading a loader that the user tracks.
            self.loaders = [each for each in tracked if each not in loaders_in(loop.validation_data)]
        self._seekable = loader_of(loop.data) is not None
        #: For each loader, the pass at which the iterator in use started, or at which the next one will.
        self._passes = [position.next_pass for _, position in self.loaders]
        #: Batches that this iterator had yielded before this epoch.
        self._carried = 0

    def begin_epoch(self) -> None:
        if not self._carried:
            self._seek(0)

    def end_epoch(self) -> None:
        self._carried = self._loop.carried_batches()
        if not self._carried:
            # `train.repeat(2)` takes two passes an epoch.
            used = [max(1, -(-(self._steps or 0) // each.batches)) for each, _ in self.loaders]
            self._passes = [first + count for first, count in zip(self._passes, used, strict=True)]

    def _seek(self, batch: int) -> None:
        for (_, position), first in zip(self.loaders, self._passes, strict=True):
            position.seek(first, batch)

    def _layout(self) -> list[object]:
        return [self._steps, *([each.size, each.batch_size, each.batches, each.shuffle] for each, _ in self.loaders)]

    def get_state(self) -> Config:
        seeds = [position.seed for _, position in self.loaders]
        return {"layout": self._layout(), "seeds": seeds, "passes": list(self._passes), "carried": self._carried}

    def warm_up(self, state: Config, step: int) -> None:
        """Builds the model's variables on a full batch that lies ahead.

        TensorFlow traces the first shape it meets and a generic one for all others, and the two may round differently.
        So the first shape must be a full batch, as in an unbroken run.
        """
        batch = state["carried"] + step
        for each, position in self.loaders:
            position.seek(0, batch if self._seekable and batch % each.batches < each.batches - 1 else 0)
        self._loop.warm_up()

    def resume(self, state: Config, step: int) -> str:
        """Arranges for the next epoch to start at `step`. Returns what could not be restored, if anything."""
        if state["layout"] != self._layout():
            self._seek(0)
            self._loop.skip_steps(0, step, 0)
            return "the data's order cannot be restored: its size, batch size or shuffling has changed."
        self._passes, self._carried = state["passes"], state["carried"]
        for (_, position), seed in zip(self.loaders, state["seeds"], strict=True):
            position.seed = seed
        batch, is_arrays = self._carried + step, _is_arrays(self._loop.data)
        self._seek(batch if self._seekable else 0)
        # Data that is not ours is not wound forward through earlier epochs, which could take as long as they did.
        discard = batch if self.loaders or is_arrays else step
        self._loop.skip_steps(self._carried, step, 0 if self._seekable else discard)
        reshuffles = any("Shuffle" in kind for kind in kinds(self._loop.data))
        if (self.loaders and not self._opaque and not reshuffles) or (is_arrays and not self._loop.shuffle):
            return ""
        return (
            "the data's order cannot be restored, so the result may differ from an unbroken run's. For an exact "
            "resume, train on a keras_seq loader such as array_dataset, and let it do the shuffling."
        )


def _is_arrays(data: Data) -> bool:
    return all(hasattr(leaf, "shape") for leaf in keras.tree.flatten(data))
