"""``gl.hybridize``: a function that is traced once for each kind of call, and then runs as a compiled plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from graphlab.frontend.autograd.backward import pull_back
from graphlab.frontend.base.calls import Position
from graphlab.frontend.base.devices import current_context
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.trees import TreeDef, flatten
from graphlab.frontend.dispatch.bound_graph import BoundGraph
from graphlab.frontend.dispatch.handles import Stored, Symbolic, shared_device
from graphlab.frontend.dispatch.tape import Pullback, tape_with_pullback
from graphlab.frontend.functions.traced import TracedFunction, is_array, like
from graphlab.frontend.inspection.captures import Bindings
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ops.stream import current_stream
from graphlab.runtime.plan import Run
from graphlab.runtime.stretch import RecentCache


class _Compiled:
    """One trace of the function. It holds the arrays that it found outside by reference, and reads them anew."""

    def __init__(self, function: Callable[..., Any], treedef: TreeDef, arrays: Sequence[Any]) -> None:
        traced = TracedFunction.of(function, treedef, list(map(like, arrays)))
        self._captured = [found.array for found in traced.trace.found.values()]
        self._plain = [(array, contents) for array, contents, _ in traced.trace.operands.values()]
        owners = [owner for array, _ in self._plain for owner in (array, array.base) if owner is not None]
        self._bindings = Bindings(function, treedef.filled(arrays), [*self._captured, *owners])
        self._treedef, self._written = traced.treedef, [target for target, _ in traced.writes]
        self._kinds: list[type[Stored]] = [*traced.kinds, *[Stored] * len(traced.writes)]
        graph = traced.graph([*traced.outputs, *(term for _, term in traced.writes)], with_data=False)
        self._bound = BoundGraph(graph, range(len(arrays), len(graph.leaves)))
        self._seeded = (True,) * len(graph.output_values)
        """The outputs that the last backward pass started from, as the next most likely will."""
        self._last: list[Any] = []

    @property
    def is_current(self) -> bool:
        """Whether the function would find the same arrays. A plain NumPy one has no version, so it is compared."""
        return self._bindings.hold() and all(array.tobytes() == contents for array, contents in self._plain)

    @property
    def graph(self) -> Graph:
        return self._bound.with_examples(self._last)

    def writes_overlap(self, arrays: Sequence[Any]) -> bool:
        """Whether it writes to an array that it also reads under another name, which its trace cannot know."""
        if not self._written:
            return False

        def root(array: Any) -> int:
            return id(array._view.root if isinstance(array, Stored) and array._view else array)

        readers = Counter(map(root, (*arrays, *self._captured)))
        return any(readers[root(arrays[x] if isinstance(x, int) else x)] > 1 for x in self._written)

    def __call__(self, arrays: Sequence[Any]) -> Any:
        taping = this_thread.mode.taping
        inputs = [x._current() if isinstance(x, Stored) else _borrowed(x, taping) for x in (*arrays, *self._captured)]
        device = shared_device(x._meta for x in inputs) if inputs else current_context()
        data = self._last = [x._data for x in inputs]
        stream = current_stream().take(self._bound.graph.ordinals)
        wrt = tuple(index for index, x in enumerate(inputs) if _may_vary(x)) if taping else ()
        seeded = self._seeded if wrt else None
        computed, updates, _, run = self._bound.forward(data, device, stream, wrt=wrt or None, seeded=seeded)
        results = [kind._of(array, device) for kind, array in zip(self._kinds, computed, strict=True)]
        if taping:
            tape_with_pullback(self._bound.graph.name, inputs, results, self._pullback(run, stream, wrt))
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
    return is_on_tape and array._meta.type.dtype.kind == "f"


class Hybrid:
    """What ``gl.hybridize`` makes of a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function, updated=())
        self._function = function
        self._compiled: RecentCache[list[_Compiled]] = RecentCache(32)
        self._last: _Compiled | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def graph(self) -> Graph:
        """The graph of the last call, with its arguments as example inputs."""
        if self._last is None:
            raise InputError("a hybridized function has a graph only after it has been called")
        return self._last.graph

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = this_thread.mode
        arrays, treedef = flatten((args, kwargs), lambda item: is_array(item) or isinstance(item, Symbolic))
        if mode.trace or mode.recordings or any(isinstance(item, Symbolic) for item in arrays):
            return self._function(*args, **kwargs)
        slot = self._compiled.get((treedef, mode.training, mode.taping, *map(like, arrays)), list)
        if not (slot and slot[0].is_current):
            slot[:] = [_Compiled(self._function, treedef, arrays)]
        compiled = self._last = slot[0]
        return self._function(*args, **kwargs) if compiled.writes_overlap(arrays) else compiled(arrays)

    def __repr__(self) -> str:
        return f"<hybridized {getattr(self._function, '__qualname__', 'function')}>"


def hybridize(fn: Callable[..., Any]) -> Hybrid:
    """Trace ``fn`` once for each set of input types, and from then on call its compiled plan.

    The ``nd`` arrays that it closes over are parameters, held by reference: it sees writes to them, and they get
    gradients. Under ``gl.record`` or inside another trace, it runs as plain Python.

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
