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

_DEEPEST = 6
"""How far it looks into what a module or an argument holds."""


@contextmanager
def restored(things: Iterable[Any], parameters: bool = False) -> Iterator[None]:
    """Lists, dictionaries, attributes and tensors are as they were after the block; with ``parameters``, those too."""
    with ExitStack() as stack:
        waiting, seen = deque((thing, 0) for thing in things), {}
        while waiting:
            thing, depth = waiting.popleft()
            depth = 0 if isinstance(thing, torch.nn.Module) else depth
            if id(thing) not in seen and depth <= _DEEPEST:
                seen[id(thing)] = thing
                undo, parts = _saved(thing, parameters)
                if undo:
                    stack.callback(undo)
                waiting += ((part, depth + 1) for part in parts if not isinstance(part, int | float | str | None))
        yield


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


def _saved(thing: Any, parameters: bool) -> tuple[Callable[[], None] | None, Iterable[Any]]:
    if isinstance(thing, torch.Tensor):
        is_weight = isinstance(thing, torch.nn.Parameter) and not parameters
        if is_weight or torch.nn.parameter.is_lazy(thing):
            return None, ()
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


def _refill(tensor: Any, before: Any, gradient: Any) -> None:
    if tensor.is_leaf and tensor.grad is not gradient:
        tensor.grad = gradient
    if tensor.layout is torch.strided and not tensor.is_meta:
        with torch.inference_mode(tensor.is_inference()):
            if tensor.shape != before.shape:
                tensor.data = before
            elif not torch.equal(*(x.reshape(-1).contiguous().view(torch.uint8) for x in (tensor.detach(), before))):
                tensor.data.copy_(before)
