"""Sees every call that PyTorch dispatches, lets it run untouched, and logs it."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphlab.dialects.aten.kernels import flattened
from graphlab.dialects.aten.tensors import Tensor, as_numpy, at_offset, unobserved
from graphlab.frontend.pytorch import calls, readings
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.gradients import Gradients
from graphlab.frontend.pytorch.log import Label, Step
from graphlab.frontend.pytorch.memory import Memory, before_resizing, is_followed
from graphlab.frontend.pytorch.names import Names
from graphlab.frontend.pytorch.outside import Outside
from graphlab.frontend.pytorch.places import Places, Stack
from graphlab.frontend.pytorch.schemas import Schema, one_by_one, schema_of, written_by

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

    def settle(self) -> None:
        if self.log.steps:
            with unobserved():
                self.names.settle([self.outermost])

    def __torch_dispatch__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            return self._higher_order(func, args, kwargs or {})
        kwargs, schema = kwargs or {}, schema_of(func)
        if any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):  # type: ignore[attr-defined]
            return NotImplemented  # The subclass goes first, and its calls on plain tensors come back here.
        if schema.is_composite:  # Autograd takes these apart, except in inference mode.
            with torch.overrides.enable_reentrant_dispatch(), self:
                return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if schema.needs_own_memory:
            return self._on_own_memory(func, args, kwargs)
        if schema.is_ignored or (schema.is_guard and readings.reading.is_under_way):
            return func(*args, **kwargs)
        arguments = dict(zip(schema.names, args, strict=False)) | kwargs
        written, named = written_by(func, schema, arguments), calls.tensors_in(arguments)
        tensors = [tensor for _, tensor in named]
        with self._lock:
            with unobserved():
                stack = self._locate(tensors)
                read = [] if func.is_view else tensors
                changed = [x for name, x in named if name in written]
                self.outside.check(changed, is_last=True)
                self.outside.check([x for name, x in named if read and name not in written])
                is_repeatable = self._meet(schema, arguments, tensors, stack)
                if written and is_repeatable:
                    calls.take_inputs(self.memory, schema, arguments, written)
                elif written:
                    calls.guard_inputs(self.memory, arguments, written)
                for tensor in filter(is_followed, changed):
                    self.memory.stop_sharing(tensor.untyped_storage())
                    self.memory.storage(tensor).is_exposed |= schema.operator is None  # It may write later.
                generator = calls.generator_of(arguments) if schema.may_draw else None
                state = generator and generator.get_state()
            call = calls.state_of_call(func._overloadname, torch.is_grad_enabled())
            if schema.is_guard:
                call = call._replace(overload=f"{schema.name}.{call.overload}")
            try:
                returned = func(*args, **kwargs)
            except Exception as error:
                if is_repeatable and not isinstance(error, torch.OutOfMemoryError):
                    with unobserved():
                        self.failure = error, calls.failed_step(self.memory, schema, arguments, call)
                with unobserved():
                    self.outside.watch(read)
                raise
            with unobserved():
                if generator and not torch.equal(state, generator.get_state()):
                    call = call._replace(random=(str(generator.device), as_numpy(state)))
                self._log(schema, arguments, named, written, returned, call, is_repeatable)
                self._note_gradient(schema, stack, returned, tensors)
                made = [] if func.is_view else [x for x in flattened(returned) if isinstance(x, torch.Tensor)]
                self.outside.watch([*read, *made])
        return returned

    def _on_own_memory(self, func: Any, args: Any, kwargs: Any) -> Any:
        tensors = [x for x in args if isinstance(x, torch.Tensor) and is_followed(x)]
        with self._lock, unobserved():
            self.outside.check(tensors)
            for memory in (*(x.untyped_storage() for x in tensors[:1]), *args):
                if isinstance(memory, torch.UntypedStorage) and memory.device.type != "meta":
                    before_resizing(memory)
        returned = func(*args, **kwargs)
        with self._lock, unobserved():
            self.outside.watch(tensors)
        return returned

    def _higher_order(self, func: Any, args: Any, kwargs: Any) -> Any:
        """``torch.cond`` is a branch like any other. The others, such as flex attention, run code that is not seen."""
        if func.name() == "cond":
            with self:
                return args[1 if args[0] else 2](*args[3])
        returned, arguments = func(*args, **kwargs), {"all": pytree.tree_leaves((args, kwargs))}
        made = [x for x in pytree.tree_leaves(returned) if isinstance(x, torch.Tensor) and is_followed(x)]
        with self._lock, unobserved():
            given = [tensor for _, tensor in calls.tensors_in(arguments)]
            self._locate(given)
            self.outside.check(given, is_taken=True)
            calls.guard_inputs(self.memory, arguments, ())
            calls.keep_results(self.memory, func.name(), made)
            self.outside.watch([*given, *made])
        return returned

    def _locate(self, tensors: Sequence[Tensor]) -> Stack:
        stack = self.places.stack()
        is_differentiated = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        self.log.place = self.places.place(stack, is_differentiated)
        if stack.frames and self.outermost is not stack.frames[-1] and self.log.place.phase == "forward":
            self.outermost = _outermost(stack.frames, self.home)
        for frame in stack.frames:
            code, offset = frame.f_code, frame.f_lasti
            self.log.last_calls[id(code), offset] = (code, offset), len(self.log.steps)
        return stack

    def _meet(self, schema: Schema, arguments: Mapping[str, Any], tensors: Sequence[Tensor], stack: Stack) -> bool:
        """Note the tensors that come from outside, and say whether a node could make this call again."""
        followed = list(filter(is_followed, tensors))
        for tensor in followed:
            if tensor.numel() and self.memory.meet(tensor):
                if schema.name == "lift_fresh":
                    self.memory.storage(tensor).history.origin = "literal"
                elif self.log.place.phase != "optimizer":
                    self.names.outsider(tensor, stack.frames[::-1])
            if tensor.requires_grad and (self.log.place.phase == "forward" or self.log.place.is_recomputing):
                self.gradients.watch(tensor)
        try:
            calls.attributes(arguments)
        except TypeError:
            return False
        return schema.operator is not None and len(followed) == len(tensors)

    def _log(
        self,
        schema: Schema,
        arguments: dict[str, Any],
        named: Sequence[tuple[str, Tensor]],
        written: Collection[str],
        returned: Any,
        call: Any,
        is_repeatable: bool,
    ) -> None:
        memory, made = self.memory, [item for item in flattened(returned) if isinstance(item, torch.Tensor)]
        given = {id(tensor.untyped_storage()) for _, tensor in named if is_repeatable or is_followed(tensor)}
        followed = list(filter(is_followed, made))
        for tensor in followed if is_repeatable else ():
            if id(tensor.untyped_storage()) not in given:
                memory.storage(tensor).may_move = True
        if schema.is_empty:
            for tensor in followed:
                memory.storage(tensor).history.origin = "uninitialized"
                memory.meet(tensor)
        elif made and not written and all(is_followed(x) and id(x.untyped_storage()) in given for x in made):
            self._note_view(schema, made[0])
        elif not is_repeatable or len(followed) < len(made):
            if not written:
                calls.guard_inputs(memory, arguments, ())
            changed = [tensor for name, tensor in named if name in written and is_followed(tensor)]
            calls.keep_results(memory, schema.name, [*changed, *(x for x in followed if not memory.find(x))])
        else:
            if not written:
                calls.take_inputs(memory, schema, arguments, written)
            if schema.is_guard:
                call = call._replace(expected=None if returned is None else np.asarray(returned))
            parts = one_by_one(arguments) if schema.is_for_each else [arguments]
            for number, part in enumerate(parts):
                calls.add_step(
                    memory,
                    schema,
                    part,
                    written,
                    returned[number] if schema.is_for_each and returned else returned,
                    call,
                )

    def _note_view(self, schema: Schema, view: Tensor) -> None:
        """A layer that multiplies matrices gives its result the shape of its input again, and that is the user's."""
        last, place = next(reversed(self.log.steps), None), self.log.place
        if not (last and schema.name in _RESHAPING and last.operator.name in _PRODUCTS and place.phase == "forward"):
            return
        is_same_layer = place.is_in_layer and (last.place.root, last.place.path) == (place.root, place.path)
        region = self.memory.find(view) if is_same_layer or last.place.site == place.site else None
        if region and [region.version] == last.outputs and region.version.layout == last.call.results[0].layout:
            self.memory.reshape(view)

    def _note_gradient(self, schema: Schema, stack: Stack, returned: Any, tensors: Sequence[Tensor]) -> None:
        if "seed" in stack.marks and schema.name == "ones_like" and (region := self.memory.find(tensors[0])):
            self.log.losses.append(region.version)
            self.gradients.watch(tensors[0])
        variable = getattr(torch._C._current_autograd_node(), "variable", None)
        is_own = stack.site is None and self.log.place.phase == "backward" and isinstance(returned, torch.Tensor)
        if is_own and isinstance(variable, torch.Tensor) and is_followed(returned) and returned.shape == variable.shape:
            self.memory.reshape(returned)
            self.memory.label(returned, Label("grad", "gradient", owner=self.memory.owner(variable)))

    def took(self, tensor: Tensor, frame: FrameType, method: str) -> None:
        """Python has taken a tensor's values, or its address."""
        with self._lock, unobserved():
            if not (is_followed(tensor) and tensor.numel()):
                return
            stack = self.places.stack()
            if self.memory.meet(tensor):
                self.names.outsider(tensor, stack.frames[::-1])
            self.log.place = self.places.place(stack, False)
            self.outside.check([tensor], is_taken=True)
            storage = self.memory.storage(tensor)
            storage.has_pointer |= method == "data_ptr"
            storage.is_exposed |= method in ("data_ptr", "numpy", "__dlpack__")
            if method == "data_ptr":
                if storage.history.origin != "uninitialized" or self.memory.find(tensor):
                    region = self.memory.region(tensor)
                    self.outside.guard(region.version, at_offset(tensor.untyped_storage(), *region.extent))
            elif (need := self.fates.need(frame))[0] and (guard := calls.add_guard(self.memory, tensor)):
                guard.needed_at = need[1]
            self.outside.watch([tensor])
            found = self.memory.find(tensor)
            if found and tensor.is_floating_point() and found.extent.is_filled_by(Extent.of(tensor)):
                self.log.taken.add(found.version)


def _outermost(frames: Sequence[FrameType], home: FrameType) -> FrameType:
    """The frame that opened the recording or, if the notebook did that, the cell's."""
    return home if frames[-1] is home else next((x for x in frames[::-1] if x.f_code.co_name == "<module>"), frames[0])
