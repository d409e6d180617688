"""Each layer's precision on the canvas, beside the trade of error against size that a search found."""

from __future__ import annotations

import re
from collections import Counter

from graphlab.debugger.precision.sparing import TRADES
from graphlab.ir.node import Node, Value
from graphlab.ir.types import is_half
from graphlab.passes.int8.layers import NO_WEIGHT
from graphlab.passes.int8.rewriting import LEFT_IN_FLOAT
from graphlab.views.cards import Types, family_of
from graphlab.views.charts import trade_plot
from graphlab.views.overlay import Overlay
from graphlab.views.view import Settings, Subject, View, render

_FLOAT, _KEPT = "float32", "kept in float32"
_TONES = {
    _FLOAT: "grey",
    _KEPT: "orange",
    "int8": "sky",
    "int8 weights": "blue",
    "float16": "green",
    "bfloat16": "green",
}


def _reason(node: Node) -> str:
    """Why it stayed in float32. A product of two activations was never a candidate."""
    reason = (node.annotations or {}).get(LEFT_IN_FLOAT, "")
    return "" if reason == NO_WEIGHT else reason


def _precision(node: Node, types: Types) -> str:
    """It is read from the graph, so a file from another quantizer has it too. Only products are labelled float32."""
    family, dtypes = family_of(node.op), [getattr(types.get(value), "dtype", None) for value in node.outputs[:1]]
    is_product = family_of(re.sub("(?i)quantized?", "", node.op)) == "linear" and "izeLinear" not in node.op
    if node.op == "MatMulNBits":
        return f"{node.attrs.get('bits', 4)}-bit weights"
    if is_product and re.search("Integer|^Q[A-Z]|uantize", node.op):
        return "int8"
    if family != "quantize" and (half := next((x for x in dtypes if x is not None and is_half(x)), None)) is not None:
        return str(half.name)
    rounded = [x.producer for x in node.inputs[:2] if x.producer and x.producer.op == "DequantizeLinear"]
    if is_product and rounded and not _reason(node):
        levels = rounded[-1].inputs[0]
        name = levels.constant.type.dtype.name.removeprefix("u") if levels.constant else "int8"
        return name if len(rounded) == 2 else f"{name} weights" if levels.constant else _FLOAT
    return _KEPT if _reason(node) and dtypes == [_FLOAT] else _FLOAT if is_product and dtypes == [_FLOAT] else ""


def precisions_in(subject: Subject) -> dict[Node, str]:
    def find() -> dict[Node, str]:
        return {node: name for node in subject.nodes if (name := _precision(node, subject.types))}

    return subject.remembered("precisions", find)


def has_low_precision(subject: Subject) -> bool:
    return subject.graph in TRADES or any(name != _FLOAT for name in precisions_in(subject).values())


def precision_view(subject: Subject, settings: Settings) -> View:
    precisions, trade = precisions_in(subject), TRADES.get(subject.graph)
    counts = dict(Counter(precisions.values()).most_common())
    tones = {name: _TONES.get(name, "pink") for name in counts}
    harms = {node: trade.harms[node] for node in trade.chosen.spared} if trade else {}
    kept = {node: harms.get(node.origin[0]) if node.origin else None for node in subject.nodes if _reason(node)}
    rows = [(node, _reason(node), kept[node]) for node in sorted(kept, key=lambda node: -(kept[node] or 0))]
    tally = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    caption = trade.verdict if trade else f"Layers: {tally or 'none'}."
    plot = trade_plot(trade) if trade and len(trade.trials) > 1 else None
    regions = render("precision", subject, settings, trade=trade, plot=plot, counts=counts, tones=tones, rows=rows)
    painted: dict[Node | Value, str] = {node: tones[name] for node, name in precisions.items()}
    badges: dict[Node | Value, str] = {node: name.removeprefix("kept in ") for node, name in precisions.items()}
    overlay = Overlay(painted, badges, legend={tone: name for name, tone in tones.items()})
    return View(overlay, regions, rows[0][0] if rows else None, caption=caption)
