"""Makes empty figures. matplotlib is optional, so it is imported only when one is needed."""

from typing import TYPE_CHECKING

from keras_seq._core import checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_PANELS = 12


def new_figure(
    rows: int, columns: int, size: tuple[float, float], sharex: bool = False
) -> tuple["Figure", list["Axes"]]:
    """A figure of `size` inches, and its grid of panels, row by row."""
    pyplot = checks.extra("matplotlib.pyplot", "plot", "A plot")
    figure, panels = pyplot.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained", sharex=sharex)
    return figure, list(panels.flat)


def new_panel(size: tuple[float, float]) -> tuple["Figure", "Axes"]:
    """A figure of `size` inches, and its only panel."""
    figure, (panel,) = new_figure(1, 1, size)
    return figure, panel


def plain_text(name: object) -> str:
    """Keeps matplotlib from reading a name as mathematics."""
    return str(name).replace("$", r"\$")
