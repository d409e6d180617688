"""A graph as readable pseudo-code."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from graphlab.ir.node import Value

if TYPE_CHECKING:
    from graphlab.ir.graph import Graph


def format_graph(graph: Graph) -> str:
    return "\n".join(_lines(graph, graph.name or "graph", {}))


def _lines(graph: Graph, title: str, numbers: dict[Value, int]) -> Iterator[str]:
    def label(value: Value) -> str:
        if value.name:
            return value.name
        if value.constant:
            return str(value.constant.array()) if value.constant.type.size == 1 else f"<{value.constant.type}>"
        return f"%{numbers.setdefault(value, len(numbers))}"

    def typed(values: Iterable[Value]) -> str:
        return ", ".join(f"{label(value)}: {value.declared}" if value.declared else label(value) for value in values)

    yield f"def {title}({typed(graph.input_values)}):"
    for node in graph.nodes:
        arguments = [
            *map(label, node.inputs),
            *(f"{key}={reprlib.repr(item)}" for key, item in node.attrs.items() if key != "_call"),
        ]
        yield f"    {typed(node.outputs)} = {node.op}({', '.join(arguments)})"
        for body in node.bodies:
            yield from (f"        {line}" for line in _lines(body.graph, body.name, numbers))
    yield f"    return {', '.join(map(label, graph.output_values))}"
