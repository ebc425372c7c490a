"""Optimizers for any Keras model."""

__all__ = []
