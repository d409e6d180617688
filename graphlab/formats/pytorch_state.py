"""Puts back whatever running a module or a function did to the caller's objects, such as filling a cache."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphlab.dialects.aten.tensors import have_same_bits

_DEEPEST = 6
"""How far it looks into what a module or an argument holds."""


@contextmanager
def restored(things: Iterable[Any], is_written: Callable[[Any], bool]) -> Iterator[None]:
    """Lists, dictionaries, attributes and tensors are as they were after the block.

    Parameters are too large to copy them all, so ``is_written`` says which of them the block may write to.
    """
    with ExitStack() as stack:
        waiting, seen = deque((thing, 0) for thing in things), {}
        while waiting:
            thing, depth = waiting.popleft()
            depth = 0 if isinstance(thing, torch.nn.Module) else depth
            if id(thing) not in seen and depth <= _DEEPEST:
                seen[id(thing)] = thing
                undo, parts = _saved(thing, is_written)
                if undo:
                    stack.callback(undo)
                waiting += ((part, depth + 1) for part in parts if not isinstance(part, int | float | str | None))
        yield


def eagerly() -> Any:
    """Use it around a dispatch mode, under which ``torch.compile`` would give up the code that it meets for good."""
    return torch.compiler.set_stance("force_eager")


def _memory(tensor: Any) -> int | None:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    return tensor.untyped_storage()._cdata if is_plain else None


class WeightWrites(TorchDispatchMode):  # type: ignore[misc]
    """Finds the weights that a module writes to, as an embedding with ``max_norm`` does, and undoes that."""

    def __init__(self, weights: Iterable[Any]) -> None:
        super().__init__()
        self.written: set[int] = set()
        """The weights' ids."""
        self._weights = [(_memory(weight), weight) for weight in weights]
        self._undo = ExitStack()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        declared = func._schema.arguments
        given = dict(zip((x.name for x in declared), args, strict=False)) | (kwargs or {})
        targets = pytree.tree_leaves([given.get(x.name) for x in declared if x.alias_info and x.alias_info.is_write])
        places = set(map(_memory, targets)) - {None}
        for place, weight in self._weights if places else ():
            if place in places and id(weight) not in self.written:
                self.written.add(id(weight))
                self._undo.callback(weight.data.copy_, weight.data.clone())
        return func(*args, **kwargs or {})

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        self._undo.close()


def held_by(function: Any) -> list[Any]:
    """What a function can reach by name."""
    if isinstance(function, partial):
        return [function.args, function.keywords, *held_by(function.func)]
    if isinstance(function, MethodType):
        return [function.__self__, *held_by(function.__func__)]
    if not isinstance(function, FunctionType):
        return [function]
    found = [function.__globals__.get(name) for name in function.__code__.co_names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            found.append(cell.cell_contents)
    return found


def _saved(thing: Any, is_written: Callable[[Any], bool]) -> tuple[Callable[[], None] | None, Iterable[Any]]:
    if isinstance(thing, torch.Tensor):
        if torch.nn.parameter.is_lazy(thing):
            return None, ()
        if isinstance(thing, torch.nn.Parameter) and not is_written(thing):
            return partial(_point_back, thing, thing.data), ()
        gradient = thing.grad if thing.is_leaf else None
        return partial(_refill, thing, thing.detach().clone(), gradient), [gradient]
    if isinstance(thing, dict):
        return partial(_put_back, thing, list(dict.items(thing))), list(dict.values(thing))
    if isinstance(thing, list | set | deque):
        return partial(_put_back, thing, list(thing)), list(thing)
    if isinstance(thing, tuple):
        return None, thing
    is_pythons = type(thing).__module__.partition(".")[0] in sys.stdlib_module_names - {"__main__"}
    if isinstance(thing, type | ModuleType | LazyModuleMixin) or (is_pythons and type(thing) is not SimpleNamespace):
        return None, ()
    return None, [getattr(thing, "__dict__", None)]


def _put_back(container: Any, items: list[Any]) -> None:
    now = list(dict.items(container)) if isinstance(container, dict) else list(container)
    flat_now, flat_then = (
        [x for pair in each for x in pair] if isinstance(container, dict) else each for each in (now, items)
    )
    if list(map(id, flat_now)) != list(map(id, flat_then)):
        container.clear()
        (container.update if isinstance(container, dict | set) else container.extend)(items)


def _point_back(weight: Any, data: Any) -> None:
    if _memory(weight) != _memory(data):
        weight.data = data


def _refill(tensor: Any, before: Any, gradient: Any) -> None:
    if tensor.is_leaf and tensor.grad is not gradient:
        tensor.grad = gradient
    if tensor.layout is torch.strided and not tensor.is_meta:
        with torch.inference_mode(tensor.is_inference()):
            if tensor.shape != before.shape:
                tensor.data = before
            elif not have_same_bits(tensor.detach(), before):
                tensor.data.copy_(before)
