"""Sees every call that PyTorch dispatches, lets it run untouched, and logs it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch._C import DisableTorchFunction, _DisableTorchDispatch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphlab.dialects.aten.tensors import Tensor, unobserved
from graphlab.frontend.pytorch import calls, compiling, readings, running
from graphlab.frontend.pytorch.arguments import Arguments, Results
from graphlab.frontend.pytorch.gradients import Gradients
from graphlab.frontend.pytorch.log import Step
from graphlab.frontend.pytorch.memory import Followed, Memory, is_followed, unshare
from graphlab.frontend.pytorch.names import Names
from graphlab.frontend.pytorch.outside import Outside
from graphlab.frontend.pytorch.places import Places, Stack, is_autograds_own
from graphlab.frontend.pytorch.schemas import Schema, schema_of, written_by
from graphlab.frontend.pytorch.snapshots import is_on_side_stream

_RESHAPING, _PRODUCTS = ("view", "_unsafe_view"), ("mm", "addmm", "bmm")


class RecordingMode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, memory: Memory, home: FrameType) -> None:
        super().__init__()
        self.memory, self.log, self.names = memory, memory.log, Names(memory)
        self.places, self.fates = Places(self.names, home), readings.Fates(home)
        self.gradients, self.outside = Gradients(memory), Outside(memory)
        self.home, self.outermost = home, home
        self.failure: tuple[Exception, Step] | None = None
        """The last call that raised. It joins the graph only if that error ends the block."""
        self._lock = threading.RLock()
        """Autograd has a thread for each GPU."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """What little is compiled during a recording runs PyTorch's own kernels. See ``compiling.py``."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """``never_compiled`` does that for less."""
        return False

    def settle(self) -> None:
        if self.log.steps:
            with unobserved():
                self.names.settle([self.outermost])

    @compiling.never_compiled
    def __torch_dispatch__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        kwargs, caller = kwargs or {}, sys._getframe().f_back
        if compiling.is_tracing():
            return func(*args, **kwargs)
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs, caller)
        schema = schema_of(func)
        if types and any(x.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for x in types):  # type: ignore[attr-defined]
            return NotImplemented  # The subclass goes first, and its calls on plain tensors come back here.
        if schema.is_composite:  # Autograd takes these apart, except in inference mode.
            with running.as_on_entry(schema), self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if schema.needs_own_memory:
            return self._on_own_memory(func, args, kwargs)
        if schema.is_ignored or (schema.is_guard and readings.reading.is_under_way):
            return func(*args, **kwargs)
        is_idle = schema.is_view and is_autograds_own(caller) and self.memory.find(args[0])
        if is_idle and isinstance(view := func(*args, **kwargs), torch.Tensor) and is_followed(view):
            self.places.pass_through()  # Such a view of a known value tells nothing else.
            return view
        with self._lock:
            return self._record(func, schema, args, kwargs, caller)

    def _record(self, func: Any, schema: Schema, args: Any, kwargs: Any, caller: FrameType | None) -> Any:
        values = dict(zip(schema.names, args, strict=False), **kwargs)
        with _DisableTorchDispatch(), DisableTorchFunction():  # ``unobserved`` costs twice as much.
            given = Arguments(self.memory, values, written_by(schema, values))
            stack = self._locate(given.tensors, caller)
            self._prepare(schema, given, stack)
        try:
            returned, state = running.run(func, schema, given, args, kwargs)
        except Exception as error:
            self._note_failure(schema, values, error)
            raise
        with _DisableTorchDispatch(), DisableTorchFunction():
            if given.written or not schema.is_aten:
                given = self._afterwards(schema, given)
            made = self._log(schema, given, returned, state)
            if schema.name == "ones_like" and "seed" in stack.marks:
                self._note_losses(given)
            if not schema.is_view:
                self.outside.watch(given.followed + made)
        return returned

    def _afterwards(self, schema: Schema, before: Arguments) -> Arguments:
        """A call may resize what it writes to. One that also read it, as a range observer does, is not repeated."""
        touched = (item for item in before.operands if item[0] in before.written or not schema.is_aten)
        if not (moved := [(name, x) for name, x in touched if x.has_moved]):
            return before
        given = Arguments(self.memory, before.values, before.written)
        if any(name not in schema.overwritten and x.tensor.size() != x.extent.layout.shape for name, x in moved):
            given.is_plain = False
            for region in filter(None, (operand.region for operand in before.followed)):
                self.outside.guard(region.version, None, is_raw=False)
        return given

    def _on_own_memory(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self._lock, unobserved():
            self.outside.check(tensors := self.memory.follow_all(args))
            for memory in (*(x.memory for x in tensors[:1]), *args):
                if isinstance(memory, torch.UntypedStorage) and memory.device.type != "meta":
                    unshare(memory)
        returned = func(*args, **kwargs)
        with self._lock, unobserved():
            self.outside.watch(self.memory.follow_all(args))
        return returned

    def _higher_order(self, func: Any, args: Any, kwargs: Any, caller: FrameType | None) -> Any:
        """``torch.cond`` is a branch like any other. The others, such as flex attention, run code that is not seen."""
        if func.name() == "cond":
            with self:
                return args[1 if args[0] else 2](*args[3])
        returned = func(*args, **kwargs)
        with self._lock, unobserved():
            given = Arguments(self.memory, {"all": pytree.tree_leaves((args, kwargs))})
            made = self.memory.follow_all(pytree.tree_leaves(returned))
            self._locate(given.tensors, caller)
            self.outside.check(given.followed, is_taken=True)
            calls.guard_inputs(self.memory, given)
            calls.keep_results(self.memory, func.name(), made)
            self.outside.watch(given.followed + made)
        return returned

    def _locate(self, tensors: Sequence[Tensor], caller: FrameType | None) -> Stack:
        stack = self.places.stack(caller)
        is_differentiated = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        self.log.place = self.places.place(stack, is_differentiated)
        if stack.frames and self.outermost is not stack.frames[-1] and self.log.place.phase == "forward":
            self.outermost = _outermost(stack.frames, self.home)
        last_calls, count = self.log.last_calls, len(self.log.steps)
        for frame in stack.frames:
            code, offset = site = frame.f_code, frame.f_lasti
            last_calls[id(code), offset] = site, count
        return stack

    def _prepare(self, schema: Schema, given: Arguments, stack: Stack) -> None:
        """Bring what is known of the operands up to date, and keep what the call is about to overwrite."""
        changed = given.changed if given.written else ()
        self.outside.check(changed, is_last=True)
        if not schema.is_view:
            self.outside.check([x for name, x in given.operands if name not in given.written])
        self._meet(schema, given, stack)
        if given.written and schema.operator and given.is_plain:
            calls.take_inputs(self.memory, schema, given)
        elif given.written:
            calls.guard_inputs(self.memory, given)
        for tensor in changed:
            self.memory.stop_sharing(tensor.memory)
            tensor.storage.is_exposed |= schema.operator is None  # It may write later.
        for _, tensor in given.operands:
            if tensor.tensor.is_cuda and is_on_side_stream(tensor.tensor.device):
                self.memory.stop_sharing(tensor.memory)

    def _meet(self, schema: Schema, given: Arguments, stack: Stack) -> None:
        """Note the tensors that come from outside, and those that will get a gradient."""
        place = self.log.place
        for name, operand in given.operands:
            whole = None if operand.region or operand.extent.is_empty else self._weight_of(operand) or operand
            if whole and self.memory.meet(whole):
                if whole.tensor.requires_grad:
                    self.memory.spares.expect(whole.tensor)
                is_scratch = name in schema.overwritten and place.phase == "backward" and not stack.site  # DDP's
                if schema.name == "lift_fresh" or is_scratch:
                    whole.storage.history.origin = "literal"
                elif place.phase != "optimizer":
                    self.names.outsider(whole, stack.frames[::-1])
            if (place.phase == "forward" or place.is_recomputing) and operand.tensor.requires_grad:
                self.gradients.watch(operand)

    def _weight_of(self, view: Followed) -> Followed | None:
        """A view that was made before the block, as for a backward pass, must not lend the weight its shape."""
        found = self.memory.follow(base) if isinstance(base := view.tensor._base, torch.nn.Parameter) else None
        return found if found and found.storage is view.storage and found.extent.contains(view.extent) else None

    def _log(self, schema: Schema, given: Arguments, returned: Any, state: calls.State) -> list[Followed]:
        """Give the tensors that the call returned, as far as they are followed."""
        memory, is_repeatable = self.memory, schema.operator is not None and given.is_plain
        results = Results(memory, given, returned)
        for _, tensor in results.new if is_repeatable else ():
            tensor.storage.may_move = True
        if schema.is_empty:
            for tensor in results.followed:
                tensor.storage.history.origin = "uninitialized"
                memory.meet(tensor)
        elif results.followed and results.is_plain and not (given.written or results.new):
            self._note_view(schema, results.followed[0])
        elif not (is_repeatable and results.is_plain):
            if not given.written:
                calls.guard_inputs(memory, given)
            calls.keep_results(memory, schema.name, given.changed + [x for x in results.followed if not x.region])
        else:
            if not given.written:
                calls.take_inputs(memory, schema, given)
            if schema.is_for_each:
                calls.add_steps_one_by_one(memory, schema, given, returned, state)
            else:
                expected = np.asarray(returned) if schema.is_guard and returned is not None else None
                calls.add_step(memory, schema, given, results, state, expected)
        return results.followed

    def _note_failure(self, schema: Schema, values: dict[str, Any], error: Exception) -> None:
        with unobserved():
            given = Arguments(self.memory, values)
            if schema.operator and given.is_plain and not isinstance(error, torch.OutOfMemoryError):
                self.failure = error, calls.failed_step(self.memory, schema, given)
            if not schema.is_view:
                self.outside.watch(given.followed)

    def _note_view(self, schema: Schema, view: Followed) -> None:
        """A layer that multiplies matrices gives its result the shape of its input again, and that is the user's."""
        last, place = next(reversed(self.log.steps), None), self.log.place
        if not (last and schema.name in _RESHAPING and last.operator.name in _PRODUCTS and place.phase == "forward"):
            return
        is_same_layer = place.is_in_layer and (last.place.root, last.place.path) == (place.root, place.path)
        region = view.region if is_same_layer or last.place.site == place.site else None
        if region and [region.version] == last.outputs and region.version.layout == last.call.results[0].layout:
            self.memory.reshape(view)

    def _note_losses(self, given: Arguments) -> None:
        for loss in given.followed:
            if region := loss.region:
                self.log.losses.append(region.version)
                self.gradients.watch(loss)

    def accumulated(self, weight: Tensor, *gradients: object) -> None:
        """Autograd has left a gradient in the weight's ``grad``."""
        with self._lock, unobserved():
            self._locate((), sys._getframe().f_back)
            self.names.gradient(weight)

    def took(self, tensor: Tensor, frame: FrameType, method: str) -> None:
        """Python has taken a tensor's values, or its address."""
        with self._lock, unobserved():
            if not (tensor.numel() and (taken := self.memory.follow(tensor))):
                return
            if is_on_side_stream(tensor.device):  # Taking its address may have begun to move it.
                torch.cuda.default_stream(tensor.device).synchronize()
            stack, storage = self.places.stack(frame), taken.storage
            if self.memory.meet(taken):
                self.names.outsider(taken, stack.frames[::-1])
            self.log.place = self.places.place(stack, False)
            self.outside.check([taken], is_taken=True)
            storage.has_pointer |= method == "data_ptr"
            storage.is_exposed |= method in ("data_ptr", "numpy", "__dlpack__")
            if method == "data_ptr":
                if storage.history.origin != "uninitialized" or taken.region:
                    region = self.memory.region(taken)
                    self.outside.guard(region.version, region.extent.on(taken.memory))
            elif (need := self.fates.need(frame))[0]:
                calls.add_guard(self.memory, taken).needed_at = need[1]
            self.outside.watch([taken])
            found = taken.region
            if found and tensor.is_floating_point() and found.extent.is_filled_by(taken.extent):
                self.log.taken.add(found.version)


def _outermost(frames: Sequence[FrameType], home: FrameType) -> FrameType:
    """The frame that opened the recording or, if the notebook did that, the cell's."""
    return home if frames[-1] is home else next((x for x in frames[::-1] if x.f_code.co_name == "<module>"), frames[0])
