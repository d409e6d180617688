"""Other engines, which are given the graph as an ONNX file. Their modules load when one is used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array
from graphlab.runtime.plan import Feeds

ENGINES = ("onnxruntime", "openvino")


def side_of_engine(engine: Any) -> Callable[[Reference], Side]:
    """For one of ``ENGINES``, or a function that runs an ONNX file."""
    if callable(engine):
        from graphlab.debugger.comparison.engines.any_engine import function_side

        return partial(function_side, function=engine)
    from graphlab.debugger.comparison.engines.onnxruntime_engine import onnxruntime_side
    from graphlab.debugger.comparison.engines.openvino_engine import openvino_side

    return onnxruntime_side if engine == "onnxruntime" else openvino_side


def outputs_of_engine(engine: Any, graph: Graph, feeds: Feeds) -> list[Array]:
    """Those of one ordinary run."""
    from graphlab.debugger.comparison.engines.any_engine import run_file, title_of
    from graphlab.debugger.comparison.engines.model_file import ModelFile
    from graphlab.debugger.comparison.engines.onnxruntime_engine import Engine
    from graphlab.debugger.comparison.engines.openvino_engine import OpenVino

    if engine == "onnxruntime":
        return Engine(graph, feeds).outputs()
    function = engine if callable(engine) else OpenVino()
    title, file = title_of(engine) if callable(engine) else function.title, ModelFile(graph, feeds)
    names = [output.name for output in file.read().graph.output]
    return list(run_file(function, title, file, str(file.path), names).values())
