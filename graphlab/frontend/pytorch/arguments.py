"""The arguments and results of one call, each looked at once."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from graphlab.dialects.aten.kernels import default_generator, flattened, plain
from graphlab.dialects.aten.tensors import Tensor
from graphlab.frontend.pytorch.memory import Followed, Memory
from graphlab.frontend.pytorch.schemas import DEVICES


class Arguments:
    """``written`` has the names of those that the call writes to. Make it ``unobserved``."""

    def __init__(self, memory: Memory, values: dict[str, Any], written: Collection[str] = ()) -> None:
        self.values, self.written = values, written
        self.tensors: list[Tensor] = []
        self.operands: list[tuple[str, Followed]] = []
        """The tensors that are followed, each with the name of its argument."""
        self.attributes: dict[str, Any] = {}
        self.has_complex = False
        self.is_plain = True
        """Whether it has nothing but such tensors and mere data, as a node does."""
        for name, item in values.items():
            if type(item) is list or type(item) is tuple:
                tensors = [part for part in item if type(part) is not int and isinstance(part, torch.Tensor)]
            else:
                tensors = [item] if isinstance(item, torch.Tensor) else []
            self.tensors += tensors
            for tensor in tensors:
                self.has_complex |= tensor.dtype.is_complex
                if found := memory.follow(tensor):
                    self.operands.append((name, found))
                else:
                    self.is_plain = False
            if not tensors and name != "generator":
                try:
                    self.attributes[name] = plain(item)
                except TypeError:
                    self.is_plain = False

    @property
    def followed(self) -> list[Followed]:
        return [operand for _, operand in self.operands]

    @property
    def changed(self) -> list[Followed]:
        return [operand for name, operand in self.operands if name in self.written]

    @property
    def generator(self) -> Any:
        """The one that the call would draw from, if its device has one."""
        if self.values.get("generator") is not None:
            return self.values["generator"]
        device = torch.device(self.values.get("device") or (self.tensors[0].device if self.tensors else "cpu"))
        return default_generator(device) if device.type in DEVICES else None


class Results:
    def __init__(self, memory: Memory, given: Arguments, returned: Any) -> None:
        self.followed: list[Followed] = []
        self.new: list[tuple[int, Followed]] = []
        """Those that lie in no operand's memory, each with its number among all that was returned."""
        self.is_plain = True
        """Whether every tensor is followed."""
        operands = {id(operand.tensor): operand for _, operand in given.operands}
        storages = {operand.storage for operand in operands.values()}
        for number, item in enumerate(flattened(returned)):
            if not isinstance(item, torch.Tensor):
                continue
            if found := operands.get(id(item)) or memory.follow(item):
                self.followed.append(found)
                if found.storage not in storages:
                    self.new.append((number, found))
            else:
                self.is_plain = False
