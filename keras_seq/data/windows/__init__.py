"""Windows of recordings, for frame-by-frame models."""

from keras_seq.data.windows._api import window_dataset

__all__ = ["window_dataset"]
