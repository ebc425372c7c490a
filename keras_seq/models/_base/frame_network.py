"""The base of the models of recordings that are trained from scratch."""

import keras
import numpy as np

from keras_seq._core import checks
from keras_seq._core.types import Config
from keras_seq.models import _frame_targets
from keras_seq.models._base.adapting import Batch, TrainingBatches, is_untrained
from keras_seq.models._base.frames import FrameModel


def checked_sizes(input_dim: int, output_dim: int | None, num_classes: int | None) -> Config:
    """Checks the three arguments, and returns them by name. A classifier has an output for each class."""
    if num_classes is not None:
        num_classes = checks.integer("num_classes", num_classes, 2)
        checks.choice("output_dim", output_dim, [None, 1, num_classes])
        output_dim = num_classes
    return {
        "input_dim": checks.integer("input_dim", input_dim),
        "output_dim": checks.integer("output_dim", output_dim),
        "num_classes": num_classes,
    }


class FrameNetwork(FrameModel):
    """Standardises the inputs and the targets in its first `fit`. A subclass makes `_head`, its last layer."""

    _head: keras.layers.Dense

    def _prepare(self, given: Config) -> None:
        needs_inputs = not self._input_scaling.is_adapted()
        needs_targets = not self.num_classes and not self._target_scaling.is_adapted()
        needs_adapting = needs_inputs or needs_targets
        if not needs_adapting or not is_untrained(self._head):
            return
        batches = TrainingBatches(given)
        if needs_inputs:
            self._input_scaling.adapt("x", (batch.x for batch in batches))
        if needs_targets:
            self._target_scaling.adapt("y", (self._scored_targets(batch) for batch in batches))

    def _scored_targets(self, batch: Batch) -> np.ndarray:
        """The targets of the frames that count in the loss. One whose weight is 0 may hold anything."""
        if batch.y is None:
            raise ValueError("The data has inputs but no targets. Pass both, to this call or to the loader.")
        _frame_targets.check_shape(batch.y.shape, self.output_dim)
        if batch.weights is None:
            return batch.y
        weights = batch.weights.reshape(*batch.weights.shape[:2], -1)
        is_scored = weights.any(axis=-1)
        return batch.y[is_scored]
