"""A call of generated code, and the kernel that is made of such calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphlab.backends.base import Doubtful, Group, Kernel, Strides, row_major
from graphlab.backends.native.code import Code
from graphlab.backends.native.functions import LIBRARY, library_address
from graphlab.backends.native.threads import Header, Team, launcher_code, share_code
from graphlab.backends.stages import NativeCall, Pointer, Stages
from graphlab.ir.errors import BackendError
from graphlab.ir.node import Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array
from graphlab.ops.resources import Needs


class Scratch(Record):
    """So many bytes into the step's scratch space."""

    offset: int = 0


Argument: TypeAlias = "Value | Scratch | np.ndarray[Any, Any] | int"
"""The address of a tensor's first element, of scratch space or of an array that the launch holds; or a number."""


class Launch(Record, eq=False):
    code: Code
    tasks: int
    team: Team
    arguments: Mapping[str, Argument]
    """By the names that the code gave them. Those that it does not read are ignored."""

    def renamed(self, values: Mapping[Value, Value]) -> Launch:
        """The same call on other tensors."""
        arguments = {name: values[given] if type(given) is Value else given for name, given in self.arguments.items()}
        return Launch(self.code, self.tasks, self.team, arguments)

    @property
    def slots(self) -> list[Argument]:
        """What its block of 64-bit numbers is filled with."""
        header = self.code.address, self.tasks, self.team.threads, 0, share_code().address, *self.team.functions
        assert len(header) == len(Header)
        given = (
            library_address(name) if name.startswith(LIBRARY) else self.arguments[name] for name in self.code.slots
        )
        return [*header, *given]


class BoundLaunch(NativeCall):
    """A launch whose arguments lie in ``block``, where they can be changed."""

    __slots__ = ("address", "block")

    def __init__(self, block: Array) -> None:
        self.block, self.address = block, block.ctypes.data
        super().__init__(launcher_code().address, self.address, failure=Doubtful)


def bind_launches(launches: Sequence[Launch], arrays: Mapping[Value, Array], scratch: Array) -> Stages:
    pointers: dict[Value, list[Pointer]] = {}
    addresses = {value: array.ctypes.data for value, array in arrays.items()}
    calls = []
    for launch in launches:
        slots = launch.slots
        block = np.empty(len(slots), np.int64)
        calls.append(call := BoundLaunch(block))
        for index, slot in enumerate(slots):
            if isinstance(slot, Value):
                block[index] = addresses[slot]
                pointers.setdefault(slot, []).append(Pointer(call.address + index * block.itemsize))
            elif isinstance(slot, Scratch):
                block[index] = scratch.ctypes.data + slot.offset
            else:
                block[index] = slot.ctypes.data if isinstance(slot, np.ndarray) else slot
    return Stages(calls, pointers, owned=(launches, arrays, scratch))


def _bind_checked(
    launches: Sequence[Launch],
    layouts: Mapping[Value, Strides],
    needs: Needs,
    arrays: Mapping[Value, Array],
    scratch: Array,
) -> Stages:
    """Native code trusts its addresses, so every array is checked against what the kernel was made for."""
    for value, strides in layouts.items():
        array = arrays[value]
        steps = zip(array.shape, array.strides, strides, strict=False)
        lies_so = not array.size or all(size == 1 or step == stride * array.itemsize for size, step, stride in steps)
        if not (lies_so and array.shape == value.type.shape and array.dtype == value.type.dtype):
            raise BackendError(f"a kernel for {value.type} with strides {strides} was given another array")
    if scratch.nbytes < needs.scratch_bytes:
        raise BackendError(f"a kernel that needs {needs.scratch_bytes} bytes of scratch was given {scratch.nbytes}")
    return bind_launches(launches, arrays, scratch)


def generated_kernel(
    group: Group,
    launches: Iterable[Launch],
    strides: Mapping[Value, Strides] | None = None,
    scratch_bytes: int = 0,
    packed_bytes: int = 0,
    precision: str = "",
) -> Kernel:
    """``strides`` are those of the outputs that are not row-major. A constant that no launch names is absorbed."""
    launches, strides = tuple(launches), strides or {}
    named = {slot for launch in launches for slot in launch.arguments.values() if isinstance(slot, Value)}
    layouts = {value: group.strides[value] for value in group.inputs if value in named}
    layouts |= {value: strides.get(value) or row_major(value.type.shape) for value in group.outputs}
    needs = Needs.scratch(scratch_bytes) if scratch_bytes else Needs()
    return Kernel(
        "native",
        f"{precision} {'+'.join(node.op for node in group.nodes)} (generated)".lstrip(),
        partial(_bind_checked, launches, layouts, needs),
        strides,
        needs,
        frozenset(value for value in group.inputs if value.constant and value not in named),
        packed_bytes,
        launches=launches,
    )
