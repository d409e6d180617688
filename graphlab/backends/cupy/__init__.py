"""The CuPy backend: generated CUDA kernels and cuBLAS, replayed as CUDA graphs."""

from __future__ import annotations

from graphlab.backends.base import Backend
from graphlab.ir.errors import BackendError


def create() -> Backend:
    try:
        import cupy
    except ImportError as error:
        raise BackendError(
            f'the cupy backend needs CuPy, which did not load ({error}). In graphlab\'s folder: pip install ".[cuda]"'
        ) from error
    advice = 'Check that `nvidia-smi` lists a GPU and a driver for CUDA 13, or use backend="onednn" and gl.cpu().'
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise BackendError(f"CuPy found no working NVIDIA driver ({error}). {advice}") from error
    if not count:
        raise BackendError(f"CuPy found no GPU. {advice}")
    from graphlab.backends.cupy.backend import CupyBackend

    return CupyBackend(cupy)
