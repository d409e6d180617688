"""Whether inputs of some types would run a graph, and a search from types that would not to some that would."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice, permutations
from typing import TypeAlias

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, OperatorError, ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.ops.control import COUNTER
from graphlab.passes.infer import infer
from graphlab.passes.lower import Known, Lowering, Options

Axis: TypeAlias = tuple[Value, int]
Types: TypeAlias = Mapping[Value, TensorType]
_USUAL_SIZES = (1, 256, 512, 1024, 2, 3, 4, 8, 32, 64, 80, 160, 320, 576, 1536)
_LIKELY = 7
_LARGEST_HINT = 1 << 16
_MOST_TRIALS, _MOST_NODES = 2000, 30_000
"""The search gives up after this many trials, or once it has inferred this many nodes."""


@dataclass(frozen=True)
class Trial:
    """``errors`` are sure to happen. ``risks`` lie in a branch that the data may or may not take."""

    graph: Graph
    types: Types
    errors: Sequence[GraphlabError]
    risks: Sequence[GraphlabError] = ()

    @property
    def inputs(self) -> dict[Value, TensorType]:
        return {leaf: self.types[leaf] for leaf in self.graph.input_values if leaf in self.types}

    @property
    def may_run(self) -> bool:
        return not self.errors and len(self.inputs) == len(self.graph.input_values)

    @property
    def fits(self) -> bool:
        return self.may_run and not self.risks

    @property
    def progress(self) -> tuple[bool, bool, int]:
        return self.fits, self.may_run, len(self.types)


def tried(graph: Graph, given: Types, values: Mapping[Value, Constant]) -> Trial:
    """Inference stops at whatever needs a value. It is then given the ``values``, and goes on into the bodies."""
    found = infer(graph, given)
    waiting = [node for node in graph.nodes if any(value not in found.types for value in node.outputs)]
    if found.errors or not waiting or not (values or any(node.bodies for node in waiting)):
        return Trial(graph, found.types, list(found.errors.values()))
    return _entered(graph, {**Trial(graph, found.types, ()).inputs, **values})


def _entered(graph: Graph, known: Known) -> Trial:
    """A loop that has to be interpreted is checked in its first iteration."""
    lowering = Lowering(Options(tolerant=True))
    lowering.builder.only_types = True
    with lowering.builder:
        lowering.give(known)
        waiting = [node for node in graph.nodes if not lowering.attempt(node) and node not in lowering.errors]
    types, errors, risks = dict(lowering.types), list(lowering.errors.values()), list[GraphlabError]()
    for node in waiting:
        if node.bodies and lowering.is_ready(node):
            inner = [_entered(body.graph, _body_inputs(node, i, lowering)) for i, body in enumerate(node.bodies)]
            is_sure = node.bodies[0].repeats or all(trial.errors for trial in inner)
            for trial in inner:
                types |= trial.types
                (errors if is_sure else risks).extend(trial.errors)
                risks += trial.risks
    return Trial(graph, types, errors, risks)


def _body_inputs(node: Node, number: int, lowering: Lowering) -> Known:
    body, known, sliced = node.bodies[number], dict[Value, TensorType | Constant](), 0
    for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
        outer = None if port.source is None else node.inputs[port.source]
        if outer is None:
            known[leaf] = COUNTER
        elif (tensor := lowering.tensors.get(outer)) is not None and port.role == "slice":
            axis, sliced = node.operator.row_order(node.attrs, "input", sliced)[0], sliced + 1
            known[leaf] = TensorType([n for i, n in enumerate(tensor.shape) if i != axis % tensor.ndim], tensor.dtype)
        elif tensor is not None:
            known[leaf] = tensor.value.constant or tensor.type
    return known


def mended(
    failures: Sequence[Trial], groups: Sequence[Sequence[Axis]], attempt: Callable[[Types], Trial]
) -> Trial | None:
    """From the failure that got furthest, change the size of a group of axes for as long as that gets further."""
    best = first = max(failures, key=lambda trial: trial.progress)
    budget = min(_MOST_TRIALS, _MOST_NODES // max(sum(1 for _ in best.graph.walk()), 1))
    if not all(isinstance(error, ShapeError | OperatorError) for error in best.errors):
        return None  # No size mends an operator that is missing.
    changes = _changes(best, groups)
    for _ in range(budget):
        if best.fits or (given := next(changes, None)) is None:
            break
        if (trial := attempt(given)).progress > best.progress:
            best, changes = trial, _changes(trial, groups)
    if not best.may_run:
        return None
    changed = [axes for axes in groups if _size(best, axes) not in (1, _size(first, axes))][:_LIKELY]
    subsets = (chosen for count in range(len(changed), 0, -1) for chosen in combinations(changed, count))
    for chosen in islice(subsets, budget):  # A batch may have grown along with the size that needed to.
        if (trial := attempt(_resized(best, dict.fromkeys(chain(*chosen), 1)))).progress >= best.progress:
            return trial
    return best


def _size(trial: Trial, axes: Sequence[Axis]) -> int:
    return trial.types[axes[0][0]].shape[axes[0][1]]


def _resized(trial: Trial, sizes: Mapping[Axis, int]) -> Types:
    return {
        leaf: TensorType([sizes.get((leaf, axis), size) for axis, size in enumerate(type.shape)], type.dtype)
        for leaf, type in trial.inputs.items()
    }


def _changes(trial: Trial, groups: Sequence[Sequence[Axis]]) -> Iterator[Types]:
    """One group at a time, or all that have one size; then two or three, since one node may constrain several."""
    sizes, numbers = list(dict.fromkeys(_hints(trial))), range(len(groups))
    current = [_size(trial, axes) for axes in groups]
    singles = [(i,) for i in sorted(numbers, key=lambda i: -current[i])]
    alike = [tuple(i for i in numbers if current[i] == size) for size in current]
    together = dict.fromkeys([*singles, *alike, tuple(numbers)])
    choices = chain(
        (dict.fromkeys(chosen, size) for size in sizes for chosen in together),
        (dict.fromkeys(chosen, size) for size in sizes[:_LIKELY] for chosen in combinations(numbers, 2)),
        (
            dict(zip(chosen, distinct, strict=True))
            for count in (2, 3)
            for distinct in permutations(sizes[:_LIKELY], count)
            for chosen in combinations(numbers, count)
        ),
    )
    for choice in choices:
        if changed := {axis: size for i, size in choice.items() if size != current[i] for axis in groups[i]}:
            yield _resized(trial, changed)


def _hints(trial: Trial) -> Iterator[int]:
    """The sizes that the failing nodes see, in shapes and in small constants; then the inputs', and usual ones."""
    seen = []
    for error in [*trial.errors, *trial.risks][:4]:
        for value in error.node.inputs if error.node else ():
            type, constant = trial.types.get(value), value.constant or _captured(value)
            seen += [*type.shape, type.size] if type else []
            if constant and constant.type.dtype.kind == "i" and constant.type.size <= 8:
                numbers = [abs(number) for number in constant.array().ravel().tolist()]
                seen += [*numbers, math.prod(filter(None, numbers))]
    shapes = [size for type in trial.inputs.values() for size in type.shape]
    sums = [a + b for a in set(shapes) for b in set(shapes)]
    return (size for size in (1, *seen, *shapes, *_USUAL_SIZES, *sorted(sums)) if 0 < size <= _LARGEST_HINT)


def _captured(value: Value) -> Constant | None:
    """The data of the outer parameter that a body's input stands for."""
    root = value.graph.root if value.graph and not value.producer else None
    return next((leaf.constant for leaf in root.leaves if leaf.name == value.name), None) if root else None
