"""Raw columns to the integer ids that click models take."""

from keras_seq.data.field_encoder._encoder import FieldEncoder

__all__ = ["FieldEncoder"]
