"""Networks written as lists of layers."""

from keras_seq.models.layer_list._build import sequential

__all__ = ["sequential"]
