"""Other engines, which are given the graph as an ONNX file. Their modules load when one is used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from graphlab.debugger.comparison.sides import Reference, Side

ENGINES = ("onnxruntime", "openvino")


def side_of_engine(engine: Any) -> Callable[[Reference], Side]:
    """For one of ``ENGINES``, or a function that runs an ONNX file."""
    if callable(engine):
        from graphlab.debugger.comparison.engines.any_engine import function_side

        return partial(function_side, function=engine)
    from graphlab.debugger.comparison.engines.onnxruntime_engine import onnxruntime_side
    from graphlab.debugger.comparison.engines.openvino_engine import openvino_side

    return onnxruntime_side if engine == "onnxruntime" else openvino_side
