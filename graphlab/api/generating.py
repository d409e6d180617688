"""Making a language model's step into a loop over tokens."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np

from graphlab.api.arguments import as_graph
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.passes.generation.decoder import Decoder
from graphlab.passes.generation.loop import generation_of


def generation(
    decoder: Any,
    steps: int = 64,
    cache: Mapping[str, str | None] | None = None,
    stop: int | Iterable[int] | None = None,
) -> Graph:
    """A graph that continues the prompt ``input_ids`` greedily. Its loop's iteration ``i`` makes new token ``i``.

    ``decoder`` is a graph of one step. Its mask, positions and cache are made for it, and its further inputs stay
    inputs. A batch with padding also takes an ``attention_mask``. The outputs are ``tokens``, of shape
    ``(batch, steps)``, and the ``logits`` that they were chosen from. They are shorter if every row has met a ``stop``
    token; a row that has met one repeats it. Where graphlab cannot tell, ``cache`` maps an input's name to that of
    the output which takes its place, or to ``None`` if it stays an input.

    >>> import onnx, graphlab as gl
    >>> decoder = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
    ...     counting (int64[B, N] input_ids) => (float[B, N, 3] logits) <float[3, 3] next = {0,1,0, 0,0,1, 1,0,0}> {
    ...         logits = Gather(next, input_ids)
    ...     }''')
    >>> gl.run(gl.generation(decoder, steps=5), {"input_ids": [[0, 1]]})[0]
    array([[2, 0, 1, 2, 0]])
    """
    if not isinstance(steps, Integral) or isinstance(steps, bool) or steps < 1:
        raise InputError(f"steps must be a positive number, not {steps!r}")
    if not isinstance(cache or {}, Mapping):
        raise InputError(f"cache= maps the names of inputs to those of outputs, but got {type(cache).__name__}")
    given = stop.tolist() if isinstance(stop, np.ndarray) else stop
    marks: list[Any] = [] if given is None else list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(mark, Integral) and int(mark) >= 0 for mark in marks):
        raise InputError(f"stop must be a token's number, or several, not {stop!r}")
    return generation_of(Decoder(as_graph(decoder), cache or {}), int(steps), [int(mark) for mark in marks])
