"""Seeded generators of data with a known right answer."""

from keras_seq.datasets.signals import make_signals

__all__ = ["make_signals"]
