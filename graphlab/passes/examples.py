"""Inputs for someone who has only the file: shapes that fit its parameters, and harmless values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, InputError, LimitError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import Array, Shape, TensorType, is_map
from graphlab.passes.fitting import Axis, Trial, mended, tried

Sizes = Mapping[str, int | Sequence[int]]
_IMAGE_SIDES = (224, 112, 28, 32, 64, 128, 256, 299, 227, 96, 48, 24, 12, 160, 192, 320, 384, 416, 512)
_SEQUENCE_LENGTH = 16
_SIGNAL_LENGTHS = (128, 3000, 16_000)
_SAMPLE_RATE = re.compile(r"sr|sampl(e|ing)_?rate")
_CATEGORIES = "cats_strings", "keys_strings", "classes_strings", "string_vocabulary", "int64_vocabulary", "cats_int64s"
"""The attributes in which an encoder lists the inputs that it knows."""


def example_inputs(graph: Graph, sizes: Sizes) -> dict[str, Any]:
    """Floats lie in [0, 1). Integers index nothing out of range, and masks and lengths hide nothing."""
    rng, types = np.random.default_rng(0), guess_input_types(graph, sizes)
    examples = {}
    for leaf, type in types.items():
        try:
            examples[leaf.name] = _example(leaf, types, rng)
        except (MemoryError, ValueError) as error:
            raise LimitError(f"an example of {leaf.name!r}, as {type}, does not fit in memory") from error
    return examples


def _example(leaf: Value, types: Mapping[Value, TensorType], rng: np.random.Generator) -> Any:
    name, type = leaf.name.lower(), types[leaf]
    if is_map(type.dtype):
        keys = _categories(leaf, None) or np.arange(type.size).astype(type.dtype["key"].kind.replace("i", "l")).tolist()
        values = rng.uniform(0, 1, len(keys)) if type.dtype["value"].kind == "f" else np.ones(len(keys), int)
        return dict(zip(keys, values.astype(type.dtype["value"]).tolist(), strict=True))
    if type.dtype.kind == "U" or _categories(leaf, None):
        dtype = object if type.dtype.kind == "U" else type.dtype
        example: Array = np.empty(type.shape or (1,), dtype)
        for column in range(example.shape[-1]):
            example[..., column] = rng.choice(_categories(leaf, column) or ["0", "1"], example.shape[:-1])
        return example.astype(str if dtype is object else dtype).reshape(type.shape)
    if _SAMPLE_RATE.fullmatch(name) and type.size == 1:
        example = np.full(type.shape, 16_000)
    elif type.dtype.kind not in "biu" and "mask" not in name:
        example = rng.uniform(0, 1, type.shape)
    elif "len" in name and type.ndim == 1:
        example = np.full(type.shape, _free_length(types, type.size))
    elif type.size > 1 and type.dtype.kind != "b" and "mask" not in name and "len" not in name:
        example = rng.integers(0, 2, type.shape)
    else:
        example = np.ones(type.shape)
    return example.astype(type.dtype)


def _categories(value: Value, column: int | None) -> Sequence[Any]:
    """What is known to the first encoder that reads ``value``, or one column of it, perhaps after it is moved about."""
    pending = [(value, column)]
    for value, column in pending:
        for node in value.consumers:
            if known := next(filter(None, map(node.attrs.get, _CATEGORIES)), ()):
                return list(known)
            picked = node.inputs[1].constant if node.op in ("ArrayFeatureExtractor", "Gather") else None
            if picked and node.inputs[0] is value:
                columns = picked.array().ravel().tolist()
                if column is None or column in columns:
                    pending.append((node.outputs[0], None if column is None else columns.index(column)))
            elif node.op in ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze") and node.inputs[0] is value:
                pending.append((node.outputs[0], column))
            elif node.op == "Concat" and column is not None:
                before = [
                    (part.declared and part.declared.shape) or [1] for part in node.inputs[: node.inputs.index(value)]
                ]
                pending.append((node.outputs[0], column + sum(n if isinstance(n := s[-1], int) else 1 for s in before)))
    return ()


def _free_length(types: Mapping[Value, TensorType], batch: int) -> int:
    """The length of the shortest sequence: of an input's last axis that is declared free, and is not the batch."""
    lengths = []
    for leaf, type in types.items():
        declared = leaf.declared.shape if leaf.declared else None
        pairs = zip(declared or (), type.shape, strict=False)
        lengths += [size for free, size in pairs if not isinstance(free, int) and size not in (batch, 0)][-1:]
    return min(lengths, default=1)


def guess_input_types(graph: Graph, sizes: Sizes | None = None) -> dict[Value, TensorType]:
    """A type for every input, under which the whole graph infers. ``sizes`` fixes dimensions or inputs by name."""
    sizes = sizes or {}
    _check_names(graph, sizes)
    sizes = {**_implied_sizes(graph, sizes), **sizes}
    failures: list[Trial] = []
    for given in _candidates(graph, sizes):
        failures.append(trial := _tried(graph, given))
        if trial.fits:
            return trial.inputs
    if found := mended(failures, _free_axes(graph, sizes), lambda given: _tried(graph, given)):
        return found.inputs
    first_error = next((error for trial in failures for error in trial.errors), None)
    open_inputs = [leaf for leaf in _data_inputs(graph) if _declared_shape(leaf, sizes, 1, 1) is None]
    if not open_inputs and first_error:
        is_missing = isinstance(first_error, UnsupportedError)  # No size mends that.
        if sizes or is_missing or all(isinstance(leaf.declared, TensorType) for leaf in graph.input_values):
            raise first_error
        raise InputError(f"no sizes were found that fit this graph; give its dimensions by name. {first_error}")
    name = (open_inputs or graph.input_values)[0].name
    raise InputError(f"the shape of {name!r} cannot be told from the graph; give it, as in {name}=(1, 3, 224, 224)")


def _tried(graph: Graph, given: Mapping[Value, TensorType]) -> Trial:
    """Flags and counts have the values that the examples will have, since those choose branches and shapes."""
    rng = np.random.default_rng(0)
    single = [leaf for leaf, type in given.items() if type.size == 1 and type.ndim < 2 and type.dtype.kind in "biu"]
    return tried(graph, given, {leaf: Constant.literal(_example(leaf, given, rng)) for leaf in single})


def _free_axes(graph: Graph, sizes: Sizes) -> list[list[Axis]]:
    """The axes that may have any size. Those of one name are together."""
    groups: dict[str | Axis, list[Axis]] = {}
    for leaf in _data_inputs(graph):
        if leaf.declared and not isinstance(sizes.get(leaf.name), Sequence):
            for axis, size in enumerate(leaf.declared.shape or ()):
                if not isinstance(size, int) and not (size and isinstance(sizes.get(size), int | np.integer)):
                    groups.setdefault(size if size and _is_name(size) else (leaf, axis), []).append((leaf, axis))
    return list(groups.values())


def _is_name(size: str) -> bool:
    """Some exporters put a word for "unknown" where a name belongs."""
    return size not in ("?", "*", "-1", "None")


def _check_names(graph: Graph, sizes: Sizes) -> None:
    shapes = [leaf.declared.shape or () for leaf in graph.input_values if leaf.declared]
    dimensions = list(dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)))
    for name, size in sizes.items():
        if name not in (graph.inputs if isinstance(size, Sequence) else dimensions):
            inputs = [leaf.name for leaf in _data_inputs(graph)]
            raise InputError(f"cannot use {name}={size}: the dimensions are {dimensions}, and {inputs} take a shape")
        if not all(
            isinstance(n, int | np.integer) and n >= 0 for n in (size if isinstance(size, Sequence) else [size])
        ):
            raise InputError(f"cannot use {name}={size}: sizes are whole numbers, and not negative")


def _implied_sizes(graph: Graph, sizes: Sizes) -> dict[str, int]:
    """The dimensions that the given shapes settle, which other inputs may share."""
    implied: dict[str, int] = {}
    for leaf in graph.input_values:
        declared, given = leaf.declared.shape if leaf.declared else None, sizes.get(leaf.name)
        if declared is not None and isinstance(given, Sequence):
            pairs = list(zip(declared, given, strict=False))
            differs = len(declared) != len(given) or any(isinstance(a, int) and a != b for a, b in pairs)
            if differs and not graph.resizable:
                raise InputError(f"cannot use {leaf.name}={given}: the graph expects {declared}")
            implied |= {name: size for name, size in pairs if isinstance(name, str)}
    return implied


def _data_inputs(graph: Graph) -> list[Value]:
    return [leaf for leaf in graph.input_values if leaf.kind != "parameter"]


def _declared_shape(leaf: Value, sizes: Sizes, length: int, side: int) -> Shape | None:
    """An open first axis is a batch of one, the open axes of an image are ``side``, and others are ``length``.

    A decoder's cache of past tokens is empty, so that its mask is as long as its new tokens.
    """
    given = sizes.get(leaf.name)
    if isinstance(given, Sequence):
        return tuple(given)
    if leaf.declared is None or leaf.declared.shape is None:
        return None
    shape = []
    for axis, size in enumerate(leaf.declared.shape):
        is_image = len(leaf.declared.shape) >= 4
        is_batch = axis == 0 or (isinstance(size, str) and "batch" in size.lower())
        default = 1 if is_batch else length if not is_image else 3 if axis == 1 else side
        default = 0 if axis == len(leaf.declared.shape) - 2 > 0 and leaf.name.startswith("past") else default
        chosen = sizes.get(size, default) if isinstance(size, str) else default if size is None else size
        shape.append(default if isinstance(chosen, Sequence) else chosen)
    return tuple(shape)


def _candidates(graph: Graph, sizes: Sizes) -> Iterator[dict[Value, TensorType]]:
    leaves = [leaf for leaf in graph.input_values if leaf.kind != "parameter" or leaf.name in sizes]
    seen, groups = [], _free_axes(graph, sizes)
    for length, side, shape in _attempts(graph, any(_declared_shape(leaf, sizes, 1, 1) is None for leaf in leaves)):
        shapes = {leaf: _declared_shape(leaf, sizes, length, side) for leaf in leaves}
        shared: dict[str, int] = {}
        for axes in groups:  # One name is one size: the smallest that any of its places suggests.
            name = axes[0][0].declared and (axes[0][0].declared.shape or ())[axes[0][1]]
            if isinstance(name, str) and _is_name(name):
                shared[name] = min((shapes[leaf] or ())[axis] for leaf, axis in axes)
        shapes = {leaf: _declared_shape(leaf, {**shared, **sizes}, length, side) for leaf in leaves}
        unknown = [leaf for leaf in leaves if shapes[leaf] is None]
        for guessed in ([], unknown[:1], unknown):  # Some inputs may follow from the others.
            chosen = {leaf: shape if leaf in guessed else shapes[leaf] for leaf in leaves}
            given = {leaf: TensorType(found, _dtype(leaf)) for leaf, found in chosen.items() if found is not None}
            if given not in seen:
                seen.append(given)
                yield given


def _dtype(leaf: Value) -> np.dtype[np.generic]:
    return leaf.declared.dtype if leaf.declared and leaf.declared.dtype is not None else np.dtype(np.float32)


def _attempts(graph: Graph, needs_shape: bool) -> Iterator[tuple[int, int, Shape | None]]:
    """Sequence lengths, image sides and whole shapes to try, the likeliest first."""
    if not needs_shape:
        yield from ((_SEQUENCE_LENGTH, side, None) for side in _IMAGE_SIDES)
        yield from ((length, _IMAGE_SIDES[0], None) for length in _SIGNAL_LENGTHS)
        yield 1, 1, None
        return
    weights = (value.constant.type.shape for node in graph.walk() for value in node.inputs if value.constant)
    first = next((shape for shape in weights if len(shape) >= 2 and shape[0] > 1), None)
    shapes: list[Shape] = [(1, first[1]), (1, first[0])] if first and len(first) == 2 else []
    for channels in (first[1], 3, 1) if first and len(first) > 2 else (3, 1):
        rank = len(first) - 2 if first and len(first) > 2 else 2
        shapes += [(1, channels, *[side] * rank) for side in _IMAGE_SIDES]
    shapes += [(1, side, side, 3) for side in _IMAGE_SIDES[:8]] + [(1, _SEQUENCE_LENGTH)]
    unrolled = next(
        (len(node.outputs) for node in graph.nodes if node.outputs[1:] and node.op != "RNN"), _SEQUENCE_LENGTH
    )
    rests = (), (first or ())[1:2], _fused_features(graph)
    for steps in (_SEQUENCE_LENGTH, unrolled):  # A recurrent network reads tokens or features, in either layout.
        shapes += [(*axes, *rest) for rest in rests for axes in ((steps, 1), (1, steps))]
    yield from ((_SEQUENCE_LENGTH, _IMAGE_SIDES[0], shape) for shape in shapes)


def _fused_features(graph: Graph) -> Shape:
    """MXNet's ``RNN`` has all its weights in one vector, which shows no sizes."""
    for node in graph.nodes:
        if node.op == "RNN" and node.operator.dialect == "mxnet":
            from graphlab.dialects.mxnet.recurrent import feature_count

            with suppress(GraphlabError):  # Inference reports attributes that make no sense.
                return (count,) if (count := feature_count(node)) else ()
    return ()
