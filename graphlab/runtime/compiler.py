"""Turns a core graph into a program, by asking the backend for a kernel for each of its groups."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphlab.backends.base import Backend, Declined, Group, Strides, row_major
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import blame
from graphlab.ir.sizes import active_sizing
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import HOST
from graphlab.runtime.control import control_kernel
from graphlab.runtime.memory import plan_memory
from graphlab.runtime.program import Program, Step
from graphlab.runtime.views import sized_view_layouts

_PHANTOM = np.empty(1, np.uint8)


def compile_program(graph: Graph, backend: Backend, strides: Mapping[Value, Strides] | None = None) -> Program:
    """``strides`` gives the layout of inputs that are not row-major."""
    return _Compiler(graph, backend, strides or {}).compile()


class _Compiler:
    def __init__(self, graph: Graph, backend: Backend, strides: Mapping[Value, Strides]) -> None:
        self.graph, self.backend = graph, backend
        self.outputs = set(graph.output_values)
        self.strides = {leaf: strides.get(leaf) or row_major(leaf.type.shape) for leaf in graph.leaves}
        self.roots: dict[Value, Value] = {}
        self.offsets: dict[Value, int] = {}
        self.viewed: set[Value] = set()
        self.unread: dict[Value, int] = {}
        self.steps: list[Step] = []

    def compile(self) -> Program:
        grouping = self.backend.group(self.graph)
        for nodes in grouping.groups:
            try:
                self.add(nodes)
            except Exception as error:
                raise blame(error, *nodes)  # noqa: B904
        for value in self.graph.output_values:
            self.strides.setdefault(value, row_major(value.type.shape))
        memory = plan_memory(self.steps, self.roots, self.graph.output_values)
        return Program(self.graph, self.steps, self.strides, self.roots, memory, grouping.reasons, self.offsets)

    def add(self, nodes: tuple[Node, ...], declined: str | None = None) -> None:
        group = self.group(nodes)
        if len(nodes) == 1 and (layouts := self.view_layouts(nodes[0])):
            source = nodes[0].inputs[0]
            self.roots.update(dict.fromkeys(group.outputs, self.roots.get(source, source)))
            self.viewed.add(source)
            return self.append(
                Step(nodes, group.inputs, group.outputs, None), dict(zip(group.outputs, layouts, strict=True))
            )
        bodies: tuple[Program, ...] = ()
        if nodes[0].bodies:
            bodies = self.compile_bodies(nodes[0])
            kernel = control_kernel(nodes[0], bodies, self.backend)
        else:
            try:
                kernel = self.backend.prepare(group)
            except Declined as reason:
                if len(nodes) > 1:
                    for node in nodes:
                        self.add((node,), str(reason))
                    return None
                kernel, declined = self.backend.shared(group), str(reason)
        return self.append(Step(nodes, group.inputs, group.outputs, kernel, declined, bodies), kernel.strides)

    def append(self, step: Step, strides: Mapping[Value, Strides]) -> None:
        self.steps.append(step)
        for value in step.outputs:
            self.strides[value] = strides.get(value) or row_major(value.type.shape)
            self.unread[value] = len(value.consumers)
        for node in step.nodes:
            for value in dict.fromkeys(node.inputs):
                if value in self.unread:
                    self.unread[value] -= 1

    def group(self, nodes: tuple[Node, ...]) -> Group:
        members = set(nodes)
        inputs = tuple(dict.fromkeys(value for node in nodes for value in node.inputs if value.producer not in members))
        outputs = tuple(
            value
            for node in nodes
            for value in node.outputs
            if node is nodes[-1] or value in self.outputs or not members.issuperset(value.consumers)
        )
        for value in inputs:
            if value.constant:
                self.strides.setdefault(value, row_major(value.type.shape))
        expendable = frozenset(
            value
            for value in inputs
            if value in self.unread
            and self.unread[value] == sum(value in node.inputs for node in nodes)
            and not (value in self.outputs or value in self.roots or value in self.viewed)
        )
        return Group(nodes, inputs, outputs, self.strides, expendable)

    def view_layouts(self, node: Node) -> Sequence[Strides] | None:
        """The strides of a view's outputs, found by applying it to an array that has strides but no memory."""
        if not (isinstance(node.operator, Primitive) and node.operator.is_view):
            return None
        source = node.inputs[0]
        if not source.type.size:
            return None
        if active_sizing.get():
            layouts = sized_view_layouts(node, self.strides[source])
            for value, layout in zip(node.outputs, layouts or (), strict=False):
                self.offsets[value] = self.offsets.get(source, 0) + layout.offset
            return [layout.strides for layout in layouts or ()]
        phantom = as_strided(_PHANTOM, source.type.shape, self.strides[source])
        if node.op == "reshape":
            try:
                return [np.reshape(phantom, node.attrs["shape"], copy=False).strides]
            except ValueError:
                return None
        views = node.operator.kernel(HOST, *[phantom] * len(node.inputs), **node.attrs)
        return [view.strides for view in (views if isinstance(views, list) else [views])]

    def compile_bodies(self, node: Node) -> tuple[Program, ...]:
        """A body reads what it captures in place, in whatever layout that has."""
        return tuple(
            compile_program(
                body.graph,
                self.backend,
                {
                    leaf: self.strides[node.inputs[port.source]]
                    for leaf, port in zip(body.graph.leaves, body.ports, strict=True)
                    if port.role == "captured" and port.source is not None
                },
            )
            for body in node.bodies
        )
