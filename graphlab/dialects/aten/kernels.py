"""Makes a recorded call again: the same operator, on the same strides, from the same random state."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np
import torch

from graphlab.dialects.aten.calls import CALL, Layout, Window, as_call
from graphlab.dialects.aten.purity import pure_overload
from graphlab.dialects.aten.tensors import (
    DTYPE_NAMES,
    Tensor,
    allocate,
    as_numpy,
    as_tensor,
    autocasting,
    device_for,
    has_strides,
    placed,
    through,
    unobserved,
)
from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.process import changed
from graphlab.ir.types import Array
from graphlab.ops.guard import is_near

Around: TypeAlias = Callable[[Any, Mapping[str, Any]], AbstractContextManager[list[Any]]]
"""Given the operator and its arguments, it encloses the call, and gives a list to put the result in."""
VALUES = "values"
"""In place of an overload, for a guard on all that a tensor holds."""
_ENUMERATIONS = (torch.dtype, torch.layout, torch.memory_format)
_SCALARS = frozenset((bool, int, float, str, type(None)))
_process_state = threading.RLock()


def plain(argument: Any) -> Any:
    """An argument as an attribute. It raises ``TypeError`` for one that is not mere data."""
    if type(argument) in _SCALARS:
        return argument
    if isinstance(argument, list | tuple):
        return tuple(map(plain, argument))
    if isinstance(argument, (*_ENUMERATIONS, torch.device)):
        return str(argument).removeprefix("torch.")
    if not isinstance(argument, bool | int | float | complex | str | None):
        raise TypeError(f"it takes a {type(argument).__name__}")
    return np.complex128(argument) if isinstance(argument, complex) else argument


def _argument(attribute: Any, declared: str) -> Any:
    if isinstance(attribute, tuple):
        return [_argument(item, declared) for item in attribute]
    if not isinstance(attribute, str) or "str" in declared:
        return attribute.item() if isinstance(attribute, np.generic) else attribute
    return device_for(attribute) if "Device" in declared else _enumerated()[attribute]


@cache
def _enumerated() -> Mapping[str, Any]:
    return {plain(item): item for item in list(vars(torch).values()) if type(item) in _ENUMERATIONS}


def default_generator(device: Any) -> Any:
    if device.type == "cpu":
        return torch.default_generator
    module = torch.get_device_module(device)
    if device.type == "mps":
        return module._get_default_mps_generator()
    module.init()
    return module.default_generators[module.current_device() if device.index is None else device.index]


def on_threads(count: int) -> AbstractContextManager[None]:
    return changed(partial(torch.set_num_threads, count), partial(torch.set_num_threads, torch.get_num_threads()))


def flattened(returned: Any) -> list[Any]:
    if not isinstance(returned, (tuple, list)):
        return [returned]
    return [item for part in returned for item in flattened(part)]


class Kernel:
    def __init__(self, target: Any, attrs: Mapping[str, Any]) -> None:
        self.call = call = as_call(attrs.get(CALL))
        self.is_guard = target == "guard"
        if self.is_guard:
            self.overload = None if call.overload == VALUES else pure_overload(*call.overload.split(".", 1))
        else:
            is_named = isinstance(target, str)
            self.overload = pure_overload(target, call.overload) if is_named else getattr(target, call.overload)
        declared = {x.name: str(x.type) for x in self.overload._schema.arguments} if self.overload else {}
        self.arguments = {name: _argument(item, declared.get(name, "")) for name, item in attrs.items() if name != CALL}
        self.arguments |= {"generator": None} if "generator" in declared else {}

    @property
    def is_elementwise(self) -> bool:
        if self.overload is None:
            return False
        name = self.overload.__name__
        return torch.Tag.pointwise in self.overload.tags or (
            name.startswith(("_foreach", "_fused")) and "norm" not in name
        )

    def on_arrays(self, arrays: Sequence[Array]) -> list[Array]:
        with unobserved():
            return list(map(as_numpy, self(list(map(as_tensor, arrays)))))

    def into(self, arrays: Sequence[Array], outputs: Sequence[Array]) -> None:
        with unobserved():
            for output, tensor in zip(outputs, self(list(map(as_tensor, arrays))), strict=True):
                as_tensor(output).copy_(tensor)

    def __call__(
        self, inputs: Sequence[Tensor], expendable: Collection[int] = (), around: Around = lambda *_: nullcontext([])
    ) -> list[Tensor]:
        """It leaves its inputs as they are, but for the ``expendable`` ones. Call it ``unobserved``."""
        call = self.call
        blocks = [*map(placed, inputs, call.blocks), *map(allocate, call.blocks[len(inputs) :])]
        has_raised = not (call.results or self.is_guard)  # So it is not known what it writes to.
        for index in range(len(inputs)) if has_raised else (x.number for x in call.results if not x.returned):
            if index < len(inputs) and blocks[index] is inputs[index] and index not in expendable:
                blocks[index] = allocate(call.blocks[index]).copy_(inputs[index])
        for block in blocks[len(inputs) :] if any(not result.returned for result in call.results) else ():
            block.zero_()
        operands = {name: _operand(blocks, item) for name, item in call.operands.items()}
        arguments = operands | self.arguments
        with self._as_recorded(), around(self.overload, arguments) as seen:
            seen.append(self.overload(**arguments) if self.overload else operands["self"])
        found = flattened(seen)
        if not call.results:
            _check(found[0], call.expected, bool(self.arguments.get("raw")))
            return [torch.ones((), dtype=torch.bool, device="cpu")]
        tensors = [
            _fitted(found[index], returned) if returned else blocks[index] for index, _, returned in call.results
        ]
        layouts = (result.layout for result in call.results)
        return [x.as_strided(layout.shape, layout.strides) for x, layout in zip(tensors, layouts, strict=True)]

    @contextmanager
    def _as_recorded(self) -> Iterator[None]:
        """Attention and recurrent kernels draw from the default generator alone, so that is set and put back."""
        call, dtype = self.call, torch.get_default_dtype()
        with ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(call.is_grad_enabled))
            if call.autocast:
                stack.enter_context(autocasting(call.autocast))
            if call.random or DTYPE_NAMES[dtype] != call.default_dtype:
                stack.enter_context(_process_state)
                recorded = partial(torch.set_default_dtype, _enumerated()[call.default_dtype])
                stack.enter_context(changed(recorded, partial(torch.set_default_dtype, dtype)))
            if call.random:
                device, state = call.random
                if device_for(device).type != torch.device(device).type:
                    raise InputError(f"it drew its random numbers on {device}, which this machine lacks")
                generator = default_generator(torch.device(device))
                restore = partial(generator.set_state, generator.get_state())
                stack.enter_context(changed(partial(generator.set_state, as_tensor(state)), restore))
            yield


def _operand(blocks: Sequence[Tensor], item: Window | list[Window | None] | None) -> Any:
    if isinstance(item, list):
        return [_operand(blocks, part) for part in item]
    return item and through(blocks[item.block], item)


def _fitted(tensor: Tensor, layout: Layout) -> Tensor:
    if tuple(tensor.shape) != layout.shape:
        raise ShapeError(
            f"its shape depends on data: it was {layout.shape} when it was recorded, but on these inputs it is "
            f"{tuple(tensor.shape)}. Record it again on them"
        )
    is_fit = DTYPE_NAMES.get(tensor.dtype) == layout.dtype and has_strides(tensor, layout)
    return tensor if is_fit and not (tensor.is_conj() or tensor.is_neg()) else allocate(layout).copy_(tensor)


def _check(found: Any, expected: Array, is_raw: bool) -> None:
    """An operator that expects nothing, such as ``_linalg_check_errors``, has raised if it had to."""
    if expected is None:
        return
    found = as_numpy(found) if isinstance(found, torch.Tensor) else np.asarray(found)
    if not is_near(np, found, expected):
        if is_raw and not expected.size:
            raise InputError(
                "something outside PyTorch wrote to this weight, which is mapped from a file, and it is not known "
                "when. Give it memory of its own, as in weight.data = weight.data.clone(), and record again"
            )
        if is_raw:
            raise InputError(
                "a kernel outside PyTorch may have read this value through a raw pointer, and cannot be run again on "
                "another. Record it again on these inputs, or make the kernel an operator with torch.library"
            )
        was, now = (f" being {expected.item()}", found.item()) if expected.size == found.size == 1 else ("", "another")
        raise InputError(
            f"the recorded code went on from this value{was}, but on these inputs it is {now}. Record it again on them"
        )
