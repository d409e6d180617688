"""Lays a loop or a branch out as calls and jumps, which become part of the work of the frame around it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphlab.backends.base import Call
from graphlab.backends.stages import Pointer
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
    is_core = all(inner.operator.dialect == "core" for body in node.bodies for inner in body.graph.walk())
    return is_core and not any(value.type.dtype.kind in "OSU" for value in (*node.inputs, *node.outputs))


class Inlined:
    """The calls so far, and the pointers that follow a loop's counter."""

    def __init__(self, node: Node, flow: Flow, counter: Array | None = None) -> None:
        self.node, self.flow, self._counter = node, flow, counter
        self.calls: list[Call] = []
        self.pointed: list[tuple[Pointer, Array]] = []
        """Each with the array whose rows it steps through."""
        self._starts: dict[Frame, int] = {}
        self._moved: dict[Value, tuple[Array, Array]] = {}
        """For a tensor that lies in the rows of an array: its place in the frame, and that array."""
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

    def move(self, frame: Frame, value: Value, rows: Array) -> bool:
        """Have a tensor lie in the current one of ``rows``, if every step can be pointed at that."""
        root = frame.program.roots.get(value, value)
        if root in self._moved or root.constant:
            return False
        array, home = frame.arrays[value], frame.arrays[root]
        fills_home = array.flags.c_contiguous and array.nbytes == home.nbytes and array.ctypes.data == home.ctypes.data
        if not (fills_home and rows[0, ...].flags.c_contiguous) or (pointers := frame.pointers(root)) is None:
            return False
        self._moved[root] = home, rows
        self.pointed += [(pointer, rows) for pointer in pointers]
        self._homes += [(pointer, home) for pointer in pointers]
        return True

    def copy(self, target: Array, source: Array, root: Value | None = None) -> tuple[Pointer, Pointer]:
        """``root`` is the tensor in whose memory ``source`` lies."""
        call, to_target, to_source = self.flow.copy(target, source)
        self.calls.append(call)
        if root in self._moved:
            home, rows = self._moved[root]
            self.pointed.append((to_source._replace(offset=source.ctypes.data - home.ctypes.data), rows))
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
