"""A run's history as a picture that a notebook redraws in place."""

import base64
import io
import math
import time
from typing import TYPE_CHECKING

import keras
import numpy as np

from keras_seq import plots

if TYPE_CHECKING:
    from IPython.display import DisplayHandle

# Drawing takes at most this share of the time.
_SHARE = 0.1


class Curves:
    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None
        self._due = -math.inf

    def show(self, history: keras.callbacks.History, final: bool) -> None:
        from IPython.display import display
        from matplotlib import pyplot

        curves = {name: values for name, values in history.history.items() if np.ndim(values[0]) == 0}
        if not curves or (not final and time.monotonic() < self._due):
            return
        start, picture = time.monotonic(), io.BytesIO()
        figure = plots.history({**curves, "epoch": history.epoch})
        figure.savefig(picture, format="png")
        pyplot.close(figure)
        bundle = {"image/png": base64.b64encode(picture.getvalue()).decode(), "text/plain": "The curves so far"}
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
        self._due = start + (time.monotonic() - start) / _SHARE
