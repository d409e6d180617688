"""Other engines, which are given the graph as an ONNX file. Their modules load when one is used."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from graphlab.debugger.comparison.sides import Reference, Side

ENGINES = ("onnxruntime", "openvino")


def side_of_engine(engine: Any) -> Callable[[Reference], Side]:
    """For one of ``ENGINES``, or a function that runs an ONNX file."""
    if callable(engine):
        return partial(import_module(f"{__name__}.any_engine").function_side, function=engine)
    return partial(getattr(import_module(f"{__name__}.{engine}_engine"), f"{engine}_side"))
