"""The operators that prepare features, and those that take or give maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import one_of
from graphlab.dialects.onnx.ml.scores import class_labels, listed, ml_op
from graphlab.dialects.onnx.text import converted
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.node import Attrs
from graphlab.ir.types import TEXT, Array, is_float, is_map
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.tensor import active_builder

ml_op("Binarizer")(lambda x, threshold=0.0: (x > threshold).astype(x.dtype))


@ml_op("ArrayFeatureExtractor")
def extract(x: Tensor, indices: Tensor) -> Tensor:
    return core.gather(x[None] if x.ndim == 1 else x, indices.reshape(indices.size), axis=-1)


@ml_op("Scaler")
def scale(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    return ((x - _per_feature(offset, x)) * _per_feature(scale, x)).astype(np.float32)


def _per_feature(numbers: Sequence[float], x: Tensor) -> Tensor:
    axis = min(x.ndim - 1, 1)
    if len(numbers) not in (1, x.shape[axis]):
        raise ShapeError(f"it is for {len(numbers)} features, but {x.shape} has {x.shape[axis]}")
    return core.constant(numbers, x.dtype).along(axis, x.ndim)


@ml_op("Imputer", takes_missing_values=True)
def impute(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = core.isnan(x) if math.isnan(replaced) else x.equal(replaced)
    return core.where(is_missing, _per_feature(imputed_value_floats or imputed_value_int64s, x), x)


@ml_op("Normalizer")
def normalize(x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = x.astype(np.float32)
    sizes = {"MAX": lambda: x.max(-1, True), "L1": lambda: abs(x).sum(-1, True)}
    size = one_of("norm", norm, sizes | {"L2": lambda: core.sqrt((x * x).sum(-1, True))})()
    return x / core.where(size.equal(0), 1, size)


@ml_op("FeatureVectorizer")
def vectorize(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated width."""
    if len(inputs) != len(inputdimensions):
        raise ShapeError(f"it has {len(inputs)} inputs, but the widths of {len(inputdimensions)}")
    rows = [x[None] if x.ndim == 1 else x.reshape(x.shape[0], math.prod(x.shape[1:])) for x in inputs]
    pairs = zip(rows, inputdimensions, strict=True)
    return core.concat([core.pad(x.astype(np.float32), [(0, 0), (0, width - x.shape[1])]) for x, width in pairs], 1)


def _positions(x: Tensor, keys: Array) -> Tensor:
    """Where each element first is among ``keys``, or else their count, by bisection. A NaN is a key like any other."""
    if (x.dtype.kind == "U") != (keys.dtype.kind == "U"):
        raise ShapeError(f"its keys are {'text' if keys.dtype.kind == 'U' else 'numbers'}, and its input is not")
    x = x if x.dtype.kind == "U" else x.astype(keys.dtype)
    distinct, firsts = np.unique(keys, return_index=True)
    ordered, low = core.constant(distinct), core.full(x.shape, 0, np.int64)
    for bit in reversed(range((len(distinct) - 1).bit_length())):
        middle = core.minimum(low + (1 << bit), len(distinct) - 1)
        low = core.where(core.gather(ordered, middle) <= x, middle, low)
    found = core.where(core.gather(ordered, low).equal(x), core.gather(core.constant(firsts, np.int64), low), len(keys))
    has_nan = is_float(keys.dtype) and np.isnan(distinct[-1])
    return core.where(core.isnan(x), core.constant(firsts[-1], np.int64), found) if has_nan else found


def _mapped(x: Tensor, keys: Array, values: Array, default: Any) -> Tensor:
    if len(keys) != len(values):
        raise OperatorError(f"it has {len(keys)} keys, but {len(values)} values")
    last = np.asarray(default, str if values.dtype.kind == "U" else values.dtype).reshape(1)
    return core.gather(core.constant(np.concatenate([values, last])), _positions(x, keys))


@ml_op("CategoryMapper")
def map_categories(
    x: Tensor,
    *,
    cats_strings: Sequence[str],
    cats_int64s: Sequence[int],
    default_string: str = "_Unused",
    default_int64: int = -1,
) -> Tensor:
    strings, integers = np.array(cats_strings[::-1], str), np.array(cats_int64s[::-1], np.int64)  # The last one counts.
    if x.dtype.kind == "U":
        return _mapped(x, strings, integers, default_int64)
    return _mapped(x, integers, strings, default_string)


@ml_op("LabelEncoder")
def encode_labels(x: Tensor, *, classes_strings: Sequence[str] = (), **attrs: Any) -> Tensor:
    """The first version numbers its ``classes_strings``."""
    if classes_strings:
        return map_categories(x, cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **attrs)
    types: dict[str, Any] = {"strings": str, "int64s": np.int64, "floats": np.float32, "tensor": None}
    keys, values = (
        listed(part, *((attrs.get(f"{part}_{name}"), dtype) for name, dtype in types.items()))
        for part in ("keys", "values")
    )
    name, usual = {"U": ("string", "_Unused"), "f": ("float", -0.0)}.get(values.dtype.kind, ("int64", -1))
    return _mapped(x, keys, values, attrs.get("default_tensor", attrs.get(f"default_{name}", usual)))


@ml_op("OneHotEncoder")
def one_hot(x: Tensor, *, cats_strings: Sequence[str] = (), cats_int64s: Sequence[int] = (), zeros: int = 1) -> Tensor:
    categories = listed("categories", (cats_strings, str), (cats_int64s, np.int64))
    places = _positions(x, categories)
    is_unknown = places.equal(len(categories))
    if not zeros and x.size and not active_builder.get().only_types and is_unknown.max().known():
        stranger = core.gather(x.reshape(x.size), core.argmax(is_unknown.reshape(x.size), 0)).known().item()
        raise OperatorError(f"{stranger!r} is not one of its {len(categories)} categories, and zeros is 0")
    return places.unsqueeze(-1).equal(core.iota(len(categories))).astype(np.float32)


def _entries(x: Tensor) -> tuple[Tensor, Tensor]:
    if not is_map(x.dtype):
        raise ShapeError(f"needs a map, not {x.type}")
    return core.field(x, "key"), core.field(x, "value")


def _spread(values: Tensor, places: Tensor, count: int, fill: Any) -> Tensor:
    """A row of ``count`` with each value in its place. The place ``count`` is nowhere."""
    sources = core.scatter(core.full([count + 1], values.size, np.int64), core.iota(values.size), places)[:count]
    filler = core.constant([fill], str if values.dtype.kind == "U" else values.dtype)
    return core.gather(core.concat([values, filler]), sources)[None]


@ml_op("DictVectorizer")
def vectorize_map(x: Tensor, *, string_vocabulary: Sequence[str] = (), int64_vocabulary: Sequence[int] = ()) -> Tensor:
    (keys, values), words = _entries(x), listed("vocabulary", (string_vocabulary, str), (int64_vocabulary, np.int64))
    return _spread(values, _positions(keys, words), len(words), "" if values.dtype.kind == "U" else 0)


@ml_op("CastMap")
def cast_map(x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Tensor:
    keys, values = _entries(x)
    dtype = np.dtype(one_of("cast_to", cast_to, {"TO_FLOAT": "f4", "TO_INT64": "i8", "TO_STRING": TEXT.str}))
    values = converted(values, dtype, "%f")
    if one_of("map_form", map_form, {"DENSE": True, "SPARSE": False}):
        return values[None]
    places = core.where((keys >= 0) & (keys < max_map), keys, max_map)
    return _spread(values, places, max_map, "0.f" if dtype == TEXT else 0)


def _column_labels(attrs: Attrs) -> Sequence[str | int]:
    labels = attrs.get("classlabels_strings") or attrs.get("classlabels_int64s")
    return tuple(labels) if isinstance(labels, Sequence) else ()


@ml_op("ZipMap", column_labels=_column_labels)
def zip_map(x: Tensor, *, classlabels_strings: Sequence[str] = (), classlabels_int64s: Sequence[int] = ()) -> Tensor:
    """Inside the graph it stays a table. A caller gets a dictionary for each row."""
    count = class_labels(classlabels_int64s, classlabels_strings).size
    if x.ndim not in (1, 2) or x.shape[-1] != count:
        raise ShapeError(f"needs a column for each of {count} labels, but has {x.shape}")
    return core.identity(x if x.ndim == 2 else x[None])
