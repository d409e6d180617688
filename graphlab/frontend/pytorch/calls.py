"""Turns one call of a PyTorch operator into steps: what it read before it ran, and what it made."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from graphlab.dialects.aten.calls import Call, Layout, Result, Window
from graphlab.dialects.aten.kernels import VALUES, default_generator, flattened, plain
from graphlab.dialects.aten.operators import aten_operator
from graphlab.dialects.aten.tensors import DTYPE_NAMES, Tensor, layout_of, to_numpy
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.log import History, Step, Version
from graphlab.frontend.pytorch.memory import Memory, Region, is_followed
from graphlab.frontend.pytorch.schemas import Schema


def tensors_in(arguments: Mapping[str, Any]) -> list[tuple[str, Tensor]]:
    found = []
    for name, item in arguments.items():
        if type(item) is list or type(item) is tuple:
            found += [(name, part) for part in item if type(part) is not int and isinstance(part, torch.Tensor)]
        elif isinstance(item, torch.Tensor):
            found.append((name, item))
    return found


def generator_of(arguments: Mapping[str, Any]) -> Any:
    """The one that a call would draw from, if its device has one."""
    if arguments.get("generator") is not None:
        return arguments["generator"]
    device = torch.device(arguments.get("device") or next((x.device for _, x in tensors_in(arguments)), "cpu"))
    return default_generator(device) if device.type in ("cpu", "cuda", "xpu", "mps") else None


def attributes(arguments: Mapping[str, Any]) -> dict[str, Any]:
    tensors = {name for name, _ in tensors_in(arguments)}
    return {name: plain(item) for name, item in arguments.items() if name not in tensors and name != "generator"}


def take_inputs(memory: Memory, schema: Schema, arguments: Mapping[str, Any], written: Collection[str]) -> None:
    """Have a region hold each tensor whose values matter, before anything is written."""
    for name, tensor in sorted(tensors_in(arguments), key=lambda item: item[0] in written):
        is_blank = (schema.measures and name == "self") or (name in schema.overwritten and memory.is_untouched(tensor))
        if tensor.numel() and not is_blank:
            memory.region(tensor, name in written)


class _Operands:
    """The windows of a call, on the regions that it reads and then on blocks whose contents do not matter."""

    def __init__(self, memory: Memory, schema: Schema | None, arguments: Mapping[str, Any], written: Collection[str]):
        self.memory = memory
        self.homes: dict[tuple[str, int], tuple[Region | None, Extent]] = {}
        self.read: list[Region] = []
        self.blanks: list[Layout] = []
        self.written: dict[Region, int] = {}
        for name, tensor in tensors_in(arguments):
            is_measured = not tensor.numel() or (schema and schema.measures and name == "self")
            extent = Extent.of(tensor)
            region = None if is_measured else memory.storage(tensor).holder(extent)
            is_unread = name in written and bool(schema and name in schema.overwritten)
            if region is None and not is_measured:
                memory.forget(tensor)  # It was resized to take the result.
                region = memory.made(tensor)
            elif region and region not in self.read and not (is_unread and region.extent.is_filled_by(extent)):
                self.read.append(region)
            self.homes[name, id(tensor)] = region, extent
        names = {name for name, _ in self.homes}
        self.windows = {
            name: self._window(name, arguments[name], name in written) for name in arguments if name in names
        }

    def _window(self, name: str, item: Any, is_written: bool) -> Any:
        if not isinstance(item, torch.Tensor):
            return item and [self._window(name, part, is_written) for part in item]
        region, extent = self.homes[name, id(item)]
        if region in self.read:
            block = self.read.index(region)
        else:
            block = len(self.read) + len(self.blanks)
            self.blanks.append(region.version.layout if region else extent.layout)
        if region and is_written:
            self.written.setdefault(region, block)
        offset = extent.start - region.extent.start if region else 0
        return Window(block, offset, extent.layout, item.is_conj(), item.is_neg())


def add_step(
    memory: Memory,
    schema: Schema,
    arguments: Mapping[str, Any],
    written: Collection[str],
    returned: Any,
    call: Call,
) -> None:
    """``call`` has all but the tensors."""
    assert schema.operator is not None
    log, operands = memory.log, _Operands(memory, schema, arguments, written)
    inputs, outputs, results = [region.version for region in operands.read], [], []
    given = {id(tensor.untyped_storage()) for _, tensor in tensors_in(arguments)}
    for index, tensor in enumerate(flattened(returned)):
        is_new = isinstance(tensor, torch.Tensor) and id(tensor.untyped_storage()) not in given
        if is_new and (tensor.numel() or not index):  # Others that are empty stand in for what was not computed.
            outputs.append(memory.made(tensor).version)
            results.append(Result(index, outputs[-1].layout, layout_of(tensor)))
    for region, block in operands.written.items():
        old = region.version
        old.replaced_by, region.version = len(log.steps), Version(old.layout, old.start, old.history)
        outputs.append(region.version)
        results.append(Result(block, old.layout))
    if outputs or schema.is_guard:
        call = call._replace(blocks=tuple(operands.blanks), operands=operands.windows, results=tuple(results))
        log.steps.append(Step(schema.operator, attributes(arguments), call, inputs, outputs, log.place))


def failed_step(memory: Memory, schema: Schema, arguments: Mapping[str, Any], call: Call) -> Step:
    """Of a call that raised. It has no results, and raises again when it is run."""
    assert schema.operator is not None
    for _, tensor in tensors_in(arguments):
        if tensor.numel():
            memory.region(tensor)
    operands = _Operands(memory, None, arguments, ())
    call = call._replace(blocks=tuple(operands.blanks), operands=operands.windows)
    return Step(schema.operator, attributes(arguments), call, [x.version for x in operands.read], [], memory.log.place)


def add_guard(memory: Memory, tensor: Tensor) -> Step | None:
    """That the tensor holds what it does now."""
    if not (is_followed(tensor) and tensor.numel()):
        return None
    memory.region(tensor)
    operands = _Operands(memory, None, {"self": tensor}, ())
    call = Call(VALUES, (), operands.windows, (), expected=to_numpy(tensor))
    inputs = [region.version for region in operands.read]
    memory.log.steps.append(step := Step(aten_operator("guard"), {}, call, inputs, [], memory.log.place))
    return step


def guard_inputs(memory: Memory, arguments: Mapping[str, Any], written: Collection[str]) -> None:
    """What a call gave that cannot be made again holds only as long as what it read stays the same."""
    for name, tensor in tensors_in(arguments):
        if not (name in written and isinstance(tensor, torch.nn.Parameter)):
            guard = add_guard(memory, tensor)
            if guard and tensor.is_floating_point():
                memory.log.taken.update(guard.inputs)


def keep_results(memory: Memory, name: str, tensors: Sequence[Tensor]) -> None:
    """Of such a call, as leaves."""
    log = memory.log
    for tensor in {id(tensor): tensor for tensor in tensors if tensor.numel()}.values():
        memory.forget(tensor)
        log.kept[memory.region(tensor).version] = name
        where = f" at {source}" if (source := source_of(log.place.site)) else ""
        log.notes[f"{name}{where} cannot be run again, so what it gave is kept as it was."] = None


def view_of(memory: Memory, tensor: Tensor, region: Region) -> Version | Step:
    """The version that is this very tensor, or else a step that makes it of one."""
    extent, version = Extent.of(tensor), region.version
    if (extent.start, extent.layout) == (version.start, version.layout) and not (tensor.is_conj() or tensor.is_neg()):
        return version
    layout = layout_of(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))._replace(
        device=extent.layout.device
    )
    call = Call("default", (), _Operands(memory, None, {"self": tensor}, ()).windows, (Result(0, layout, layout),))
    result = Version(layout, 0, History())
    return Step(aten_operator("clone"), {}, call, [version], [result], memory.log.place)


def state_of_call(overload: str, is_grad_enabled: bool) -> Call:
    return Call(overload, (), {}, (), None, is_grad_enabled, DTYPE_NAMES[torch.get_default_dtype()])
