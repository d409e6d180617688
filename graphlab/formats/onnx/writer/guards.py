"""Guards as checks that fail in any engine. ONNX has no assertion, but one element cannot be reshaped into two."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphlab.formats.onnx.writer.emitter import Emitted, Emitter
from graphlab.ir.node import Node
from graphlab.ops.guard import margin_of

_INT64, _ONE = np.dtype(np.int64), np.ones(1, np.int64)
_TESTS = {"lt": ["Less"], "le": ["Less", "Equal"], "eq": ["Equal"], "ge": ["Greater", "Equal"], "gt": ["Greater"]}


def write_guard(emit: Emitter, node: Node, x: Emitted, then: Emitted | None = None) -> Emitted:
    """The vector ``[1]``, from a node that is named after the guard and fails where it does."""
    found, test, expected = emit.cast(x, np.float64), node.attrs.get("test"), node.attrs.get("expected")
    if then is not None:
        array = np.asarray(then.array)
        found, old = emit("Reshape", found, array.shape), emit.cast(then, np.float64)
        both_nan = emit("Not", emit("Or", emit("Equal", found, found), emit("Equal", old, old)))
        near = emit("Less", emit("Abs", emit("Sub", found, old)), np.float64(margin_of(np, array)))
        holds = emit("Or", emit("Or", near, both_nan), emit("Equal", found, old))
    elif type(expected) is bool:
        test, against = test or "ne", node.attrs.get("against", 0)
        against = np.float64(np.asarray(against, x.dtype) if x.kind == "f" else against)
        first, *rest = (emit(op, found, against) for op in _TESTS["eq" if test == "ne" else test])
        holds = emit("Or", first, *rest) if rest else first
        holds = holds if expected != (test == "ne") else emit("Not", holds)
    else:
        holds = emit("Equal", emit.cast(x, np.int64), np.array(expected, np.int64))
    misses = emit.cast(emit("Reshape", emit("Not", holds), [-1]), np.float32)
    length = emit("Add", emit.cast(emit("ReduceSum", misses), np.int64), _ONE)
    emit.label = f"{node.label}, a guard: the recorded code goes another way on these inputs"
    return Emitted(emit("Reshape", _ONE, length), _INT64)


def after_checks(emit: Emitter, outputs: Sequence[Emitted], checks: Sequence[Emitted]) -> list[Emitted]:
    """The outputs, made to wait for the checks. An engine would drop nodes that lead nowhere."""
    one = checks[0].name
    for check in checks[1:]:
        one = emit("Mul", one, check)
    names = (emit("Reshape", wire, emit("Mul", emit("Shape", wire), one)) for wire in outputs)
    return [replace(wire, name=name, constants=()) for wire, name in zip(outputs, names, strict=True)]
