"""Groups share launches only where nothing tells them apart but their tensors."""

import numpy as np
from onnx.parser import parse_model

import graphlab as gl

X, Y = np.random.default_rng(0).uniform(1, 2, (2, 6, 6)).astype(np.float32)
ALIKE = {
    "Pow(x, two)": X**2,
    "Pow(y, two)": Y**2,
    "Pow(x, three)": X**3,
    "Pow(x, half)": X**0.5,
    "Sub(x, y)": X - Y,
    "Sub(y, x)": Y - X,
    "Sub(x, x)": X - X,
    "Sub(x, transposed)": X - Y.T,
    "Sub(x, two)": X - 2,
    "Sub(x, three)": X - 3,
    "HardSigmoid<alpha = 0.1>(x)": 0.1 * X + 0.5,
    "HardSigmoid<alpha = 0.2>(x)": 0.2 * X + 0.5,
}


def test_groups_that_are_nearly_alike_each_give_their_own_result():
    outputs = ", ".join(f"float[6, 6] r{number}" for number in range(len(ALIKE)))
    nodes = "\n".join(f"r{number} = {call}" for number, call in enumerate(ALIKE))
    model = parse_model(f"""<opset_import: ["": 18]> g (float[6, 6] x, float[6, 6] y) => ({outputs})
        <float two = {{2}}, float three = {{3}}, float half = {{0.5}}> {{ transposed = Transpose(y) {nodes} }}""")
    results = gl.run(model, {"x": X, "y": Y}, backend="onednn")
    for result, (call, expected) in zip(results, ALIKE.items(), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-6, err_msg=call)
