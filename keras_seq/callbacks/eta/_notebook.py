"""Output in a Jupyter notebook."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from IPython.display import DisplayHandle


def is_notebook() -> bool:
    """Whether this process is a notebook's kernel, found without importing IPython."""
    if "IPython" not in sys.modules:
        return False
    shell = sys.modules["IPython"].get_ipython()
    return getattr(shell, "kernel", None) is not None


class NotebookOutput:
    """One output of a cell, which is redrawn in place."""

    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None

    def show(self, content: dict[str, str]) -> None:
        """Shows `content`, which holds a version for each MIME type, in place of what was shown before."""
        from IPython.display import display

        if self._handle is None:
            self._handle = display(content, raw=True, display_id=True)
        else:
            self._handle.update(content, raw=True)
