"""Runs a graph on onnxruntime with its fusions on, and looks at the model that it really runs.

Asking a session for a tensor keeps that tensor from being fused away. So the optimised model is saved, and run
again as it is, to read or to time its nodes.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from graphlab.debugger.comparison.onnxruntime_names import (
    BLOCKED,
    blocked_tensors,
    channels_last_tensors,
    conversions,
    original_names,
)
from graphlab.formats.files import save
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import BackendError, GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.runtime.plan import Feeds


def _import_onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise BackendError("onnxruntime is not installed; pip install 'graphlab[onnxruntime]' adds it") from error
    return onnxruntime


@contextmanager
def _reporting_failure() -> Iterator[None]:
    try:
        yield
    except GraphlabError:
        raise
    except Exception as error:  # Its errors have no base class of their own.
        raise BackendError(f"onnxruntime cannot run this graph: {error}") from error


class _Labeller(Copier):
    """Gives every value a name of its own, by which it is known again, and builds in the parameters that are fed."""

    def __init__(self, feeds: Feeds) -> None:
        super().__init__()
        self.feeds = feeds
        self.originals: dict[str, Value] = {}

    def value(self, old: Value) -> Value:
        if old not in self.values:
            new = self._label(old, super().value(old))
            if old.constant and old in self.feeds:
                new.constant = Constant.of(self.feeds[old])
        return self.values[old]

    def visit(self, node: Node) -> None:
        for old, new in zip(node.outputs, self.copy(node).outputs, strict=True):
            self._label(old, new)

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        outputs, examples = map(self.value, like.output_values), {self.value(v): x for v, x in like.examples.items()}
        return Graph(self.nodes, leaves, outputs, examples=examples, resizable=like.resizable)

    def _label(self, old: Value, new: Value) -> Value:
        new.name = f"{old.name}#{len(self.originals)}#"
        self.originals[new.name] = old
        return new


class Engine:
    """``nodes`` are those of the optimised model, and ``values`` says which of their results are the user's."""

    def __init__(self, graph: Graph, feeds: Feeds, threads: int | None = None) -> None:
        self._library, self._threads = _import_onnxruntime(), threads
        self.title = f"onnxruntime {self._library.__version__} with its fusions on"
        labeller = _Labeller(feeds)
        labelled = labeller.graph(graph)
        values = labeller.originals
        self._inputs = {name: np.asarray(feeds[value], order="C") for name, value in values.items() if value in feeds}
        # A model that declares its inputs goes as it is, since fixed sizes would change what gets fused.
        ranks_are_declared = all(leaf.declared and leaf.declared.shape is not None for leaf in graph.input_values)
        sizes = None if ranks_are_declared and not graph.resizable else [feeds[leaf] for leaf in graph.input_values]
        with TemporaryDirectory() as folder:
            plain, optimised = Path(folder, "model.onnx"), Path(folder, "optimised.onnx")
            save(labelled, plain, inputs=sizes)
            source = onnx.load(plain, load_external_data=False)
            with _reporting_failure():
                self._real = self._session(plain, optimized_model_filepath=str(optimised))
                self._model = onnx.load(optimised)
        self.nodes, self.conversions = self._model.graph.node, conversions(self._model.graph)
        found = original_names(source.graph, self._model.graph)
        self.values = {name: values[original] for name, original in found.items() if original in values}
        self._channels_last = channels_last_tensors(self._model.graph) - values.keys()
        for number, node in enumerate(self.nodes):
            node.name = f"step {number}"

    def outputs(self) -> list[Array]:
        """The outputs of an ordinary session."""
        with _reporting_failure():
            return self._run(self._real)

    def tensors(self, channels: Mapping[Value, int]) -> dict[Value, Array]:
        """Every one of the user's values that a node computes. Blocked ones are unblocked to their ``channels``."""
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        blocked, exposed = blocked_tensors(model.graph), {}
        for name, value in self.values.items():
            if name not in blocked:
                exposed[name] = value
            elif value in channels:
                plain = f"{name} unblocked"
                reorder = onnx.helper.make_node(
                    "ReorderOutput", [name], [plain], domain=BLOCKED, channels=channels[value]
                )
                model.graph.node.append(reorder)
                exposed[plain] = value
        declared = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in exposed if name not in declared)
        with _reporting_failure():
            arrays = self._run(self._session(model, as_it_is=True))
        named = zip((output.name for output in model.graph.output), arrays, strict=True)
        return {
            exposed[name]: np.moveaxis(array, -1, 1) if name in self._channels_last and array.ndim > 2 else array
            for name, array in named
            if name in exposed and hasattr(array, "shape")
        }

    def timings(self, repeats: int) -> list[list[tuple[float, float]]]:
        """For each node, when it began and how many seconds it took, in each run after one to warm up."""
        with TemporaryDirectory() as folder, _reporting_failure():
            prefix = str(Path(folder, "profile"))
            session = self._session(self._model, as_it_is=True, enable_profiling=True, profile_file_prefix=prefix)
            for _ in range(1 + repeats):
                self._run(session)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        calls = defaultdict(list)
        for event in events:
            calls[event["name"]].append((event["ts"] / 1e6, event["dur"] / 1e6))
        timings = [calls[f"{node.name}_kernel_time"][1:] for node in self.nodes]
        if not all(timings):
            raise BackendError("onnxruntime's profiler ran out of room, as it does in very long loops")
        return timings

    def _run(self, session: Any) -> list[Array]:
        return list(session.run(None, {item.name: self._inputs[item.name] for item in session.get_inputs()}))

    def _session(self, model: onnx.ModelProto | Path, as_it_is: bool = False, **settings: Any) -> Any:
        options = self._library.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads or 0
        if as_it_is:
            options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name, setting in settings.items():
            setattr(options, name, setting)
        source = model if isinstance(model, Path) else model.SerializeToString()
        return self._library.InferenceSession(source, options, ["CPUExecutionProvider"])
