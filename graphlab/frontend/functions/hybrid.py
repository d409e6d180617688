"""``gl.hybridize``: a function that is traced once for each kind of call, and then runs as a compiled plan."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from itertools import repeat
from types import MethodType
from typing import Any

import numpy as np

from graphlab.frontend.autograd.backward import pull_back
from graphlab.frontend.base.calls import Position
from graphlab.frontend.base.devices import current_context
from graphlab.frontend.base.mode import onlookers, this_thread
from graphlab.frontend.base.trees import TreeDef, flatten
from graphlab.frontend.dispatch.bound_graph import BoundGraph
from graphlab.frontend.dispatch.handles import Stored, Symbolic, shared_device
from graphlab.frontend.dispatch.tape import Pullback, tape_with_pullback
from graphlab.frontend.functions.traced import TracedFunction, holds_traced, is_array, like, reach_of
from graphlab.frontend.inspection.reach import EVERY_PACKAGE
from graphlab.frontend.inspection.snapshot import Snapshot
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import kind_of
from graphlab.ops.stream import current_stream
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.run import Run
from graphlab.runtime.stretch import Stretch

_MOST_VERSIONS = 4
_tracing = threading.RLock()


class _Compiled:
    """One trace of the function. It holds the arrays that it found outside by reference, and reads them anew."""

    def __init__(self, traced: TracedFunction, before: Snapshot) -> None:
        self._before, self._seen = before, traced.trace.seen
        self._captured = [found.array for found in traced.trace.found.values()]
        self._slots = [array._gradient for array in self._captured]
        self._treedef, self._written = traced.treedef, [target for target, _ in traced.writes]
        self._kinds: list[type[Stored]] = [*traced.kinds, *[Stored] * len(traced.writes)]
        graph = traced.graph([*traced.outputs, *(term for _, term in traced.writes)], with_data=False)
        self._bound = BoundGraph(graph, range(len(traced.likes), len(graph.leaves)))
        self._seeded = (True,) * len(graph.output_values)
        """The outputs that the last backward pass started from, as the next most likely will."""

    @property
    def is_current(self) -> bool:
        """Whether the function would find all as it was."""
        return (
            self._before.is_current
            and all(array._current()._version == version for array, version in self._seen)
            and all(array._gradient is slot for array, slot in zip(self._captured, self._slots, strict=True))
        )

    def shares(self, other: _Compiled) -> bool:
        """Whether ``other`` holds the same arrays, so that keeping this one too keeps no old weights alive."""
        return self._held() <= other._held()

    def _held(self) -> set[int]:
        things = (thing for named in self._before.reach.named.values() for thing in named.values())
        return {*map(id, self._before.values.values()), *(id(x) for x in things if isinstance(x, Stored))}

    def writes_overlap(self, arrays: Sequence[Any]) -> bool:
        """Whether it writes to an array that has another name too, or lies in another order. No trace knows that."""
        if not self._written:
            return False

        def root(array: Any) -> int:
            return id(array._view.root if isinstance(array, Stored) and array._view else array)

        readers = Counter(map(root, (*arrays, *self._captured)))
        written = [arrays[x] if isinstance(x, int) else x for x in self._written]
        plain = [x for x in (*arrays, *self._before.reach.arrays.values()) if isinstance(x, np.ndarray)]
        return any(
            not x.flags.c_contiguous or sum(np.may_share_memory(x, other) for other in plain) > 1
            if isinstance(x, np.ndarray)
            else readers[root(x)] > 1
            for x in written
        )

    def __call__(self, arrays: Sequence[Any], seen: list[Any]) -> Any:
        """``seen`` is given the data of the graph's leaves."""
        taping = this_thread.mode.taping
        inputs = [x._current() if isinstance(x, Stored) else _borrowed(x, taping) for x in (*arrays, *self._captured)]
        device = shared_device(x._meta for x in inputs) if inputs else current_context()
        data = seen[:] = [x._data for x in inputs]
        stream = current_stream().take(self._bound.graph.ordinals)
        wrt = tuple(index for index, x in enumerate(inputs) if _may_vary(x)) if taping else ()
        seeded = self._seeded if wrt else None
        computed, updates, _, run = self._bound.forward(data, device, stream, wrt=wrt or None, seeded=seeded)
        results = [kind._of(array, device) for kind, array in zip(self._kinds, computed, strict=True)]
        if taping:
            tape_with_pullback(self._bound.graph.name, inputs, results, self._pullback(run, stream, wrt))
        for onlooker in onlookers():
            onlooker.called(inputs, results)
        for index, update in updates.items():
            inputs[index]._update_state(update)
        for target, result in zip(self._written, results[len(results) - len(self._written) :], strict=True):
            written = arrays[target] if isinstance(target, int) else target
            if isinstance(written, Stored):
                written._write(result)
            else:
                written[...] = result._data
        is_plain = bool(arrays) and not taping and not any(isinstance(x, Stored) for x in arrays)
        return self._treedef.filled(computed if is_plain else results)

    def _pullback(self, run: Run | None, stream: Position, planned: tuple[int, ...]) -> Pullback:
        """Goes back through the forward pass that is still open, if that was planned for the gradients asked for."""
        waiting, seeded = [run] if run else [], self._seeded

        def pullback(inputs: Sequence[Stored], heads: Sequence[Any], wrt: tuple[int, ...], retain: bool) -> Any:
            self._seeded = tuple(head is not None for head in heads)
            fits = self._seeded == seeded and set(wrt) <= set(planned)
            open_run = waiting.pop() if waiting else None
            if open_run and not fits:
                open_run.close()
            if not (open_run and fits):
                return pull_back(self._bound, stream, inputs, heads, wrt)
            found = dict(zip(planned, pull_back(self._bound, stream, inputs, heads, planned, open_run), strict=True))
            return [found[position] for position in wrt]

        return pullback


def _borrowed(array: Any, is_kept: bool) -> Stored:
    """A NumPy argument. A plan copies its inputs, so only the tape needs a copy of its own."""
    kind, meta = like(array)
    return kind(np.array(array, meta.type.dtype, copy=is_kept or None), meta)


def _may_vary(array: Stored) -> bool:
    is_on_tape = array._gradient is not None or (array._taped is not None and array._taped.call is not None)
    return is_on_tape and kind_of(array._meta.type.dtype) == "f"


def _compile(
    function: Callable[..., Any], treedef: TreeDef, arrays: Sequence[Any], shared: dict[int, bytes]
) -> _Compiled | str:
    """A plan for the call, or else what the function does that no plan can. Then all is left as it was.

    ``shared`` has the copies of NumPy arrays that earlier plans are checked against.
    """
    reach = reach_of(function, treedef, EVERY_PACKAGE)
    if reach.unknowable:
        return f"uses {reach.unknowable[0]}, whose state cannot be watched"
    before = Snapshot(reach, shared)
    try:
        traced = TracedFunction.within(before, function, treedef, list(map(like, arrays)))
    except BaseException:
        before.restore()
        raise
    assigned = [contents for contents in before.contents if contents.is_assigned]
    logs = [x for x in assigned if before.is_log(x) and not holds_traced(x.thing[len(x.held) :])]
    reasons = {
        "draws random numbers from NumPy or Python": before.has_drawn,
        "assigns to something that outlives it": traced.rearranges or before.written or len(logs) < len(assigned),
        "returns arrays in an object, not a tuple, list or dict": holds_traced(traced.treedef.filled(repeat(None))),
    }
    if reason := next(filter(reasons.get, reasons), ""):
        before.restore()
        return reason
    before.contents = [contents for contents in before.contents if contents not in logs]
    shared.clear()
    shared.update(before.values)
    return _Compiled(traced, before)


@dataclass
class _Versions:
    """The plans for one signature, the latest first, and the reasons for the last calls that got none."""

    plans: list[_Compiled] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def stretches(self) -> list[Stretch]:
        return [stretch for plan in self.plans for stretch in plan._bound.stretches()]

    def find(self, compile: Callable[[], _Compiled | str]) -> _Compiled | str:
        """One reason may be a cache that fills on the first call. After two in a row, it gives up."""
        if current := next((plan for plan in self.plans if plan.is_current), None):
            return current
        if len(self.reasons) > 1:
            return self.reasons[-1]
        with _tracing:
            made = compile()
        if isinstance(made, str):
            self.reasons.append(made)
        else:
            self.plans, self.reasons = [made, *(p for p in self.plans if p.shares(made))][:_MOST_VERSIONS], []
        return made


class Hybrid:
    """What ``gl.hybridize`` makes of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._compiled: RecentCache[_Versions] = RecentCache(32, _Versions.stretches)
        self._shared: dict[int, bytes] = {}
        self._last: tuple[_Compiled | str, list[Any]] = "has not been called", []

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def graph(self) -> Graph:
        """The graph of the last call, with its arguments as example inputs."""
        plan, data = self._last
        if isinstance(plan, str):
            raise InputError(f"this hybridized function has no graph, since it {plan}")
        return plan._bound.with_examples(data)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = this_thread.mode
        arrays, treedef = flatten((args, kwargs), lambda item: is_array(item) or isinstance(item, Symbolic))
        if mode.trace or mode.recordings or any(isinstance(item, Symbolic) for item in arrays):
            return self._function(*args, **kwargs)
        versions = self._compiled.get((treedef, mode.training, mode.taping, *map(like, arrays)), _Versions)
        plan = versions.find(partial(_compile, self._function, treedef, arrays, self._shared))
        if isinstance(plan, _Compiled) and plan.writes_overlap(arrays):
            plan = "writes to an array that overlaps another"
        last = self._last = plan, list[Any]()
        return self._function(*args, **kwargs) if isinstance(plan, str) else plan(arrays, last[1])

    def __repr__(self) -> str:
        return f"<hybridized {getattr(self._function, '__qualname__', 'function')}>"


def hybridize(fn: Callable[..., Any]) -> Hybrid:
    """Trace ``fn`` once for each set of input types, and from then on call its compiled plan.

    The ``nd`` arrays that it closes over are parameters, held by reference: it sees writes to them, and they get
    gradients. It is traced again when anything else that it reads has changed. It runs as plain Python if it assigns
    to something that outlives it, and under ``gl.record`` or inside another trace.

    >>> import graphlab as gl
    >>> w = gl.nd.array([2])
    >>> scaled = gl.hybridize(lambda x: x * w)
    >>> float(scaled(gl.nd.array([3])))
    6.0
    >>> w += 1
    >>> float(scaled(gl.nd.array([3])))
    9.0
    """
    if not callable(fn):
        raise InputError(f"hybridize needs a function, not {type(fn).__name__}")
    return Hybrid(fn)
