"""A whole text from ``gl.generation``, beside the decoding benchmark and greedy loops that are written by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import engines, models
from benchmarks.decoding import WARM_TOKENS, Step, Text
from benchmarks.harness import OURS, Row, alternate, benchmark, seconds

PROMPT, STEPS, ROUNDS = np.array([[464, 3139, 286, 4881, 318, 257, 1748, 286]]), 64, 9
BY_HAND, DECODING = "graphlab, by hand", "plain decoding"


def greedy(decoder: models.Decoder, step: Step, steps: int) -> np.ndarray:
    names, tokens = decoder.cache_names("past_key_values"), []
    feeds = decoder.feeds(0, PROMPT.shape[1]) | {"input_ids": PROMPT}
    for length in range(PROMPT.shape[1], PROMPT.shape[1] + steps):
        logits, *cache = step(feeds)
        tokens.append(logits[:, -1:].argmax(-1))
        feeds = {
            "input_ids": tokens[-1],
            "attention_mask": np.ones((1, length + 1), np.int64),
            "position_ids": np.array([[length]]),
            **dict(zip(names, cache, strict=True)),
        }
    return np.concatenate(tokens, 1)


def _rows(title: str, decoder: models.Decoder, path: Path) -> Iterator[Row]:
    """A token's time leaves out reading the prompt, as plain decoding does. A first text includes opening the file."""
    import graphlab as gl

    def ours() -> Callable[[int], np.ndarray]:
        graph = gl.load(path)
        plan = cache(lambda steps: gl.compile(gl.generation(graph, steps), threads=engines.THREADS))
        return lambda steps: plan(steps)({"input_ids": PROMPT})[0]

    def by_hand() -> Callable[[int], np.ndarray]:
        return partial(greedy, decoder, gl.compile(path, threads=engines.THREADS))

    def onnxruntime() -> Callable[[int], np.ndarray]:
        session = engines.onnxruntime_session(path)
        return partial(greedy, decoder, lambda feeds: session.run(None, feeds))

    def seconds_a_token(call: Callable[[int], np.ndarray]) -> float:
        whole = seconds(partial(call, STEPS))
        return (whole - seconds(partial(call, 2))) / (STEPS - 2)

    makers = {OURS: ours, BY_HAND: by_hand, "onnxruntime": onnxruntime}
    calls = {name: make() for name, make in makers.items()}
    if any(len({call(steps).tobytes() for call in calls.values()}) > 1 for steps in (STEPS, 2)):
        raise AssertionError("the engines give different tokens")
    text = Text(decoder, gl.compile(path, threads=engines.THREADS))
    text.advance(WARM_TOKENS)
    measures = {name: partial(seconds_a_token, call) for name, call in calls.items()}
    warm = alternate({**measures, DECODING: text.seconds_a_token}, ROUNDS)
    yield Row(f"{title}, a token of {STEPS} generated", warm, DECODING, 1)
    del calls, measures, text
    first = alternate({name: lambda make=make: seconds(lambda: make()(STEPS)) for name, make in makers.items()}, 3)
    yield Row(f"{title}, the first {STEPS} tokens from its file", first, BY_HAND)


@benchmark
def generating_smollm2() -> Iterator[Row]:
    yield from _rows("SmolLM2-135M", models.SMOLLM2_DECODER, models.smollm2_decoder())


@benchmark
def generating_distilgpt2() -> Iterator[Row]:
    yield from _rows("distilgpt2", models.DISTILGPT2_DECODER, models.distilgpt2_decoder())
