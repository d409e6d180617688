"""An engine of which nothing is known but that it runs an ONNX file.

Asking it for a tensor may undo a fusion, and the fault with it. So it is asked for as many kinds of tensor as leave
the outputs about as wrong as they were. One that refuses further outputs is given parts of the model instead.
"""

from __future__ import annotations

import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphlab.debugger.comparison.difference import overall_error, relative_error
from graphlab.debugger.comparison.draws import is_random
from graphlab.debugger.comparison.engines.exposure import Exposure, cut_down_to
from graphlab.debugger.comparison.engines.model_file import ModelFile
from graphlab.debugger.comparison.sides import Reference, Side, unseen
from graphlab.debugger.replay.nesting import Address
from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import BackendError, GraphlabError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.runtime.inputs import as_array

EngineFunction: TypeAlias = Callable[[str, dict[str, Array]], Any]
_MOST_RUNS, _MOST_REFUSALS = 40, 16
_NOISE = 1e-4
_PERSISTS = 0.7


class AnyEngine:
    def __init__(self, reference: Reference, file: ModelFile, function: EngineFunction, title: str) -> None:
        self.reference, self.file, self.function, self.title, self._runs = reference, file, function, title, 0
        self._names = [output.name for output in file.read().graph.output]
        self.outputs = list(self._run(str(file.path), self._names).values())

    def _run(self, path: str, names: Sequence[str]) -> dict[str, Array]:
        self._runs += 1
        return run_file(self.function, self.title, self.file, path, names)

    def _look(self, wanted: Mapping[str, Value], alone: bool = False) -> tuple[dict[Address, Array], list[Array]]:
        """These tensors, and the outputs. If they are wanted ``alone``, it is given only the part that makes them."""
        model = self.file.read()
        if alone:
            cut_down_to(model.graph, wanted)
        exposure = Exposure(model.graph, wanted, self.reference, typed=True)
        path, names = self.file.path.with_stem(f"model-{self._runs}"), [output.name for output in model.graph.output]
        onnx.save(model, path)
        del model
        try:
            results = self._run(str(path), names)
        finally:
            path.unlink(missing_ok=True)
        return dict(exposure.tensors(results)), [] if alone else [results[name] for name in self._names]

    def _error(self, outputs: Sequence[Array]) -> float:
        return max(map(relative_error, self.reference.outputs, outputs), default=0.0)

    def side(self, fused_away: Collection[Node] = ()) -> Side:
        """``fused_away`` are nodes whose results are not to be asked for."""
        reference, outputs = self.reference, self.outputs
        named = {
            name: value
            for name, value in self.file.values.items()
            if value.producer and value.producer not in fused_away and value in reference.iterations
            if reference.tensors[value, reference.iterations[value][0]].dtype.kind in "biuf"
        }
        draws = any(is_random(reference, *call) for call in reference.calls)
        repeats = not draws or _agree(outputs, list(self._run(str(self.file.path), self._names).values()))
        error = self._error(outputs)

        def is_faithful(results: Sequence[Array]) -> bool:
            if draws:
                return not repeats or _agree(self.outputs, results)
            return error <= _NOISE or self._error(results) >= _PERSISTS * error

        tensors, looked = self._as_outputs(named, is_faithful) or (self._by_parts(named), outputs)
        ends = {(v, ()): x for v, x in zip(reference.graph.output_values, looked, strict=True) if v.producer}
        return engine_side(reference, self.title, ends | tensors, outputs if repeats else looked)

    def _as_outputs(
        self, named: Mapping[str, Value], is_faithful: Callable[[Sequence[Array]], bool]
    ) -> tuple[dict[Address, Array], list[Array]] | None:
        """``None`` if the engine refuses every further output."""
        kinds: defaultdict[Hashable, dict[str, Value]] = defaultdict(dict)
        for name, value in named.items():
            if value.producer and name not in self._names:
                readers = frozenset(reader.op for reader in value.consumers)
                kinds[value.producer.op, readers, value.graph is self.reference.graph][name] = value
        best: tuple[dict[Address, Array], list[Array]] | None = None
        shown, waiting = dict[str, Value](), deque([list(kinds.values())] * bool(kinds))
        while waiting and self._runs < (_MOST_RUNS if best else _MOST_REFUSALS):
            tried = waiting.popleft()
            wanted = shown | {name: value for kind in tried for name, value in kind.items()}
            with suppress(GraphlabError):
                seen, best = self._look(wanted), best or ({}, self.outputs)
                if is_faithful(seen[1]):
                    shown, best = wanted, seen
                    continue
            waiting += (tried[: len(tried) // 2], tried[len(tried) // 2 :]) if tried[1:] else ()
        return best

    def _by_parts(self, named: Mapping[str, Value]) -> dict[Address, Array]:
        """Halves the way to a wrong output, with parts of the model that each end in one tensor."""
        reference, graph, tensors = self.reference, self.reference.graph, dict[Address, Array]()
        names = {value: name for name, value in named.items()}
        pairs = zip(graph.output_values, reference.outputs, self.outputs, strict=True)
        wrong = next((value for value, ours, theirs in pairs if relative_error(ours, theirs) > _NOISE), None)
        right, asked = list[Value](), set[Value]()
        while wrong and wrong.producer and self._runs < _MOST_RUNS:
            cleared = set(needed_nodes(graph.nodes, right))
            suspects = [
                x for n in needed_nodes(graph.nodes, wrong.producer.inputs) if n not in cleared for x in n.outputs
            ]
            suspects = [x for x in suspects if x in names and x not in asked and x.consumers]
            suspects = suspects or [x for x in wrong.producer.inputs if x in names and x not in asked]
            if not suspects:
                break
            asked.add(value := suspects[len(suspects) // 2])
            with suppress(GraphlabError):
                tensors |= self._look({names[value]: value}, alone=True)[0]
                if relative_error(reference.tensors[value, ()], tensors[value, ()]) > _NOISE:
                    wrong = value
                else:
                    right.append(value)
        return tensors


def run_file(
    function: EngineFunction, title: str, file: ModelFile, path: str, names: Sequence[str]
) -> dict[str, Array]:
    """The outputs of the model at ``path``, on the inputs of ``file``."""
    try:
        results = function(path, file.arguments())
    except GraphlabError:
        raise
    except Exception as error:
        raise BackendError(f"{title} cannot run this graph: {type(error).__name__}: {error}") from error
    if isinstance(results, Mapping):
        if lacking := [name for name in names if name not in results]:
            raise InputError(f"{title} gave no output {lacking[0]!r}; it must give all that its file has")
        results = [results[name] for name in names]
    results = [results] if hasattr(results, "shape") else results
    if not isinstance(results, Sequence) or len(results) != len(names):
        raise InputError(f"{title} must give its file's {len(names)} outputs, as a list or by name")
    tensors = map(file.as_tensor, names, results)
    return {name: np.array(as_array(tensor)) for name, tensor in zip(names, tensors, strict=True)}


def _agree(first: Sequence[Array], second: Sequence[Array]) -> bool:
    return max(map(overall_error, first, second), default=0) <= _NOISE


def engine_side(reference: Reference, title: str, tensors: dict[Address, Array], outputs: Sequence[Array]) -> Side:
    """``outputs`` are those of a run that was asked for nothing more."""
    graph = reference.graph
    looked = [tensors.get((value, ()), output) for value, output in zip(graph.output_values, outputs, strict=True)]
    notes = (
        ()
        if _agree(outputs, looked)
        else ("Reading its tensors changed its outputs; those here are an ordinary run's.",)
    )
    holders = {node for node in graph.walk() if node.bodies}
    return Side(title, tensors, list(outputs), unseen(graph, tensors), notes=notes, same_control=holders)


def function_side(reference: Reference, function: EngineFunction) -> Side:
    title = title_of(function)
    return AnyEngine(reference, ModelFile(reference.graph, reference.feeds), function, title).side()


def title_of(function: EngineFunction) -> str:
    """It also checks that the function can be an engine."""
    try:
        inspect.signature(function).bind("path", {})
    except TypeError:
        raise InputError(
            "a function in against= is an engine, run(path, inputs), which runs an ONNX file. "
            "To compare with a function of arrays, give gl.trace of it, or its results by name in a dict"
        ) from None
    return f"the engine {getattr(function, '__name__', type(function).__name__)!r}"
