"""Choosing a format by a file's name. Each format's module is loaded on first use."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from graphlab.formats import foreign
from graphlab.formats.storage import HEAD_BYTES, PathLike, as_path, read_bytes, write_together
from graphlab.ir.broken import faults_of
from graphlab.ir.errors import FormatError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.process import collector_paused

_FORMATS = ".onnx, .graphlab and MXNet's .json"
_PARAMS_MAGIC = (0x112).to_bytes(8, "little")
_WEIGHTS_ONLY = (".pt", ".pth", ".ckpt", ".bin")


@collector_paused
def load(source: Any, params: Any = None) -> Graph:
    """The graph in a file, or in an ONNX ``ModelProto``."""
    graph = _read(source, params)
    if faults := faults_of(graph):
        others = f" In all, {len(faults)} nodes are broken." * (len(faults) > 1)
        graph.notes = tuple(dict.fromkeys([f"It cannot run past a broken node, {faults[0]}.{others}", *graph.notes]))
    return graph._freed_when_dropped()


def _read(source: Any, params: Any) -> Graph:
    if hasattr(source, "forward") and hasattr(source, "state_dict"):
        raise InputError(f"{type(source).__name__} is a PyTorch module, not a file; use gl.trace(module, *examples)")
    is_proto = type(source).__name__ == "ModelProto"
    suffix = ".onnx" if is_proto else _checked_suffix(as_path(source))
    if suffix == ".json":
        from graphlab.formats.mxnet.model import load_model

        return load_model(as_path(source), params)
    if params is not None:
        raise InputError(f"params= is for MXNet symbols; a {suffix} model holds its own, which inputs can override")
    if suffix == ".onnx":
        from graphlab.formats.onnx.reader import read_model

        return read_model(source if is_proto else as_path(source))
    from graphlab.formats.archive import read_archive

    return read_archive(source)


def _checked_suffix(path: Path) -> str:
    head, suffix = read_bytes(path, HEAD_BYTES), path.suffix.lower()
    if suffix == ".params" or head.startswith(_PARAMS_MAGIC):
        symbol = f"{path.stem.rsplit('-', 1)[0]}-symbol.json"
        raise FormatError(
            f"'{path}' holds MXNet parameters but no graph; open its symbol: gl.load({symbol!r}, params={path.name!r})"
        )
    if diagnosis := foreign.by_name(path):
        raise FormatError(f"'{path}' {diagnosis}")
    if suffix == ".bin" and (network := path.with_suffix(".xml")).is_file():
        read_bytes(network, HEAD_BYTES)  # These may be OpenVINO's weights, and then its network says so.
    if suffix in _WEIGHTS_ONLY:
        raise FormatError(
            f"'{path}' is named like a PyTorch checkpoint, which holds weights but no graph; "
            "build the module and use gl.trace(module, *examples)"
        )
    if suffix not in (".onnx", ".graphlab", ".json"):
        raise FormatError(f"cannot tell the format of '{path}' from its extension; graphlab reads {_FORMATS}")
    return suffix


@collector_paused
def save(graph: Graph, path: PathLike, opset: int | None = None, inputs: Any = None, sources: bool = False) -> None:
    """Write ``graph`` in the format that ``path`` names, completely or not at all."""
    if graph.is_pytorch and Path(path).suffix.lower() in (".onnx", ".json"):
        raise FormatError(
            "a recording of PyTorch saves only as .graphlab; for ONNX, save what gl.trace(module) exports"
        )
    file = as_path(path)
    suffix = file.suffix.lower()
    if suffix != ".graphlab" and (faults := faults_of(graph)):
        raise FormatError(f"cannot write '{file}': only a .graphlab file can hold a broken node, as is {faults[0]}")
    if suffix == ".onnx":
        from graphlab.formats.onnx.writer.model import model_files as onnx_files

        write_together(onnx_files(graph, file, opset, inputs, sources))
    elif suffix not in (".graphlab", ".json"):
        raise FormatError(f"cannot tell a format for '{file}' from its extension; graphlab writes {_FORMATS}")
    elif opset is not None or inputs is not None:
        raise InputError(f"opset= and inputs= are for .onnx files, not for '{file}'")
    elif suffix == ".json":
        if sources:
            raise InputError(f"'{file}' has no place for source lines; .onnx and .graphlab files have")
        from graphlab.formats.mxnet.model import model_files

        write_together(model_files(graph, file))
    else:
        from graphlab.formats.archive import write_archive

        write_together({file: partial(write_archive, graph)})
