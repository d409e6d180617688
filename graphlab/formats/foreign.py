"""Model formats that graphlab does not read: how to know each, and how to get from it to one that it does."""

from __future__ import annotations

import re
from pathlib import Path

from graphlab.ir.records import Record


class _Format(Record):
    suffixes: tuple[str, ...]
    signature: bytes
    """A pattern for the first bytes, which tells the format whatever the file is named."""
    what: str
    advice: str


_ZIP = rb"PK\x03\x04.{26}"
_FORMATS = (
    _Format(
        (".ort",),
        rb"..\0\0ORTM",
        "an onnxruntime ORT-format model",
        "open the .onnx that it was converted from, or have onnxruntime write one: "
        "options = onnxruntime.SessionOptions(); options.optimized_model_filepath = {onnx!r}; "
        "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL; "
        "onnxruntime.InferenceSession({path!r}, options)",
    ),
    _Format(
        (".xml",),
        rb"(\xef\xbb\xbf)?(\s|<\?xml[^>]*>|<!--[^>]*>)*<net[\s>]",
        "an OpenVINO model",
        "open the ONNX or PyTorch model that it was made from, or convert it to ONNX with the openvino2onnx package",
    ),
    _Format(
        (".tflite",),
        rb"..\0\0TFL3",
        "a TensorFlow Lite model",
        "convert it to ONNX: python -m tf2onnx.convert --tflite {path!r} --output {onnx!r}",
    ),
    _Format(
        (".keras", ".h5", ".hdf5"),
        _ZIP + rb"metadata\.json.{0,40}keras_version|\x89HDF\r\n",
        "a Keras model",
        "convert it to ONNX: keras.saving.load_model({path!r}).export({onnx!r}, format='onnx')",
    ),
    _Format(
        (".gguf",),
        rb"GGUF[\0-\x09]\0\0",
        "a GGUF file of llama.cpp's, with weights but no graph",
        "make it a module with transformers.AutoModelForCausalLM.from_pretrained({folder!r}, gguf_file={name!r}) "
        "and use gl.trace(module, *examples), or open an ONNX export of the model",
    ),
    _Format(
        (".safetensors",),
        rb'....\0\0\0\0\{\s*"',
        "a safetensors file, with weights but no graph",
        "build the PyTorch module, fill it with safetensors.torch.load_model(module, {path!r}), "
        "and use gl.trace(module, *examples)",
    ),
    _Format(
        (".pt2",),
        _ZIP + rb"[^/]{0,255}/(archive_format|data/(weights|constants|sample_inputs)/|models/)",
        "a program saved by torch.export, which could run code if opened",
        "if you trust it, use module = torch.export.load({path!r}).module() and then gl.trace(module, *examples)",
    ),
)


def by_signature(file: Path, head: bytes) -> str | None:
    """What to say of a file whose first bytes are those of another format. A zip file is known by its name too."""
    suffix = file.suffix.lower() if head.startswith(b"PK\x03\x04") else None
    known = (form for form in _FORMATS if suffix in form.suffixes or re.match(form.signature, head, re.DOTALL))
    return next((f"is {_diagnosis(form, file)}" for form in known), None)


def by_name(file: Path) -> str | None:
    known = (form for form in _FORMATS if file.suffix.lower() in form.suffixes)
    return next((f"is named like {_diagnosis(form, file)}" for form in known), None)


def _diagnosis(form: _Format, file: Path) -> str:
    onnx = file.with_name(file.stem + "-converted" * (file.suffix.lower() == ".onnx") + ".onnx")
    advice = form.advice.format(path=str(file), onnx=str(onnx), folder=str(file.parent), name=file.name)
    return f"{form.what}. graphlab does not read that format; {advice}"
