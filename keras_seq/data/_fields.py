"""The name under which pickles of a `FieldEncoder` from version 0.1 look for these classes."""

from keras_seq.data.field_encoder._fields import Bins, Categories, Hashed, Numbers  # noqa: F401
