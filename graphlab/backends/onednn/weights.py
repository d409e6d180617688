"""Weights in the layout that a primitive wants: packed once if they are constant, and else on every call."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphlab.backends.base import Backend, Declined, Doubtful
from graphlab.backends.onednn.buffers import Buffer
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Argument
from graphlab.backends.onednn.library import library
from graphlab.backends.onednn.primitives import PLAIN, Attributes, Descriptor, DnnlPrimitive
from graphlab.backends.stages import Stages
from graphlab.ir.constant import Constant
from graphlab.ir.pages import small_pages
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType, Shape

_FORMS_KEPT = 4
_WORTH_PAGES = 1 << 20

Create = Callable[[Descriptor], DnnlPrimitive]
"""Makes the primitive, given a descriptor of its weights."""


class _Packed(Record):
    variant: Hashable
    implementation: str
    buffer: Buffer


class ConstantWeights(Record):
    """``arrange`` turns the constant's array into one of oneDNN's ``shape`` and ``dtype``.

    Weights of one constant with equal ``variant`` must arrange to equal arrays.
    """

    constant: Constant
    shape: Shape
    dtype: DType
    arrange: Callable[[Array], Array]
    variant: Hashable
    part: Hashable = None
    """Tells apart the pieces of one constant."""
    factors: tuple[Array, int] | None = None
    """What to multiply by while packing, and the mask of the axes that it varies along."""

    def primitive(self, create: Create) -> DnnlPrimitive:
        return create(Descriptor.of(self.shape, self.dtype))

    def supply(self, builder: KernelBuilder, create: Create) -> tuple[DnnlPrimitive, Buffer]:
        """A form that was packed for another input shape is used again, unless that costs the better kernel."""
        best = self.primitive(create)
        shelf = "onednn", self.shape, self.part
        forms = self.constant.prepared(shelf, lambda array: deque([self._pack(array, best)], _FORMS_KEPT))
        for packed in tuple(forms):
            if packed.variant == self._key and (primitive := _primitive_for(packed, best, create)):
                break
        else:
            primitive, packed = best, self._pack(self.constant.array(), best)
            forms.append(packed)
        builder.packed_bytes += packed.buffer.size
        return primitive, packed.buffer

    @property
    def _key(self) -> Hashable:
        return self.dtype, self.variant, self.factors and self.factors[0].tobytes()

    def _pack(self, array: Array, primitive: DnnlPrimitive) -> _Packed:
        source = Buffer.holding(self.arrange(array))
        if not source.is_describable:
            source = Buffer.holding(np.ascontiguousarray(source.array()))
        layout = primitive.descriptor(Argument.WEIGHTS)
        target = replace(Buffer.holding(_allocate(layout.nbytes)), blocked=layout)
        attributes = Attributes(scales=((Argument.SOURCE, self.factors[1]),)) if self.factors else PLAIN
        reorder = DnnlPrimitive.of("reorder", source.descriptor, layout, attributes=attributes)
        scratchpad = reorder.descriptor(Argument.SCRATCHPAD)
        scratch = replace(Buffer.holding(_allocate(scratchpad.nbytes)), blocked=scratchpad)
        buffers: dict[int, Buffer] = {Argument.SOURCE: source, Argument.DESTINATION: target}
        buffers |= {Argument.SCALES_OF | Argument.SOURCE: Buffer.holding(self.factors[0])} if self.factors else {}
        buffers |= {Argument.SCRATCHPAD: scratch} if scratchpad.nbytes else {}
        places = {key: (each.descriptor, each.address_in(each.home)) for key, each in buffers.items()}
        pack = Stages(reorder.bind(places, library().get_threads())[0])
        with suppress(Doubtful):  # A copy loses no NaN.
            pack()
        return _Packed(self._key, primitive.implementation, target)


def _allocate(size: int) -> Array:
    return small_pages(size) if size >= _WORTH_PAGES else Backend().allocate(size)


def _primitive_for(packed: _Packed, best: DnnlPrimitive, create: Create) -> DnnlPrimitive | None:
    if packed.buffer.descriptor.equals(best.descriptor(Argument.WEIGHTS)):
        return best
    if packed.implementation != best.implementation and not packed.implementation.startswith("brg"):
        return None  # The "brg" kernels are oneDNN's best, so weights packed for one of them suit any shape.
    try:
        primitive = create(packed.buffer.descriptor)
    except Declined:
        return None
    return primitive if primitive.implementation == packed.implementation else None


class VaryingWeights(Record):
    """Weights that are known only when the plan runs, in oneDNN's shape."""

    buffer: Buffer

    def primitive(self, create: Create) -> DnnlPrimitive:
        return create(Descriptor.of(self.buffer.shape, self.buffer.dtype))

    def supply(self, builder: KernelBuilder, create: Create) -> tuple[DnnlPrimitive, Buffer]:
        primitive, source = self.primitive(create), builder.describable(self.buffer, "weights")
        layout = primitive.descriptor(Argument.WEIGHTS)
        if layout.equals(source.descriptor):
            return primitive, source
        return primitive, builder.convert(source, builder.blocked(layout), "weights")


class GivenWeights(Record):
    """Weights that the primitive reads as they lie."""

    buffer: Buffer

    def primitive(self, create: Create) -> DnnlPrimitive:
        return create(self.buffer.descriptor)

    def supply(self, builder: KernelBuilder, create: Create) -> tuple[DnnlPrimitive, Buffer]:
        return self.primitive(create), self.buffer


Weights = ConstantWeights | VaryingWeights | GivenWeights
