"""Arrays and the operators on them, under MXNet 1.9's names. Each call runs at once.

>>> import graphlab as gl
>>> gl.nd.relu(gl.nd.array([-1, 2])).asnumpy()
array([0., 2.], dtype=float32)
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphlab.frontend.arrays.base_array import BaseArray
from graphlab.frontend.base.devices import CPU, Device, as_device, copy_to, gpu, num_gpus, plain_backend
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.frontend.mxnet.namespaces import namespace_for
from graphlab.frontend.mxnet.ndarray import NDArray
from graphlab.frontend.mxnet.operators import MXNET
from graphlab.ir.errors import InputError
from graphlab.ir.types import to_dtype

_operators = namespace_for("nd", NDArray)
__all__ = ["NDArray", "array", "from_dlpack", "from_numpy", "load", "save", "to_dlpack_for_read", "waitall"]
__all__ += dir(_operators)


def __getattr__(name: str) -> Any:
    function = globals()[name] = getattr(_operators, name)
    return function


def __dir__() -> list[str]:
    return __all__


def array(source_array: Any, ctx: Device | None = None, dtype: Any = None, name: str | None = None) -> NDArray:
    """A copy of anything array-like. As in MXNet it is float32, unless ``dtype`` is given or it is an NDArray.

    >>> array([[1, 2]]).shape
    (1, 2)
    """
    if isinstance(source_array, Stored):
        attrs = {"dtype": to_dtype(dtype or source_array._meta.type.dtype).name}
        copy: NDArray = invoke(MXNET["cast"], [source_array], attrs, name, kind=NDArray)[0]
        return copy if ctx is None else copy.as_in_context(ctx)
    source = [source_array] if np.isscalar(source_array) else source_array
    return NDArray._copied(source, dtype or np.float32, ctx, name)


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """A copy of a NumPy array that keeps its element type."""
    return NDArray._copied(ndarray, device=CPU)


class _Capsule:
    """A bare DLPack capsule of the host's memory, in the form that NumPy asks for."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def from_dlpack(dlpack: Any) -> NDArray:
    """A copy of another library's array, on the device where that lies."""
    source = dlpack if hasattr(dlpack, "__dlpack__") else _Capsule(dlpack)
    device = gpu() if source.__dlpack_device__()[0] in (2, 13) else CPU  # DLPack's numbers for CUDA's memory.
    return NDArray._of(copy_to(plain_backend(device).context.xp.from_dlpack(source), device), device)


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule with a copy of the array."""
    return data.to_dlpack_for_read()


def waitall() -> None:
    """Wait until the GPU, if there are arrays on it, has finished."""
    if "cupy" in sys.modules and num_gpus():
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def load(fname: Any) -> Any:
    """The list or dictionary of arrays in one of MXNet's ``.params`` files."""
    from graphlab.formats.mxnet.params import read_params
    from graphlab.formats.storage import read_bytes

    device, stored = as_device(None), read_params(read_bytes(fname))
    if isinstance(stored, Mapping):
        return {key: NDArray._copied(item, device=device, name=key.split(":")[-1]) for key, item in stored.items()}
    return [NDArray._copied(item, device=device) for item in stored]


def save(fname: Any, data: Any) -> None:
    """Write an array, a list of them or a dictionary of them as a ``.params`` file."""
    from graphlab.formats.mxnet.params import write_params
    from graphlab.formats.storage import write_atomically

    def values(item: Any) -> Any:
        if not isinstance(item, BaseArray | np.ndarray):
            raise InputError(f"only arrays can be saved, not {type(item).__name__}")
        return item.asnumpy() if isinstance(item, BaseArray) else item

    if isinstance(data, Mapping):
        arrays: Any = {key: values(item) for key, item in data.items()}
    else:
        arrays = list(map(values, data if isinstance(data, list | tuple) else [data]))
    write_atomically(fname, write_params(arrays))
