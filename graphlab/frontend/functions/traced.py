"""A Python function of arrays, traced into a graph."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from graphlab.frontend.base.assembly import Assembly, name_leaves
from graphlab.frontend.base.calls import Term
from graphlab.frontend.base.devices import CPU, current_context
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.structure import structure_key
from graphlab.frontend.base.trees import TreeDef, flatten
from graphlab.frontend.capture.tracer import TRACED_STREAM, Trace
from graphlab.frontend.dispatch.handles import PlainArrayError, Stored, TensorMeta, meta_of
from graphlab.frontend.dispatch.operands import as_operand
from graphlab.frontend.functions.stand_ins import StandIns
from graphlab.frontend.inspection.reach import Reach
from graphlab.frontend.inspection.snapshot import Snapshot
from graphlab.frontend.numpy.array import NumpyArray
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import PartialType, TensorType, kind_of, refuse_masked

Like = tuple[type[Stored], TensorMeta]


def is_array(item: Any) -> bool:
    return isinstance(item, Stored | np.ndarray | np.floating)


def like(array: Any) -> Like:
    """The class and meta of the traced array that stands for ``array``."""
    if isinstance(array, Stored):
        return type(array), array._meta
    refuse_masked(array)
    if kind_of(array.dtype) not in "biuf":
        raise InputError(f"an array must hold real numbers, not {array.dtype}")
    return NumpyArray, meta_of(array.shape, array.dtype.newbyteorder("="), CPU)


def argument_names(function: Callable[..., Any], treedef: TreeDef) -> list[str]:
    """A name for each array in ``treedef``, which is that of a call's ``(args, kwargs)``."""
    positional, keywords = treedef.parts
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [item.name for item in parameters if item.kind < item.VAR_POSITIONAL]
    rest = next((item.name for item in parameters if item.kind is item.VAR_POSITIONAL), "input")
    names += [f"{rest}{index}" for index in range(len(positional.parts))]
    pairs = zip(positional.parts, names, strict=False)
    return [*(label for part, name in pairs for label in part.labels(name)), *keywords.labels("")]


def reach_of(function: Callable[..., Any], treedef: TreeDef, package: str = "") -> Reach:
    """All that a call can reach, apart from the arrays among its arguments."""
    roots = [("", function), ("", treedef.filled(repeat(None)))]
    return Reach(roots, package=package or getattr(function, "__module__", None) or "")


def holds_traced(item: Any) -> bool:
    things = (thing for things in Reach([("", item)], ["__dict__"]).named.values() for thing in things.values())
    arrays = (thing for thing in things if isinstance(thing, Stored))
    return any(x._data is None or (type(x) is NumpyArray and isinstance(x._maker, Trace)) for x in arrays)


@dataclass(frozen=True)
class TracedFunction:
    """``outputs`` are the arrays that the function returned, arranged as ``treedef`` says and of these ``kinds``.

    ``writes`` has the last value of each array that it wrote to: an argument, by position, or one from outside.
    """

    name: str
    trace: Trace
    likes: Sequence[Like]
    outputs: Sequence[Term]
    kinds: Sequence[type[Stored]]
    treedef: TreeDef
    writes: Sequence[tuple[int | Stored, Term]]
    rearranges: bool
    """Whether it assigned to a list or a dictionary among its arguments, of which it was given a copy."""

    @staticmethod
    def of(function: Callable[..., Any], treedef: TreeDef, likes: Sequence[Like]) -> TracedFunction:
        """Trace a call whose ``(args, kwargs)`` are arranged as ``treedef`` says. No variable keeps a traced value."""
        before = Snapshot(reach_of(function, treedef))
        try:
            return TracedFunction.within(before, function, treedef, likes)
        finally:
            before.put_back(holds_traced)

    @staticmethod
    def within(
        before: Snapshot, function: Callable[..., Any], treedef: TreeDef, likes: Sequence[Like]
    ) -> TracedFunction:
        """If a traced value meets a plain array that cannot take it, start again with stand-ins for such arrays."""
        mode, stand_ins = this_thread.mode, StandIns()
        outer = mode.trace
        try:
            try:
                return TracedFunction._of(function, treedef, likes, before, None)
            except PlainArrayError as error:
                first = error
            before.restore()
            traced = TracedFunction._of(function, treedef, likes, before, stand_ins)
            stand_ins.remove(before)
        except BaseException:  # Ctrl-C may have cut short the removal, or the exit of a ``with`` block.
            mode.trace = outer
            stand_ins.remove(before)
            raise
        if any(array._version for array in stand_ins.arrays):  # The user's own array would not see that write.
            raise first
        return traced

    @staticmethod
    def _of(
        function: Callable[..., Any],
        treedef: TreeDef,
        likes: Sequence[Like],
        before: Snapshot,
        stand_ins: StandIns | None,
    ) -> TracedFunction:
        trace = Trace()
        with trace.running():
            if stand_ins:
                stand_ins.place(before)
            names = argument_names(function, treedef)
            arguments = [trace.argument(*pair, name) for pair, name in zip(likes, names, strict=True)]
            args, kwargs = call = treedef.filled(arguments)
            result = (stand_ins.of(function) if stand_ins else function)(*args, **kwargs)
            results, returned = flatten(result, is_array)
            arrays = [x._current() if isinstance(x, Stored) else as_operand(x, current_context()) for x in results]
            outputs = list(map(trace.read, arrays))
        left, arrangement = flatten(call, is_array)
        rearranges = arrangement != treedef or any(map(operator.is_not, left, arguments))
        changed = [(index, x) for index, x in enumerate(arguments) if x._version]
        writes: list[tuple[Any, Term]] = [(target, trace.read(x)) for target, x in (*changed, *trace.written)]
        kinds = [type(x) if isinstance(x, Stored) else NumpyArray for x in results]
        name = getattr(function, "__name__", "")
        return TracedFunction(name, trace, likes, outputs, kinds, returned, writes, rearranges)

    def graph(
        self,
        outputs: Sequence[Term],
        examples: Sequence[Any] = (),
        declared: Mapping[int, PartialType] | None = None,
        with_data: bool = True,
    ) -> Graph:
        """The leaves are the arguments, and then as parameters the arrays that the function found outside."""
        trace, leaves = self.trace, dict[Term, Value]()
        for index, (term, (_, meta)) in enumerate(zip(trace.arguments, self.likes, strict=True)):
            type: TensorType | PartialType = (declared or {}).get(index, meta.type)
            leaves[term] = Value(getattr(term, "name", ""), type)
        name_leaves(leaves.values(), ())
        given = dict(zip(leaves.values(), examples, strict=False))
        leaves |= trace.leaves(trace.found, "parameter", with_data, list(leaves.values()))
        settings: dict[str, Any] = {"name": self.name.strip("<>"), "resizable": not trace.read_shapes}
        if self.treedef.kind is dict and outputs is self.outputs:
            settings["output_names"] = list(self.treedef.labels("output"))
        return Assembly(trace.calls, leaves, TRACED_STREAM).graph(outputs, examples=given, **settings)

    def structure(self) -> list[Hashable]:
        """Keys that are equal for two traces that made the same calls."""
        numbers = {term: number for number, term in enumerate([*self.trace.arguments, *self.trace.found])}

        def identify(term: Term) -> Hashable:
            if term in self.trace.found:
                return numbers[term], self.trace.found[term].value._meta.type
            return numbers[term] if term in numbers else getattr(term, "declared", None)

        return structure_key(self.trace.calls, self.outputs, identify, TRACED_STREAM)
