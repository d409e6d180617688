"""Going back over the tape, a segment at a time.

A segment of light calls goes back call by call. Any other becomes a graph, whose plan is cached by its structure.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from graphlab.dialects.numpy.definition import FUNCTIONS
from graphlab.frontend.autograd.call_by_call import step_back
from graphlab.frontend.base.assembly import Assembly, name_leaves
from graphlab.frontend.base.calls import Position, Term, reachable
from graphlab.frontend.base.devices import CPU, copy_to
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.base.sites import variable_holding
from graphlab.frontend.base.structure import structure_key
from graphlab.frontend.dispatch.bound_graph import BoundGraph
from graphlab.frontend.dispatch.handles import GradientSlot, Stored, shared_device
from graphlab.frontend.dispatch.invoke import apply, note
from graphlab.frontend.dispatch.operands import as_operand
from graphlab.frontend.dispatch.tape import Marked, Saved, Taped, saved_array
from graphlab.ir.errors import InputError, ShapeError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Port, Value
from graphlab.ir.types import kind_of
from graphlab.ops.backward import BACKWARD
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.run import Run

_LONGEST_SEGMENT = 256
"""A long tape mostly repeats itself, so its segments share a few plans."""
_plans: RecentCache[BoundGraph] = RecentCache(128)


def require_request(request: str) -> None:
    if request not in ("write", "add", "null"):
        raise InputError(f"grad_req must be 'write', 'add' or 'null', not {request!r}")


def require_dense(stype: str | None) -> None:
    if stype not in (None, "default"):
        raise UnsupportedError(f"sparse storage ({stype!r}) is out of graphlab's scope; use dense arrays")


def zeros_like(array: Stored) -> Any:
    return apply(FUNCTIONS["zeros_like"], array)


def into_attached(heads: Sequence[Stored], head_gradients: Sequence[Any], retain: bool) -> None:
    """Write or add the gradients of ``heads`` to every attached gradient that they depend on."""
    calls = _tape_of(heads)
    read = [*(term for call in calls for term in call.inputs), *(head._taped for head in heads)]
    slots = {term: term.slot for term in read if isinstance(term, Marked) and term.slot}
    with changed(taping=False, optional=True):
        found, totals = _propagate(calls, heads, head_gradients, slots, retain), dict[Any, Stored]()
        for term, slot in slots.items():
            if term in found:
                _accumulate(totals, slot, found[term])
        for slot in dict.fromkeys(slots.values()):
            _deliver(slot, totals.get(slot))


def _deliver(slot: GradientSlot, gradient: Stored | None) -> None:
    if slot.request == "write":
        slot.array._assign(zeros_like(slot.array) if gradient is None else gradient)
    elif gradient is not None:
        slot.array._assign(apply(FUNCTIONS["add"], slot.array, gradient))


def gradients(
    heads: Sequence[Stored], head_gradients: Sequence[Any], variables: Sequence[Stored], retain: bool, tape: bool
) -> list[Any]:
    """The gradients of ``heads`` for ``variables``, as new arrays. With ``tape`` they can be differentiated too."""
    calls = _tape_of(heads)
    read = {*(term for call in calls for term in call.inputs), *(head._taped for head in heads)}
    for number, variable in enumerate(variables):
        if variable._taped not in read:
            raise InputError(f"the heads were not computed from variable {number} as it is now, under autograd.record")
    wanted = {variable._taped for variable in variables}
    with changed(taping=tape, optional=True):
        found = _propagate(calls, heads, head_gradients, wanted, retain)
    with changed(taping=tape):
        return [apply(FUNCTIONS["copy"], found[x._taped]) if x._taped in found else zeros_like(x) for x in variables]


def _tape_of(heads: Sequence[Stored]) -> list[Taped]:
    for head in heads:
        if not isinstance(head, Stored) or head._taped is None or not (head._taped.call or head._gradient):
            raise InputError("cannot go backward from an array that was not computed inside `with autograd.record():`")
    calls: Any = reachable(head._taped for head in heads if head._taped)
    if any(call.saved is None for call in calls):
        raise InputError(
            "an earlier backward pass has freed part of this tape; give that one retain_graph=True, "
            "or detach() what is carried over from one step to the next"
        )
    return calls  # type: ignore[no-any-return]


def _accumulate(totals: dict[Any, Stored], key: Any, gradient: Stored) -> None:
    totals[key] = apply(FUNCTIONS["add"], totals[key], gradient) if key in totals else gradient


def _seed(head: Stored, given: Any) -> Stored:
    if given is None:
        with changed(taping=False):
            return apply(FUNCTIONS["ones_like"], head)  # type: ignore[no-any-return]
    seed, wanted = given if isinstance(given, Stored) else as_operand(given, head._meta.device), head._meta.type
    if seed._meta.type.shape != wanted.shape:
        raise ShapeError(f"a head gradient has shape {seed._meta.type.shape}, but its head has shape {wanted.shape}")
    return apply(FUNCTIONS["astype"], seed, dtype=wanted.dtype)  # type: ignore[no-any-return]


def _propagate(
    calls: Sequence[Taped],
    heads: Sequence[Stored],
    head_gradients: Sequence[Any],
    wanted: Collection[Any],
    retain: bool,
) -> dict[Any, Stored]:
    if len(head_gradients) != len(heads):
        raise InputError(f"there are {len(heads)} heads, but {len(head_gradients)} head gradients")
    active: dict[Any, tuple[bool, ...]] = {}

    def varies(term: Term, saved: Saved) -> bool:
        return (term.call in active or term in wanted) and kind_of(saved[1].type.dtype) == "f"

    for call in calls:
        stops = "stop_gradient" in (call.operator.name, *call.operator.aliases)
        if not stops and any(varying := tuple(map(varies, call.inputs, call.saved or ()))):
            active[call] = varying
    totals: dict[Any, Stored] = {}
    for head, given in zip(heads, head_gradients, strict=True):
        if kind_of(head._meta.type.dtype) == "f":
            _accumulate(totals, head._taped, _seed(head, given))
    for segment in reversed(list(_segments(list(active), {term.call for term in wanted}))):
        if (stepped := step_back(segment, active, totals, type(heads[0]))) is not None:
            for term, gradient in stepped:
                _accumulate(totals, term, gradient)
        elif not totals.keys().isdisjoint(results := [result for call in segment for result in call.results]):
            read = _inputs_of(segment)
            inputs = [saved_array(saved, term, type(heads[0])) for term, saved in read]
            wrt = tuple(position for position, pair in enumerate(read) if varies(*pair))
            if segment[0].pullback:
                found = segment[0].pullback(inputs, list(map(totals.get, results)), wrt, retain)
            else:
                seeded = [result for result in results if result in totals]
                bound, stream = _bound(segment, [term for term, _ in read], seeded)
                found = pull_back(bound, stream, inputs, [totals[result] for result in seeded], wrt)
            for position, gradient in zip(wrt, found, strict=True):
                _accumulate(totals, read[position][0], gradient)
        done = set(segment)
        totals = {term: total for term, total in totals.items() if term.call not in done or term in wanted}
    for call in () if retain else active:
        call.saved, call.made, call.inputs, call.pullback = None, (), (), None
    return totals


def _segments(calls: Sequence[Taped], ends: Collection[Any]) -> Iterator[list[Taped]]:
    """Runs of calls that one plan can go back over: on one device, and under one key of the random stream."""
    segment: list[Taped] = []
    key = device = None
    for call in calls:
        assert call.saved
        differs = call.saved[0][1].device != device or (call.position and key not in (None, call.position[0]))
        if segment and (differs or call.pullback or len(segment) == _LONGEST_SEGMENT):
            yield segment
            segment, key = [], None
        segment.append(call)
        key, device = call.position[0] if call.position else key, call.saved[0][1].device
        if call.pullback or call in ends:
            yield segment
            segment, key = [], None
    if segment:
        yield segment


def _inputs_of(calls: Sequence[Taped]) -> list[tuple[Term, Saved]]:
    read = [pair for call in calls for pair in zip(call.inputs, call.saved or (), strict=True)]
    members = set(calls)
    return (
        read if calls[0].pullback and len(calls) == 1 else [*{t: s for t, s in read if t.call not in members}.items()]
    )


def _bound(calls: Sequence[Taped], inputs: Sequence[Term], outputs: Sequence[Term]) -> tuple[BoundGraph, Any]:
    stream = next((call.position for call in calls if call.position), None)
    numbers = {term: number for number, term in enumerate(inputs)}
    sites = [(id(call.site[0]), call.site[1]) for call in calls if isinstance(call.site, tuple)]
    key = *structure_key(calls, outputs, numbers.__getitem__, stream), *sites

    def build() -> BoundGraph:
        leaves = {term: Value(getattr(term, "name", "")) for term in inputs}
        return BoundGraph(Assembly(calls, leaves).graph(outputs))

    return _plans.get(key, build), stream


def pull_back(
    bound: BoundGraph,
    stream: Position | None,
    inputs: Sequence[Stored],
    heads: Sequence[Stored | None],
    wrt: tuple[int, ...],
    run: Run | None = None,
) -> list[Stored]:
    """The gradients of a graph's leaves at ``wrt``. ``run`` is its forward pass, if that is still open."""
    mode, device = this_thread.mode, shared_device(x._meta for x in inputs)
    results = [type(inputs[position])(None, inputs[position]._meta) for position in wrt]
    if not mode.trace:
        seeded = tuple(head is not None for head in heads)
        with run or bound.start([x._data for x in inputs], device, stream or (0, 0), wrt=wrt, seeded=seeded) as run:
            found = run.backward([None if head is None else head._data for head in heads])
            for result, gradient in zip(results, found, strict=True):
                result._data = copy_to(gradient, device)
    if mode.trace or mode.recordings or mode.taping:
        given = {position: head for position, head in enumerate(heads) if head is not None}
        body = Body("forward", bound.graph, tuple(Port("captured", position) for position in range(len(inputs))))
        attrs = {"wrt": wrt, "seeded": tuple(given)}
        note(BACKWARD, [*inputs, *given.values()], attrs, None, results, stream, bodies=(body,))
    return results


def taped_graph(term: Term) -> Graph:
    """The graph of the calls on the tape that computed ``term``, with the values they started from."""
    calls: Any = reachable([term])
    if any(call.saved is None for call in calls):
        raise InputError("backward has freed this array's tape; use retain_graph=True, or gl.record")
    read = dict(_inputs_of(calls))

    def name_of(leaf: Term) -> str:
        holder = variable_holding(leaf, part=lambda held: isinstance(held, Stored) and held._taped)
        return getattr(leaf, "name", "") or holder

    leaves = {term: Value(name_of(term), saved[1].type) for term, saved in read.items()}
    name_leaves(leaves.values(), ())
    assembly = Assembly(calls, leaves)
    examples = {leaves[term]: copy_to(saved[0], CPU) for term, saved in read.items()}
    return assembly.graph([term], examples=examples, stream=assembly.stream)
