"""Fourier transforms, and the filters and counts that turn a signal into features."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from graphlab.dialects.onnx.definition import NEWEST, element_type, integer, one_of, onnx_op
from graphlab.ir.errors import ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor


def _complex(x: Tensor, length: int) -> Tensor:
    """``(..., n, 1 or 2)`` as ``(..., length, 2)``, cut short or filled with zeros."""
    return core.pad(x, [(0, 0)] * (x.ndim - 2) + [(0, length - x.shape[-2]), (0, 2 - x.shape[-1])])


@onnx_op("DFT")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int = NEWEST,
) -> Tensor:
    along = core.normalize_axis((1 if opset < 20 else -2) if axis is None else integer(axis), x.ndim)
    if along == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ShapeError(f"cannot transform axis {along} of {x.shape}: the last axis is for real and imaginary parts")
    signal, to_real = x.moveaxis(along, -2), inverse and onesided
    natural = 2 * (x.shape[along] - 1) if to_real else x.shape[along]
    length = natural if dft_length is None else integer(dft_length)
    if to_real:  # The half that was left out mirrors the half that was given.
        half = _complex(signal, length // 2 + 1)
        mirrored = core.flip(half[..., 1 : (length + 1) // 2, :], -2) * core.constant([1, -1], x.dtype)
        signal = core.concat([half, mirrored], -2)
    y = core.fourier(_complex(signal, length), bool(inverse))
    y = y[..., :1] if to_real else y[..., : length // 2 + 1, :] if onesided else y
    return y.moveaxis(-2, along)


@onnx_op("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    x = x.unsqueeze(2) if x.ndim == 2 else x  # PyTorch leaves out the axis of parts.
    length = integer(frame_length) if frame_length is not None else x.shape[1] if window is None else window.size
    starts = range(0, x.shape[1] - length + 1, integer(frame_step))
    frames = core.gather(x, (core.iota(len(starts)) * starts.step).unsqueeze(1) + core.iota(length), axis=1)
    return dft(frames if window is None else frames * window.unsqueeze(1), onesided=onesided)


@onnx_op("MelWeightMatrix")
def mel_weights(*settings: Tensor, output_datatype: int = 1) -> Tensor:
    """Triangular filters, whose corners are evenly spaced in mels and then rounded down to whole bins."""
    count, length, rate, *edges = (setting.known().item() for setting in settings)
    low, high = np.log1p(np.array(edges) / 700)
    corners = (length + 1) * 700 * np.expm1(np.linspace(low, high, count + 2, endpoint=False)) // rate
    bins, (left, peak, right) = np.arange(length // 2 + 1)[:, None], (corners[i : i + count] for i in range(3))
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return core.constant(np.where(bins == peak, 1, slopes.clip(0)), element_type(output_datatype))


@onnx_op("TfIdfVectorizer")
def count_ngrams(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    found, pool = [], core.constant(pool_strings, str) if pool_strings else core.constant(pool_int64s, x.dtype)
    for length, (start, stop) in enumerate(itertools.pairwise([*ngram_counts, pool.size]), 1):
        grams = pool[start:stop].reshape((stop - start) // length, length)
        counts = core.full((*x.shape[:-1], grams.shape[0]), 0)
        for gap in range(1, 2 + max_skip_count * (length > 1)) if min_gram_length <= length <= max_gram_length else ():
            places = core.iota(max(x.shape[-1] - gap * (length - 1), 0)).unsqueeze(1) + gap * core.iota(length)
            counts += core.gather(x, places, axis=-1).unsqueeze(-2).equal(grams).min(-1).astype(np.float32).sum(-2)
        found.append(counts)
    counts, indices = core.concat(found, -1), core.constant(ngram_indexes, np.int64)
    is_clipped, is_weighted = one_of("mode", mode, {"TF": (0, 0), "IDF": (1, 1), "TFIDF": (0, 1)})
    y = core.scatter(core.full((*x.shape[:-1], max(ngram_indexes) + 1), 0), counts, indices, axis=-1, combine="add")
    y = core.minimum(y, 1) if is_clipped else y
    return y * core.constant(weights, np.float32) if is_weighted and weights else y
