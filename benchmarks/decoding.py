"""Language models, a token at a time. Each engine feeds back its own cache, and meets each length once."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks import engines, models
from benchmarks.harness import OURS, Row, alternate, benchmark, require_agreement, seconds

FIRST_LENGTH, WARM_TOKENS, TOKENS_A_TURN = 64, 5, 8
Step = Callable[[Mapping[str, np.ndarray]], Sequence[np.ndarray]]


class Text:
    """One engine's progress through a fixed sequence of tokens."""

    def __init__(self, decoder: models.Decoder, step: Step) -> None:
        self._step, self._names = step, decoder.cache_names("past_key_values")
        self._feeds, self.length = decoder.feeds(FIRST_LENGTH), FIRST_LENGTH

    def advance(self, count: int = 1) -> np.ndarray:
        for _ in range(count):
            logits, *longer = self._step(self._feeds)
            self.length += 1
            self._feeds = {
                "input_ids": np.array([[1000 + self.length]]),
                "attention_mask": np.ones((1, self.length + 1), np.int64),
                "position_ids": np.array([[self.length]]),
                **dict(zip(self._names, longer, strict=True)),
            }
        return logits

    @property
    def cache_bytes(self) -> int:
        return sum(self._feeds[name].nbytes for name in self._names)

    def seconds_a_token(self) -> float:
        self.advance()
        return seconds(lambda: self.advance(TOKENS_A_TURN)) / TOKENS_A_TURN


@cache
def memory_bandwidth() -> float:
    """The most bytes a second that all the cores read, by BLAS's product with one row or by NumPy's maximum."""
    matrix = np.ones((1 << 16, 2048), np.float32)
    parts = np.array_split(matrix.view(np.int32), engines.THREADS)
    with ThreadPoolExecutor(engines.THREADS) as pool:
        readers = (lambda: matrix @ matrix[0], lambda: list(pool.map(np.max, parts)))
        return matrix.nbytes / min(seconds(read) for read in readers for _ in range(8))


def _weight_bytes(graph) -> int:
    """Of a table that is only looked up in, a token reads next to nothing."""
    weights = (leaf for leaf in graph.leaves if leaf.constant and any(x.op != "Gather" for x in leaf.consumers))
    return sum(leaf.type.nbytes for leaf in weights)


def _row(title: str, decoder: models.Decoder, path: Path, limit: float) -> Row:
    import graphlab as gl

    graph, session = gl.load(path), engines.onnxruntime_session(path)
    request = engines.openvino_request(path)
    steps: dict[str, Step] = {
        OURS: gl.compile(graph, threads=engines.THREADS),
        "onnxruntime": lambda feeds: session.run(None, feeds),
        "OpenVINO": lambda feeds: request.infer(feeds, share_inputs=True).to_tuple(),
    }
    texts = {name: Text(decoder, step) for name, step in steps.items()}
    require_agreement({name: text.advance(WARM_TOKENS) for name, text in texts.items()})
    cached = texts[OURS].cache_bytes
    samples = alternate({name: text.seconds_a_token for name, text in texts.items()})
    require_agreement({name: text.advance() for name, text in texts.items()})
    moved = _weight_bytes(graph) + cached + texts[OURS].cache_bytes  # The mean cache, read once and written once.
    share = moved / statistics.median(samples[OURS]) / memory_bandwidth()
    return Row(f"{title}, a token ({share:.0%} of {memory_bandwidth() / 1e9:.0f} GB/s)", samples, "onnxruntime", limit)


@benchmark
def decoding_smollm2() -> Iterator[Row]:
    yield _row("SmolLM2-135M", models.SMOLLM2_DECODER, models.smollm2_decoder(), 1.0)


@benchmark
def decoding_smollm2_4_bits() -> Iterator[Row]:
    yield _row("SmolLM2-135M in 4 bits", models.SMOLLM2_DECODER, models.smollm2_decoder_4_bits(), 0.85)


@benchmark
def decoding_distilgpt2() -> Iterator[Row]:
    yield _row("distilgpt2", models.DISTILGPT2_DECODER, models.distilgpt2_decoder(), 1.0)
