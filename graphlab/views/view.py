"""What a view is: a function from a subject and the user's settings to paint and panels."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field, fields, replace
from pathlib import PurePath
from typing import Any, Protocol, TypeVar

import jinja2
from markupsafe import Markup

from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.nesting import Iteration, Nesting
from graphlab.debugger.reports.partition import Partition
from graphlab.debugger.reports.profile import Profile
from graphlab.debugger.reports.resources import Resources
from graphlab.debugger.stepping.addressing import as_iteration
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.views import wording
from graphlab.views.cards import Types
from graphlab.views.items import Item
from graphlab.views.overlay import Overlay
from graphlab.views.scene import Scene, Unrolled

ROWS = 60
"""A table lists this many, and offers the rest."""
MORE = 500
"""How many more it lists each time that it is asked to."""
ACCELERATOR = "accelerator"
"""In place of a backend: a device that has only the ``supported`` operators."""
T = TypeVar("T")


class Subject(Protocol):
    """What a view may ask about the graph on show. Its holder does any planning or running that an answer needs."""

    graph: Graph
    inputs: Mapping[Value, Any]
    varying: set[Value]
    result: object
    nodes: list[Node]
    types: Types
    errors: Mapping[Node, GraphlabError]
    fusions: Partition | None
    is_large: bool
    is_complete: bool

    @property
    def loops(self) -> list[Node]: ...
    @property
    def numbers(self) -> dict[Node | Value, int]: ...
    @property
    def nesting(self) -> Nesting: ...
    @property
    def scene(self) -> Scene: ...
    @property
    def debugger(self) -> Debugger: ...
    @property
    def profile(self) -> Profile: ...
    @property
    def is_random(self) -> bool: ...
    @property
    def edits(self) -> tuple[Edit, ...]: ...
    @property
    def has_gradients(self) -> bool: ...
    @property
    def is_timed(self) -> bool: ...
    @property
    def faults(self) -> dict[Node, str]: ...
    @property
    def resources(self) -> Resources: ...
    def partition(self, settings: Settings) -> Partition: ...
    def iteration_of(self, thing: Node | Value, chosen: Iteration) -> Iteration: ...
    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T: ...


@dataclass(frozen=True)
class Settings:
    """All that the user has chosen, apart from which groups are open."""

    view: str = "graph"
    selected: Node | Value | None = None
    tensor: int = 0
    """Which of the selected node's tensors is inspected, counting its outputs and then its inputs."""
    gradient: bool = False
    index: tuple[int, ...] | None = None
    """The heat map's place along the axes that it does not show; by default, that of the first NaN."""
    sample: int = 0
    tree: int | None = None
    """Whose tokens, or whose path through which tree, is shown; by default, a tree where rounding could change it."""
    iteration: Iteration = ()
    unrolled: bool = False
    backend: str = ""
    supported: str = ""
    """The operators of an accelerator to partition for, separated by commas."""
    fused: bool = False
    step: int | None = None
    """The point of the memory timeline; by default, its peak."""
    cuts: tuple[int, ...] | None = None
    """Where to preview a split's cuts."""
    by: str = "step"
    error: str = "own"
    dtype: str = "float16"
    tokenizer: Callable[[list[int]], Any] | None = None
    """Makes text of a generation's tokens."""
    more: tuple[str, ...] = ()
    """The tables that were asked for more rows, once for each time."""
    loop: Node | None = None
    split: Node | None = None
    """Those on show, which stay until the selection lies at another."""
    is_offline: bool = False
    hidden: Set[Value] = frozenset()
    """The tensors whose elements must not be shown."""

    def rows(self, table: str, first: int = ROWS) -> int:
        return first + MORE * self.more.count(table)

    def changed(self, **changes: Any) -> Settings:
        """These settings with ``changes``, as a user or a control gives them."""
        names = [entry.name for entry in fields(self) if entry.name not in _NOT_FOR_USERS]
        for name, item in changes.items():
            if name not in names:
                raise InputError(f"there is no setting {name!r}; choose among {', '.join(names)}")
            try:
                changes[name] = _READERS.get(name, type(getattr(Settings, name)))(item)
            except (TypeError, ValueError):
                raise InputError(f"{item!r} will not do for {name}") from None
        return replace(self, **changes)


_NOT_FOR_USERS = ("selected", "more", "loop", "split", "is_offline", "hidden")


def _numbers(item: Any) -> tuple[int, ...] | None:
    return None if item is None else tuple(map(operator.index, item))


def _decoding(item: Any) -> Any:
    """A tokenizer's own call encodes."""
    function = getattr(item, "decode", item)
    if isinstance(item, bytes) or not (function is None or callable(function)):
        raise TypeError
    return function


_READERS: Mapping[str, Callable[[Any], Any]] = {
    "tensor": lambda item: max(0, operator.index(item)),
    "sample": lambda item: max(0, operator.index(item)),
    "tree": lambda item: None if item is None else max(0, operator.index(item)),
    "iteration": as_iteration,
    "tokenizer": _decoding,
    "index": _numbers,
    "cuts": _numbers,
    "step": lambda item: None if item is None else operator.index(item),
    "supported": lambda item: item if isinstance(item, str) else ", ".join(sorted(item)),
}


@dataclass(frozen=True)
class View:
    """``regions`` has HTML for the ``controls``, the ``dock`` and the ``panel``. ``focus`` is where to look first."""

    overlay: Overlay = field(default_factory=Overlay)
    regions: Mapping[str, str] = field(default_factory=dict)
    focus: Node | Value | None = None
    subgraphs: Mapping[Node, int] | None = None
    window: Unrolled | None = None
    iteration: Iteration = ()
    """The chosen iteration, brought within the loops that the view shows."""
    kept: Mapping[str, Any] = field(default_factory=dict)
    """The settings that the view has settled, and that are to stay."""
    caption: str = ""
    """Its answer, for a picture that has no panel."""

    def is_current(self, item: Item) -> bool:
        """It is not, if it is a node's copy in another iteration than the chosen one."""
        return item.iteration in (None, *self.iteration[-1:]) or item.kind == "body"


def _as_text(item: Any) -> Any:
    return wording.printable(item) if isinstance(item, str) and not isinstance(item, Markup) else item


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("graphlab.views"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(ROWS=ROWS, zip=zip)
templates.filters.update(
    shape=wording.shape_text,
    number=wording.number_text,
    numbers=wording.number_texts,
    kernel=wording.kernel_text,
    bytes=wording.bytes_text,
    seconds=wording.seconds_text,
    amount=wording.amount_text,
    counted=counted,
    scope=wording.scope_text,
    file_name=lambda path: wording.shortened(PurePath(path).name, 48),
    shortened=wording.shortened,
    breakable=wording.breakable,
    brief=wording.with_short_paths,
)
templates.globals["ui"] = templates.get_template("parts.html").module


def render(name: str, subject: Subject, settings: Settings, /, **context: Any) -> dict[str, str]:
    """Each block of a template, as the HTML of the region that it is named for."""
    template = templates.get_template(f"{name}.html")
    filled = template.new_context({"subject": subject, "settings": settings, **context})
    return {region: "".join(block(filled)).strip() for region, block in template.blocks.items()}
