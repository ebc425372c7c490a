"""Reads the encoders of releases 0.1 and 0.2. Importing it registers their fields and the stand-ins for pickles."""

from keras_seq.data.field_encoder._older.upgrade import from_pickle, upgraded_params

__all__ = ["from_pickle", "upgraded_params"]
