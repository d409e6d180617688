"""The symbols that MXNet 1.9.1 saved, and the values that it computed, in ``dialects/mxnet/make_values.py``."""

import base64
import gzip
import json
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import graphlab as gl

CASES = json.loads(gzip.decompress(Path(__file__).with_name("dialects").joinpath("mxnet/values.json.gz").read_bytes()))


def named(prefix):
    return [name for name in CASES if name.startswith(prefix)]


def arrays(name, part):
    packed = CASES[name][part].items()
    return {key: np.frombuffer(base64.b64decode(data), dtype).reshape(shape) for key, (dtype, shape, data) in packed}


def load(name, folder):
    (folder / "net-symbol.json").write_text(json.dumps(CASES[name]["symbol"]))
    return gl.load(folder / "net-symbol.json", params=arrays(name, "parameters") or None)


def assert_as_in_mxnet(name, outputs):
    for actual, expected in zip(outputs, arrays(name, "outputs").values(), strict=True):
        assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
