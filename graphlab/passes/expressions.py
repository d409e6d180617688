"""Takes a core expression apart, for the rules that recognize a whole operator in it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from graphlab.ir.node import Node, Value
from graphlab.ops.tensor import Tensor

Replacement = Callable[[Callable[[Value], Tensor]], Tensor]


class Mismatch(Exception):
    pass


def scalar_of(value: Value) -> float | None:
    return float(value.constant.array().reshape(())) if value.constant and value.type.size == 1 else None


def require(condition: object) -> None:
    if not condition:
        raise Mismatch


@dataclass(eq=False, repr=False)
class Expression:
    """Takes an expression apart from its result backwards, noting each node that it passes."""

    nodes: dict[Node, None] = field(default_factory=dict)

    def take(self, value: Value, op: str) -> tuple[Value, ...]:
        node = value.producer
        if node is None or node.op != op:
            raise Mismatch
        self.nodes[node] = None
        return node.inputs

    def look_through(self, views: Expression) -> None:
        """Take these nodes too, as far as nothing else reads them. The others stay for their readers."""
        for node in views.nodes:
            if all(reader in self.nodes for reader in node.outputs[0].consumers):
                self.nodes[node] = None

    def without_scalar(self, value: Value, op: str) -> tuple[Value, float]:
        """The two sides of ``x + number`` or the like, in either order."""
        first, second = self.take(value, op)
        for x, number in ((first, scalar_of(second)), (second, scalar_of(first))):
            if number is not None and x.type == value.type:
                return x, number
        raise Mismatch

    def factors(self, value: Value, whole: Collection[Value] = ()) -> tuple[float, list[Value]]:
        """A product as one number and its other factors, however it is bracketed. ``whole`` ones stay as they are."""
        number, found, stack = 1.0, list[Value](), [value]
        while stack:
            item = stack.pop()
            node = item.producer
            if (scalar := scalar_of(item)) is not None:
                number *= scalar
            elif node is None or item in whole or len(found) + len(stack) > 4 or item.type != value.type:
                found.append(item)
            elif node.op == "multiply" and (item is value or len(item.consumers) == 1):
                stack += self.take(item, "multiply")
            elif node.op == "divide" and (divisor := scalar_of(node.inputs[1])):
                stack.append(self.take(item, "divide")[0])
                number /= divisor
            elif node.op == "power" and (exponent := scalar_of(node.inputs[1])) in (2, 3):
                found += [self.take(item, "power")[0]] * int(exponent or 0)
            else:
                found.append(item)
        return number, found

    def scaled(self, value: Value) -> tuple[Value, float]:
        """``value`` as something times a number, which may be 1."""
        attempt = Expression()
        number, found = attempt.factors(value)
        if len(found) != 1 or found[0].type != value.type:
            return value, 1.0
        self.nodes |= attempt.nodes
        return found[0], number

    def mean_of(self, value: Value) -> Value:
        """What ``value`` is the mean of, over the last axis."""
        if value.producer and value.producer.op == "reshape":  # A reduction that dropped its axis and got it back.
            return self.mean_of(self.take(value, "reshape")[0])
        (x,) = self.take(value, "mean")
        require(value.producer and value.producer.attrs["axes"] == (x.type.ndim - 1,))
        return x


def made_by(value: Value, op: str) -> bool:
    return value.producer is not None and value.producer.op == op


def either_order(match: Expression, value: Value, op: str, is_second: Callable[[Value], bool]) -> tuple[Value, Value]:
    first, second = match.take(value, op)
    return (first, second) if is_second(second) else (second, first)
