"""A run's history as a picture that a notebook redraws in place."""

import base64
import io
import math
import time

import keras
import numpy as np

from keras_seq import plots
from keras_seq.callbacks.eta._notebook import NotebookOutput

_MAX_SHARE_OF_TIME_DRAWING = 0.1


class HistoryPlot:
    """Plots each logged number by epoch."""

    def __init__(self) -> None:
        self._output = NotebookOutput()
        self._next_drawing_time = -math.inf

    def show(self, history: keras.callbacks.History, final: bool) -> None:
        """Draws the history. Unless the picture is the `final` one, it is left out if the last was drawn too lately."""
        curves = {name: values for name, values in history.history.items() if np.ndim(values[0]) == 0}
        start = time.monotonic()
        is_due = final or start >= self._next_drawing_time
        if not curves or not is_due:
            return
        png = _draw_png({**curves, "epoch": history.epoch})
        self._output.show({"image/png": base64.b64encode(png).decode(), "text/plain": "The curves so far"})
        seconds = time.monotonic() - start
        self._next_drawing_time = start + seconds / _MAX_SHARE_OF_TIME_DRAWING


def _draw_png(curves: dict[str, list[float]]) -> bytes:
    from matplotlib import pyplot

    picture = io.BytesIO()
    figure = plots.history(curves)
    figure.savefig(picture, format="png")
    pyplot.close(figure)
    return picture.getvalue()
