"""Helpers that every part of the package shares. None of them imports Keras."""
