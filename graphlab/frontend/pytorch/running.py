"""Makes the call that the dispatch mode was given, so that it does what it would have done unrecorded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey
from torch._C import _SetExcludeDispatchKeyGuard as _set_excluded

from graphlab.dialects.aten.tensors import DTYPE_NAMES, as_numpy, autocasting, unobserved
from graphlab.frontend.pytorch.arguments import Arguments
from graphlab.frontend.pytorch.calls import State
from graphlab.frontend.pytorch.memory import unshare
from graphlab.frontend.pytorch.schemas import DEVICES, Schema

_CANNOT_UNSHARE = "ParallelGuard"
"""In the error of a kernel that asks for a pointer to shared memory inside a parallel loop, as CTC's gradient does."""
_USUAL = State()


@contextmanager
def as_on_entry(schema: Schema) -> Iterator[None]:
    """Inside a mode, autocast and much else is off. This brings back what the operator's kernel would have."""
    with torch.overrides.enable_reentrant_dispatch(), ExitStack() as stack:
        for key in schema.spent_keys:
            stack.enter_context(_set_excluded(key, True))
        yield


def run(func: Any, schema: Schema, given: Arguments, args: Any, kwargs: Any) -> tuple[Any, State]:
    generator, before = _random_state(given) if schema.may_draw else (None, None)
    state = _USUAL if schema.is_aten else State(autocast=_autocast_inside(schema))
    if given.has_complex or not schema.is_aten:
        func = partial(_with_its_calls_as_usual, func, state)
    try:
        returned = func(*args, **kwargs)
    except RuntimeError as error:
        if given.written or _CANNOT_UNSHARE not in str(error):
            raise
        for operand in given.followed:
            unshare(operand.memory)
        if generator:
            generator.set_state(before)
        returned = func(*args, **kwargs)
    if generator:
        with unobserved():
            if not torch.equal(before, generator.get_state()):
                state = state._replace(random=(str(generator.device), as_numpy(before)))
    return returned, state


def _with_its_calls_as_usual(func: Any, state: State, /, *args: Any, **kwargs: Any) -> Any:
    """Inside a mode, the operators that a kernel calls would ignore autocast, and that a tensor is conjugated."""
    conjugating, negating = _set_excluded(DispatchKey.Conjugate, False), _set_excluded(DispatchKey.Negative, False)
    with conjugating, negating, autocasting(state.autocast):
        return func(*args, **kwargs)


def _random_state(given: Arguments) -> tuple[Any, Any]:
    with unobserved():
        generator = given.generator
        return generator, generator and generator.get_state()


def _autocast_inside(schema: Schema) -> tuple[tuple[str, str], ...]:
    with as_on_entry(schema):
        devices = filter(torch.is_autocast_enabled, DEVICES)
        return tuple((device, DTYPE_NAMES[torch.get_autocast_dtype(device)]) for device in devices)
