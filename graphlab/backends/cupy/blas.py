"""Batched matrix products on cuBLAS, through a handle of our own, since CuPy's refuses to run in a graph capture."""

from __future__ import annotations

import os
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlab.backends.base import Strides
from graphlab.ir.errors import BackendError
from graphlab.ir.types import Array, DType, Shape

_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
"""CUDA's ``cudaDataType``."""


@dataclass(frozen=True)
class Operand:
    """A stack of row-major matrices, or of their transposes, as BLAS addresses it."""

    is_transposed: bool
    leading: int
    stride: int

    @staticmethod
    def of(shape: Shape, strides: Strides) -> Operand | None:
        """``None`` if BLAS cannot read this layout."""
        between = strides[0] if shape[0] > 1 else 0
        for transposed, (outer, inner) in enumerate([(1, 2), (2, 1)]):
            leading = strides[outer] if shape[outer] > 1 else shape[inner]
            if (strides[inner] == 1 or shape[inner] == 1) and leading >= shape[inner] and between >= 0:
                return Operand(bool(transposed), leading, between)
        return None


class Blas(threading.local):
    """A handle for each thread, which ends with it. TF32 is off unless ``GRAPHLAB_TF32=1``."""

    def __init__(self, cupy: Any) -> None:
        try:
            from nvmath.bindings import cublas
        except ImportError as error:
            raise BackendError(
                f'products on a GPU need nvmath-python ({error}). In graphlab\'s folder: pip install ".[cuda]"'
            ) from error
        self._cupy, self._cublas = cupy, cublas
        self._handle, kinds = cublas.create(), cublas.ComputeType
        single = kinds.COMPUTE_32F_FAST_TF32 if os.environ.get("GRAPHLAB_TF32") == "1" else kinds.COMPUTE_32F
        self._arithmetic: dict[DType, Any] = {np.dtype(np.float32): single, np.dtype(np.float64): kinds.COMPUTE_64F}
        self._numbers = {dtype: np.array([1, 0], dtype) for dtype in self._arithmetic}
        weakref.finalize(self._numbers[np.dtype(np.float32)], cublas.destroy, self._handle).atexit = False

    def multiply(self, a: Array, left: Operand, b: Array, right: Operand, out: Array, workspace: Array) -> None:
        """``out = a @ b``, summed in the type of ``out``. BLAS is column-major, so it is asked for ``b.T @ a.T``."""
        cublas, numbers = self._cublas, self._numbers[out.dtype]
        (count, rows, columns), one = out.shape, numbers.ctypes.data
        given, made = _DATA_TYPES[a.dtype.name], _DATA_TYPES[out.dtype.name]
        cublas.set_stream(self._handle, self._cupy.cuda.get_current_stream().ptr)
        aligned = -(-workspace.data.ptr // 256) * 256
        cublas.set_workspace(self._handle, aligned, workspace.size - 256)
        cublas.gemm_strided_batched_ex(
            *(self._handle, int(right.is_transposed), int(left.is_transposed), columns, rows, a.shape[2], one),
            *(b.data.ptr, given, right.leading, right.stride, a.data.ptr, given, left.leading, left.stride),
            *(one + numbers.itemsize, out.data.ptr, made, columns, rows * columns, count),
            *(self._arithmetic[out.dtype], cublas.GemmAlgo.DEFAULT),
        )
