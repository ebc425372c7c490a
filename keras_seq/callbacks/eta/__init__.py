"""One progress bar for a whole run."""

from keras_seq.callbacks.eta._callback import ETA

__all__ = ["ETA"]
