"""One line of progress, drawn as a notebook, a terminal or a log file wants it."""

import shutil
import sys

from tqdm import tqdm

from keras_seq.callbacks.eta._notebook import NotebookOutput, is_notebook

_SECONDS_BETWEEN_REDRAWS = 0.5
_SECONDS_BETWEEN_LOG_LINES = 10.0


class Display:
    """Shows a line of progress. It is plain text, so that it needs no widget extension and stays in a saved notebook.

    Attributes:
        is_notebook: Whether the line goes to a notebook.
        interval: Seconds that the caller should leave between updates.
    """

    def __init__(self) -> None:
        self.is_notebook = is_notebook()
        self._is_terminal = not self.is_notebook and sys.stdout.isatty()
        self._can_redraw = self.is_notebook or self._is_terminal
        self._notebook_output = NotebookOutput()
        self.interval = _SECONDS_BETWEEN_REDRAWS if self._can_redraw else _SECONDS_BETWEEN_LOG_LINES

    def show(self, share: float | None, parts: list[str], final: bool = False) -> None:
        """Draws the share that is done and then `parts`, of which a narrow terminal drops the last ones."""
        line = self._format_share(share) + ", ".join(parts)
        if self.is_notebook:
            self._notebook_output.show({"text/plain": line})
        elif self._is_terminal:
            _redraw_in_terminal(line, final)
        else:
            print(line, flush=True)

    def _format_share(self, share: float | None) -> str:
        """The percentage, and a bar where the line is redrawn."""
        if share is None:
            return ""
        percentage = f"{share:4.0%} "
        if not self._can_redraw:
            return percentage
        encoding = sys.stdout.encoding or "ascii"
        has_unicode = "utf" in encoding.lower()
        return percentage + tqdm.format_meter(share, 1, 0, bar_format="|{bar:10}| ", ascii=not has_unicode)


def _redraw_in_terminal(line: str, final: bool) -> None:
    columns = shutil.get_terminal_size().columns
    # A line that wraps could not be overwritten by the next.
    while not final and len(line) >= columns and ", " in line:
        line = line.rpartition(", ")[0]
    print(f"\r{line}".ljust(columns), end="\n" if final else "", flush=True)
