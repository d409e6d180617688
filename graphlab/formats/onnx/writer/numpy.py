"""NumPy's operators that clamp or wrap at the end of an axis, written directly where its size is free.

Probes would see only the sizes on one side of the clamp. A rule takes the emitter, the node's only input and its
attributes. It returns ``None`` for a case that it leaves to the operator's composition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from graphlab.dialects.numpy.indexing import ELLIPSIS, Spec
from graphlab.formats.onnx.writer.emitter import END, Emitted, Emitter


def sliced(emit: Emitter, x: Emitted, slices: Sequence[slice]) -> str | None:
    """The leading axes, cut. Going backward from before an axis, ONNX starts inside it and NumPy does not."""
    bounds = []
    for axis, part in enumerate(slices):
        step = part.step or 1
        if step < 0 and (part.start or 0) < -1:
            return None
        first, last = (0, END) if step > 0 else (-1, -END)
        if part != slice(None):
            start, stop = first if part.start is None else part.start, last if part.stop is None else part.stop
            bounds.append((start, stop, axis, step))
    return emit("Slice", x, *zip(*bounds, strict=True)) if bounds else x.name


def _getitem(emit: Emitter, x: Emitted, spec: Spec) -> str | None:
    if any(isinstance(item, bool) for item in spec):
        return None
    spare = len(x.sizes) - sum(item not in (None, ELLIPSIS) for item in spec)
    items = [each for item in spec for each in ([(None,)] * spare if item == ELLIPSIS else [item])]
    used = [item for item in items if item is not None]
    result = sliced(emit, x, [slice(*item) if isinstance(item, tuple) else slice(None) for item in used])
    if result is None:
        return None
    for axis, item in reversed(list(enumerate(used))):
        if isinstance(item, int):
            result = emit("Gather", result, np.int64(item), axis=axis)
    added = [axis for axis, item in enumerate(item for item in items if not isinstance(item, int)) if item is None]
    return emit("Unsqueeze", result, axes=added) if added else result


def _split(emit: Emitter, x: Emitted, indices_or_sections: Any, axis: int = 0) -> list[str] | None:
    if not np.ndim(indices_or_sections):
        return None
    return [emit.slice(x, axis, start, stop) for start, stop in pairwise([None, *indices_or_sections, None])]


def _roll(emit: Emitter, x: Emitted, shift: Any, axis: Any = None) -> str:
    result = emit("Reshape", x, [-1]) if axis is None else x.name
    for steps, position in np.broadcast(shift, 0 if axis is None else axis):
        length = emit("Gather", emit("Shape", result), [int(position)])
        cut = emit("Mod", [-int(steps)], emit("Where", emit("Equal", length, [0]), [1], length))
        tail, head = (emit("Slice", result, *bounds, [int(position)]) for bounds in ((cut, [END]), ([0], cut)))
        result = emit("Concat", tail, head, axis=int(position))
    return emit("Reshape", result, emit("Shape", x)) if axis is None else result


def _pad(emit: Emitter, x: Emitted, pad_width: Any, mode: str = "constant", **_: Any) -> str | None:
    if mode not in ("edge", "reflect") or x.kind != "f":
        return None
    return emit("Pad", x, np.broadcast_to(pad_width, (len(x.sizes), 2)).T.ravel().tolist(), mode=mode)


RULES: dict[str, Callable[..., str | list[str] | None]] = {
    "getitem": _getitem,
    "split": _split,
    "array_split": _split,
    "roll": _roll,
    "pad": _pad,
}
