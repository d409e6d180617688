"""An MXNet model is two files: ``NAME-symbol.json``, and ``NAME-EPOCH.params`` beside it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.attributes import DTYPES
from graphlab.dialects.mxnet.open_sizes import infer_open_sizes
from graphlab.formats.mxnet import records
from graphlab.formats.mxnet.params import params_pieces, read_params
from graphlab.formats.mxnet.reader import read_graph
from graphlab.formats.mxnet.roles import declare_inputs, is_auxiliary, uses
from graphlab.formats.mxnet.writer import Writer
from graphlab.formats.storage import Content, as_path, read_bytes
from graphlab.ir.constant import Constant
from graphlab.ir.errors import FormatError, GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Operator, Value
from graphlab.ir.phrases import some
from graphlab.ir.types import Array


def load_model(path: Path, params: Any = None) -> Graph:
    """A symbol with its parameters: those in the file or mapping ``params``, or else the newest beside it."""
    listing = _read(path, records.parse)
    symbol = infer_open_sizes(read_graph(listing, tolerant=True))
    notes = []
    if params is None and (found := _params_beside(path)):
        params = found[-1]
        notes.append(f"Parameters are from {params.name}" + f", the newest of {len(found)} files" * (len(found) > 1))
    if params is not None:
        where = "params=" if isinstance(params, Mapping) else f"'{as_path(params)}'"
        _attach(symbol, _arrays(params, where), f"the parameters in {where} are from another model than '{path}'")
    if missing := [leaf.name for leaf in symbol.leaves if leaf.kind == "parameter" and not leaf.constant]:
        reason = f"There is no {_prefix(path)}-EPOCH.params beside it" if params is None else "Some were not given"
        notes.append(f"{reason}, so running it needs the parameters {some(map(repr, missing), 4)}")
    if unknown := dict.fromkeys(node.op for node in symbol.walk() if _is_unknown(node.operator)):
        notes.append(f"It cannot run past the operators {some(map(repr, unknown), 4)}, which graphlab does not have")
    graph = Graph(
        symbol.nodes,
        symbol.leaves,
        symbol.output_values,
        name=_prefix(path),
        resizable=True,
        notes=[f"{note}." for note in notes],
        annotations={records.NUMPY_MODE: "1"} if listing.is_numpy_mode else None,
    )
    declare_inputs(graph)
    return graph


def model_files(graph: Graph, path: Path) -> dict[Path, Content]:
    """The symbol's file, and one for its parameters if it has any: the one that ``load_model`` would choose."""
    writer = Writer(graph)
    names = {value: writer.listing.records[number].name for value, number in writer.variables.items()}
    counts = Counter(names.values())
    arrays = {}
    for value, name in names.items():
        if value.constant and counts[name] > 1:
            raise FormatError(f"{counts[name]} variables are named {name!r}, but MXNet finds a parameter by its name")
        if value.constant:
            arrays[f"{'aux' if is_auxiliary(value) else 'arg'}:{name}"] = value.constant.array()
    files: dict[Path, Content] = {path: lambda stream: stream.write(records.unparse(writer.listing).encode())}
    if arrays:
        files[_next_params(path)] = lambda stream: stream.writelines(
            params_pieces(arrays, writer.listing.is_numpy_mode)
        )
    return files


def _is_unknown(operator: Operator) -> bool:
    return type(operator) is Operator and not operator.fault


def _prefix(path: Path) -> str:
    return re.sub(r"[-_.]symbol$", "", path.stem, flags=re.IGNORECASE)


def _epochs(path: Path) -> dict[Path, int]:
    pattern = re.compile(re.escape(_prefix(path)) + r"(?:-(\d+))?\.(?i:params)")
    matches = ((file, pattern.fullmatch(file.name)) for file in sorted(path.parent.glob("*")))
    return {file: int(match[1] or -1) for file, match in matches if match}


def _params_beside(path: Path) -> list[Path]:
    """Oldest first."""
    epochs = _epochs(path)
    return sorted(epochs, key=epochs.__getitem__)


def _next_params(path: Path) -> Path:
    """Epoch 0 where that is free or this model's own. Any other file is kept, and the new one comes after it."""
    for other in path.parent.glob("*.[jJ][sS][oO][nN]"):
        is_namesake = _prefix(other) == _prefix(path) and not (path.exists() and other.samefile(path))
        if is_namesake and b'"nodes"' in other.read_bytes():
            raise FormatError(f"cannot write '{path}': it would share its .params with '{other}'; choose another name")
    newest = max(_epochs(path).values(), default=-1)
    return path.with_name(f"{_prefix(path)}-{0 if newest == 0 and path.exists() else newest + 1:04}.params")


def _read(path: Path, parse: Any) -> Any:
    data = read_bytes(path)
    try:
        return parse(data)
    except GraphlabError as error:
        error.message = f"{error.message} (in '{path}')"
        raise


def _arrays(params: Any, where: str) -> dict[str, Array]:
    if isinstance(params, Mapping):
        given = {str(key): _copy(key, item) for key, item in params.items()}
    else:
        given = _read(as_path(params), read_params)
    if given and not isinstance(given, dict):
        raise FormatError(f"the arrays in {where} have no names, so they are not a model's parameters")
    return {re.sub("^(arg|aux):", "", key): given[key] for key in given}


def _copy(name: str, item: Any) -> Array:
    try:
        array = np.array(item, None if hasattr(item, "dtype") else np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"the parameter {name!r} is not an array: {error}") from None
    if array.dtype.name not in DTYPES:
        raise InputError(f"the parameter {name!r} must hold real numbers, not {array.dtype}")
    return array


def _attach(symbol: Graph, arrays: Mapping[str, Array], complaint: str) -> None:
    """Give the leaves their data. Either side may have names that the other lacks, but not both."""
    counts = Counter(leaf.name for leaf in symbol.leaves)
    missing = [leaf.name for leaf in symbol.leaves if leaf.kind == "parameter" and leaf.name not in arrays]
    spare = [name for name in arrays if name not in counts]
    if spare and (missing or len(spare) == len(arrays)):
        hint = " Gluon's save_parameters writes such names; use export." * all("." in name for name in spare)
        lacks = f"lack {some(map(repr, missing), 4)}, and " * bool(missing)
        raise FormatError(f"{complaint}: they {lacks}have {some(map(repr, spare), 4)}, which it does not read.{hint}")
    for leaf in symbol.leaves:
        if leaf.name in arrays:
            if counts[leaf.name] > 1:
                raise InputError(f"{counts[leaf.name]} variables are named {leaf.name!r}, so its array fits none")
            if conflict := _conflict(leaf, arrays[leaf.name].shape):
                raise FormatError(f"{complaint}: {leaf.name!r} has the shape {arrays[leaf.name].shape}, but {conflict}")
            leaf.constant = Constant.of(arrays[leaf.name])
            leaf.kind, leaf.declared = "parameter", leaf.constant.type


def _conflict(leaf: Value, shape: tuple[int, ...]) -> str | None:
    """Why an array of this shape cannot be ``leaf``, as far as can be told without the shape of the data."""
    if (declared := leaf.declared.shape if leaf.declared else None) is not None:
        pairs = zip(declared, shape, strict=False)
        if len(declared) != len(shape) or any(size not in (None, found) for size, found in pairs):
            return f"the symbol declares {declared}"
    for node, name in uses(leaf):
        key = {"Convolution": "num_filter", "FullyConnected": "num_hidden", "Embedding": "input_dim"}.get(node.op)
        if key and name in ("weight", "bias") and shape[:1] != (node.attrs[key],):
            return f"{node.title} has {key}={node.attrs[key]}"
    return None
