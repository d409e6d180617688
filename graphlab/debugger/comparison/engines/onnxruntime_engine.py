"""Runs a graph on onnxruntime with its fusions on, and looks at the model that it really runs.

Asking a session for a tensor keeps that tensor from being fused away. So the optimised model is saved, and run
again as it is, to read or to time its nodes.
"""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx

from graphlab.debugger.comparison.engines.any_engine import engine_side
from graphlab.debugger.comparison.engines.exposure import Exposure
from graphlab.debugger.comparison.engines.model_file import ModelFile, all_graphs, bodies_of
from graphlab.debugger.comparison.engines.onnxruntime_names import (
    BLOCKED,
    blocked_tensors,
    channels_last_tensors,
    conversions,
    original_names,
)
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.nesting import Address
from graphlab.ir.errors import BackendError, GraphlabError
from graphlab.ir.graph import Graph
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


def _flattened(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Its nodes with those of its bodies. No name occurs twice in a ``ModelFile``."""
    return onnx.GraphProto(node=[node for part in all_graphs(graph) for node in part.node if not bodies_of(node)])


class Engine:
    """``nodes`` are those of the optimised model, and ``values`` says which of their results are the user's."""

    def __init__(self, graph: Graph, feeds: Feeds, threads: int | None = None) -> None:
        self._library, self._threads = _import_onnxruntime(), threads
        self.title = f"onnxruntime {self._library.__version__} with its fusions on"
        self.file = file = ModelFile(graph, feeds)
        optimised = file.path.with_stem("optimised")
        with _reporting_failure():
            self._session(file.path, optimized_model_filepath=str(optimised))
        self._model = onnx.load(optimised, load_external_data=False)
        self.nodes, self.conversions = self._model.graph.node, conversions(self._model.graph)
        flat = _flattened(self._model.graph)
        source = _flattened(file.read().graph)
        found = original_names(source, flat)
        found |= {x: x for part in all_graphs(self._model.graph) for n in part.node if bodies_of(n) for x in n.output}
        copies = ((node.output[0], node.input[0]) for node in source.node if node.op_type == "Identity")
        named = {copy: file.values[name] for copy, name in copies if name in file.values} | file.values
        self.values = {name: named[original] for name, original in found.items() if original in named}
        self._blocked, self._channels_last = blocked_tensors(flat), channels_last_tensors(flat) - file.values.keys()
        for number, node in enumerate(self.nodes):
            node.name = f"step {number}"

    def outputs(self) -> list[Array]:
        """The outputs of an ordinary session."""
        with _reporting_failure():
            return self._run(self._session(self.file.path))

    def tensors(self, reference: Reference, within_bodies: bool = True) -> dict[Address, Array]:
        """Every one of the user's values that a node computes, with its channels where the user has them."""
        model, wanted = onnx.ModelProto(), {}
        model.CopyFrom(self._model)
        for graph in list(all_graphs(model.graph)) if within_bodies else [model.graph]:
            for name in [name for node in graph.node for name in node.output]:
                if (value := self.values.get(name)) in reference.iterations:
                    like: Array = reference.array((value, reference.iterations[value][0]))
                    wanted[self._in_plain_layout(graph, name, like.shape)] = value
        exposure = Exposure(model.graph, wanted, reference, typed=False)
        with _reporting_failure():
            arrays = self._run(self._session(model))
        found = dict(exposure.tensors(dict(zip((output.name for output in model.graph.output), arrays, strict=True))))
        for address, array in found.items():
            if array.dtype == np.uint8 and (held := reference.array(address)) is not None and held.dtype == np.int8:
                found[address] = (array ^ 128).view(np.int8)  # It prefers unsigned levels, and shifts the zero point.
        return found

    def _in_plain_layout(self, graph: onnx.GraphProto, name: str, shape: tuple[int, ...]) -> str:
        plain, make = f"{name} in plain layout", onnx.helper.make_node
        if name in self._blocked:
            graph.node.append(make("ReorderOutput", [name], [plain], domain=BLOCKED, channels=shape[1]))
        elif name in self._channels_last and len(shape) > 2:
            graph.node.append(make("Transpose", [name], [plain], perm=[0, len(shape) - 1, *range(1, len(shape) - 1)]))
        else:
            return name
        return plain

    def timings(self, repeats: int) -> list[list[tuple[float, float]]]:
        """For each node, when it began and how many seconds it took, in each run after one to warm up."""
        with TemporaryDirectory() as folder, _reporting_failure():
            prefix = str(Path(folder, "profile"))
            session = self._session(self._model, enable_profiling=True, profile_file_prefix=prefix)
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
        arguments, names = self.file.arguments(), [item.name for item in session.get_outputs()]
        results = session.run(None, {item.name: arguments[item.name] for item in session.get_inputs()})
        return list(map(self.file.as_tensor, names, results))

    def _session(self, model: onnx.ModelProto | Path, **settings: Any) -> Any:
        """A file is optimised. A model is one that has been, and is run as it is."""
        options = self._library.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads or 0
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimised.data")
        if not isinstance(model, Path):
            options.graph_optimization_level = self._library.GraphOptimizationLevel.ORT_DISABLE_ALL
            onnx.save(model, model := self.file.path.with_stem("changed"))
        for name, setting in settings.items():
            setattr(options, name, setting)
        return self._library.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnxruntime_side(reference: Reference) -> Side:
    """The outputs come from an ordinary session, and the other tensors from the model that it optimised."""
    engine = Engine(reference.graph, reference.feeds)
    outputs = engine.outputs()
    try:
        tensors = engine.tensors(reference)
    except BackendError:  # It may have changed the type of a tensor inside a body, or how often that runs.
        tensors = engine.tensors(reference, within_bodies=False)
    return engine_side(reference, engine.title, tensors, outputs)
