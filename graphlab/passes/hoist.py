"""Moves work out of core loops.

What is the same in every iteration runs once, before. A product of each slice with one matrix becomes one large
product before the loop. In a backward loop, the products that only feed a weight's gradient, or a row of the
result, become one large product after it.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.ir.copying import needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.records import Record
from graphlab.ops.control import LOOP, LoopShape, loop
from graphlab.ops.registry import Primitive
from graphlab.ops.replay import Replay
from graphlab.ops.tensor import Tensor, active_builder

LARGEST_BATCHED_BYTES = 16 << 20
"""A longer loop keeps its products inside, so that its memory does not grow with its length."""
SMALLEST_BATCHED_MATRIX = 128 * 128


def hoist(graph: Graph) -> Graph:
    return _Hoister().rewrite(graph) if any(node.operator is LOOP for node in graph.walk()) else graph


class _Untagged(Replay):
    """Outside its loop a value belongs to no one iteration, so it does not stand for the user's."""

    def bind(self, values: Sequence[Value], tensors: Sequence[Tensor]) -> None:
        self.tensors.update(zip(values, tensors, strict=True))

    def has(self, value: Value) -> bool:
        return value.constant is not None or value in self.tensors


class _Sunk(Record):
    """Output ``index`` of a loop: ``product`` stacked, or else summed and passed through the ``linear`` nodes."""

    index: int
    product: Node
    linear: tuple[Node, ...] | None = None


class _Hoister(Replay):
    def visit(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        if node.operator is not LOOP or not node.attrs["length"]:
            return super().visit(node, inputs)
        parts, step = LoopShape.of(node), node.bodies[0].graph
        counter, *leaves = step.leaves
        always_runs = len(node.bodies) == 1 and not node.attrs["counted"]

        outside = _Untagged()
        outside.bind(leaves[parts.captured], inputs[parts.captured])
        for inner in step.nodes:
            if _is_movable(inner, always_runs) and all(map(outside.has, inner.inputs)):
                outside.run([inner])
        stacks = dict(zip(leaves[parts.data], inputs[parts.data], strict=True))
        if always_runs:
            _batch(step.nodes, stacks, outside)

        sunk = _sinkable(node, outside) if node.phase == "backward" else []
        operands = [value for item in sunk for value in _stacked_operands(item) if value not in stacks]
        dropped = {item.index for item in sunk}
        rows = [i for i in range(parts.rows.stop) if i not in dropped]
        finals = [i for i in range(parts.finals.start, parts.finals.stop) if i not in dropped]
        states = [i - parts.rows.stop for i in finals]
        wanted = [*(step.output_values[i] for i in rows), *dict.fromkeys(operands)]
        carried = [step.output_values[i] for i in finals]
        effects = [value for inner in step.nodes if not _is_movable(inner, True) for value in inner.outputs]
        staying = needed_nodes(step.nodes, [*wanted, *carried, *effects], stop_at=[*outside.tensors, *stacks])

        def advance(index: Tensor, slices: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            self.tensors.update(outside.tensors)
            self.bind([counter, *stacks, *(leaves[parts.states][i] for i in states)], [index, *slices, *old])
            self.run(staying)
            return [self.tensor(value) for value in wanted], [self.tensor(value) for value in carried]

        def condition(index: Tensor, old: list[Tensor]) -> Tensor:
            builder = active_builder.get()
            slices = [Tensor(value, builder) for value in builder.inputs[1:][parts.data]]
            return self.inline(node.bodies[1].graph, [index, *slices, *old, *inputs[parts.captured]])[0]

        result = loop(
            advance,
            list(stacks.values()),
            [inputs[parts.states][i] for i in states],
            length=node.attrs["length"],
            condition=condition if len(node.bodies) > 1 else None,
            reverse=node.attrs["reverse"],
            trips=inputs[-1] if node.attrs["counted"] else None,
        )
        outputs = dict(zip([*rows, *finals], [*result.stacked[: len(rows)], *result.states], strict=True))
        stacks.update(zip(wanted[len(rows) :], result.stacked[len(rows) :], strict=True))
        for item in sunk:
            total = _after_loop(item, stacks, outside)
            outputs[item.index] = (
                total if item.linear is None else inputs[parts.states][item.index - parts.rows.stop] + total
            )
        return [*(outputs[index] for index in range(len(outputs))), result.trips]


def _is_movable(node: Node, always_runs: bool) -> bool:
    """Whether it can run earlier. If the loop may not run at all, it must also be unable to fail."""
    operator = node.operator
    if node.bodies or operator.dialect != "core" or (isinstance(operator, Primitive) and operator.has_effect):
        return False
    return always_runs or node.op not in ("gather", "scatter")


def _batch(nodes: Sequence[Node], stacks: dict[Value, Tensor], outside: _Untagged) -> None:
    """Add to ``stacks`` the products of slices with a matrix, and the biases added to them, for all iterations."""
    products: set[Value] = set()
    for node in nodes:
        if not node.inputs or node.inputs[0] not in stacks or not all(map(outside.has, node.inputs[1:])):
            continue
        stacked, result = stacks[node.inputs[0]], node.outputs[0]
        shape = (stacked.shape[0], *result.type.shape)
        with active_builder.get().at(origin=node.origin, phase=node.phase):
            if node.op == "reshape" and any(reader.op == "matmul" for reader in result.consumers):
                stacks[result] = stacked.reshape(shape)
            elif node.op == "matmul" and _is_worth_batching(node, shape[0]):
                stacks[result] = (_rows(stacked) @ outside.tensor(node.inputs[1])).reshape(shape)
                products.add(result)
            elif (
                node.op == "add"
                and node.inputs[0] in products
                and node.inputs[1].type.ndim == 1
                and shape == stacked.shape
            ):
                stacks[result] = (_rows(stacked) + outside.tensor(node.inputs[1])).reshape(shape)


def _rows(stacked: Tensor) -> Tensor:
    """As one matrix. Where it was just reshaped from one, that matrix itself, so that a bias fuses with its product."""
    node = stacked.value.producer
    if node and node.op == "reshape" and node.inputs[0].type.shape[1:] == stacked.shape[-1:]:
        return Tensor(node.inputs[0], stacked.builder)
    return stacked.reshape(-1, stacked.shape[-1])


def _is_worth_batching(product: Node, length: int) -> bool:
    matrix, size = product.inputs[1].type, length * product.outputs[0].type.nbytes
    return matrix.ndim == 2 and matrix.size >= SMALLEST_BATCHED_MATRIX and 0 < size <= LARGEST_BATCHED_BYTES


def _sinkable(node: Node, outside: _Untagged) -> list[_Sunk]:
    parts, step = LoopShape.of(node), node.bodies[0].graph

    def is_private(value: Value) -> bool:
        return len(value.consumers) + step.output_values.count(value) == 1

    def product_of(value: Value) -> Node | None:
        product = value.producer
        if product and product.op == "matmul" and is_private(value) and value.type.ndim == 2:
            return product if all(item.type.size for item in product.inputs) else None
        return None

    def is_linear(inner: Node) -> bool:
        is_scaling = inner.op == "multiply" and outside.has(inner.inputs[1])
        return is_scaling or inner.op in ("transpose", "reshape")

    sunk = []
    for index, value in enumerate(step.output_values[parts.rows]):
        if (product := product_of(value)) and outside.has(product.inputs[1]):
            sunk.append(_Sunk(index, product))
    for index, state in enumerate(step.leaves[1:][parts.states], parts.rows.stop):
        total = step.output_values[index]
        adder = total.producer
        if adder and adder.op == "add" and adder.inputs[0] is state and is_private(state) and is_private(total):
            term, linear = adder.inputs[1], list[Node]()
            while term.producer and is_linear(term.producer) and is_private(term):
                linear.insert(0, term.producer)
                term = term.producer.inputs[0]
            if (product := product_of(term)) and adder.inputs[1].type == total.type:
                sunk.append(_Sunk(index, product, tuple(linear)))
    return sunk if len(node.bodies) == 1 else []


def _untransposed(value: Value) -> Value | None:
    return value.producer.inputs[0] if value.producer and value.producer.op == "transpose" else None


def _stacked_operands(item: _Sunk) -> list[Value]:
    left, right = item.product.inputs
    return [left] if item.linear is None else [_untransposed(left) or left, right]


def _after_loop(item: _Sunk, stacks: dict[Value, Tensor], outside: _Untagged) -> Tensor:
    left, right = item.product.inputs
    first, *others = (stacks[value] for value in _stacked_operands(item))
    with active_builder.get().at(origin=item.product.origin):
        if item.linear is None:
            return (_rows(first) @ outside.tensor(right)).reshape(first.shape[0], item.product.outputs[0].type.shape)
        outside.bind(item.product.outputs, [_rows(first if _untransposed(left) else first.mT).T @ _rows(others[0])])
        outside.run(item.linear)
    return outside.tensor((item.product, *item.linear)[-1].outputs[0])
