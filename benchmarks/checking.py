"""What a verdict costs: ``find_nan`` in time, and ``compare`` in memory. And what ranking by harm gains."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks import models
from benchmarks.harness import OURS, Row, benchmark, race

PLAIN = "a plain run"
BOTH = "two models and their activations"
CASES = {
    "ResNet-50": (models.resnet50, partial(models.images, 1)),
    "MiniLM": (models.minilm, partial(models.tokens, 1)),
}


@benchmark
def finding_no_nan() -> Iterator[Row]:
    import graphlab as gl

    for title, (path, make_inputs) in CASES.items():
        plan, inputs = gl.compile(path()), make_inputs()
        assert not gl.find_nan(plan, inputs)
        times = race({OURS: partial(gl.find_nan, plan, inputs), PLAIN: partial(plan, inputs)})
        yield Row(f"{title}, find_nan on a healthy run", times, PLAIN, 3)


def _in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def _resident(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _comparing(title: str) -> tuple[int, int]:
    """The peak beyond what a tiny comparison leaves, and twice the bytes of the weights and of every tensor."""
    import graphlab as gl
    from graphlab.passes.infer import infer
    from graphlab.runtime.inputs import types_for

    tanh = gl.sym.tanh(gl.sym.var("x")).graph
    gl.compare(tanh, [np.ones(1 << 14, "f")])
    before = _resident("VmRSS")
    if title in CASES:
        graph, other, inputs = gl.load(CASES[title][0]()), gl.load(CASES[title][0]()), CASES[title][1]()
    else:
        graph, other, inputs = tanh, "onednn", [np.random.default_rng(0).standard_normal((32, 1024, 1024), "f")]
    assert gl.compare(graph, inputs, against=other).ok
    peak = _resident("VmHWM") - before
    return peak, 2 * sum(type.nbytes for type in infer(graph, types_for(graph, inputs)).types.values())


@benchmark
def comparing() -> Iterator[Row]:
    for title in (*CASES, "One tensor of 128 MiB"):
        peak, both = _in_a_new_process(_comparing, title)
        yield Row(f"{title}, the peak memory of compare", {OURS: [peak], BOTH: [both]}, BOTH, 2, "B")


def _ranking() -> list[Row]:
    """It is ranked on 128 tokens of one of Python's help pages, and judged by onnxruntime on 256 of four others."""
    import onnxruntime
    from scipy.special import rel_entr, softmax
    from transformers import AutoTokenizer

    import graphlab as gl

    tokenizer = AutoTokenizer.from_pretrained(models.SMOLLM2)

    def text(topic: str, length: int) -> dict[str, np.ndarray]:
        return {"input_ids": np.array([tokenizer(" ".join(topics[topic].split()[:400]))["input_ids"][:length]])}

    def odds(model: str | bytes) -> np.ndarray:
        session, unseen = onnxruntime.InferenceSession(model), ("debugger", "exceptions", "import", "naming")
        return softmax(np.concatenate([session.run(None, text(topic, 256))[0][0] for topic in unseen]), -1)

    graph, rounded, start = gl.load(models.smollm2()), models.smollm2_in_4_bits(), time.perf_counter()
    culprits = gl.compare(graph, text("objects", 128), against=rounded, metric="kl").culprits
    times = {OURS: [time.perf_counter() - start], "a budget of": [120]}
    right, spared = odds(str(models.smollm2())), models.smollm2_in_4_bits(row.node.name for row in culprits[:20])
    before, after = (rel_entr(right, odds(model.SerializeToString())).sum(-1).mean() for model in (rounded, spared))
    return [
        Row(f"SmolLM2-135M in 4 bits, ranking {len(culprits)} layers", times, "a budget of", 1),
        Row(
            "Its KL divergence with the top 20 in float",
            {OURS: [after], "with none": [before]},
            "with none",
            0.72,
            "nats",
        ),
    ]


@benchmark
def ranking_smollm2() -> Iterator[Row]:
    yield from _in_a_new_process(_ranking)
