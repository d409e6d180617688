"""Showing a graph or a report, in a notebook or as a page."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphlab.api.arguments import as_graph
from graphlab.formats.storage import as_path, write_atomically
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError
from graphlab.ir.graph import NodeLike

if TYPE_CHECKING:
    from graphlab.widgets import Workbench


def show(
    thing: Any,
    inputs: Any = None,
    view: str | None = None,
    node: NodeLike | None = None,
    *,
    backend: str | None = None,
    training: bool | None = None,
    height: int | None = None,
    against: Any = None,
    **settings: Any,
) -> Workbench:
    """A workbench for a graph, a symbol, a recorded array, a model's path, a debugger or a report.

    ``view`` is ``"partition"``, ``"unroll"``, ``"resources"``, ``"split"``, ``"profile"`` or ``"debug"``, and ``node``
    is selected at the start. A shape may stand for an input. With ``against``, a newer graph, it shows what differs
    between the two. Other keywords are those of ``Workbench.configure``.

    >>> import graphlab as gl
    >>> y = gl.sym.relu(gl.sym.var("x"), name="y")
    >>> gl.show(y, {"x": (2, 3)}, view="resources", node="y").selected
    <Node relu 'y'>
    """
    from graphlab.widgets import Workbench

    if against is not None:
        from graphlab.debugger.reports.changes import Difference

        thing = Difference(as_graph(thing), as_graph(against))
    thing = thing if isinstance(thing, Displayable) else as_graph(thing)
    return Workbench(thing, inputs, view, node, backend=backend, training=training, height=height, **settings)


def save_html(thing: Any, path: str | PathLike[str], *, inputs: Any = None, **options: Any) -> None:
    """Write one file that works offline, with search, groups, the views, and statistics of every tensor.

    ``thing`` is a workbench, or whatever ``show`` takes, with its ``options``.

    >>> import graphlab as gl, tempfile, pathlib
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gl.save_html(gl.sym.relu(gl.sym.var("x")), path := pathlib.Path(folder, "relu.html"))
    ...     path.read_text("utf-8")[:15]
    '<!doctype html>'
    """
    from graphlab.widgets import Workbench

    target: Path = as_path(path)
    if target.suffix.lower() in (".onnx", ".json", ".graphlab", ".params"):
        raise InputError(f"{target.name!r} is a model's name; give the page one such as '{target.stem}.html'")
    workbench = thing if isinstance(thing, Workbench) else show(thing, inputs, **options)
    write_atomically(target, workbench.to_html().encode())
