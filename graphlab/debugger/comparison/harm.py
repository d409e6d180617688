"""Measures what an error does to the outputs, by running the reference again with that error alone put into it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from graphlab.backends.base import Backend
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.replay.nesting import Iteration, Nesting
from graphlab.ir.copying import Copier
from graphlab.ir.errors import GraphlabError, ShapeError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, is_float
from graphlab.ops import core
from graphlab.ops.builder import current_site
from graphlab.ops.registry import Composite, Primitive
from graphlab.ops.resources import Context
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.runtime.plan import Plan
from graphlab.runtime.run import Run

Key = TypeVar("Key", bound=Hashable)
Place: TypeAlias = tuple[Value, Node | None]


@dataclass(frozen=True, eq=False)
class Change:
    """``value`` is ``found`` where ``expected`` was due: for one ``reader``, or else for all."""

    value: Value
    iteration: Iteration
    expected: Array
    found: Array
    reader: Node | None = None

    def applied(self, x: Array) -> Array:
        if not x.shape == self.expected.shape == self.found.shape:
            raise ShapeError("the error changes the tensor's shape")
        is_same = (self.found == self.expected) | ((self.found != self.found) & (self.expected != self.expected))
        moved = self.found
        if is_float(x.dtype):
            drift = np.subtract(x, self.expected, dtype=np.result_type(x, np.float32))
            moved = np.where(np.isfinite(drift), drift, 0) + self.found
        return np.asarray(np.where(is_same, x, moved), x.dtype)


class _Switch:
    """The changes that are on. A plan reads them as it runs."""

    def __init__(self) -> None:
        self.on: dict[tuple[Place, Iteration], Change] = {}
        self.folds = False
        """Whether the plan is for these changes alone, so that it may build them in."""

    def set(self, changes: Sequence[Change]) -> None:
        self.on = {((change.value, change.reader), change.iteration): change for change in changes}


def _kernel(context: Context, x: Array, *counters: Array, switch: _Switch, place: Place) -> Array:
    change = switch.on.get((place, tuple(map(int, counters))))
    return x if change is None else context.xp.asarray(change.applied(x if isinstance(x, np.ndarray) else x.get()))


def _compose(x: Tensor, *, switch: _Switch, place: Place, depth: int) -> Tensor:
    tensors = [x, *current_site().counters[:depth]]
    if switch.folds and all(tensor.is_constant for tensor in tensors):
        change = switch.on.get((place, tuple(int(counter.known()) for counter in tensors[1:])))
        return core.constant(change.applied(x.known())) if change else x
    return active_builder.get().emit(_CHANGE, tensors, {"switch": switch, "place": place})[0]


_CHANGE = Primitive(name="change", dialect="debugger", kernel=_kernel, infer=lambda x, *counters, **attrs: x)
_TAP = Composite(name="tap", dialect="debugger", compose=_compose)


class _Tapper(Copier):
    """Puts a node at each place, through which a change can enter."""

    def __init__(self, reference: Reference, switch: _Switch, changes: Sequence[Change]) -> None:
        super().__init__()
        self.nesting, self.switch = reference.evaluator.nesting, switch
        self.places = {(change.value, change.reader) for change in changes}
        self.entries: dict[Place, Node] = {}
        """The node at the top level that is each place's tap, or holds it."""

    def _tapped(self, value: Value, reader: Node | None = None) -> Value:
        if (value, reader) not in self.places:
            return self.value(value)
        attrs = {"switch": self.switch, "place": (value, reader), "depth": len(self.nesting.loops(value))}
        self.nodes.append(Node(_TAP, (self.value(value),), attrs, value.name).producing([Value(value.name)]))
        self.entries[value, reader] = self.nodes[-1]
        return self.nodes[-1].outputs[0]

    def visit(self, node: Node) -> None:
        inputs, before = [self._tapped(value, node) for value in node.inputs], len(self.entries)
        copy = self.copy(node, inputs)
        if node.bodies:
            self.entries.update(dict.fromkeys(list(self.entries)[before:], copy))
        self.values.update({value: self._tapped(value) for value in node.outputs})


def outputs_under(
    reference: Reference, backend: Backend, trials: Mapping[Key, Sequence[Change]]
) -> Iterator[tuple[Key, list[Array], list[Array] | None]]:
    """For each trial, the outputs without its changes and with them. The latter are ``None`` if they stop the run."""
    from tqdm.auto import tqdm

    with tqdm(desc="Measuring harm", total=len(trials), unit="node", leave=False, delay=0.5) as bar:
        for result in _Trials(reference, backend, trials).results() if trials else ():
            yield result
            bar.update()


class _Trials(Generic[Key]):
    def __init__(self, reference: Reference, backend: Backend, trials: Mapping[Key, Sequence[Change]]) -> None:
        self.reference, self.backend, self.trials, self.switch = reference, backend, dict(trials), _Switch()
        self.always = [Change(*address, *pair) for address, pair in reference.draws.items()]
        everything = [change for changes in (self.always, *trials.values()) for change in changes]
        self.tapper = _Tapper(reference, self.switch, everything)
        self.graph = self.tapper.graph(reference.graph)
        self.feeds = {self.tapper.value(leaf): array for leaf, array in reference.feeds.items()}
        self.plan = self._plan()

    def _plan(self) -> Plan:
        plan = self.reference.plan
        return Plan(self.graph, self.backend, replace(plan.options, rewrite=None), threads=plan.threads)

    def _start(self) -> Run:
        return (self._plan() if self.switch.folds else self.plan).start(self.feeds, self.reference.stream)

    def _whole_run(self, changes: Sequence[Change]) -> list[Array] | None:
        self.switch.set([*self.always, *changes])
        try:
            with self._start() as run:
                return list(map(self.backend.to_host, run.forward()))
        except GraphlabError:
            return None

    def results(self) -> Iterator[tuple[Key, list[Array], list[Array] | None]]:
        if (plain := self._whole_run(())) is None:  # A loop whose shapes vary cannot take a change as it runs.
            self.switch.folds = True
            plain = self._whole_run(()) or self.reference.outputs
        else:
            with self._start() as run:
                run.begin()
                if run.is_last_stretch:
                    yield from ((key, plain, found) for key, found in self._resumed(run))
                    return
        for key, changes in self.trials.items():
            yield key, plain, self._whole_run(changes)

    def _resumed(self, run: Run) -> Iterator[tuple[Key, list[Array] | None]]:
        """The trials in order, each from the step of its first change, so that what comes before runs only once."""
        (frame,), done = run.frames, 0
        steps, end = frame.program.steps, len(frame.program.steps)
        outermost = Nesting(self.graph).outermost  # A branch that is settled ahead has no step of its own.
        firsts = {outermost(origin): number for number in reversed(range(end)) for origin in steps[number].origins}
        starting = defaultdict(list)
        for key, changes in self.trials.items():
            starting[min(firsts.get(self.tapper.entries[x.value, x.reader], end) for x in changes)].append(key)
        for start in sorted(starting):
            self.switch.set(self.always)
            with self.backend.running(run.plan.threads):
                frame.run(steps=range(done, done := start))
            blocks = frame.program.memory.tensors.items()
            live = [(frame.arrays[v], frame.arrays[v].copy("K")) for v, at in blocks if at.first < start <= at.last]
            for key in starting[start]:
                self.switch.set([*self.always, *self.trials[key]])
                try:
                    with self.backend.running(run.plan.threads):
                        frame.run(steps=range(start, end))
                    found = [self.backend.to_host(run.results[value]) for value in run.plan.outputs]
                except GraphlabError:
                    found = None
                yield key, found
                for array, saved in live:
                    array[...] = saved
