"""What the user calls modules and tensors: their paths, their optimizer's keys, and the variables that hold them."""

from __future__ import annotations

import inspect
import sys
from collections import UserDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from types import FrameType
from typing import Any

import torch

from graphlab.dialects.aten.tensors import Tensor
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.log import Label, Root
from graphlab.frontend.pytorch.memory import Followed, Memory

_MOST_MEMBERS = 32


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, a frame keeps the copy that it shows, and with it whatever its function goes on to drop."""
    shown = frame.f_locals
    found = dict(shown)
    if sys.version_info < (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED and not frame.f_trace:
        shown.clear()
    return found


def _variables(frames: Sequence[FrameType]) -> Iterator[tuple[str, Any]]:
    """Each frame's, and then what the dictionaries, lists and ``self`` among them hold."""
    for frame in frames:
        found = [item for item in (locals_of(frame) | frame.f_globals | locals_of(frame)).items() if item[0][:1] != "_"]
        yield from (item for item in found if item[0] != "self")
        for name, held in found:
            kind = type(held)
            if name == "self" and not issubclass(kind, torch.nn.Module):
                yield from list(getattr(held, "__dict__", {}).items())
            elif issubclass(kind, dict | UserDict):
                items = list(islice(dict.items(held.data if issubclass(kind, UserDict) else held), _MOST_MEMBERS))
                yield from (item for item in items if type(item[0]) is str)
            elif kind in (list, tuple):
                yield from ((f"{name}{index}", item) for index, item in enumerate(held[:_MOST_MEMBERS]))


def _of_kind(kind: type, frames: Sequence[FrameType]) -> Iterator[tuple[str, Any]]:
    return (item for item in _variables(frames) if issubclass(type(item[1]), kind))


class Names:
    """``frames`` are the user's, outermost first. It holds modules and optimizers only while the recording is open."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._modules: dict[int, tuple[Any, Root, str]] = {}
        self._state: dict[int, tuple[Tensor, Label]] = {}
        self._optimizers: dict[int, Any] = {}

    def path(self, modules: Sequence[Any], frames: Sequence[FrameType]) -> tuple[Root, str]:
        """Of the last of some modules, each of which was called by the one before."""
        if id(modules[0]) not in self._modules:
            self._find_root(frames, lambda whole: any(part is modules[0] for part in whole.modules()), modules[0])
        _, root, path = self._modules[id(modules[0])]
        for outer, module in pairwise(modules):
            _, known_root, known = self._modules.get(id(module), (None, None, ""))
            if known_root is root and (not path or f"{known}.".startswith(f"{path}.")):
                path = known
            elif inner := next((name for name, part in outer.named_modules() if part is module), None):
                path = f"{path}.{inner}".lstrip(".")
            elif known_root:
                root, path = known_root, known
            else:
                path = f"{path}.{type(module).__name__}".lstrip(".")
                if [*module.parameters(), *module.buffers()]:  # One that has no state belongs to each of its callers.
                    self._index(module, root, path)
        return root, path

    def _find_root(self, frames: Sequence[FrameType], holds: Any, module: Any = None) -> None:
        """The largest module in a variable that ``holds`` the thing, or else ``module`` itself."""
        candidates = [item for item in _of_kind(torch.nn.Module, frames) if _is_built(item[1])]
        around = [item for item in candidates if id(item[1]) not in self._modules and holds(item[1])]
        name, whole = max(around, key=lambda item: sum(1 for _ in item[1].modules()), default=("", module))
        if whole is not None:
            self._index(whole, Root(name or type(whole).__name__, next(whole.parameters(), None) is not None), "")

    def _index(self, whole: Any, root: Root, prefix: str) -> None:
        for path, module in whole.named_modules(prefix=prefix):
            self._modules.setdefault(id(module), (module, root, _as_written(path)))
        self._label_state(whole, root, prefix)

    def _label_state(self, whole: Any, root: Root, prefix: str) -> None:
        for role, named in (("parameter", whole.named_parameters), ("buffer", whole.named_buffers)):
            for name, tensor in named(prefix=prefix):
                if not torch.nn.parameter.is_lazy(tensor):
                    self._state[id(tensor)] = tensor, Label(_as_written(name), role, root)
                    self.gradient(tensor)

    def gradient(self, weight: Tensor) -> None:
        """Name a weight's gradient, and the weight, which an assignment to its ``data`` may have moved."""
        if known := self._state.get(id(weight)):
            self.memory.label(*known)
        if weight.is_leaf and weight.grad is not None and (found := self.memory.follow(weight.grad)):
            self.memory.set_apart(found)
            label = Label("grad", "gradient", owner=self.memory.owner(weight), layout=found.extent.layout)
            self.memory.label(found.tensor, label)

    def outsider(self, found: Followed, frames: Sequence[FrameType]) -> None:
        """Name a tensor that the recording meets for the first time."""
        tensor, history, start = found.tensor, found.storage.history, found.extent.start
        is_parameter = isinstance(tensor, torch.nn.Parameter)
        if start not in history.labels and is_parameter:
            self._find_root(frames, lambda whole: any(part is tensor for part in whole.parameters()))
        if start not in history.labels:
            name = next((name for name, held in _of_kind(torch.Tensor, frames) if held is tensor), "")
            if name or is_parameter:
                self.memory.label(tensor, Label(name, "parameter" * is_parameter))

    def optimizer(self, optimizer: Any, frames: Sequence[FrameType]) -> None:
        if id(optimizer) not in self._optimizers:
            self._optimizers[id(optimizer)] = optimizer
            for parameter in self.memory.follow_all(_parameters(optimizer)):
                self.outsider(parameter, frames)
            self._label_optimizer(optimizer)

    def _label_optimizer(self, optimizer: Any) -> None:
        for parameter in _parameters(optimizer):
            self.gradient(parameter)
            state = optimizer.state.get(parameter)
            for key, tensor in state.items() if isinstance(state, dict) else ():
                if isinstance(tensor, torch.Tensor):
                    self.memory.label(tensor, Label(str(key), "optimizer state", owner=self.memory.owner(parameter)))

    def settle(self, frames: Sequence[FrameType]) -> None:
        """Name what the recorded code has made so far."""
        for module, root, path in list(self._modules.values()):
            if not path:
                self._label_state(module, root, path)
        for optimizer in self._optimizers.values():
            self._label_optimizer(optimizer)
        for name, tensor in _of_kind(torch.Tensor, frames):
            region = None if torch.nn.parameter.is_lazy(tensor) else self.memory.find(tensor)
            if region and region.extent.is_filled_by(Extent.of(tensor)):
                if region.version.label is None and (view := self.memory.follow(tensor)):
                    self.memory.reshape(view)
                self.memory.label(tensor, Label(name))


def _is_built(module: Any) -> bool:
    """One that is being copied or unpickled, or whose ``__init__`` has only begun, is not."""
    return "_parameters" in vars(module) and "_modules" in vars(module)


def _as_written(path: str) -> str:
    """Without the wrappers of ``torch.compile``."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


def _parameters(optimizer: Any) -> Iterable[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])
