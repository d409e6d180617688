"""Makes the results that are views in NumPy behave so here: a write to one shows in the array it came from.

NumPy itself is asked what is a view, on an empty array that lies in memory as the user's would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.numpy.indexing import SETITEM, TENSOR
from graphlab.frontend.arrays.base_array import reshaped_like
from graphlab.frontend.base.calls import Term
from graphlab.frontend.base.sites import located
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.invoke import apply
from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.types import Array

_MERGING = {"ravel", "reshape"}
_KEEPING_ORDER = {"atleast_1d", "atleast_2d", "atleast_3d", "expand_dims", "real", "squeeze"}
_TRANSPOSING = {"einsum", "matrix_transpose", "moveaxis", "permute_dims", "rot90", "swapaxes", "transpose"}
_SELECTING = {"broadcast_to", "diag", "diagonal", "flip", "fliplr", "flipud", "sliding_window_view"}
_SPLITTING = {"array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"}
VIEW_FUNCTIONS = _MERGING | _KEEPING_ORDER | _TRANSPOSING | _SELECTING | _SPLITTING
_ROW_MAJOR = {"copy", "dot", "matmul", "reshape_like", *_MERGING}


def _layout(array: Stored) -> Array:
    view = array._view
    return view.layout(_layout(view.base)) if view else np.empty(array._meta.type.shape, bool)


def link_views(name: str, base: Any, results: Sequence[Any], function: Callable[[Any], Any]) -> None:
    """Make views of those ``results`` that are views of ``base``. ``function`` is the call, on any array."""
    given = _layout(base)
    layouts = function(given)
    for number, result in enumerate(results):

        def read(array: Any, number: int = number) -> Any:
            return function(array)[number] if name in _SPLITTING else function(array)

        layout = layouts[number] if name in _SPLITTING else layouts
        if not np.may_share_memory(layout, given):
            continue
        if name in _MERGING:
            is_in_order = given.flags.c_contiguous and layout.flags.c_contiguous
            link_reshaped(base, result, read, reshaped_like if is_in_order else partial(_scattered, read))
        else:
            write = reshaped_like if name in _KEEPING_ORDER else partial(_scattered, read)
            result._view_of(base, read, write if layout.flags.writeable else partial(_refuse, name), read)


def link_reshaped(base: Any, result: Any, read: Callable[[Any], Any], write: Callable[[Any, Any], Any]) -> Any:
    """NumPy lays a result out like its operands, so that a reshape of ``x.T * 2`` is a copy. That is not followed."""
    origin = (base._view.root if base._view else base)._term

    def if_sure(function: Callable[..., Any], *arrays: Any) -> Any:
        if base.ndim > 1 and _may_be_transposed(origin):
            doubt = "this reshaped array may be a view or a copy in NumPy, and one of the two has been written to"
            raise located(UnsupportedError, f"{doubt}; call copy() before or after the reshape")
        return function(*arrays)

    return result._view_of(base, partial(if_sure, read), partial(if_sure, write), read)


def _may_be_transposed(origin: Term | None) -> bool:
    waiting, seen = [(origin, False)], set()
    while waiting:
        term, is_reversed = waiting.pop()
        call = term.call if term else None
        if call is None or call.operator.name in _ROW_MAJOR:
            if is_reversed:
                return True
        elif call.operator.name in _TRANSPOSING and (call.operator.name != "transpose" or call.attrs.get("axes")):
            return True
        elif (call, is_reversed) not in seen:
            seen.add((call, is_reversed))
            inputs = call.inputs[:1] if call.operator is SETITEM or "_like" in call.operator.name else call.inputs
            waiting += [(item, is_reversed != (call.operator.name == "transpose")) for item in inputs]
    return False


def _refuse(name: str, base: Any, view: Any) -> Any:
    raise located(InputError, f"the result of numpy.{name} is read-only; write to a copy")


def _scattered(read: Callable[[Any], Any], base: Any, view: Any) -> Any:
    places = read(np.arange(base.size).reshape(base.shape))
    return reshaped_like(base, apply(SETITEM, np.ravel(base), view, places, spec=(TENSOR,)))
