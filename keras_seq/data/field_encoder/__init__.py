"""Encodes raw columns into the rows of ids that click models take."""

from keras_seq.data.field_encoder._encoder import FieldEncoder

# A pickle names a class by this, and must stay readable wherever the class's code moves.
FieldEncoder.__module__ = __name__

__all__ = ["FieldEncoder"]
