"""Makes the call that the dispatch mode was given, so that it does what it would have done unrecorded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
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


@contextmanager
def as_on_entry(schema: Schema) -> Iterator[None]:
    """Inside a mode, autocast and much else is off. This brings back what the operator's kernel would have."""
    with torch.overrides.enable_reentrant_dispatch(), ExitStack() as stack:
        for key in schema.spent_keys:
            stack.enter_context(_set_excluded(key, True))
        yield


def run(func: Any, schema: Schema, given: Arguments, args: Any, kwargs: Any) -> tuple[Any, State]:
    autocast = () if schema.is_aten else _autocast_inside(schema)
    generator, before = _random_state(given) if schema.may_draw else (None, None)
    # A kernel such as pinv's may conjugate lazily, which inside a mode would be ignored.
    conjugating, negating = _set_excluded(DispatchKey.Conjugate, False), _set_excluded(DispatchKey.Negative, False)
    with conjugating, negating, autocasting(autocast) if autocast else nullcontext():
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
                return returned, State((str(generator.device), as_numpy(before)), autocast)
    return returned, State(None, autocast)


def _random_state(given: Arguments) -> tuple[Any, Any]:
    with unobserved():
        generator = given.generator
        return generator, generator and generator.get_state()


def _autocast_inside(schema: Schema) -> tuple[tuple[str, str], ...]:
    with as_on_entry(schema):
        devices = filter(torch.is_autocast_enabled, DEVICES)
        return tuple((device, DTYPE_NAMES[torch.get_autocast_dtype(device)]) for device in devices)
