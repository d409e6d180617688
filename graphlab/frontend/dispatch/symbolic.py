"""Operators on symbols, which only note the call. Nodes are named as MXNet names them."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.frontend.base.calls import Call, Term
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.naming import symbol_name
from graphlab.frontend.base.sites import source_of, user_site
from graphlab.frontend.dispatch.eager import count_outputs
from graphlab.frontend.dispatch.handles import Stored, Symbolic
from graphlab.frontend.dispatch.operands import constant_term, numeric_copy
from graphlab.ir.errors import InputError, as_graphlab_error
from graphlab.ir.node import Body, Node, Operator
from graphlab.ir.types import TensorType
from graphlab.ops.registry import Primitive


def term_of(item: Any) -> Term:
    if isinstance(item, Stored):
        raise InputError("an array cannot meet a symbol; make a gl.sym.var for it, and bind the array to that")
    if not isinstance(item, Symbolic):
        return constant_term(numeric_copy(item))
    if len(item._terms) != 1:
        raise InputError(f"an input must be one value, but this symbol has {len(item._terms)}; index it to choose")
    return item._terms[0]


def apply(
    operator: Operator,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    name: str | None,
    count: int | None,
    bodies: tuple[Body, ...],
    kind: Any = None,
) -> list[Any]:
    """A symbol for each result of ``operator``."""
    mode, site, name = this_thread.mode, user_site(), str(symbol_name(name, operator.name))
    try:
        terms = tuple(term_of(item) for item in inputs if item is not None)
        count = _count_outputs(operator, attrs, inputs) if count is None else count
    except Exception as error:
        raise as_graphlab_error(error).at(Node(operator, (), attrs, name, source=source_of(site)))  # noqa: B904
    last = max((index for index, item in enumerate(inputs) if item is not None), default=0)
    absent = tuple(index for index in range(last) if inputs[index] is None)
    call = Call(operator, terms, absent, dict(attrs), name, count, bodies, site, mode.scope, False, None)
    call.annotations = mode.annotations or None
    if hasattr(operator, "output_names"):
        suffixes = operator.output_names(attrs)
    else:
        suffixes = ["output"] if count == 1 and not bodies else [f"output{index}" for index in range(count)]
    call.output_names = [f"{name}_{suffix}" for suffix in suffixes]
    kind = kind or next(type(item) for item in inputs if isinstance(item, Symbolic))
    return [kind((result,)) for result in call.results]


def _count_outputs(operator: Operator, attrs: Mapping[str, Any], inputs: Sequence[Any]) -> int:
    """Symbols seldom have types yet, so a user's type rule is first asked about inputs of each common rank."""
    if not isinstance(operator, Primitive):
        return count_outputs(operator, attrs, ())
    for rank in (2, 1, 3, 4, 5, 0):
        with contextlib.suppress(Exception):
            return count_outputs(operator, attrs, [TensorType((120,) * rank)] * len(inputs))
    with contextlib.suppress(Exception):
        values = [item.graph.output_values[0] for item in inputs]
        return count_outputs(operator, attrs, [TensorType(v.shape, v.dtype or "float32") for v in values])
    return 1
