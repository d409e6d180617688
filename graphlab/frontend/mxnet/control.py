"""``foreach``, ``while_loop`` and ``cond``: run at once on arrays, and made a node on symbols and traced arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.control import COND, FOREACH, WHILE_LOOP
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.base.sites import source_of, user_site
from graphlab.frontend.base.trees import TreeDef, flatten
from graphlab.frontend.dispatch.handles import Handle, Stored, Symbolic, TensorMeta, TracingError, meta_of
from graphlab.frontend.dispatch.invoke import apply, invoke
from graphlab.frontend.dispatch.slicing import BasicIndex
from graphlab.frontend.mxnet.bodies import FlatFunction, OpenBody, close, cut_symbolic, cut_traced
from graphlab.frontend.mxnet.loop_rolling import Iterations
from graphlab.frontend.mxnet.operators import MXNET
from graphlab.frontend.mxnet.symbol import Symbol
from graphlab.frontend.numpy.array import NumpyArray, from_plain
from graphlab.ir.errors import GraphlabError, InputError, ShapeError
from graphlab.ir.node import Node, Operator, Port
from graphlab.ops.stream import body_stream, current_stream

_ROWS_AT_ONCE = 1024


def _flat(thing: Any, what: str) -> tuple[list[Any], TreeDef]:
    """The arrays or symbols in ``thing``. A symbol with several outputs counts as a list of them."""

    def spread(item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(spread, item))
        return list(item) if isinstance(item, Symbol) and len(item) != 1 else item

    items, treedef = flatten(spread(thing), lambda item: not isinstance(item, list | tuple | dict | None))
    for item in items:
        if not isinstance(item, Handle | np.ndarray):
            raise InputError(f"its {what} must be arrays or symbols, or lists of them, not {type(item).__name__}")
    return [item if isinstance(item, Handle) else from_plain(item) for item in items], treedef


def _parameter_names(function: Callable[..., Any], fallback: Sequence[str]) -> list[str]:
    code = getattr(function, "__code__", None)
    names = code.co_varnames[hasattr(function, "__self__") : code.co_argcount] if code else ()
    return list(names[: len(fallback)] if len(names) >= len(fallback) else fallback)


@contextmanager
def _blaming(operator: Operator, name: str | None, inside: bool = False) -> Iterator[None]:
    """Name the loop or branch in errors: as their cause, or as the place that they happened ``inside``."""
    try:
        yield
    except GraphlabError as error:
        node = Node(operator, (), name=name or "", source=source_of(user_site()))
        if inside and error.node:
            raise error.inside(node, None if operator is COND else 0)  # noqa: B904
        raise error if isinstance(error, TracingError) else error.at(node)  # noqa: B904


class _Step:
    """A loop's body as a function of flat lists, which remembers how it arranged its results."""

    def __init__(self, body: Callable[[list[Any]], Any], state_count: int) -> None:
        self._body, self._state_count = body, state_count
        self.rows: TreeDef | None = None
        self.states: TreeDef | None = None
        self.row_count = 0

    def __call__(self, arguments: list[Any]) -> list[Any]:
        before = [
            state._meta.type for state in arguments[len(arguments) - self._state_count :] if isinstance(state, Stored)
        ]
        returned = self._body(arguments)
        if not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise InputError("its body must return a pair: the outputs of the step, and the new states")
        (rows, row_treedef), (states, self.states) = _flat(returned[0], "outputs"), _flat(returned[1], "states")
        if len(states) != self._state_count:
            raise ShapeError(f"its body takes {self._state_count} states but returns {len(states)}")
        if self.rows and len(rows) != self.row_count:
            raise ShapeError(f"its body returned {self.row_count} outputs at first, and then {len(rows)}")
        for number, (old, state) in enumerate(zip(before, states, strict=False)):
            if old != (new := state._meta.type) and state._data is not None:
                raise ShapeError(
                    f"state {number} enters the body as {old.dtype} {old.shape} but leaves as {new.dtype} {new.shape}"
                )
        self.rows, self.row_count = row_treedef, len(rows)
        return rows + states

    def ports(self, data_count: int) -> list[Port]:
        states = (Port("state", data_count + index, self.row_count + index) for index in range(self._state_count))
        return [*(Port("slice", index) for index in range(data_count)), *states]

    def arranged(self, results: Sequence[Any]) -> tuple[Any, Any]:
        assert self.rows and self.states
        rows = self.rows.filled(results[: self.row_count])
        return [] if rows is None else rows, self.states.filled(results[self.row_count :])


def _cut(
    function: FlatFunction, names: Sequence[str], given: Sequence[Any], metas: Sequence[TensorMeta] | None
) -> OpenBody:
    if metas is None:
        return cut_symbolic(function, names)
    return cut_traced(function, names, [(type(item), meta) for item, meta in zip(given, metas, strict=True)])


def _is_symbolic(handles: Sequence[Any]) -> bool:
    return any(isinstance(item, Symbolic) for item in handles)


def _loop_node(
    operator: Operator,
    name: str | None,
    attrs: Mapping[str, Any],
    given: Sequence[Any],
    data_count: int,
    step: _Step,
    cuts: Mapping[str, OpenBody],
) -> tuple[Any, Any]:
    inputs, bodies = close(cuts, given, step.ports(data_count), repeats=True)
    count = len(cuts["step"].outputs)
    return step.arranged(invoke(operator, inputs, attrs, name, outputs=count, bodies=bodies) if count else [])


def _stacked(rows: Sequence[Sequence[Any]], states: Sequence[Any], length: int) -> list[Any]:
    """New arrays for a loop's results, with zeros for the rows that did not run."""
    stacks = [apply(MXNET["stack"], *column) for column in zip(*rows, strict=True)]
    for index, stack in enumerate(stacks if len(rows) < length else ()):
        meta = stack._meta
        attrs = {"shape": (length - len(rows), *meta.type.shape[1:]), "dtype": meta.type.dtype.name}
        zeros = invoke(MXNET["_zeros"], (), attrs, kind=type(stack), device=meta.device)
        stacks[index] = apply(MXNET["concat"], stack, *zeros, dim=0)
    return stacks + [state.copy() for state in states]


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str | None = None) -> tuple[Any, Any]:
    """Run ``body(slice, states) -> (outputs, states)`` over axis 0 of ``data``, and give the stacked outputs and the
    last states. Each of these may be an array, a symbol or a list of them.

    >>> import graphlab as gl
    >>> sums, total = foreach(lambda x, s: (x + s, x + s), gl.nd.array([[1], [2], [3]]), gl.nd.zeros(1))
    >>> sums.asnumpy().ravel(), float(total)
    (array([1., 3., 6.], dtype=float32), 6.0)
    """
    with _blaming(FOREACH, name):
        (items, data_treedef), (states, state_treedef) = _flat(data, "data"), _flat(init_states, "states")
        if not items:
            raise InputError("it needs data to loop over")
        given, count = items + states, len(items)
        step = _Step(
            lambda flat: body(data_treedef.filled(flat[:count]), state_treedef.filled(flat[count:])), len(states)
        )
        data_name, state_name = _parameter_names(body, ("data", "state"))
        names = [*data_treedef.labels(data_name), *state_treedef.labels(state_name)]
        attrs = {"scalar_slices": True} if isinstance(items[0], NumpyArray) else {}
        metas = None
        if not _is_symbolic(given):
            shapes = [item._meta.type.shape for item in items]
            if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
                raise ShapeError(f"the data to loop over must have one length, but has shapes {shapes}")
            if shapes[0][0] and not this_thread.mode.trace:
                return _run_foreach(step, names, given, count, attrs, name)
            row_shapes = [shape[1:] or (1,) * (not attrs) for shape in shapes]
            metas = [meta_of(s, x._meta.type.dtype, x._meta.device) for s, x in zip(row_shapes, items, strict=True)]
            metas += [state._meta for state in states]
    with _blaming(FOREACH, name, inside=True):
        cut = _cut(step, names, given, metas)
    return _loop_node(FOREACH, name, attrs, given, count, step, {"step": cut})


def _rows_of(data: Any, drop_axis: bool) -> Iterator[Any]:
    """On the tape, rows come from a ``split``, since the gradient of each single row would be as large as the whole."""
    mode, length = this_thread.mode, data._meta.type.shape[0]
    if mode.taping and not mode.recordings:
        for start in range(0, length, _ROWS_AT_ONCE):
            block = BasicIndex(((start, start + _ROWS_AT_ONCE, None),)).read(data)
            attrs = {"num_outputs": block._meta.type.shape[0], "axis": 0, "squeeze_axis": drop_axis}
            yield from invoke(MXNET["split"], [block], attrs)
        return
    for index in range(length):
        with changed(optional=True):
            row = BasicIndex((index,) if drop_axis else (index, None)).read(data)
        yield row


def _run_foreach(
    step: _Step, names: Sequence[str], given: Sequence[Any], count: int, attrs: Mapping[str, Any], name: str | None
) -> tuple[Any, Any]:
    loop = Iterations(FOREACH, name, given)
    items, states, rows = loop.inputs[:count], loop.inputs[count:], []
    for index, slices in enumerate(zip(*(_rows_of(x, bool(attrs) or x.ndim > 1) for x in items), strict=True)):
        results = loop.run("step", step, [*slices, *states], names, index)
        rows.append(results[: step.row_count])
        states = results[step.row_count :]
    results = _stacked(rows, states, len(rows))
    loop.finish(attrs, step.ports(count), results)
    return step.arranged(results)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: int | None = None,
    name: str | None = None,
) -> tuple[Any, Any]:
    """Run ``func(*vars) -> (outputs, vars)`` while ``cond(*vars)`` holds, and give the stacked outputs and the last
    variables. The outputs have ``max_iterations`` rows, and those that did not run are zero.

    >>> import graphlab as gl
    >>> powers, (last,) = while_loop(lambda x: x < 5, lambda x: (x, [x * 2]), [gl.nd.ones(1)], max_iterations=4)
    >>> powers.asnumpy().ravel(), float(last)
    (array([1., 2., 4., 0.], dtype=float32), 8.0)
    """
    with _blaming(WHILE_LOOP, name):
        if not isinstance(max_iterations, Integral) or max_iterations < 0:
            raise InputError(f"max_iterations must be a number of iterations, not {max_iterations!r}")
        states, treedef = _flat(loop_vars if isinstance(loop_vars, list | tuple) else [loop_vars], "loop_vars")
        if not states:
            raise InputError("it needs at least one loop variable")
    step = _Step(lambda flat: func(*treedef.filled(flat)), len(states))
    stems = _parameter_names(func, [f"state{index}" for index in range(len(treedef.parts))])
    names = [label for part, stem in zip(treedef.parts, stems, strict=True) for label in part.labels(stem)]
    attrs = {"max_iterations": int(max_iterations)}

    def test(flat: list[Any]) -> list[Any]:
        return [cond(*treedef.filled(flat))]

    def as_node() -> tuple[Any, Any]:
        metas = None if _is_symbolic(states) else [state._meta for state in states]
        with _blaming(WHILE_LOOP, name, inside=True):
            condition = _cut(test, names, states, metas)
            cuts = {"step": _cut(step, names, states, metas), "condition": condition}
        return _loop_node(WHILE_LOOP, name, attrs, states, 0, step, cuts)

    if _is_symbolic(states) or this_thread.mode.trace:
        return as_node()
    with _blaming(WHILE_LOOP, name):
        loop = Iterations(WHILE_LOOP, name, states)
        current, rows = loop.inputs, list[Any]()
        while len(rows) < max_iterations and _holds(loop.run("condition", test, current, names, len(rows))[0]):
            results = loop.run("step", step, current, names, len(rows))
            rows.append(results[: step.row_count])
            current = results[step.row_count :]
        if rows:
            results = _stacked(rows, current, int(max_iterations))
            loop.finish(attrs, step.ports(0), results)
            return step.arranged(results)
    try:  # No step ran, so only tracing one can tell the shapes of its outputs.
        with loop.replaced():
            return as_node()
    except TracingError:
        return [], loop_vars


def _holds(predicate: Any) -> bool:
    if isinstance(predicate, Stored) and predicate._meta.type.size != 1:
        raise ShapeError(f"a condition must have one element, but this one has shape {predicate._meta.type.shape}")
    return bool(predicate)


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str | None = None) -> Any:
    """The results of ``then_func()`` if the one element of ``pred`` is not zero, or else those of ``else_func()``.

    >>> import graphlab as gl
    >>> x = gl.sym.var("x")
    >>> gl.run(cond(x.sum() > 0, lambda: x * 2, lambda: -x), {"x": [-3]})
    [array([3.], dtype=float32)]
    """
    if not (isinstance(pred, Symbolic) or (isinstance(pred, Stored) and this_thread.mode.trace)):
        with _blaming(COND, name):
            taken = _holds(pred)
        try:
            with body_stream(current_stream().take(1), 0 if taken else 1, 0):
                return then_func() if taken else else_func()
        except GraphlabError as error:
            raise error.inside(Node(COND, (), name=name or ""))  # noqa: B904
    treedefs: list[TreeDef] = []

    def branch(function: Callable[[], Any]) -> OpenBody:
        def flat(_: list[Any]) -> list[Any]:
            results, treedef = _flat(function(), "results")
            treedefs.append(treedef)
            return results

        return _cut(flat, (), (), None if isinstance(pred, Symbolic) else ())

    with _blaming(COND, name, inside=True):
        cuts = {"then": branch(then_func), "else": branch(else_func)}
        first, second = (len(cut.outputs) for cut in cuts.values())
        if first != second:
            raise ShapeError(f"its branches must agree, but they give {first} and {second} results")
    inputs, bodies = close(cuts, [pred], (), repeats=False)
    return treedefs[0].filled(invoke(COND, inputs, name=name, outputs=first, bodies=bodies) if first else [])
