"""One line of progress, drawn as a notebook, a terminal or a log file wants it."""

import shutil
import sys
from typing import TYPE_CHECKING

from tqdm import tqdm

if TYPE_CHECKING:
    from IPython.display import DisplayHandle


class Display:
    """Plain text everywhere, so that it needs no widget extension and stays in a saved notebook."""

    def __init__(self) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self.is_notebook = getattr(shell, "kernel", None) is not None
        self._terminal = not self.is_notebook and sys.stdout.isatty()
        self._handle: DisplayHandle | None = None
        #: Seconds between updates.
        self.interval = 0.5 if self.is_notebook or self._terminal else 10.0

    def show(self, share: float | None, parts: list[str], final: bool = False) -> None:
        """Draws the share that is done and then `parts`, of which a narrow terminal drops the last ones."""
        head = "" if share is None else f"{share:4.0%} "
        if share is not None and (self.is_notebook or self._terminal):
            encoding = sys.stdout.encoding or "ascii"
            meter = tqdm.format_meter(share, 1, 0, bar_format="|{bar:10}| ", ascii="utf" not in encoding.lower())
            head += meter
        line = head + ", ".join(parts)
        if self.is_notebook:
            from IPython.display import display

            if self._handle is None:
                self._handle = display({"text/plain": line}, raw=True, display_id=True)
            else:
                self._handle.update({"text/plain": line}, raw=True)
        elif self._terminal:
            width = shutil.get_terminal_size().columns - 1
            while not final and len(line) > width and ", " in line:
                line = line.rpartition(", ")[0]
            print(f"\r{line}".ljust(width + 1), end="\n" if final else "", flush=True)
        else:
            print(line, flush=True)
