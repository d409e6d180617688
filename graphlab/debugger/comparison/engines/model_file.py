"""The graph as an ONNX file in which each of the user's values can be known again by its name."""

from __future__ import annotations

import shutil
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import onnx

from graphlab.debugger.comparison.matching import all_values
from graphlab.formats.files import save
from graphlab.formats.onnx.header import item_code
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import is_map
from graphlab.runtime.plan import Feeds

_DRAWING = ("Bernoulli", "Dropout", "Multinomial", "RandomNormal", "RandomUniform")


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for body in (body for node in graph.node for body in bodies_of(node)):
        yield from all_graphs(body)


class _Labeller(Copier):
    """Builds in the parameters that are fed. A name is kept if it is the only one, and the writer will keep it."""

    def __init__(self, graph: Graph, feeds: Feeds) -> None:
        super().__init__()
        self.feeds, self.originals = feeds, dict[str, Value]()
        self.names = {value: value.name for value in all_values(graph) if value.producer or value.graph is graph}
        self.ends = {*graph.leaves, *graph.output_values}
        self.names |= {
            value: name for name, value in zip(graph.outputs, graph.output_values, strict=True) if value.producer
        }
        self.counts = Counter(self.names.values())

    def value(self, old: Value) -> Value:
        if old not in self.values:
            new = self._label(old, super().value(old))
            if old.constant and old in self.feeds:
                new.constant = Constant.of(self.feeds[old])
                new.declared = new.constant.type
        return self.values[old]

    def visit(self, node: Node) -> None:
        for old, new in zip(node.outputs, self.copy(node).outputs, strict=True):
            self._label(old, new)

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        outputs, examples = map(self.value, like.output_values), {self.value(v): x for v, x in like.examples.items()}
        return Graph(self.nodes, leaves, outputs, examples=examples, resizable=like.resizable)

    def _label(self, old: Value, new: Value) -> Value:
        name = self.names.get(old, old.name)
        is_safe = old in self.ends or (old.producer is not None and old.producer.operator.dialect.startswith("onnx"))
        new.name = name if name and is_safe and self.counts[name] == 1 else f"{name}#{len(self.originals)}#"
        self.originals[new.name] = old
        return new


class ModelFile:
    """It lies at ``path``, in a folder that goes when this does. ``values`` and ``inputs`` are by the file's names."""

    def __init__(self, graph: Graph, feeds: Feeds) -> None:
        labeller = _Labeller(graph, feeds)
        labelled, self.values = labeller.graph(graph), labeller.originals
        self.path = Path(mkdtemp(), "model.onnx")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
        # A model that declares its inputs goes as it is, since fixed sizes would change what gets fused.
        ranks_are_declared = all(leaf.declared and leaf.declared.shape is not None for leaf in graph.input_values)
        sizes = [feeds[leaf] for leaf in graph.input_values]
        try:
            save(labelled, self.path, inputs=None if ranks_are_declared and not graph.resizable else sizes)
        except ShapeError:  # Its free sizes depend on each other in a way that it does not declare.
            save(labelled, self.path, inputs=sizes)
        fed = {name: leaf for name, leaf in self.values.items() if leaf in graph.input_values}
        self.inputs = {name: np.asarray(feeds[leaf], order="C") for name, leaf in fed.items()}
        if any(node.operator.takes_ordinal and not node.bodies for node in graph.walk()):
            self._seed()

    def arguments(self) -> dict[str, Any]:
        """Copies of the inputs, as an engine takes them."""
        return {
            name: dict(x.tolist()) if is_map(x.dtype) else list(x.copy()) if item_code(self.values[name]) else x.copy()
            for name, x in self.inputs.items()
        }

    def as_tensor(self, name: str, result: Any) -> Any:
        """An engine's output in the form that graphlab's tensors have: a table for dictionaries, and NumPy's text."""
        if name in self.values and (labels := self.values[name].column_labels) and isinstance(result, list):
            return np.array([[row[label] for label in labels] for row in result], np.float32).reshape(-1, len(labels))
        if isinstance(result, list) and len({getattr(item, "shape", ()) for item in result}) <= 1:  # A sequence.
            result = np.array(result)
        return result.astype(str) if isinstance(result, np.ndarray) and result.dtype == object else result

    def read(self) -> onnx.ModelProto:
        return onnx.load(self.path, load_external_data=False)

    def _seed(self) -> None:
        """So that every run of the file draws the same."""
        model = self.read()
        nodes = [node for graph in all_graphs(model.graph) for node in graph.node if node.op_type.startswith(_DRAWING)]
        for seed, node in enumerate(nodes, 1):
            is_dropout = node.op_type == "Dropout"
            if (node.input[2:] or not is_dropout) and all(item.name != "seed" for item in node.attribute):
                node.attribute.append(onnx.helper.make_attribute("seed", seed if is_dropout else float(seed)))
        onnx.save(model, self.path)
