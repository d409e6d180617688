"""Turns inputs as people pass them into an array, or a type, for each leaf of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, ValuesView
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.graph import Graph, the_only
from graphlab.ir.node import Value
from graphlab.ir.phrases import closest, some
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import (
    Array,
    Dimension,
    DType,
    PartialType,
    TensorType,
    is_float,
    is_inexact,
    is_map,
    kind_of,
    map_of,
    refuse_masked,
)
from graphlab.passes.infer import infer


def feeds_for(graph: Graph, inputs: Any, shapes: bool = False) -> dict[Value, Array]:
    """Checked arrays for every input, from a mapping, a sequence in order, or the graph's own examples.

    With ``shapes``, whatever ``types_for`` accepts will do, and zeros stand in for the arrays that are lacking.
    """
    if type(inputs) is dict and (feeds := _as_they_are(graph, inputs)):
        return feeds
    given = {**graph.examples, **_assign(graph, inputs)}
    if shapes:
        lacking = {leaf: type for leaf, type in types_for(graph, inputs).items() if is_shape(given.get(leaf, ()))}
        given |= {leaf: np.zeros(type.shape, type.dtype) for leaf, type in lacking.items()}
    _require(graph, given)
    feeds = {leaf: _convert(graph, leaf, given[leaf]) for leaf in graph.leaves if leaf in given}
    _check_shapes(graph, {leaf: array.shape for leaf, array in feeds.items()})
    return feeds


def _as_they_are(graph: Graph, inputs: dict[Any, Any]) -> dict[Value, Array] | None:
    """Just the arrays that the graph declares, checked quickly, since a decoder has dozens for each token."""
    if len(inputs) != len(graph.input_values) or graph.examples:
        return None
    feeds, names = {}, graph._leaves_by_name
    for leaf in graph.input_values:
        array, declared = inputs.get(leaf.name), leaf.declared
        if not (
            type(array) is np.ndarray and array.dtype.kind in "biuf" and declared and array.dtype is declared.dtype
        ):
            return None
        if len(names[leaf.name]) > 1 or (declared.shape is not None and not _fits(array.shape, declared.shape)):
            return None
        feeds[leaf] = array
    return feeds


def types_for(graph: Graph, inputs: Any, required: bool = True) -> dict[Value, TensorType]:
    """As ``feeds_for``, where a shape may stand for an array, and what can be inferred may be left out."""
    types = {}
    for leaf, item in {**graph.examples, **_assign(graph, inputs)}.items():
        if is_shape(item):
            dtype = leaf.declared.dtype if leaf.declared else None
            item = TensorType(item, np.float32 if dtype is None else dtype)
        types[leaf] = item if isinstance(item, TensorType) else TensorType.of(_convert(graph, leaf, item))
    _check_shapes(graph, {leaf: type.shape for leaf, type in types.items()})
    if any(leaf not in types for leaf in graph.input_values):
        found = infer(graph, types)
        types |= {leaf: found.types[leaf] for leaf in graph.input_values if leaf in found.types}
        if required and found.errors:
            raise next(iter(found.errors.values()))
    if required:
        _require(graph, types)
    return {leaf: types[leaf] for leaf in graph.leaves if leaf in types}


def copied_inputs(graph: Graph, inputs: Any) -> dict[Value, Any]:
    """The shapes and private copies of the arrays that ``inputs`` gives, which may be only some."""
    return {
        leaf: item if is_shape(item) or isinstance(item, TensorType) else _convert(graph, leaf, item).copy()
        for leaf, item in _assign(graph, inputs).items()
    }


def has_shapes(graph: Graph, inputs: Any) -> bool:
    """Whether ``inputs`` leaves some input without an array."""
    given = {**graph.examples, **_assign(graph, inputs)}
    return any(is_shape(given.get(leaf, ())) for leaf in graph.input_values)


def is_shape(item: Any) -> bool:
    return isinstance(item, tuple) and all(isinstance(size, int | np.integer) for size in item)


def read_arrays(path: str | PathLike[str]) -> dict[str, Array]:
    from zipfile import BadZipFile

    try:
        with open(Path(path).expanduser(), "rb") as file, NpzFile(file) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"cannot read {str(path)!r} as an .npz file of arrays: {error}") from error


def _assign(graph: Graph, inputs: Any) -> dict[Value, Any]:
    if inputs is None:
        return {}
    if isinstance(inputs, str | PathLike):
        inputs = read_arrays(inputs)
        if list(inputs) == [f"arr_{number}" for number in range(len(inputs))] != graph.inputs:  # Saved without names.
            inputs = list(inputs.values())
    if isinstance(inputs, Mapping):
        return {_leaf(graph, graph._leaves_by_name, key): item for key, item in inputs.items()}
    items = inputs if isinstance(inputs, Sequence | ValuesView) and not (inputs and is_shape(inputs)) else [inputs]
    if len(items) != len(graph.input_values):
        raise InputError(f"got {len(items)} inputs, but {_expectation(graph)}")
    return dict(zip(graph.input_values, items, strict=True))


def _leaf(graph: Graph, leaves: Mapping[str, list[Value]], key: Any) -> Value:
    if isinstance(key, Value) and key.graph is graph and key.producer is None:
        return key
    if key not in leaves:
        close = closest(str(key), leaves)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise InputError(f"there is no input or parameter {key!r}{hint}: {_expectation(graph)}")
    return the_only(key, leaves[key])


def _require(graph: Graph, given: Mapping[Value, Any]) -> None:
    missing = [leaf for leaf in graph.input_values if leaf not in given]
    if missing:
        names = some([repr(leaf.name) for leaf in missing], 8)
        hint = " Its parameters were not loaded." * any(leaf.kind == "parameter" for leaf in missing)
        raise InputError(f"missing input {names}: {_expectation(graph)}.{hint}")


def _expectation(graph: Graph) -> str:
    inputs = [f"{leaf.name!r} {leaf.declared or ''}".rstrip() for leaf in graph.input_values]
    return f"the graph expects {some(inputs, 12) or 'no inputs'}"


def as_array(item: Any) -> Array:
    """An array of the host or a GPU, from anything array-like, without a copy where none is needed."""
    if isinstance(item, np.ndarray):
        refuse_masked(item)
        return item
    if hasattr(item, "_as_feed"):
        return item._as_feed()
    if hasattr(item, "detach"):
        return (item.float() if str(item.dtype) == "torch.bfloat16" else item).detach().cpu().numpy()
    return item if hasattr(item, "__cuda_array_interface__") else np.asarray(item)


def numeric_array(item: Any, what: str, wanted: DType | None = None) -> Array:
    """``item`` on the host, or an error that says ``what`` it was meant to be. It may not be a copy."""
    return on_host(_numeric(item, what, wanted))


def on_host(array: Array) -> Array:
    """The array itself, or a copy of a GPU's."""
    return array if isinstance(array, np.ndarray | np.generic) else array.get()


def _numeric(item: Any, what: str, wanted: DType | None) -> Array:
    """Only a recording of PyTorch may want complex numbers."""
    try:
        array = as_array(item)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array: {error}") from error
    kinds = "biufc" if wanted is not None and wanted.kind == "c" else "biuf"
    if array.dtype.kind not in kinds and not np.can_cast(array.dtype, np.float64):
        raise InputError(f"{what} must hold real numbers, not {array.dtype}")
    return array


def text_array(item: Any, what: str) -> Array:
    array = item if isinstance(item, np.ndarray) else np.array(item, object)
    for element in () if array.dtype.kind == "U" else array.flat:
        if not isinstance(element, str) or element.endswith("\0"):  # NumPy would drop that character.
            raise InputError(f"{what} must hold strings, not {element!r:.40}")
    return array.astype(str)


def _entries(graph: Graph, leaf: Value, item: Any, wanted: DType) -> Array:
    """A map, from a dictionary. onnxruntime also takes a list of one."""
    if isinstance(item, np.ndarray) and is_map(item.dtype):
        item = dict(item.ravel().tolist())
    item = item[0] if isinstance(item, list) and len(item) == 1 else item
    if not isinstance(item, Mapping):
        raise InputError(f"input {leaf.name!r} must be one dictionary: {_expectation(graph)}")
    keys, values = (
        _convert(graph, Value(leaf.name, PartialType(None, wanted[name])), list(parts))
        for name, parts in (("key", item), ("value", item.values()))
    )
    if values.ndim != 1:
        raise InputError(f"input {leaf.name!r} must have a single value for each key")
    return np.sort(np.array(list(zip(keys, values, strict=True)), map_of(keys.dtype, values.dtype)))


def _convert(graph: Graph, leaf: Value, item: Any) -> Array:
    wanted = leaf.declared.dtype if leaf.declared else None
    if wanted is not None and is_map(wanted):
        return _entries(graph, leaf, item, wanted)
    try:
        if wanted is not None and wanted.kind == "U":
            return text_array(item, f"input {leaf.name!r}")
        array = _numeric(item, f"input {leaf.name!r}", wanted)
    except InputError as error:
        raise InputError(f"{error}: {_expectation(graph)}") from error.__cause__
    if wanted is None:
        is_typed = hasattr(item, "dtype") and kind_of(array.dtype) != "V"
        wanted = array.dtype.newbyteorder("=") if is_typed else np.dtype(np.float32)
    if array.dtype == wanted:
        return array
    with numpy_silenced():
        converted = array.astype(wanted)
    if not is_inexact(wanted) and array.size and (is_float(array.dtype) or not (converted == array).all()):
        raise InputError(f"input {leaf.name!r} is {array.dtype}, and {wanted} would lose values: {_expectation(graph)}")
    return converted


def _check_shapes(graph: Graph, shapes: Mapping[Value, tuple[int, ...]]) -> None:
    for leaf, shape in shapes.items():
        declared = leaf.declared.shape if leaf.declared else None
        if declared is None or declared == shape or (graph.resizable and not leaf.constant):
            continue
        if leaf.constant and leaf.annotations:  # The default of an input, which may have declared free sizes.
            from graphlab.formats.onnx.header import shape_as_input

            declared = shape_as_input(leaf) or declared
        if not _fits(shape, declared):
            raise ShapeError(f"input {leaf.name!r} has shape {shape}, but the graph expects {declared}")


@lru_cache(maxsize=16)  # A decoder's caches all have one shape.
def _fits(shape: tuple[int, ...], declared: tuple[Dimension, ...]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(size == given for size, given in pairs if isinstance(size, int))
