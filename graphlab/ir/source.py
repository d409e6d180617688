"""Where in the user's code something was made."""

from __future__ import annotations

import linecache
import re
import sys
from dataclasses import dataclass, field

_CELL_FILE = re.compile(r"ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-")


@dataclass(frozen=True, slots=True)
class Source:
    """A line of code. ``saved_text`` holds the line itself where its file may be gone."""

    file: str
    line: int
    saved_text: str | None = None
    offset: int | None = field(default=None, compare=False, repr=False)
    """Which call on the line it is, if that is known."""

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip() if self.saved_text is None else self.saved_text

    @property
    def label(self) -> str:
        """The file as its author knows it: ``Cell In[4]`` for a notebook cell."""
        if not _CELL_FILE.search(self.file):
            return self.file
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        described = shell.compile.format_code_name(self.file) if shell else None
        return " ".join(described) if described else "Cell"

    def __str__(self) -> str:
        return f"{self.label}, line {self.line}"
