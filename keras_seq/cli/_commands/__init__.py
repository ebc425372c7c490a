"""What each command does. `cli._settings` has their flags."""

from keras_seq import estimators  # noqa: F401  A stored model may name any class, and this registers them all.
