"""Shapes, sizes, times and names as the short text that pictures and tables show."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from graphlab.ir.node import Node, Value
from graphlab.ir.types import Dimension, PartialType, TensorType, dtype_text

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_JOINTS = re.compile(r"\b[/(](?=\w)|\b\.(?=[^\W\d])|\w{24,}")


def printable(text: str) -> str:
    """``text`` without the characters that XML and UTF-8 cannot hold."""
    return _UNPRINTABLE.sub("\ufffd", text)


def escaped(text: str) -> str:
    """A user's ``text`` as it may stand in an element or an attribute of SVG or HTML."""
    return html.escape(printable(text))


def breakable(text: str) -> Markup:
    """A name or a line of code as HTML that wraps between its parts rather than within a word.

    >>> print(breakable("layer.0/dense.no_bias<"), breakable("stage1_unit1_conv1_weight"))
    layer.0/<wbr>dense.<wbr>no_bias&lt; stage1_<wbr>unit1_<wbr>conv1_<wbr>weight
    """
    return Markup(
        _JOINTS.sub(lambda joint: joint[0].replace("_", "_<wbr>") + "<wbr>" * (len(joint[0]) == 1), escaped(text))
    )


def shortened(text: str, length: int) -> str:
    """At most ``length`` characters. It keeps the end, which is where long names differ.

    >>> shortened("/encoder/layer.0/attention/MatMul", 17)
    '…attention/MatMul'
    """
    return text if len(text) <= length else "…" + text[1 - length :]


def with_short_paths(text: str) -> str:
    """A sentence in which each long path of a name keeps only its last two parts.

    >>> with_short_paths("/encoder/layer.0/attention/MatMul is not fused")
    'attention/MatMul is not fused'
    """
    text = re.sub(r"('/(\S+)/[^/\s]+') in \2\b", r"\1", text)  # The name already says where it is.
    return re.sub(r"(?<!\S)(?:/[^/\s]+)+/(?=[^/\s]+/[^/\s]+(?:\s|$))", "", text)


def scope_text(thing: Node | Value | None) -> str:
    """What goes before a node's name to say where it is: nothing, if the name already says."""
    if not isinstance(thing, Node) or not thing.scope or thing.scope[-1] in thing.name or thing.name[:1] == "/":
        return ""
    return "".join(f"{part}/" for part in thing.scope)


def shape_text(type: TensorType | PartialType | None) -> str:
    """A shape as it stands on an edge, with the element type unless that is float32.

    >>> shape_text(TensorType((1, 64), "int8")), shape_text(PartialType(("batch_size", None)))
    ('1×64 · int8', 'batch×?')
    """
    if type is None or type.shape is None:
        return ""
    sizes = "×".join(map(_size_text, type.shape)) or "scalar"
    return sizes if type.dtype is None or type.dtype.name == "float32" else f"{sizes} · {dtype_text(type.dtype)}"


def _size_text(size: Dimension) -> str:
    if isinstance(size, str) and len(size) > 8 and size.isidentifier():
        return size.strip("_").partition("_")[0][:8] + size[len(size.rstrip("0123456789")) :]
    return "?" if size is None else str(size)


def number_text(number: Any, digits: int = 4) -> str:
    """A few significant digits, or all the digits of a whole number of ordinary size.

    >>> [number_text(n) for n in (0.123456, 30522.0, 3e38, float("nan"), -float("inf"))]
    ['0.1235', '30522', '3e+38', 'NaN', '-∞']
    """
    if number is None:
        return "–"
    number = float(number)
    if not math.isfinite(number):
        return "NaN" if math.isnan(number) else "∞" if number > 0 else "-∞"
    if 10.0**digits - 0.5 <= abs(number) < 1e6 or (number.is_integer() and abs(number) < 10.0 ** max(digits + 2, 6)):
        return f"{number:.0f}" if number else "0"
    return f"{number:.{digits}g}"


def number_texts(numbers: Iterable[Any], digits: int = 4, telling: int | None = None) -> list[str]:
    """Numbers that stand together, with as many more digits as it takes to tell them, or the first few, apart.

    >>> number_texts([999.5, 1000.3], 3), number_texts([0.12345, 2], 3)
    (['999.5', '1000'], ['0.123', '2'])
    """
    numbers = list(numbers)
    wanted = len({number_text(number, 9) for number in numbers[:telling]})
    tries = ([number_text(number, count) for number in numbers] for count in range(digits, 10))
    return next(texts for texts in tries if len(set(texts[:telling])) >= wanted)


def kernel_text(kernel: str) -> str:
    """A kernel's name lists core operators, which the user never wrote. Its implementation says more.

    >>> kernel_text("conv+add+relu (brgconv:avx2)"), kernel_text("layer_norm (jit:uni)"), kernel_text("reduce_max")
    ('brgconv:avx2', 'jit:uni', '')
    """
    name, _, implementation = kernel.partition(" ")
    is_foreign = name[:1].isupper() or name == "view"  # Another engine's operators are what its users know.
    return kernel if is_foreign else implementation.strip("()") or "fused" * ("+" in name)


def bytes_text(size: float) -> str:
    """
    >>> bytes_text(512), bytes_text(3 << 20)
    ('512 B', '3 MiB')
    """
    return _scaled(size, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def seconds_text(seconds: float) -> str:
    """
    >>> seconds_text(0.00123)
    '1.23 ms'
    """
    return _scaled(seconds * 1e6, 1000, (" µs", " ms", " s"))


def amount_text(amount: float) -> str:
    """
    >>> amount_text(25_557_032)
    '25.6M'
    """
    return _scaled(amount, 1000, ("", "K", "M", "G", "T"))


def _scaled(amount: float, base: int, units: tuple[str, ...]) -> str:
    power = min(int(math.log(max(amount, 1), base) + 1e-9), len(units) - 1)
    amount /= base**power
    return f"{amount:.{'0f' if amount >= 100 else '3g'}}{units[power]}"
