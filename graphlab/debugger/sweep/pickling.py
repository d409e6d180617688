"""Pickling for another process. A graph travels once, as an archive, and its nodes as their positions in it.

So a result that was computed on a worker names the caller's own nodes.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cloudpickle

from graphlab.backends import get_backend
from graphlab.backends.base import Backend
from graphlab.formats import archive
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ops.registry import Primitive, register
from graphlab.runtime.plan import Plan

Part: TypeAlias = Graph | Node | Value


@dataclass(frozen=True)
class Parcel:
    """A pickle, the graphs that it is the first to mention, and the user's own operators in them."""

    data: bytes
    archives: tuple[bytes, ...]
    operators: bytes


class Shelf:
    """The graphs that both ends have, with their parts numbered alike. One may extend a shared ``base``."""

    def __init__(self, base: Shelf | None = None) -> None:
        self._base = base
        self._start: int = base._start + len(base._parts) if base else 0
        self._parts: list[Part] = []
        self._numbers: dict[Part, int] = {}

    def pack(self, thing: Any) -> Parcel:
        """The graphs in ``thing`` join this shelf."""
        stream = io.BytesIO()
        packer = _Packer(stream, self)
        packer.dump(thing)
        used = dict.fromkeys(node.operator for graph in packer.graphs for node in graph.walk())
        own = [operator for operator in used if isinstance(operator, Primitive) and operator.dialect != "core"]
        return Parcel(stream.getvalue(), tuple(map(archive.dumps, packer.graphs)), cloudpickle.dumps(own))

    def unpack(self, parcel: Parcel) -> Any:
        for operator in pickle.loads(parcel.operators):
            register(operator)
        for data in parcel.archives:
            self.add(archive.loads(data))
        return _Unpacker(io.BytesIO(parcel.data), self).load()

    def add(self, graph: Graph) -> None:
        for part in _parts(graph):
            self._numbers[part] = self._start + len(self._parts)
            self._parts.append(part)

    def number(self, part: Part) -> int | None:
        return self._numbers.get(part, self._base.number(part) if self._base else None)

    def part(self, number: int) -> Part:
        return self._base.part(number) if self._base and number < self._start else self._parts[number - self._start]


def _parts(root: Graph) -> Iterator[Part]:
    graphs: Sequence[Graph] = [root, *(body.graph for node in root.walk() for body in node.bodies)]
    for graph in graphs:
        yield graph
        yield from graph.leaves + graph.output_values
        for node in graph.nodes:
            yield node
            yield from node.inputs + node.outputs


def _owner(part: Part) -> Graph | None:
    if isinstance(part, Node):
        return part.outputs[0].graph if part.outputs else None
    return part if isinstance(part, Graph) else part.graph


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, shelf: Shelf) -> None:
        super().__init__(stream)
        self.shelf = shelf
        self.graphs: list[Graph] = []

    def persistent_id(self, thing: Any) -> int | None:
        if not isinstance(thing, Part):
            return None
        if self.shelf.number(thing) is None and (owner := _owner(thing)):
            self.graphs.append(owner.root)
            self.shelf.add(owner.root)
        return self.shelf.number(thing)

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, GraphlabError):
            return type(thing), (thing.message,), vars(thing)
        if isinstance(thing, Backend):
            return get_backend, (thing.name,)
        if isinstance(thing, Plan):
            settings = {name: getattr(thing, name) for name in ("threads", "outputs", "wrt", "seeded")}
            return Plan, (thing.graph, thing.backend, thing.options), settings | {"options": thing.options}
        return super().reducer_override(thing)


class _Unpacker(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shelf: Shelf) -> None:
        super().__init__(stream)
        self.shelf = shelf

    def persistent_load(self, number: Any) -> Part:
        return self.shelf.part(number)
