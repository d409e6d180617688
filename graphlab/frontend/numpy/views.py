"""Makes the results that are views in NumPy behave so here: a write to one shows in the array it came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.numpy.indexing import SETITEM, TENSOR
from graphlab.frontend.arrays.base_array import reshaped_like
from graphlab.frontend.dispatch.invoke import apply

_MERGING = {"ravel", "reshape"}
"""These copy an array whose elements do not lie in order."""
_KEEPING_ORDER = _MERGING | {"atleast_1d", "atleast_2d", "atleast_3d", "expand_dims", "squeeze"}
_REORDERING = {"flip", "fliplr", "flipud", "matrix_transpose", "moveaxis", "rot90", "swapaxes", "transpose"}
_SPLITTING = {"array_split", "dsplit", "hsplit", "split", "unstack", "vsplit"}
VIEW_FUNCTIONS = _KEEPING_ORDER | _REORDERING | _SPLITTING


def link_views(name: str, base: Any, results: Sequence[Any], rest: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Make views of the ``results`` that NumPy's function ``name`` gave for ``base`` and the other arguments."""
    if name in _MERGING and base._view and base._view.is_strided:
        return
    keeps_order = name in _KEEPING_ORDER
    for number, result in enumerate(results):

        def read(array: Any, number: int = number) -> Any:
            found = getattr(np, name)(array, *rest, **kwargs)
            return found[number] if name in _SPLITTING else found

        result._view_of(base, read, reshaped_like if keeps_order else partial(_scattered, read), keeps_order)


def _scattered(read: Callable[[Any], Any], base: Any, view: Any) -> Any:
    places = read(np.arange(base.size).reshape(base.shape))
    return reshaped_like(base, apply(SETITEM, np.ravel(base), view, places, spec=(TENSOR,)))
