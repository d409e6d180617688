"""The workbench as a widget. It passes the browser's actions to a ``Bench``, and sends back what the views draw."""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any, ClassVar

import traitlets
from IPython.core.getipython import get_ipython

from graphlab.backends import get_backend
from graphlab.debugger.reports.changes import Difference
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.formats.storage import PathLike, as_path, write_atomically
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph, NodeLike
from graphlab.ir.node import Node, Value
from graphlab.ir.process import collector_paused
from graphlab.views.catalogue import first_view
from graphlab.views.dot import dot_source
from graphlab.views.inspector import Depth
from graphlab.views.items import Item
from graphlab.views.scene import name_of, revealing
from graphlab.views.view import Settings
from graphlab.views.wording import escaped
from graphlab.widgets import assets
from graphlab.widgets.actions import perform
from graphlab.widgets.bench import Bench
from graphlab.widgets.lifetime import Transient, between_cells, kernel_request
from graphlab.widgets.page import page
from graphlab.widgets.subject import subject_of
from graphlab.widgets.understudy import Understudy

_EXPORTS = [("svg", "This picture, as SVG"), ("dot", "This picture, as DOT"), ("html", "A page that works offline")]
_SIMPLIFIED = "The layout took too long, so this is a simpler one."
_FRAME_SECONDS = 0.1


class Workbench(Transient):
    """A graph's canvas, inspector and views. The arguments are those of ``gl.show``.

    ``view`` and ``selected`` are traits, which can be set, observed and linked.

    >>> import graphlab as gl
    >>> bench = gl.show(gl.sym.exp(gl.sym.relu(gl.sym.var("x"), name="hidden")), {"x": (2, 3)})
    >>> bench.search("relu")
    [<Node relu 'hidden'>]
    >>> bench.selected
    <Node relu 'hidden'>
    """

    _esm = traitlets.Unicode(assets.script("notebook")).tag(sync=True)
    _css = traitlets.Unicode(assets.style()).tag(sync=True)
    _frame = traitlets.Unicode().tag(sync=True)
    _picture = traitlets.Dict().tag(sync=True)
    _cursor = traitlets.Dict().tag(sync=True)
    _regions = traitlets.Dict().tag(sync=True)
    _classes: ClassVar[str] = ""

    view = traitlets.Unicode()
    selected = traitlets.Any()

    @collector_paused
    def __init__(
        self,
        thing: Any,
        inputs: Any = None,
        view: str | None = None,
        node: NodeLike | None = None,
        *,
        backend: str | None = None,
        training: bool | None = None,
        height: int | None = None,
        **settings: Any,
    ) -> None:
        if height is not None and not (isinstance(height, Real) and 0 < height < math.inf):
            raise InputError(f"height must be a positive number of pixels, not {height!r}")
        super().__init__()
        self._title, self._is_acting, self._sent_at, self._is_late = repr(thing), False, 0.0, False
        self._understudy = Understudy()
        self._stop_listening: Callable[[], None] | None = None
        if backend == "onnxruntime":  # It has only a partition to show.
            settings["backend"], backend = backend, None
        self._subject = subject = subject_of(thing, inputs, backend and get_backend(backend).name, training)
        selected = None if node is None else self._thing(node)
        self._bench = Bench(subject, Settings(selected=selected).changed(view=view or first_view(subject), **settings))
        is_small = len(subject.nodes) <= 5 and self._bench.settings.view == "graph"
        tall = f"{int(height)}px" if height else f"clamp(440px, 100vh - 150px, {500 if is_small else 660}px)"
        self._frame = assets.frame(tall, _EXPORTS, self._classes)
        self.on_msg(type(self)._receive)
        with self._acting():
            pass

    @property
    def graph(self) -> Graph:
        return self._subject.graph

    @property
    def result(self) -> Any:
        """The report that is shown, if it is one."""
        return self._subject.result

    @property
    def debugger(self) -> Debugger:
        """The debugger that the controls drive and the values come from."""
        with self._acting():
            return self._subject.debugger

    def select(self, node: NodeLike | None, iteration: Any = None) -> None:
        """Select a node, an input or a parameter, open the groups around it, and bring it into sight."""
        with self._acting():
            self._bench.select(None if node is None else self._thing(node), iteration)

    def search(self, query: str) -> list[Node]:
        """The nodes whose names, operators or tensors hold every word of ``query``. It selects the first."""
        with self._acting():
            return [item.node for item in self._bench.find(str(query)) if item.node]

    def expand(self, name: str | None = None) -> None:
        """Open the groups with this scope, title or loop's name, or else all groups."""
        with self._acting():
            groups = self._groups(name)
            self._bench.opened = revealing([group.children[0] for group in reversed(groups)], self._bench.opened)

    def collapse(self, name: str | None = None) -> None:
        """Close the groups with this scope, title or loop's name, or else all groups."""
        with self._acting():
            groups = {
                group.parent if group.parent and group.parent.kind == "repeat" else group
                for group in self._groups(name)
            }
            self._bench.opened = self._bench.opened - groups

    def configure(self, **settings: Any) -> None:
        """Set what the controls set, such as ``backend``, ``supported``, ``fused``, ``unrolled`` or ``cuts``."""
        with self._acting():
            self._bench.configure(**settings)

    def to_svg(self) -> str:
        """The picture as it stands."""
        return self._bench.picture()

    def to_dot(self) -> str:
        """The picture as it stands, in Graphviz's language."""
        return dot_source(self._bench.scene, self._bench.opened, self._subject.types)

    def to_html(self) -> str:
        """A page that works offline, and opens on this view."""
        return page(self._subject, self._bench.settings)

    def save(self, path: PathLike) -> None:
        """Write ``.svg``, ``.dot`` or ``.html``, as the file name says."""
        target = as_path(path)
        write_atomically(target, self._exported(target.suffix.lower()[1:]).encode())

    def _exported(self, kind: str) -> str:
        writers = {"svg": self.to_svg, "dot": self.to_dot, "html": self.to_html}
        if kind not in writers:
            raise InputError(f"cannot save a picture as {kind!r}; the formats are .svg, .dot and .html")
        return writers[kind]()

    def _thing(self, name: NodeLike) -> Node | Value:
        try:
            return _found_in(self.graph, name)
        except GraphlabError:
            if (
                isinstance(self.result, Difference)
                and (gone := _found_in(self.result.old, name)) in self.result.removed
            ):
                return gone
            raise

    def _groups(self, name: str | None) -> list[Item]:
        def is_named(item: Item) -> bool:
            return name in (None, item.title, name_of(item), ".".join(item.scope))

        groups = [item for item in self._bench.scene.items[1:] if item.children and is_named(item)]
        if name is not None and not groups:
            raise InputError(f"there is no group {name!r}")
        return groups

    @traitlets.observe("view", "selected")
    def _trait_set(self, change: Any) -> None:
        if not self._is_acting:
            self.configure(view=change.new) if change.name == "view" else self.select(change.new)

    @contextmanager
    def _acting(self) -> Iterator[None]:
        """Afterwards the traits and the browser agree with the bench."""
        was_acting, self._is_acting = self._is_acting, True
        try:
            yield
        finally:
            try:
                if not was_acting:
                    self.view, self.selected = self._bench.settings.view, self._bench.settings.selected
                    self._listen()
                    self._publish_soon()
            finally:
                self._is_acting = was_acting

    def _listen(self) -> None:
        """Follow the debugger, which holds this widget only weakly."""
        if self._stop_listening is None and self._subject.is_debugging:
            moved = weakref.WeakMethod(self._debugger_moved)
            self._stop_listening = self._subject.debugger.on_change(lambda: (method := moved()) and method())
            weakref.finalize(self, self._stop_listening)

    def _debugger_moved(self) -> None:
        with self._acting():
            self._bench.catch_up()

    def _publish_soon(self) -> None:
        """A cell that changes it many times a second, as a loop of steps does, pays for only a few pictures."""
        if self.comm is None or self._is_late:
            return
        if time.monotonic() - self._sent_at > _FRAME_SECONDS or kernel_request() is None:
            return self._publish("everything")
        events = get_ipython().events  # type: ignore[union-attr]

        def publish() -> None:
            events.unregister("post_execute", publish)
            self._is_late = False
            self._publish("everything")

        self._is_late = True
        events.register("post_execute", publish)

    def _connecting(self) -> None:
        self._publish("waiting")

    def _publish(self, depth: Depth, notice: str = "") -> None:
        bench = self._bench
        box, regions = bench.draw(), bench.regions(depth)
        notice = escaped(notice or _SIMPLIFIED * box.is_simplified)
        with self.hold_sync():
            self._regions = regions | {"notice": notice} if notice else regions
            self._picture = {"svg": box.svg, "width": box.width, "height": box.height, "scene": id(bench.scene) % 2**32}
            self._cursor = {
                "selected": bench.item and bench.item.id,
                "focus": bench.focus and bench.focus.id,
                "count": bench.looks,
            }
        if depth == "everything":
            self._understudy.follow(lambda: bench.picture(is_windowed=True, box=box))
        self._sent_at = time.monotonic()

    def _receive(self, message: dict[str, Any], _buffers: Any) -> None:
        between_cells(lambda: self._answer(message))

    def _answer(self, message: dict[str, Any]) -> None:
        """Answer an action. What is quick shows first, and what has to run the graph follows."""
        reply, notice, bench = {"view": message["view"]}, "", self._bench
        depth: Depth = "everything" if bench.has_run else "static"
        self._is_acting = True
        try:
            if message["name"] == "shown":  # It may have missed changes while it loaded.
                self.send_state(["_picture", "_cursor", "_regions"])
            if message["name"] == "export":
                reply["file"] = f"{self.graph.name or 'graph'}.{message['value']}", self._exported(message["value"])
            else:
                perform(bench, message["name"], message["value"])
            if bench.settings.selected and not bench.has_run:
                self._publish("waiting")
                self._publish("values")
            self._publish("everything")
        except GraphlabError as error:
            notice = str(error)
        except KeyboardInterrupt:
            notice, depth = "Interrupted.", "offered"
        finally:
            try:
                self.view, self.selected = bench.settings.view, bench.settings.selected
                self._listen()
                if notice:
                    self._publish(depth, notice)
            finally:
                self._is_acting = False
                self.send(reply)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from graphlab.widgets.notebook import widget_bundle

        return widget_bundle(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for {self._title}>"


def _found_in(graph: Graph, name: NodeLike) -> Node | Value:
    if isinstance(name, Node):
        return graph.node(name)
    value = graph.value(name)
    return value.producer or value


class Canvas(Workbench):
    """The picture alone. Link its ``selected`` to that of an ``Inspector`` of the same graph."""

    _classes = "gl-only-canvas"


class Inspector(Workbench):
    """The inspector of the ``selected`` node alone."""

    _classes = "gl-only-inspector"


class Panel(Workbench):
    """The controls, charts and tables of a ``view``, without the picture."""

    _classes = "gl-only-panel"
