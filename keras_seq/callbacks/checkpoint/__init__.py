"""Checkpoints from which a run ends exactly where an unbroken one would."""

from keras_seq.callbacks.checkpoint._callback import Checkpoint

__all__ = ["Checkpoint"]
