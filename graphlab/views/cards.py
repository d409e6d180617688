"""One item as SVG: its card when closed, and its header when open. Each starts at the origin."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from graphlab.ir.node import Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import PartialType, TensorType, kind_of
from graphlab.views.items import Item
from graphlab.views.overlay import Mark
from graphlab.views.scene import name_of
from graphlab.views.wording import escaped, number_text, shape_text, shortened

Types: TypeAlias = Mapping[Value, TensorType | PartialType]

HEADER = 28

# The first family whose pattern an operator's name matches gives its card a colour and a glyph.
_FAMILIES = {
    "quantize": ("quantiz|^cast|astype", "M-4 4h2.7V1.3h2.6v-2.6H4V-4"),
    "linear": (
        "conv(?!ert)|gemm|matmul|mm$|dot$|fullyconn|linear|einsum|rnn|lstm|gru|attention",
        "M-4-4h8v8h-8zM0-4v8M-4 0h8",
    ),
    "normalize": ("norm|softmax|lrn", "M-5 3.5C-2 3.5-2-4 0-4S2 3.5 5 3.5"),
    "activate": ("elu|activation|sigmoid|tanh|erf|clip|swish|softplus|mish|dropout", "M-4.5 3H0l4.5-6.5"),
    "reduce": ("pool|reduce|^sum|mean|^arg|^max$|^min$|topk", "M3.5-4h-7L1 0l-4.5 4h7"),
    "arrange": (
        "shape|transpose|concat|split|slice|squeeze|flatten|gather|expand|take|embedding|pad|tile|stack|getitem|swap",
        "M-4-2h8L2-4M4 2h-8l2 2",
    ),
    "compute": ("", "M3.5-4.5C0-5.5 1 5.5-3.5 4.5M-2.5-1h5.5"),
}
_SIGNS = {
    "add|plus": "M-4 0h8M0-4v8",
    "sub(?!graph)|minus|^neg": "M-4 0h8",
    "mul(?!ti)|multiply": "M-3-3l6 6M3-3l-6 6",
    "div": "M-4 0h8M0-3.4v.2M0 3.2v.2",
    "sqrt": "M-4.5 .5h1.5l2 3.5 2.5-8h3",
}
_GROUP_GLYPH = "M-1.5-3.5L2 0l-3.5 3.5"
_ROLES = {"slice": "sliced", "state": "carried", "captured": "closed over", "stacked": "stacked", "counter": "counter"}


@dataclass(frozen=True)
class Card:
    width: float
    height: float
    svg: str
    reach: float = 0
    """Where its badge ends, which may be beyond its width."""


def card(item: Item, mark: Mark, types: Types) -> Card:
    """A closed item."""
    if item.kind in ("input", "output", "gap"):
        return _pill(item, mark)
    title, note = shortened(item.title, 44), _note(item)
    facts = [*_variant(item), *(_folded_text(value, types) for value in item.folded[:4])]
    held = shortened(" · ".join(filter(None, facts)), 36)
    count = f"×{len(item.children):,}" if item.kind == "repeat" else ""
    count_width = text_width(count, 12) + 18 if count else 0
    widths = text_width(title, 13.2) + count_width, text_width(note, 10.5), text_width(held, 10)
    width, height = 2 * round(max(*widths, 56) / 2) + 52, 28 + 14 * bool(note or held) + 13 * bool(note and held)
    family = "group" if item.children else family_of(item.title)
    behind = (8, 4) if count else ()
    parts = [
        f'<rect class="gl-sheet" x="{n}" y="{n * 0.7}" width="{width - 2 * n}" height="{height}" rx="8"/>'
        for n in behind
    ]
    parts += [f'<rect class="gl-{layer}" width="{width}" height="{height}" rx="8"/>' for layer in ("box", "tint")]
    parts.append(
        f'<g class="gl-glyph gl-{family}" transform="translate(20 {height / 2})">'
        f'<rect x="-10" y="-10" width="20" height="20" rx="6"/>'
        f'<path d="{_GROUP_GLYPH if item.children else _glyph(item.title)}"/></g>'
    )
    lines = [(name, text) for name, text in (("title", title), ("note", note), ("held", held)) if text]
    parts += [
        f'<text class="gl-{name}" x="38" y="{18.5 + 13.5 * row}" '
        f'data-room="{width - 44 - count_width * (row == 0):.0f}">{escaped(text)}</text>'
        for row, (name, text) in enumerate(lines)
    ]
    if count:
        parts.append(_chip(count, "gl-count", width - count_width - 2, 6, count_width - 6))
    parts += [_shares(mark, item.size, width, height), _flags(mark, width)]
    return Card(width, height, _wrapped(item, mark, "gl-card", parts), _badge(mark, width)[1])


def header(item: Item, place: int, mark: Mark) -> Card:
    """The top of an open group. For a repeat, ``place`` is that of the member that it is turned to."""
    shown = item.children[place] if item.kind == "repeat" else item
    name = item.node.name if item.node else ""
    title = shortened(name if name.startswith(shown.title) else f"{shown.title} {name}".rstrip(), 30)
    width = 34 + round(text_width(title, 12))
    parts = [
        f'<g class="gl-glyph gl-group" transform="translate(16 15) rotate(90)">'
        f'<rect x="-9" y="-9" width="18" height="18" rx="5"/><path d="{_GROUP_GLYPH}"/></g>'
        f'<text class="gl-heading" x="30" y="19" data-room="{width - 32}">{escaped(title)}</text>'
    ]
    if item.kind == "repeat":
        count = f"×{len(item.children):,}"
        span = round(text_width(count, 12)) + 12
        parts.append(_chip(count, "gl-count", width + 16, 7, span))
        for step, x, path in ((-1, width + 8, "M1.5-3L-1.5 0l3 3"), (1, width + span + 24, "M-1.5-3l3 3-3 3")):
            parts.append(
                f'<g class="gl-turn" data-turn="{step}" transform="translate({x} 15)">'
                f"<title>{'Next' if step > 0 else 'Previous'} (this is {place + 1:,} of "
                f'{len(item.children):,})</title><rect x="-8" y="-10" width="16" height="20"/><path d="{path}"/></g>'
            )
        width += span + 34
    parts.insert(0, f'<rect class="gl-grip" width="{width}" height="{HEADER}" rx="8"/>')
    return Card(width, HEADER, _wrapped(item, Mark(mark.tone), "gl-header", parts))


def _pill(item: Item, mark: Mark) -> Card:
    title, role = shortened(item.title, 30), _ROLES.get(item.role, "")
    width = 2 * round((text_width(title, 12) + (text_width(role, 10.5) + 6 if role else 0)) / 2) + 28
    parts = [f'<rect class="gl-{layer}" width="{width}" height="26" rx="13"/>' for layer in ("box", "tint")]
    suffix = f'<tspan class="gl-note" dx="6">{role}</tspan>' if role else ""
    parts.append(
        f'<text class="gl-name" x="{width / 2}" y="17" data-room="{width - 16}">{escaped(title)}{suffix}</text>'
    )
    classes = f"gl-card gl-pill{f' gl-{item.role}' * bool(role)}"
    return Card(width, 26, _wrapped(item, mark, classes, [*parts, _flags(mark, width)]), _badge(mark, width)[1])


def _wrapped(item: Item, mark: Mark, classes: str, parts: list[str]) -> str:
    reads, makes = (" ".join(str(wire.id) for wire in list(wires)[:64]) for wires in (item.reads, item.makes))
    tone = f" gl-toned gl-{mark.tone}" if mark.tone else ""
    return (
        f'<g class="{classes} gl-kind-{item.kind}{tone}" data-item="{item.id}" data-reads="{reads}" '
        f'data-makes="{makes}"><title>{escaped(name_of(item))}</title>{"".join(parts)}</g>'
    )


def _note(item: Item) -> str:
    if item.node:
        name = item.node.name.rpartition("/")[2] or item.node.name
        if item.node.is_pytorch:  # Its variable, if it has one, says more than its number.
            name = item.node.outputs[0].name if "/" not in item.node.outputs[0].name else name
            name = item.title if name == item.title.strip("_") else name
        elif name == item.title and item.scope:
            name = item.scope[-1]
        return "" if name == item.title else shortened(name, 30)
    if item.kind == "repeat":
        return f"{counted(item.children[0].size, 'node')} each"
    return counted(item.size, "node") if item.size else ""


def _variant(item: Item) -> list[str]:
    """The attributes without which an operator's name says little, as with ``Activation`` or ``_mul_scalar``."""
    attrs = item.node.attrs if item.node else {}
    found = (attrs[name] for name in ("act_type", "pool_type", "op_type", "scalar") if name in attrs)
    return [number_text(fact) if isinstance(fact, float) else str(fact) for fact in found]


def _folded_text(value: Value, types: Types) -> str:
    constant = value.constant
    kinds = "ib" if value.kind == "parameter" else "fiub"  # Shapes and axes say more than weights do.
    if constant and constant.type.size <= 4 and kind_of(constant.type.dtype) in kinds:
        numbers = ", ".join(map(number_text, constant.array().ravel()))
        return f"[{numbers}]" if constant.type.ndim else numbers
    if not constant and value.kind != "parameter":
        return value.name
    shape = shape_text(constant.type if constant else types.get(value) or value.declared)
    return f"⟨{shape}⟩" if shape else ""


def _chip(text: str, classes: str, x: float, y: float, width: float) -> str:
    return (
        f'<g class="{classes}" transform="translate({x:.0f} {y})"><rect width="{width:.0f}" height="16" rx="8"/>'
        f'<text x="{width / 2:.0f}" y="11.8" data-room="{width - 6:.0f}">{escaped(text)}</text></g>'
    )


def _badge(mark: Mark, width: float) -> tuple[str, float]:
    """Its SVG and its right end. It stays clear of the wire that enters the middle of the card."""
    text = shortened(mark.badge, 26)
    span = text_width(text, 10.4) + 12
    left = max(width - span + 6, width / 2 + 7)
    return (_chip(text, "gl-badge", left, -11, span), left + span) if text else ("", 0)


def _flags(mark: Mark, width: float) -> str:
    stop = f'<circle class="gl-breakpoint gl-{mark.breakpoint}" cx="1" cy="1" r="5"><title>Breakpoint</title></circle>'
    return _badge(mark, width)[0] + stop * bool(mark.breakpoint)


def _shares(mark: Mark, size: int, width: float, height: float) -> str:
    """A bar along the foot of a group, which shows how many of its nodes have each tone."""
    parts, x = [], 38.0
    for tone, count in mark.shares.items():
        span = (width - 50) * count / max(size, sum(mark.shares.values()))
        parts.append(f'<rect class="gl-share gl-{tone}" x="{x:.1f}" y="{height - 5}" width="{span:.1f}" height="2"/>')
        x += span
    return "".join(parts)


@lru_cache(maxsize=1024)
def family_of(operator: str) -> str:
    """
    >>> family_of("FullyConnected"), family_of("LeakyRelu"), family_of("Add")
    ('linear', 'activate', 'compute')
    """
    return next(family for family, (pattern, _) in _FAMILIES.items() if re.search(pattern, operator.lower()))


@lru_cache(maxsize=1024)
def _glyph(operator: str) -> str:
    family = family_of(operator)
    signs = (path for pattern, path in _SIGNS.items() if family == "compute" and re.search(pattern, operator.lower()))
    return next(signs, _FAMILIES[family][1])


def text_width(text: str, size: float) -> float:
    """A little more than ``text`` takes in the usual interface fonts."""
    return size * sum(map(_letter_width, text))


@lru_cache(maxsize=4096)
def _letter_width(letter: str) -> float:
    if letter in " .,:;|!'iIjl·":
        return 0.29
    if letter in "frt/()[]⟨⟩-1":
        return 0.41
    if letter in "mwMW…" or ord(letter) >= 0x2E80:
        return 0.95
    return 0.7 if letter.isupper() else 0.6
