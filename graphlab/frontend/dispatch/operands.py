"""NumPy arrays, lists and numbers that meet an array or a symbol in a call."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.frontend.base.calls import Variable
from graphlab.frontend.base.devices import Device, copy_to
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import variable_holding
from graphlab.frontend.dispatch.handles import Stored, meta_of
from graphlab.ir.constant import Constant
from graphlab.ir.errors import InputError
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, kind_of, refuse_masked, to_dtype


def numeric_copy(item: Any, dtype: Any = None) -> Array:
    """A NumPy array of real numbers that nothing else holds."""
    refuse_masked(item)
    try:
        with numpy_silenced():
            array = np.array(item, None if dtype is None else to_dtype(dtype), order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"cannot make an array of this {type(item).__name__}: {error}") from error
    if kind_of(array.dtype) not in "biuf":
        raise InputError(f"an array must hold real numbers, but this {type(item).__name__} gives {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def constant_term(array: Array) -> Variable:
    constant = Constant.literal(array)
    return Variable(kind="constant", declared=constant.type, constant=constant)


def as_operand(item: Any, device: Device, name: str = "") -> Stored:
    """A copy of ``item`` as it is now. In a graph, an array that a variable holds is a parameter of that name,
    and anything else a constant."""
    mode = this_thread.mode
    log = mode.trace or (mode.recordings[0] if mode.recordings else None)
    if mode.trace and isinstance(item, np.ndarray):
        mode.trace.check_outdated(item)
    seen: tuple[Array, bytes, Stored] | None = log.operands.get(id(item)) if log else None
    if seen and seen[1] == item.tobytes() and seen[2]._meta.type.shape == item.shape:
        return seen[2]
    array = numeric_copy(item)
    data = array if device.device_type == "cpu" else copy_to(array, device)
    operand = Stored(data, meta_of(array.shape, array.dtype, device))
    if log:
        is_array = isinstance(item, np.ndarray) and item.ndim
        name = name or (variable_holding(item) if is_array else "")
        operand._term = Variable(name, "parameter") if name else constant_term(array)
        if is_array:
            log.operands[id(item)] = item, item.tobytes(), operand
    return operand
