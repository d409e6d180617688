"""Symbols and the operators on them, under MXNet 1.9's names. Each call adds a node to a graph that runs later.

>>> import graphlab as gl
>>> y = gl.sym.relu(gl.sym.var("x"))
>>> y.eval(x=gl.nd.array([-1, 2]))[0].asnumpy()
array([0., 2.], dtype=float32)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphlab.frontend.autograd.backward import require_dense
from graphlab.frontend.base.calls import Variable as _Variable
from graphlab.frontend.base.sites import user_site
from graphlab.frontend.mxnet.namespaces import namespace_for
from graphlab.frontend.mxnet.operators import annotations_of
from graphlab.frontend.mxnet.symbol import Symbol, from_json
from graphlab.ir.errors import InputError
from graphlab.ir.types import PartialType, to_dtype

_operators = namespace_for("sym", Symbol)
__all__ = ["Group", "Symbol", "Variable", "fromjson", "load", "load_json", "var"]
__all__ += dir(_operators)


def __getattr__(name: str) -> Any:
    function = globals()[name] = getattr(_operators, name)
    return function


def __dir__() -> list[str]:
    return __all__


def var(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    *,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **annotations: Any,
) -> Symbol:
    """A variable. Names may repeat: two calls make two variables, which are then bound by position.

    A size of 0 in ``shape`` is not known yet. ``lr_mult``, ``wd_mult`` and ``__names__`` are kept as annotations.
    """
    if not isinstance(name, str):
        raise InputError(f"a variable's name must be text, not {type(name).__name__}")
    require_dense(stype)
    annotations["__init__"] = init
    notes = annotations_of(attr, annotations)
    if annotations:
        raise InputError(f"var has no option {next(iter(annotations))!r}; an annotation's name looks like __this__")
    sizes = None if shape is None else tuple(int(n) if n and n > 0 else None for n in np.atleast_1d(shape).tolist())
    partial = PartialType(sizes, None if dtype is None else to_dtype(dtype))
    declared = partial.complete or (None if partial == PartialType() else partial)
    return Symbol((_Variable(name, "input", user_site(), declared, annotations=notes or None),))


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of several."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise InputError("a Group needs a list of one or more symbols")
    return Symbol(tuple(term for member in members for term in member._terms))


def load(fname: Any) -> Symbol:
    """The symbol in one of MXNet's ``*-symbol.json`` files."""
    from graphlab.formats.storage import read_bytes

    return from_json(read_bytes(fname))


Variable = var
load_json = fromjson = from_json
