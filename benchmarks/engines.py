"""Each engine as a function from a model to a call, which takes named arrays and gives the first output."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Model = Callable[[Mapping[str, np.ndarray]], np.ndarray]


def graphlab(source: object) -> Model:
    import graphlab as gl

    plan = gl.compile(source, threads=THREADS)
    return lambda inputs: plan(inputs)[0]


def onnxruntime_session(path: Path):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def onnxruntime(path: Path) -> Model:
    session = onnxruntime_session(path)
    return lambda inputs: session.run(None, inputs)[0]


def openvino_request(path: Path, shapes_of: Mapping[str, np.ndarray] | None = None):
    """In float32, where it would choose bfloat16, and would round to 8 bits what meets 4-bit weights."""
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    if shapes_of:
        model.reshape({name: array.shape for name, array in shapes_of.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS, "PERFORMANCE_HINT": "LATENCY"}
    return core.compile_model(model, "CPU", {**settings, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}).create_infer_request()


def openvino(path: Path, shapes_of: Mapping[str, np.ndarray]) -> Model:
    """With static shapes, which suit it best."""
    request = openvino_request(path, shapes_of)
    return lambda inputs: request.infer(inputs)[0]


def pytorch(module) -> Model:
    import torch

    torch.set_num_threads(THREADS)

    def call(inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        with torch.inference_mode():
            return module(**{name: torch.from_numpy(array) for name, array in inputs.items()})[0].numpy()

    return call
