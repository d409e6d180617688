"""OpenVINO as the other side. It runs in a process of its own, which is kept from loading its telemetry."""

from __future__ import annotations

import pickle
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from graphlab.debugger.comparison.engines import openvino_runner
from graphlab.debugger.comparison.engines.any_engine import AnyEngine
from graphlab.debugger.comparison.engines.model_file import ModelFile
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.ir.errors import BackendError
from graphlab.ir.node import Node
from graphlab.ir.types import Array


class OpenVino:
    """An engine. ``steps`` has the names of the nodes in each step of its latest run."""

    def __init__(self) -> None:
        try:
            self.title = f"OpenVINO {metadata.version('openvino')} with its fusions on"
        except metadata.PackageNotFoundError as error:
            raise BackendError("OpenVINO is not installed; pip install 'graphlab[openvino]' adds it") from error
        self.steps: list[str] = []

    def __call__(self, path: str, inputs: dict[str, Array]) -> list[Array]:
        exchange = Path(path).with_suffix(".pickle")
        exchange.write_bytes(pickle.dumps(inputs))
        command = [sys.executable, "-P", openvino_runner.__file__, path, str(exchange)]
        if (done := subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)).returncode:
            said = done.stderr.rpartition("Error: ")[2].strip() or f"it ended with status {done.returncode}"
            raise BackendError(f"OpenVINO cannot run this graph: {said}")
        outputs, self.steps = pickle.loads(exchange.read_bytes())
        return list(outputs)


def openvino_side(reference: Reference) -> Side:
    """It is asked only for the tensors that end its own steps."""
    run, file = OpenVino(), ModelFile(reference.graph, reference.feeds)
    engine = AnyEngine(reference, file, run, run.title)
    order = {node: number for number, node in enumerate(reference.graph.nodes)}
    named: dict[str, Node | None] = {name: value.producer for name, value in file.values.items()}
    for node in file.read().graph.node:
        named[node.name] = next((named[name] for name in node.output if name in file.values), None)
    members = ([node for name in step.split(",") if (node := named.get(name)) in order] for step in run.steps)
    ends = {max(nodes, key=order.__getitem__) for nodes in members if nodes}
    return engine.side({node for node in order if node not in ends and not node.operator.takes_ordinal})
