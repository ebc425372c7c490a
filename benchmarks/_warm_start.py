"""Imported by the server that `kills` forks from, so that each run need not load the libraries' lazy parts again."""

import gc

import keras
import tensorflow  # noqa: F401
import torch

from tests.callbacks import kinds

# The other backends start threads as they run, and those do not survive a fork.
if keras.backend.backend() == "torch":
    torch.set_num_threads(1)
    kinds.train(kinds.arrays, kinds.normalised, epochs=1)
gc.freeze()
gc.disable()
