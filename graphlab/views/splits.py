"""The split view: a tensor with its cuts, what becomes of each part, and what other cuts would give."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, pairwise

import numpy as np

from graphlab.debugger.summary import Summary, summarize
from graphlab.ir.constant import Constant
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, TensorType
from graphlab.passes.lower import Options, lower
from graphlab.views.charts import heat_map
from graphlab.views.overlay import Overlay
from graphlab.views.view import Settings, Subject, View, render

_SPLITTING = re.compile(r"(array_|[vhd_])?split(_v2)?|slicechannel|unstack", re.IGNORECASE)
_TONES = ("blue", "orange", "green", "pink", "sky")


@dataclass(frozen=True)
class Part:
    value: Value
    span: range
    tone: str
    type: TensorType
    first: Sequence[float]
    summary: Summary
    is_output: bool

    @property
    def is_unused(self) -> bool:
        return not (self.value.consumers or self.is_output)


def splits_in(subject: Subject) -> list[Node]:
    names = {name for name in {node.op for node in subject.nodes} if _SPLITTING.fullmatch(name)}
    return [node for node in subject.nodes if node.op in names and node.inputs]


def split_view(subject: Subject, settings: Settings) -> View:
    splits = splits_in(subject)
    if not splits:
        raise InputError("This graph has no split.")
    makers = [value.producer for value in settings.selected.inputs] if isinstance(settings.selected, Node) else []
    near = [settings.selected, *[settings.split] * (settings.split in makers), *makers, settings.split]
    node = next((found for found in near if isinstance(found, Node) and found in splits), splits[0])
    if settings.split not in (None, node):
        settings = replace(settings, cuts=None)
    iteration = subject.iteration_of(node, settings.iteration)
    arrays = [subject.debugger.value(value, subject.iteration_of(value, iteration)) for value in node.inputs]
    data = arrays[0]
    axis, spans, is_squeezed = _cuts(node, arrays)
    length, cuts = data.shape[axis], [span.start for span in spans[1:]]
    is_preview = settings.cuts is not None and len(settings.cuts) == len(cuts) and list(settings.cuts) != cuts
    if is_preview and settings.cuts:
        cuts = list(settings.cuts)
        spans = [range(length)[start:stop] for start, stop in pairwise([None, *cuts, None])]
    parts = []
    for value, span, tone in zip(node.outputs, spans, cycle(_TONES), strict=False):
        piece = data[(slice(None),) * axis + (slice(span.start, max(span.start, span.stop)),)]
        piece = piece.squeeze(axis) if is_squeezed and len(span) == 1 else piece
        is_output = value.graph is not None and value in value.graph.output_values
        parts.append(
            Part(value, span, tone, TensorType.of(piece), piece.flat[:4].tolist(), summarize(piece), is_output)
        )
    across = np.moveaxis(data, axis, -1).reshape(data.size // (length or 1), length)
    regions = render(
        "split",
        subject,
        settings,
        node=node,
        splits=splits,
        type=TensorType.of(data),
        axis=axis,
        length=length,
        cuts=cuts,
        parts=parts,
        is_preview=is_preview,
        is_hidden=node.inputs[0] in settings.hidden,
        heat_map=heat_map(across, rows=8, columns=160),
    )
    tones: dict[Node | Value, str] = {reader: part.tone for part in parts for reader in part.value.consumers}
    badges: dict[Node | Value, str] = {
        reader: ", ".join(f"{part.span.start}:{part.span.stop}" for part in parts if part.value in reader.inputs)
        for reader in tones
        if isinstance(reader, Node)
    }
    return View(Overlay({**tones, node: "current"}, badges), regions, node, kept={"split": node, "cuts": settings.cuts})


def _cuts(node: Node, arrays: Sequence[Array]) -> tuple[int, list[range], bool]:
    """The axis and each output's span along it, read from what the node lowers to, and whether it drops that axis."""
    shape = arrays[0].shape
    known: dict[Value, TensorType | Constant] = dict(zip(node.inputs, map(Constant.of, arrays), strict=True))
    known[node.inputs[0]] = TensorType.of(arrays[0])
    results = lower([node], known, node.outputs, Options()).graph.output_values
    axis, spans = int(node.attrs.get("axis", 0)) % len(shape), list[range | None]()
    for value in results:
        while value.producer and value.producer.op not in ("split", "slice"):
            value = value.producer.inputs[0]
        if value.producer is None:
            spans.append(range(0) if value.constant else None)
        elif value.producer.op == "split":
            axis, sizes = value.producer.attrs["axis"], value.producer.attrs["sizes"]
            spans.append(range(sum(sizes[: value.index]), sum(sizes[: value.index + 1])))
        else:
            ranges = value.producer.attrs["ranges"]
            axis = next((found for found, size in enumerate(shape) if len(ranges[found]) != size), axis)
            spans.append(ranges[axis])
    whole = range(shape[axis])
    return axis, [whole if span is None else span for span in spans], results[0].type.ndim < len(shape)
