"""Opens ONNX models. The graph keeps the weights, and nothing else of the file."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from google.protobuf.message import DecodeError

from graphlab.dialects.onnx.messages import embedded_array
from graphlab.dialects.onnx.protos import pb
from graphlab.dialects.onnx.translation import Translation, opsets_of
from graphlab.formats.onnx import embedded
from graphlab.formats.onnx.external import ExternalData
from graphlab.formats.onnx.header import read_header
from graphlab.ir.errors import FormatError, GraphlabError, LimitError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array


def read_model(source: str | PathLike[str] | pb.ModelProto) -> Graph:
    """The graph of a model, or of the file at a path.

    >>> from onnx.parser import parse_model
    >>> read_model(parse_model('<opset_import: ["": 18]> g (float[N] x) => (float[N] y) { y = Relu(x) }'))
    <Graph of 1 node: (x) -> (y)>
    """
    if isinstance(source, pb.ModelProto):
        model, label, read = source, "the model", embedded_array
    else:
        model, weights = _parse(Path(source))
        label, read = str(source), ExternalData(Path(source), {embedded.LOCATION: weights}).read
    if not model.graph.output or not (model.opset_import or 0 < model.ir_version < 3):
        lacking = "opset" if model.graph.output else "outputs" if model.HasField("graph") else "graph"
        raise FormatError(f"{label} is not a complete ONNX model: it has no {lacking}, and may be truncated")
    try:
        opsets = opsets_of(model.opset_import) or {"onnx": 1}
        return read_header(model, Translation(model.functions, read).model(model.graph, opsets))
    except GraphlabError:
        raise
    except MemoryError as error:
        raise LimitError(f"{label} does not fit in memory") from error
    except (LookupError, TypeError, ValueError) as error:  # Parsing checks neither text nor the kinds of attributes.
        raise FormatError(f"{label} is damaged: {error}") from error


def _parse(path: Path) -> tuple[pb.ModelProto, Array]:
    try:
        with path.open("rb") as file:
            return embedded.parse(file)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from error
    except (DecodeError, ValueError) as error:  # An empty file cannot be mapped.
        raise FormatError(f"{path} is truncated, damaged, or not an ONNX model") from error
