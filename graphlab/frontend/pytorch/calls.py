"""Turns one call of a PyTorch operator into steps: what it read before it ran, and what it made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from graphlab.dialects.aten.calls import Call, Layout, Result, Window
from graphlab.dialects.aten.kernels import VALUES
from graphlab.dialects.aten.operators import aten_operator
from graphlab.dialects.aten.tensors import DTYPE_NAMES, layout_of, to_numpy
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.pytorch.arguments import Arguments, Results
from graphlab.frontend.pytorch.log import History, Step, Version
from graphlab.frontend.pytorch.memory import Followed, Memory, Region
from graphlab.frontend.pytorch.schemas import Schema, one_by_one
from graphlab.ir.types import Array


class State(NamedTuple):
    """What a call ran in, as in ``Call``."""

    random: tuple[str, Array] | None = None
    autocast: tuple[tuple[str, str], ...] = ()


def take_inputs(memory: Memory, schema: Schema, given: Arguments) -> None:
    """Have a region hold each tensor whose values matter, before anything is written."""
    written = given.written
    for name, tensor in sorted(given.operands, key=lambda item: item[0] in written) if written else given.operands:
        is_blank = (schema.measures and name == "self") or (name in schema.overwritten and memory.is_untouched(tensor))
        if not (is_blank or tensor.extent.is_empty):
            memory.region(tensor, name in written)


class _Operands:
    """The windows of a call, on the regions that it reads and then on blocks whose contents do not matter."""

    def __init__(self, memory: Memory, schema: Schema | None, given: Arguments) -> None:
        self.read: list[Region] = []
        self.blanks: list[Layout] = []
        self.written: dict[Region, int] = {}
        self.windows: dict[str, Any] = {}
        homes = [self._home(memory, schema, name, tensor, name in given.written) for name, tensor in given.operands]
        for (name, tensor), region in zip(given.operands, homes, strict=True):
            window = self._window(tensor, region, name in given.written)
            if given.values[name] is tensor.tensor:
                self.windows[name] = window
            else:
                self.windows.setdefault(name, []).append(window)
        for name, found in self.windows.items():
            if type(found) is list:  # A list of indices has gaps.
                windows = iter(found)
                self.windows[name] = [None if part is None else next(windows) for part in given.values[name]]

    def _home(
        self, memory: Memory, schema: Schema | None, name: str, tensor: Followed, is_written: bool
    ) -> Region | None:
        if tensor.extent.is_empty or (schema and schema.measures and name == "self"):
            return None
        if (region := tensor.region) is None:
            memory.forget(tensor)  # It was resized to take the result.
            return memory.made(tensor)
        is_unread = is_written and schema and name in schema.overwritten and region.extent.is_filled_by(tensor.extent)
        if not (is_unread or region in self.read):
            self.read.append(region)
        return region

    def _window(self, tensor: Followed, region: Region | None, is_written: bool) -> Window:
        extent = tensor.extent
        if region in self.read:
            block = self.read.index(region)
        else:
            block = len(self.read) + len(self.blanks)
            self.blanks.append(region.version.layout if region else extent.layout)
        if region and is_written:
            self.written.setdefault(region, block)
        offset = extent.start - region.extent.start if region else 0
        return Window(block, offset, extent.layout, tensor.tensor.is_conj(), tensor.tensor.is_neg())

    def call(self, schema: Schema, results: Sequence[Result], state: State, expected: Array | None) -> Call:
        modes = state.random, torch.is_grad_enabled(), DTYPE_NAMES[torch.get_default_dtype()]
        return Call(schema.overload, tuple(self.blanks), self.windows, tuple(results), *modes, expected, state.autocast)


def add_step(
    memory: Memory,
    schema: Schema,
    given: Arguments,
    returned: Results,
    state: State,
    expected: Array | None = None,
) -> None:
    assert schema.operator is not None
    log, operands = memory.log, _Operands(memory, schema, given)
    inputs, outputs, results = [region.version for region in operands.read], [], []
    for index, tensor in returned.new:
        if not (index and tensor.extent.is_empty):  # Others that are empty stand in for what was not computed.
            outputs.append(memory.made(tensor).version)
            results.append(Result(index, outputs[-1].layout, tensor.extent.layout))
    for region, block in operands.written.items():
        old = region.version
        old.replaced_by, region.version = len(log.steps), Version(old.layout, old.start, old.history)
        outputs.append(region.version)
        results.append(Result(block, old.layout))
    if outputs or schema.is_guard:
        call = operands.call(schema, results, state, expected)
        log.steps.append(Step(schema.operator, given.attributes, call, inputs, outputs, log.place))


def add_steps_one_by_one(memory: Memory, schema: Schema, given: Arguments, returned: Any, state: State) -> None:
    for number, values in enumerate(one_by_one(given.values)):
        part = Arguments(memory, values, given.written)
        add_step(memory, schema, part, Results(memory, part, returned and returned[number]), state)


def failed_step(memory: Memory, schema: Schema, given: Arguments) -> Step:
    """Of a call that raised. It has no results, and raises again when it is run."""
    assert schema.operator is not None
    for tensor in given.followed:
        if not tensor.extent.is_empty:
            memory.region(tensor)
    operands = _Operands(memory, None, given)
    call, inputs = operands.call(schema, (), State(), None), [region.version for region in operands.read]
    return Step(schema.operator, given.attributes, call, inputs, [], memory.log.place)


def add_guard(memory: Memory, tensor: Followed) -> Step:
    """That the tensor, which is not empty, holds what it does now."""
    memory.region(tensor)
    operands = _Operands(memory, None, Arguments(memory, {"self": tensor.tensor}))
    call = Call(VALUES, (), operands.windows, (), expected=to_numpy(tensor.tensor))
    inputs = [region.version for region in operands.read]
    memory.log.steps.append(step := Step(aten_operator("guard"), {}, call, inputs, [], memory.log.place))
    return step


def guard_inputs(memory: Memory, given: Arguments) -> None:
    """What a call gave that cannot be made again holds only as long as what it read stays the same."""
    for name, each in given.operands:
        if not (each.extent.is_empty or (name in given.written and isinstance(each.tensor, torch.nn.Parameter))):
            guard = add_guard(memory, each)
            if each.tensor.is_floating_point():
                memory.log.taken.update(guard.inputs)


def keep_results(memory: Memory, name: str, tensors: Sequence[Followed]) -> None:
    """Of such a call, as leaves."""
    log = memory.log
    for tensor in {id(each.tensor): each for each in tensors if not each.extent.is_empty}.values():
        memory.forget(tensor)
        log.kept[memory.region(tensor).version] = name
        where = f" at {source}" if (source := source_of(log.place.site)) else ""
        log.notes[f"{name}{where} cannot be run again, so what it gave is kept as it was."] = None


def view_of(memory: Memory, view: Followed, region: Region) -> Version | Step:
    """The version that is this very tensor, or else a step that makes it of one."""
    tensor, extent, version = view.tensor, view.extent, region.version
    if (extent.start, extent.layout) == (version.start, version.layout) and not (tensor.is_conj() or tensor.is_neg()):
        return version
    layout = layout_of(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))._replace(
        device=extent.layout.device
    )
    windows = _Operands(memory, None, Arguments(memory, {"self": tensor})).windows
    call, result = Call("default", (), windows, (Result(0, layout, layout),)), Version(layout, 0, History())
    return Step(aten_operator("clone"), {}, call, [version], [result], memory.log.place)
