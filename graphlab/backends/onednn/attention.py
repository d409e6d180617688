"""Attention as one step: a few samples at a time, so that their scores stay in the cache."""

from __future__ import annotations

import math

import numpy as np

from graphlab.backends.base import Kernel, dense_strides
from graphlab.backends.onednn.buffers import FLOAT, Buffer
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Argument
from graphlab.backends.onednn.epilogue import as_vector
from graphlab.backends.onednn.matmul import as_matrices, create_matmul
from graphlab.backends.onednn.normalization import run_softmax
from graphlab.backends.onednn.primitives import PLAIN, Attributes
from graphlab.ir.node import Node

_CACHED_SCORES = 1 << 18


def attention(builder: KernelBuilder, node: Node) -> Kernel:
    """The result lies as the query does, so that joining its heads again is a view."""
    query, key, value, *masks = map(builder.input, node.inputs)
    ndim, shape = query.ndim, node.outputs[0].type.shape
    query, key, value = (as_matrices(builder, buffer, ndim) for buffer in (query, key, value))
    order = [*(axis for axis in query.order if axis != ndim - 1), ndim - 1]
    result = builder.output(node.outputs[0], dense_strides(shape, order))
    whole = (*shape[:-1], key.shape[-2])
    samples = shape[0] if ndim == 2 else min(max(_CACHED_SCORES // math.prod(whole[1:]), 1), shape[0])
    scores = builder.temporary((samples, *whole[1:]))
    for start in range(0, shape[0], samples):
        count = min(samples, shape[0] - start)
        queries, results, *mask = (
            buffer.part(0, start, count) for buffer in (query, result, *(mask.broadcast_to(whole) for mask in masks))
        )
        keys, values = (buffer if ndim == 2 else buffer.part(0, start, count) for buffer in (key, value))
        weights = scores.part(0, 0, count)
        _score(builder, queries, keys.swapaxes(-1, -2), weights, float(node.attrs["scale"]), *mask)
        rows = weights.viewed_as((weights.size // whole[-1], whole[-1]))
        run_softmax(builder, rows, rows)
        primitive = create_matmul(weights.descriptor, values.descriptor, None, results.descriptor, PLAIN)
        builder.run(primitive, {Argument.SOURCE: weights, Argument.WEIGHTS: values, Argument.DESTINATION: results})
    return builder.finish(primitive)


def _score(
    builder: KernelBuilder, queries: Buffer, keys: Buffer, scores: Buffer, scale: float, mask: Buffer | None = None
) -> None:
    """A mask that is the same for every query is the product's bias."""
    arguments: dict[int, Buffer] = {Argument.SOURCE: queries, Argument.WEIGHTS: keys, Argument.DESTINATION: scores}
    arguments[Argument.SCALES_OF | Argument.WEIGHTS] = Buffer.holding(np.array([scale], FLOAT))
    bias = None
    if mask and (vector := as_vector(mask, mask.ndim - 1)) and vector.size == mask.shape[-1]:
        bias = arguments[Argument.BIAS] = builder.laid_out(mask.unbroadcast(), role="mask")
    attributes = Attributes(scales=((Argument.WEIGHTS, 0),))
    described = queries.descriptor, keys.descriptor, bias.descriptor if bias else None, scores.descriptor
    builder.run(create_matmul(*described, attributes), arguments)
    if mask and not bias:
        builder.compute(np.add, scores, mask, scores)
