"""Lays a loop or a branch out as calls and jumps, which become part of the work of the frame around it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphlab.backends.base import Call
from graphlab.backends.stages import Pointer, Track
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import blame, holder_of
from graphlab.ir.types import Array
from graphlab.runtime.frame import Frame

if TYPE_CHECKING:
    from graphlab.backends.native.flow import Flow


def locate(error: GraphlabError, node: Node, iteration: int | None) -> GraphlabError:
    """A loop that the user wrote is part of an error's address. One inside a composition is not."""
    return error.inside(holder, iteration) if (holder := holder_of(node)) else error


def can_inline(node: Node) -> bool:
    """After ``Doubtful`` the whole step starts over, so it must call none of the user's functions."""
    is_core = all(inner.operator.dialect == "core" for inner in node.inside())
    return is_core and not any(value.type.dtype.kind in "OSU" for value in (*node.inputs, *node.outputs))


def _fills(view: Array, home: Array) -> bool:
    return bool(view.flags.c_contiguous and view.nbytes == home.nbytes and view.ctypes.data == home.ctypes.data)


class Inlined:
    """The calls so far, and the pointers that follow a loop's counter."""

    def __init__(self, node: Node, flow: Flow, counter: Array | None = None) -> None:
        self.node, self.flow, self._counter = node, flow, counter
        self.calls: list[Call] = []
        self.pointed: list[tuple[Pointer, Track]] = []
        self.moved: dict[Value, tuple[Array, Track]] = {}
        """For a tensor that lies somewhere else in each iteration: its place in the frame, and its track."""
        self._starts: dict[Frame, int] = {}
        self._homes: list[tuple[Pointer, Array]] = []

    def add_frame(self, frame: Frame) -> None:
        self._starts[frame] = len(self.calls)
        self.calls += frame.work

    def reserve(self) -> int:
        """The position of a call that jumps forward, to be filled in once it is known how far."""
        self.calls.append(int)
        return len(self.calls) - 1

    def land(self, position: int, unless: Array | None = None) -> None:
        """Make the reserved call a jump to the next one that is added."""
        self.calls[position] = self.flow.jump(len(self.calls) - position, unless)

    def move(self, places: Sequence[tuple[Frame, Value, Track]]) -> bool:
        """Have tensors lie on their tracks, in row-major order, if every step can be pointed there for all of them."""
        found = []
        for frame, value, track in places:
            root = frame.program.roots.get(value, value)
            if root in self.moved or root.constant or not _fills(frame.arrays[value], frame.arrays[root]):
                return False
            if (pointers := frame.pointers(root)) is None:
                return False
            found.append((root, frame.arrays[root], pointers, track))
        for root, home, pointers, track in found:
            self.moved[root] = home, track
            self.pointed += [(pointer, track) for pointer in pointers]
            self._homes += [(pointer, home) for pointer in pointers]
        return True

    def copy(self, target: Array, source: Array, root: Value | None = None) -> tuple[Pointer, Pointer]:
        """``root`` is the tensor in whose memory ``source`` lies."""
        call, to_target, to_source = self.flow.copy(target, source)
        self.calls.append(call)
        if root in self.moved:
            home, track = self.moved[root]
            self.pointed.append((to_source._replace(offset=source.ctypes.data - home.ctypes.data), track))
        return to_target, to_source

    def point_home(self) -> None:
        """Point the steps back at their frame's own arrays, where Python puts and finds their tensors."""
        for pointer, home in self._homes:
            self.flow.point(pointer, home)

    def blame(self, error: Exception, position: int) -> GraphlabError:
        """The error to raise for one that came out of the call at ``position``."""
        iteration = None if self._counter is None else int(self._counter)
        for frame, start in self._starts.items():
            if start <= position < start + len(frame.work):
                return locate(frame.blame(error, position - start), self.node, iteration)
        return blame(error, self.node)
