"""Seeded generators of data with a known right answer."""

from keras_seq.datasets.clicks import make_clicks
from keras_seq.datasets.delayed import make_delayed_sequences
from keras_seq.datasets.signals import make_signals

__all__ = ["make_clicks", "make_delayed_sequences", "make_signals"]
