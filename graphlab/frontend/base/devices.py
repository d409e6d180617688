"""Where an array lives: ``gl.cpu()`` or ``gl.gpu()``."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np

from graphlab.backends import get_backend
from graphlab.backends.base import Backend
from graphlab.frontend.base.mode import this_thread
from graphlab.ir.errors import BackendError, InputError, UnsupportedError
from graphlab.ir.types import Array


class Device:
    """A device. Inside ``with device:``, new arrays are made on it.

    >>> Device("gpu", 0)
    gpu(0)
    """

    __slots__ = ("device_id", "device_type")
    _made: ClassVar[dict[tuple[str, int], Device]] = {}
    device_type: str
    device_id: int

    def __new__(cls, device_type: str | Device, device_id: int = 0) -> Device:
        """Each device is one object, which makes it a quick key."""
        if isinstance(device_type, Device):
            return device_type
        if device_type not in ("cpu", "gpu") or not isinstance(device_id, int | np.integer):
            raise InputError(f"there is no device {device_type}({device_id!r}); use gl.cpu() or gl.gpu()")
        device = super().__new__(cls)
        device.device_type, device.device_id = device_type, int(device_id)
        return cls._made.setdefault((device_type, device.device_id), device)

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.device_type, self.device_id)

    def __enter__(self) -> Self:
        this_thread.mode.devices.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        this_thread.mode.devices.pop()

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"


CPU = Device("cpu")
_HOST = Backend()


def cpu(device_id: int = 0) -> Device:
    """The host's memory.

    >>> cpu()
    cpu(0)
    """
    return Device("cpu", device_id)


def gpu(device_id: int = 0) -> Device:
    """An NVIDIA GPU's memory, through CuPy.

    >>> gpu()
    gpu(0)
    """
    return Device("gpu", device_id)


def current_context() -> Device:
    """The device that new arrays are made on.

    >>> current_context()
    cpu(0)
    """
    devices = this_thread.mode.devices
    return devices[-1] if devices else CPU


def num_gpus() -> int:
    """How many GPUs graphlab can use: one or none."""
    try:
        return int(find_spec("cupy") is not None and get_backend("cupy") is not None)
    except BackendError:
        return 0


def as_device(ctx: Device | None) -> Device:
    if ctx is None:
        return current_context()
    if not isinstance(ctx, Device):
        raise InputError(f"expected a device such as gl.cpu() or gl.gpu(), but got {ctx!r}")
    return ctx


def plain_backend(device: Device) -> Backend:
    """The backend that holds the device's arrays, and calls their kernels one by one."""
    if device.device_type == "cpu":
        return _HOST
    if device.device_id:
        raise UnsupportedError(f"graphlab uses one GPU, not {device}; choose it with CUDA_VISIBLE_DEVICES")
    return get_backend("cupy")


def planning_backend(device: Device) -> Backend:
    """The backend that runs plans for the device's arrays."""
    return get_backend() if device.device_type == "cpu" else plain_backend(device)


def copy_to(array: Array, device: Device) -> Array:
    """A row-major copy on ``device`` of an array that may be on either."""
    if device.device_type == "gpu":
        return plain_backend(device).context.xp.array(array, order="C")
    return np.array(array, order="C") if isinstance(array, np.ndarray) else get_backend("cupy").to_host(array)
