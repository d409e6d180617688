"""Writes ``operators.md`` from the operator registry: ``python docs/generate_operators.py``."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from pathlib import Path

import onnx

from graphlab.dialects.onnx.definition import MICROSOFT, ML, dialect_of
from graphlab.dialects.onnx.functions import NAMES
from graphlab.ops.registry import operators

PAGE = Path(__file__).with_name("operators.md")
TEMPLATE = """\
# Operators

`python docs/generate_operators.py` writes this page.

## ONNX

graphlab reads opsets 1 to {newest}, and local functions. A model with an operator that is missing still opens
and draws, and can be debugged as far as that node.

| Domain | How it runs | Count | Operators |
|---|---|---|---|
{rows}

Limits:

- Tensors are booleans, integers, float16, bfloat16, float32 or float64. Weights may also have a narrower type,
  such as int4 or float8, if `DequantizeLinear` or `Cast` reads them.
- Strings can be moved, joined along an axis, compared, cast and encoded, on the CPU. The operators that take text
  apart, such as onnxruntime's `Tokenizer`, are missing.
- Opsets before 7 mean what they meant: `broadcast` with `axis`, `is_test`, a `PRelu` slope for each channel.
- A sequence of tensors of one shape is passed and returned as those tensors stacked. Other sequences work only inside
  a graph. An optional input cannot be empty.
- A `Loop` that decides when to stop, and stacks outputs, runs twice: first to count its iterations.
- A loop whose states change shape has no gradient. In training, it is interpreted on NumPy.
- Random operators draw from graphlab's own generator, so a seed gives other numbers than in another engine.
- `com.microsoft` attention has no quantized or window-sized cache, and `Attention` there has no `do_rotary`.
- `MoE` and `QMoE` run each expert that some token chose on all the tokens. They have no `use_sparse_mixer`, and `QMoE`
  has only integer weights, which it widens to float32. As in onnxruntime on a CPU, a `QMoE` without `router_weights`
  always normalizes its routing weights. With blocks of 8 bits, or of 4 bits at `accuracy_level=4`, it rounds
  its data to int8.
- No other domain runs. onnxruntime writes `com.microsoft.nchwc`, for one kind of processor, at `ORT_ENABLE_ALL`:
  save an optimised model at `ORT_ENABLE_EXTENDED`.

## MXNet

These are the operators of `gl.nd`, `gl.sym` and MXNet's files. Those that start with `_np` are NumPy mode's.

{mxnet}

## NumPy

These NumPy functions work on graphlab's arrays and symbols.

{numpy}
"""


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names, key=lambda name: (name.lower(), name)))


def page() -> str:
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    present = {*operators("onnx"), "Constant"}
    rows = [
        ("standard", "As core operators", present - set(NAMES)),
        ("standard", "By the standard's function body", set(NAMES)),
        ("standard", "**Missing**", standard - present),
        (f"`{ML}`", "As core operators", set(operators(dialect_of(ML)))),
        (f"`{MICROSOFT}`", "As core operators", set(operators(dialect_of(MICROSOFT)))),
    ]
    return TEMPLATE.format(
        newest=onnx.defs.onnx_opset_version(),
        rows="\n".join(f"| {domain} | {way} | {len(names)} | {listed(names)} |" for domain, way, names in rows),
        **{dialect: textwrap.fill(listed(operators(dialect)), 120) for dialect in ("mxnet", "numpy")},
    )


if __name__ == "__main__":
    PAGE.write_text(page())
