"""Finds where a run's NaN or infinity began, and says what it checked and on which engine."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from graphlab.debugger.nan.backward_taint import BackwardTracer
from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.nan.overflow import find_spoiling
from graphlab.debugger.nan.screening import stored_if_healthy
from graphlab.debugger.nan.taint import Birth, Taint, Tracer, Trail
from graphlab.debugger.nan.tokens import suspect_tokens
from graphlab.debugger.replay.execution import Failure
from graphlab.debugger.replay.itinerary import iterations_of
from graphlab.debugger.replay.nesting import Iteration, is_recorded_backward
from graphlab.debugger.replay.recorded_backward import open_backward
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.replay.timeline import Position, Timeline
from graphlab.debugger.replay.watching import sightings
from graphlab.dialects.aten.roles import DIFFERENTIATES, origin_of_leaf, role_of
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError, ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Phase, Value
from graphlab.ir.origins import origin_of, repetitions
from graphlab.ir.phrases import counted
from graphlab.ir.source import Source
from graphlab.ir.types import Array, is_float
from graphlab.passes.generation.parts import Generation
from graphlab.runtime.plan import Feeds, Plan

_PATH_SHOWN = 8
_MADE_BY = {"literal": "the code made from plain numbers", "uninitialized": "was read before it was written"}


@dataclass(frozen=True, repr=False)
class Element:
    """One element of a value, or of its gradient."""

    value: Value
    index: tuple[int, ...]
    number: float
    is_gradient: bool = False

    def __repr__(self) -> str:
        index = list(self.index) if self.index else ""
        return f"{'gradient of ' * self.is_gradient}{self.value.name or 'constant'}{index} = {self.number:.6g}"


@dataclass(frozen=True, repr=False)
class Finding(Displayable):
    """Where a NaN or infinity began. It is falsy when all is well.

    ``node`` is the node that made it, the input or parameter that held it, or the output whose head gradient did.
    ``element`` is the first that was not finite there, and ``causes`` are the elements that it was made from. ``path``
    leads from there to ``output``, or as far as it went. ``checked`` says what was looked at, and on which engine.
    """

    graph: Graph
    backend: str
    checked: str
    node: Node | Value | None = None
    iteration: Iteration = ()
    phase: Phase | None = None
    reaches_output: bool = False
    element: Element | None = None
    causes: tuple[Element, ...] = ()
    path: tuple[Position, ...] = ()
    output: str | None = None
    failed: Node | None = None
    """Where the run failed after the NaN was made, so that it has no outputs."""
    is_spoiling: bool = False
    """Whether it is an overflow that left ``output`` finite, but wrong."""
    masked_row: tuple[int, ...] | None = None
    """If the NaN was made of a row that a mask hides entirely, that row's index."""
    snapshot: Snapshot | None = field(default=None, compare=False)

    @property
    def source(self) -> Source | None:
        if isinstance(self.node, Value) and origin_of_leaf(self.node):  # The line that first read it.
            return next((reader.source for reader in self.node.consumers), None)
        return self.node.source if self.node else None

    @property
    def differentiates(self) -> str:
        """If it began in the user's own backward code in PyTorch, the line of the forward call."""
        return (self.node.annotations or {}).get(DIFFERENTIATES, "") if self.node else ""

    @property
    def headline(self) -> str:
        if self.node is None or self.element is None:
            return f"no NaN, and no infinity in the results, on {self.backend}"
        what = "NaN" if np.isnan(self.element.number) else "infinity"
        if isinstance(self.node, Value):
            kind = role_of(self.node) or self.node.kind
            place = f"in {'the head gradient of' if self.element.is_gradient else kind} {self.node.name!r}"
            if origin := origin_of_leaf(self.node):
                place += f", which {_MADE_BY.get(origin, f'{origin} gave')}"
        else:
            place = f"from {Position(self.node, self.iteration, self.phase or 'forward')}"
        if self.masked_row is not None:
            place += f", whose row{f' {list(self.masked_row)}' * bool(self.masked_row)} is fully masked"
        if self.is_spoiling:
            return f"overflow {place}, leaving {self.output} finite but wrong"
        if self.failed:
            return f"{what} {place}, before the run failed at {self.failed.title}"
        return f"{what} {place}, " + (f"reaching {self.output}" if self.output else f"masked on {self.backend}")

    def __bool__(self) -> bool:
        return self.node is not None

    def __repr__(self) -> str:
        return f"<Finding: {self.headline}>"

    def __str__(self) -> str:
        lines = [self.headline]
        if source := self.source:
            step = repetitions(self.graph).get(self.node) if isinstance(self.node, Node) else ""
            place = f"  {source}" + f", in its {step}" * bool(step)
            lines += [f"{place}:", f"    {source.text}"] if source.text else [place]
        lines += [f"  In the backward pass of {self.differentiates}"] * bool(self.differentiates)
        if self.element:
            lines.append(f"  {self.element}" + f", from {', '.join(map(repr, self.causes))}" * bool(self.causes))
        if self.path:
            names = [
                position.node.name + f"{list(position.iteration)}" * bool(position.iteration) for position in self.path
            ]
            if len(names) > _PATH_SHOWN:
                names[_PATH_SHOWN // 2 : -_PATH_SHOWN // 2] = [f"({len(names) - _PATH_SHOWN:,} more)"]
            lines.append(f"  Path: {' → '.join(names)}")
        return "\n".join([*lines, f"  {self.checked}"])


def find_nan_quickly(plan: Plan, feeds: Feeds) -> Finding | None:
    """The all-clear, if the tensors that the plan stores are enough to give it."""
    if not (count := stored_if_healthy(plan, feeds)):
        return None
    name = plan.backend.name
    return Finding(
        plan.graph, name, f"Checked on {name}: its weights, and the {counted(count, 'value')} that it stores."
    )


def find_nan(timeline: Timeline) -> Finding:
    with timeline.running():
        search = _Search(timeline)
        return search.into_recorded_backward(search.run())


def _narrowed(outer: Finding, iteration: Iteration, inner: Finding) -> Finding:
    """``outer``, moved to where the search of a copy of a recorded backward pass's body led."""
    if not (isinstance(inner.node, Node) and inner.element):
        return outer

    def original(element: Element) -> Element:
        return replace(element, value=element.value.origins[0].value)

    path = [Position(origin_of(at.node), iteration + at.iteration, at.phase) for at in inner.path]
    return replace(
        outer,
        node=origin_of(inner.node),
        iteration=iteration + inner.iteration,
        phase=inner.phase,
        element=original(inner.element),
        causes=tuple(map(original, inner.causes)),
        path=(*path, *outer.path),
    )


class _Search:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.execution, self.tracer = timeline, timeline.execution, Tracer(timeline)
        self.graph = self.execution.plan.graph
        self.backward = timeline.gradients and BackwardTracer(self.tracer, timeline.gradients)
        self.values = self.recomputed = self.gradients = 0
        self.elements = 0
        self.tokens = range(0)
        """Of a generation, the only ones that had to be searched."""
        self.reached: dict[int, tuple[str, Trail | None]] = {}
        """For each birth that is in a result, the first such result and the way to it."""

    def run(self) -> Finding:
        tracer = self.tracer
        failure = self._forward_until_failure()
        if self.backward and not failure and all(tracer.births[mark].is_mask for mark in self.reached):
            self._backward(self.backward)
        if not self.elements:
            raise InputError("nothing was checked: this graph computes no value on these inputs")
        spoiling = find_spoiling(tracer) if tracer.overflows and not (self.reached or failure) else None
        if spoiling:
            self.reached[spoiling.mark] = f"output {spoiling.output!r}", spoiling.trail
        mark = min(self.reached, key=tracer.priority, default=tracer.first_nan)
        mark = self._masked_at_once() if mark is None else mark
        if mark is not None and not (self.reached or failure) and self._is_missing_value(mark):
            mark = None
        engine = self.execution.plan.backend.name
        checked = f"Checked on {engine}: {counted(self.values, 'value')}"
        checked += f" and {counted(self.gradients, 'gradient')}." if self.gradients else "."
        checked += f" NumPy recomputed {self.recomputed:,} that the plan does not store." * bool(self.recomputed)
        if self.tokens and (first := self.tokens[0]):
            checked += f" Before token {first}, the logits and the cache were checked, and are sound."
        checked += f" The error: {failure.error.message}" if failure else ""
        if mark is None:
            if made := next((birth.position for birth in tracer.births if birth.position and not birth.is_mask), None):
                checked += f" An infinity from {made} went away, and spoiled no output."
            return Finding(self.graph, engine, checked)
        birth, (output, trail) = tracer.births[mark], self.reached.get(mark) or (None, tracer.latest.get(mark))
        position = birth.position
        return Finding(
            self.graph,
            engine,
            checked,
            position.node if position and not self._is_in_head(birth) else birth.value,
            position.iteration if position else (),
            position.phase if position else "forward",
            output is not None,
            Element(birth.value, birth.index, birth.number, bool(position and position.phase == "backward")),
            tuple(self._causes(birth)),
            tuple(trail.positions()) if trail else (),
            output,
            failure.node if failure else None,
            spoiling is not None,
            self._masked_row(birth),
        )

    def _masked_row(self, birth: Birth) -> tuple[int, ...] | None:
        """The other axes' indices, if all of an input along one axis through the NaN is a mask."""
        position, index = birth.position, birth.index
        if birth.is_from_mask and position and position.phase == "forward" and len(position.node.inputs) == 1:
            scores: Array = self.execution.inputs(position.node, position.iteration)[0]
            is_rowwise = scores.shape == self.execution.value(birth.value, position.iteration).array.shape
            for axis in range(len(index))[::-1] if is_rowwise else ():
                if np.isneginf(scores[(*index[:axis], slice(None), *index[axis + 1 :])]).all():
                    return index[:axis] + index[axis + 1 :]
        return None

    def into_recorded_backward(self, finding: Finding) -> Finding:
        """Such a node shows only its last gradients, so the way to them is searched by itself."""
        node, iteration, execution = finding.node, finding.iteration, self.execution
        if isinstance(node, Node) and is_recorded_backward(node) and finding.element and finding.phase == "forward":
            inner = find_nan(open_backward(execution, node, iteration, [finding.element.value]))
            return self._first_made(_narrowed(finding, iteration, inner)) if inner.reaches_output else finding
        for node in () if finding else filter(is_recorded_backward, self.graph.walk()):
            for iteration in iterations_of(execution, node):
                inner = find_nan(open_backward(execution, node, iteration, node.outputs))
                if not inner.reaches_output and (masked := _narrowed(finding, iteration, inner)):
                    return masked
        return finding

    def _first_made(self, finding: Finding) -> Finding:
        """A finding in a repeat of the forward pass, moved to the node that it repeats."""
        repeat, element = finding.node, finding.element
        assert isinstance(repeat, Node) and element is not None
        for birth in self.tracer.births if finding.phase == "forward" else ():
            at = birth.position
            if at and (at.node.op, at.node.source, birth.index) == (repeat.op, repeat.source, element.index):
                element, causes = replace(element, value=birth.value), tuple(self._causes(birth))
                path = (at, *finding.path[1:])
                return replace(finding, node=at.node, iteration=at.iteration, element=element, causes=causes, path=path)
        return finding

    def _forward_until_failure(self) -> Failure | None:
        """A NaN can trip a guard or make an index absurd, and is then the better answer than that error."""
        try:
            self._forward()
        except GraphlabError as error:
            if isinstance(error, ShapeError) or self.tracer.first_nan is None or not self.execution.failure:
                raise
        return self.execution.failure

    def _forward(self) -> None:
        is_spoiled, generation = False, Generation.of(self.graph)
        self.tokens = suspect_tokens(self.execution, generation) if generation and not self.backward else range(0)
        for seen in sightings(self.execution, [(number,) for number in self.tokens] or [()]):
            self.values, self.recomputed = self.values + 1, self.recomputed + seen.recomputed
            self.elements += seen.array.size
            is_spoiled = is_spoiled or not is_finite(seen.array)
            if is_spoiled and seen.value is seen.node.outputs[-1]:
                self.tracer.visit(seen.node, seen.iteration)
                is_spoiled = False
            if generation and seen.value is generation.scores and seen.iteration == tuple(self.tokens[-1:]):
                array, reader = self.execution.on_host(seen.array), Position(seen.node, seen.iteration)
                return self._note_result("output 'logits'", array, self.tracer.taint(seen.value, array, reader))
        outputs = self.execution.outputs()
        self.elements += sum(array.size for array in outputs)
        for name, value, array in zip(self.graph.outputs, self.graph.output_values, outputs, strict=True):
            self._note_result(f"output {name!r}", array, self.tracer.taint(value, array))
        return None

    def _backward(self, tracer: BackwardTracer) -> None:
        timeline, gradients = self.timeline, tracer.gradients
        is_clean = True
        for position in timeline.backward_positions():
            arrays = timeline.results(position)
            self.gradients, is_clean = self.gradients + len(arrays), is_clean and all(map(is_finite, arrays))
        timeline.reach(None)
        if timeline.failure:
            raise timeline.failure[1]
        found = {leaf: gradients.computed(leaf, ()) for leaf in gradients.leaves}
        results = {leaf: self.execution.on_host(held.array) for leaf, held in found.items() if held}
        self.gradients += len(results)
        if is_clean and all(map(is_finite, results.values())):
            return
        for position in timeline.backward_positions():
            tracer.visit(position)
        for leaf, array in results.items():
            self._note_result(f"the gradient of {leaf.name!r}", array, tracer.settle((leaf, ()), array))

    def _masked_at_once(self) -> int | None:
        """The birth of a NaN in an input or parameter that none of its readers passed on."""
        for leaf in self.graph.leaves:
            array = self.execution.value(leaf).array if leaf.consumers and leaf.kind != "constant" else None
            if array is not None and is_float(array.dtype) and array.size and np.isnan(float(array.min())):
                array = self.execution.on_host(array)
                return self.tracer.bear(None, leaf, array, np.isnan(array))
        return None

    def _is_missing_value(self, mark: int) -> bool:
        """Whether it is an input's NaN, whose way ends at a node that takes it to mean so."""
        birth, trail = self.tracer.births[mark], self.tracer.latest.get(mark)
        readers = [
            node for value in (trail.position.node.outputs if trail else [birth.value]) for node in value.consumers
        ]
        is_given = birth.position is None and birth.value.kind == "input"
        return is_given and any(node.operator.takes_missing_values for node in readers)

    def _is_in_head(self, birth: Birth) -> bool:
        if not (self.backward and birth.position and birth.position.phase == "backward"):
            return False
        heads = zip(self.graph.output_values, self.backward.gradients.heads, strict=True)
        return any(
            value is birth.value and head is not None and not np.isfinite(head[birth.index]) for value, head in heads
        )

    def _note_result(self, name: str, array: Array, taint: Taint | None) -> None:
        """A mask that is still one, beside numbers that it leaves open, is no fault."""
        if taint is None:
            return
        for mark in taint.among(~np.isfinite(array)):
            is_intact = np.isfinite(array).any() and mark not in taint.among(~(np.isfinite(array) | np.isneginf(array)))
            if not (self.tracer.births[mark].is_mask and is_intact):
                self.reached.setdefault(mark, (name, taint.trails.get(mark)))

    def _causes(self, birth: Birth) -> Iterable[Element]:
        position = birth.position
        if position is None or position.node.bodies or self._is_in_head(birth):
            return
        node, execution = position.node, self.execution
        with suppress(GraphlabError):
            if position.phase == "backward" and self.backward:
                experiment, values = self.backward.experiment(position)
            else:
                values = list(node.outputs)
                results = [execution.on_host(execution.value(value, position.iteration).array) for value in values]
                experiment = self.tracer.experiment(position, execution.inputs(node, position.iteration), results)
            result = experiment.results[values.index(birth.value)] if birth.value in values else None
            if result is not None and result.ndim == len(birth.index) and not np.isfinite(result[birth.index]):
                for number, index in experiment.culprits(values.index(birth.value), birth.index):
                    array: Array = experiment.arrays[number]
                    value = (*node.inputs, *node.outputs)[number]
                    yield Element(value, index, float(array[index]), number >= len(node.inputs))
