"""Callbacks for any Keras model."""

__all__ = []
