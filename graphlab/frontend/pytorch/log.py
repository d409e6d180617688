"""The light records that a recording keeps as PyTorch runs. None of them holds a tensor of the user's."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphlab.dialects.aten.calls import CALL, Call, Layout, Result, Window
from graphlab.dialects.aten.operators import Aten, aten_operator
from graphlab.dialects.aten.tensors import Kept
from graphlab.frontend.base.sites import Site
from graphlab.ir.node import Phase


@dataclass(eq=False, slots=True)
class Root:
    """A module that is a part of no other. Its ``name`` goes before its paths where several have parameters."""

    name: str
    has_parameters: bool


@dataclass(frozen=True)
class Label:
    """What the user calls some memory: ``text``, after the name of its ``root`` or of the memory that owns it."""

    text: str
    role: str = ""
    root: Root | None = None
    owner: tuple[History, int] | None = None
    layout: Layout | None = None
    """Of a gradient."""


@dataclass(eq=False, slots=True)
class History:
    """What is known of a storage, and outlives it. ``labels`` are by the byte at which a tensor starts."""

    labels: dict[int, Label] = field(default_factory=dict)
    origin: str = ""
    """If the recorded code made it without a step: ``"uninitialized"`` or ``"literal"``."""
    freed_after: int | None = None
    """How many steps had been recorded by then."""
    is_cut: bool = False
    """Whether it is only that of a gradient that was cut out of a storage."""
    was_cut: bool = False
    """Whether such a gradient was cut out of this storage."""


@dataclass(eq=False, slots=True)
class Version:
    """What a region of a storage held for a time. A leaf has ``kept``."""

    layout: Layout
    start: int
    history: History
    kept: Kept | None = None
    replaced_by: int | None = None
    """The number of the step that wrote to it."""

    @property
    def label(self) -> Label | None:
        return self.history.labels.get(self.start)

    @property
    def state(self) -> list[tuple[int, Label]]:
        """The weights, gradients or optimizer state that lie in it, with their offsets. A flat buffer has several."""
        labels, stop = self.history.labels, self.start + max(self.layout.span * self.layout.type.dtype.itemsize, 1)
        return [(at - self.start, labels[at]) for at in sorted(labels) if self.start <= at < stop and labels[at].role]


class Place(NamedTuple):
    """Where a call was made. ``differentiates`` is the forward call, if the user's own backward code made this one."""

    phase: Phase = "forward"
    site: Site | None = None
    root: Root | None = None
    path: str = ""
    is_in_layer: bool = False
    """Whether the module at ``path`` has none inside it."""
    training: bool = False
    differentiates: Site | None = None
    is_recomputing: bool = False
    """Whether a checkpoint is running its forward pass again."""


@dataclass(eq=False, slots=True)
class Step:
    """``call`` lacks the layouts of the versions, which may yet be given the shapes that the user sees."""

    operator: Aten
    attrs: dict[str, Any]
    call: Call
    inputs: list[Version]
    outputs: list[Version]
    place: Place
    needed_at: set[Hashable] | None = None
    """For a guard that is left out unless a later call is made at one of these spans; or if it is empty, anywhere."""

    @property
    def is_refusal(self) -> bool:
        """Whether it is a guard on a leaf that nothing meets. See ``outside.py``."""
        return "raw" in self.attrs and self.call.expected is not None and not self.call.expected.size

    @property
    def attributes(self) -> dict[str, Any]:
        """Those of its node, with the layouts as they are now."""
        call, pairs = self.call, zip(self.call.results, self.outputs, strict=True)
        blocks = (*(version.layout for version in self.inputs), *call.blocks)
        results = tuple(Result(result.number, version.layout, result.returned) for result, version in pairs)
        return self.attrs | {CALL: call._replace(blocks=blocks, results=results)}


@dataclass(eq=False, slots=True)
class Log:
    steps: list[Step] = field(default_factory=list)
    place: Place = field(default_factory=Place)
    """That of the latest call."""
    last_calls: dict[tuple[int, int], tuple[Site, int]] = field(default_factory=dict)
    """Each site, by its code's identity, and how many steps there were at its latest call, be it only of a view."""
    inputs: list[Version] | None = None
    """If they were declared."""
    kept: dict[Version, str] = field(default_factory=dict)
    """The results of calls that cannot be made again, with those calls' names."""
    taken: set[Version] = field(default_factory=set)
    """Those whose values left the graph, for Python or for a tensor that is not followed."""
    has_failed: bool = False
    """Whether an error ended the block."""
    failure: Step | None = None
    """The call that raised it."""
    losses: list[Version] = field(default_factory=list)
    gradients: dict[Version, tuple[Version, int, Layout, Layout]] = field(default_factory=dict)
    """The version that holds each one's gradient, at what offset and in what layout; and the tensor's own layout."""
    notes: dict[str, None] = field(default_factory=dict)

    def cut(self, whole: Version, part: Version) -> None:
        """Record that ``part`` is a slice of ``whole``."""
        operands = {"self": Window(0, part.start - whole.start, part.layout)}
        call = Call("default", (), operands, (Result(0, part.layout, part.layout),))
        self.steps.append(Step(aten_operator("clone"), {}, call, [whole], [part], self.place))
        whole.history.was_cut = True

    def overlay(self, whole: Version, part: Version, result: Version) -> None:
        """Record that ``result`` is ``whole`` with ``part`` written into it."""
        operands = {"self": Window(0, part.start - whole.start, part.layout), "src": Window(1, 0, part.layout)}
        call = Call("default", (), operands, (Result(0, result.layout),))
        whole.replaced_by = part.replaced_by = len(self.steps)
        self.steps.append(Step(aten_operator("copy_"), {}, call, [whole, part], [result], self.place))
