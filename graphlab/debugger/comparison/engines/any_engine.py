"""An engine of which nothing is known but that it runs an ONNX file.

Asking it for a tensor may undo a fusion, and the fault with it. So it is asked for as many kinds of tensor as leave
the outputs about as wrong as they were.
"""

from __future__ import annotations

import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.draws import is_random
from graphlab.debugger.comparison.engines.exposure import Exposure
from graphlab.debugger.comparison.engines.model_file import ModelFile
from graphlab.debugger.comparison.sides import Reference, Side, unseen
from graphlab.debugger.replay.nesting import Address
from graphlab.ir.errors import BackendError, GraphlabError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.runtime.inputs import as_array

EngineFunction: TypeAlias = Callable[[str, dict[str, Array]], Any]
_MOST_RUNS = 32
_NOISE = 1e-4
_PERSISTS = 0.7


class AnyEngine:
    def __init__(self, reference: Reference, file: ModelFile, function: EngineFunction, title: str) -> None:
        self.reference, self.file, self.function, self.title, self._runs = reference, file, function, title, 0
        self._names = [output.name for output in file.read().graph.output]
        self.outputs = list(self._run(str(file.path), self._names).values())

    def _run(self, path: str, names: Sequence[str]) -> dict[str, Array]:
        self._runs += 1
        try:
            results = self.function(path, self.file.arguments())
        except GraphlabError:
            raise
        except Exception as error:
            raise BackendError(f"{self.title} cannot run this graph: {type(error).__name__}: {error}") from error
        if isinstance(results, Mapping):
            if lacking := [name for name in names if name not in results]:
                raise InputError(f"{self.title} gave no output {lacking[0]!r}; it must give all that its file has")
            results = [results[name] for name in names]
        results = [results] if hasattr(results, "shape") else results
        if not isinstance(results, Sequence) or len(results) != len(names):
            raise InputError(f"{self.title} must give its file's {len(names)} outputs, as a list or by name")
        tensors = map(self.file.as_tensor, names, results)
        return {name: np.array(as_array(tensor)) for name, tensor in zip(names, tensors, strict=True)}

    def _look(self, wanted: Mapping[str, Value]) -> tuple[dict[Address, Array], list[Array]]:
        model = self.file.read()
        exposure = Exposure(model.graph, wanted, self.reference, typed=True)
        path, names = self.file.path.with_stem(f"model-{self._runs}"), [output.name for output in model.graph.output]
        onnx.save(model, path)
        del model
        try:
            results = self._run(str(path), names)
        finally:
            path.unlink(missing_ok=True)
        return dict(exposure.tensors(results)), [results[name] for name in self._names]

    def _error(self, outputs: Sequence[Array]) -> float:
        return max(map(relative_error, self.reference.outputs, outputs), default=0.0)

    def side(self, fused_away: Collection[Node] = ()) -> Side:
        """``fused_away`` are nodes whose results are not to be asked for."""
        graph, error = self.reference.graph, self._error(self.outputs)
        kinds: defaultdict[Hashable, dict[str, Value]] = defaultdict(dict)
        for name, value in _computed(self.reference, self.file.values).items():
            if (node := value.producer) and node not in fused_away:
                kinds[node.op, frozenset(reader.op for reader in value.consumers), value.graph is graph][name] = value
        shown, tensors, outputs = dict[str, Value](), dict[Address, Array](), self.outputs
        waiting = deque([list(kinds.values())] * bool(kinds))
        while waiting and self._runs < _MOST_RUNS:
            tried = waiting.popleft()
            wanted = shown | {name: value for kind in tried for name, value in kind.items()}
            try:
                seen, results = self._look(wanted)
                is_faithful = error <= _NOISE or self._error(results) >= _PERSISTS * error
            except GraphlabError:
                is_faithful = False
            if is_faithful:
                shown, tensors, outputs = wanted, seen, results
            elif tried[1:]:
                waiting += tried[: len(tried) // 2], tried[len(tried) // 2 :]
        tensors = {(v, ()): x for v, x in zip(graph.output_values, outputs, strict=True) if v.producer} | tensors
        return engine_side(self.reference, self.title, tensors, self.outputs)


def _computed(reference: Reference, named: Mapping[str, Value]) -> dict[str, Value]:
    """The numbers that do not follow from constants alone."""
    nesting, varying = reference.evaluator.nesting, set[Value]()
    for node in reference.graph.walk():
        sources = (nesting.uncaptured(value, ())[0] for value in node.inputs)
        if node.operator.takes_ordinal or any(x in varying or not (x.producer or x.constant) for x in sources):
            varying.update(node.outputs)
    arrays: dict[Value, Array] = {
        value: reference.array((value, found[0])) for value, found in reference.iterations.items()
    }
    return {name: v for name, v in named.items() if v in varying and v in arrays and arrays[v].dtype.kind in "biuf"}


def engine_side(reference: Reference, title: str, tensors: dict[Address, Array], outputs: Sequence[Array]) -> Side:
    """``outputs`` are those of a run that was asked for nothing more."""
    graph, notes = reference.graph, []
    looked = [tensors.get((value, ()), output) for value, output in zip(graph.output_values, outputs, strict=True)]
    if max(map(relative_error, outputs, looked), default=0) > _NOISE:
        if any(is_random(reference, node, iteration) for node, iteration in reference.calls):
            outputs = looked  # Only this run's draws are known.
        else:
            notes.append("Reading its tensors changed its outputs; the outputs here are an ordinary run's.")
    holders = {node for node in graph.walk() if node.bodies}
    return Side(title, tensors, list(outputs), unseen(graph, tensors), notes=tuple(notes), same_control=holders)


def function_side(reference: Reference, function: EngineFunction) -> Side:
    try:
        inspect.signature(function).bind("path", {})
    except TypeError:
        raise InputError(
            "a function in against= is an engine, run(path, inputs), which runs an ONNX file. "
            "To compare with a function of arrays, give gl.trace of it, or its results by name in a dict"
        ) from None
    title = f"the engine {getattr(function, '__name__', type(function).__name__)!r}"
    return AnyEngine(reference, ModelFile(reference.graph, reference.feeds), function, title).side()
