"""Writes ``values.json.gz``: small symbols as MXNet 1.9.1 saves them, with what it computes for them.

Run it where that MXNet is installed, which needs Python 3.9 and NumPy 1.23: ``python make_values.py``.
"""

import base64
import gzip
import json
import tempfile
from pathlib import Path

SHAPES = {"x": (2, 3, 4), "y": (3, 4), "v": (4,), "m": (4, 4), "u": (1, 3, 1)}
UNARY = """absolute negative sign square reciprocal sqrt cbrt exp expm1 log log2 log10 log1p degrees radians sin cos tan
    sinh cosh tanh arctan arcsinh"""
ROUNDING = "rint fix floor ceil trunc around isnan isinf isfinite isposinf isneginf logical_not nan_to_num"
BINARY = """add subtract multiply true_divide mod power maximum minimum arctan2 hypot ldexp equal not_equal less
    less_equal greater greater_equal"""
EXPRESSIONS = """
np.arcsin(x); np.arccos(x); np.arctanh(x); np.arccosh(p + 1); np.copysign(p, y); np.around(x, 1); np.mod(x, 0)
i + j; i * 2; i * 2.5; i / j; i / 2; 2 / j; i % j; p * j; b * y; b + 2; np.sqrt(j); np.maximum(j, 2.5); (x > 0).sum()
np.bitwise_not(b); np.bitwise_and(i, j); np.bitwise_or(i, j); np.bitwise_xor(i, j); np.bitwise_and(i, 3)
np.bitwise_or(i, 3); np.bitwise_xor(i, 3); np.nan_to_num(h, nan=1, posinf=2, neginf=-3); np.copy(x)
i.sum(axis=1); i.mean(axis=1); x.sum(axis=0, dtype='float64'); np.std(x, axis=1, ddof=1); np.sum(x, axis=())
np.argmax(x); np.argmin(x, axis=-1); np.cumsum(x, axis=1); np.diff(x, 2); np.trace(x, 1, 1, 2); np.quantile(x, 0.4)
np.average(x, axis=2, weights=v); np.average(x, weights=p, returned=True); np.average(x, axis=0, returned=True)
np.percentile(x, k * 10, axis=1, keepdims=True); np.linalg.norm(x); np.linalg.norm(x, 1, axis=1, keepdims=True)
np.linalg.norm(x, 'fro', axis=(1, 2)); np.linalg.norm(v, 3); np.linalg.inv(m); np.linalg.det(m); np.linalg.solve(m, v)
np.dot(x, m); np.dot(v, v); np.matmul(x, m); np.tensordot(x, y); np.tensordot(x, y, ([1], [0])); np.outer(v, k)
np.einsum('bij,ij->bi', x, y); x.reshape(-1, 4); npx.reshape(x, (-5, -2)); npx.reshape(x, (-2, -2, -6, 2, -1))
npx.reshape(u, (-3, -4)); npx.reshape(x, (-4, -5), reverse=True); x.T; x.transpose(1, 0, 2); np.squeeze(u)
np.moveaxis(x, (0, 1), (2, 0)); np.broadcast_to(u, (2, -2, 4)); np.flip(x); np.flip(x, 1); np.roll(x, 2)
np.roll(x, (1, 2), (0, 2)); np.rot90(x, 3, (1, 2)); np.atleast_1d(x.sum()); np.atleast_2d(v, k); np.atleast_3d(y)
x[1]; x[:, -1, ::2]; x[0, 1, 2]; np.concatenate([x, p], axis=-1); np.concatenate([x, y], axis=None)
np.stack([x, p], 1); np.vstack([y, v]); np.hstack([v, k]); np.dstack([y, y]); np.column_stack([y, k])
np.array_split(x, 3, 2); np.hsplit(x, 3); np.hsplit(v, [1]); np.dsplit(x, [1, 3]); np.where(b, x, y)
np.where(x > 0, x, 0); np.where(x > 0, -1, y); np.where(b, 1, 2); np.take(x, k, 1); np.argsort(x, 1); np.tril(x, 1)
np.diag(v, 1); np.diagflat(y); np.diagonal(x, 1, 1, 2); np.unique(i, True, True, True); npx.nonzero(b)
np.bincount(j.reshape(-1)); np.pad(y, ((1, 2), (2, 0))); np.pad(y, ((1, 2), (2, 0)), 'reflect')
np.pad(y, ((1, 1), (1, 2)), 'maximum'); x + np.zeros((3, 4)); x + np.ones(()); np.ones_like(x, dtype='int32')
np.concatenate([x, np.zeros((0, 3, 4))]); x + np.arange(1, 9, 2); y + np.eye(3, 4, 1); m + np.identity(4)
v + np.logspace(0, 1, 4); v + np.hanning(4); v + np.hamming(4); v + np.blackman(4); i + np.indices((3, 4))
npx.relu(x); npx.sigmoid(x); npx.softmax(x, axis=1); npx.pick(y, k); npx.one_hot(k, 4); np.clip(x, None, 0.2)
"""


def draw(*shape):
    return rng.uniform(-1, 1, shape).astype("float32")


def store(name, symbol, inputs, parameters, outputs, gradients=()):
    def packed(arrays):
        return {key: [x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()] for key, x in dict(arrays).items()}

    parts = {"inputs": inputs, "parameters": parameters, "outputs": enumerate(outputs), "gradients": gradients}
    cases[name] = {"symbol": json.loads(symbol)} | {key: packed(arrays) for key, arrays in parts.items()}


def bound(name, symbol, differentiable=True, **inputs):
    """Each output's head gradient is the cosine of its elements' positions."""
    shapes = {key: x.shape for key, x in inputs.items()}
    executor = symbol.simple_bind(mx.cpu(), grad_req="write", **shapes)
    parameters = {key: draw(*x.shape) / 2 for key, x in executor.arg_dict.items() if key not in inputs}
    outputs = [y.asnumpy() for y in executor.forward(differentiable, **inputs, **parameters)]
    if differentiable:
        executor.backward([mx.nd.array(np.cos(np.arange(y.size)).reshape(y.shape)) for y in outputs])
    gradients = {key: executor.grad_dict[key].asnumpy() for key in inputs if differentiable}
    store(name, symbol.tojson(), inputs, parameters, outputs, gradients)


def recurrent():
    rnn, x = mx.rnn, mx.sym.var("x")

    def stacked(*cells):
        stack = rnn.SequentialRNNCell()
        for cell in cells:
            stack.add(cell)
        return stack

    cells = {
        "lstm": rnn.LSTMCell(2),
        "gru": rnn.GRUCell(2),
        "stacked": stacked(rnn.RNNCell(2), rnn.DropoutCell(0.5), rnn.ResidualCell(rnn.GRUCell(2))),
        "bidirectional": rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(2)),
        "zoneout": rnn.ZoneoutCell(rnn.RNNCell(2), 0.2, 0.3),
        "fused": rnn.FusedRNNCell(2, 2, "lstm", bidirectional=True),
        "fused twice": stacked(rnn.FusedRNNCell(2, mode="gru"), rnn.FusedRNNCell(2, mode="rnn_tanh")),
    }
    for name, cell in cells.items():
        bound(f"rnn: {name}", cell.unroll(3, x, merge_outputs=True)[0], name in ("lstm", "gru"), x=draw(5, 3, 4))
    convolutional = rnn.ConvLSTMCell((5, 1, 3, 3), 1).unroll(2, x, merge_outputs=True)[0]
    bound("rnn: convolutional", convolutional, False, x=draw(5, 2, 1, 3, 3))
    bound("rnn: gluon", mx.gluon.rnn.GRU(2, layout="NTC", input_size=4)(x), False, x=draw(5, 3, 4))
    cell = mx.gluon.rnn.LSTMCell(2)
    loop = mx.gluon.contrib.rnn.rnn_cell.dynamic_unroll(cell, x, cell.begin_state(func=mx.sym.ones), layout="NTC")
    bound("rnn: foreach", loop[0], False, x=draw(5, 3, 4))


def vision():
    contrib, (x, y, z) = mx.sym.contrib, map(mx.sym.var, "xyz")
    plain = {"kernel": (3, 3), "pad": (1, 1), "num_filter": 2}
    grouped = {"kernel": (2, 2), "stride": (2, 1), "dilate": (1, 2), "num_filter": 2, "no_bias": True}
    grouped |= {"num_group": 2, "num_deformable_group": 2}
    for name, attrs, taps, size in (("plain", plain, 9, (4, 5)), ("grouped", grouped, 8, (2, 3))):
        inputs = {"x": draw(2, 2, 4, 5), "y": 2 * draw(2, 2 * taps, *size)}
        bound(f"vision: deformable {name}", contrib.DeformableConvolution(x, y, **attrs), **inputs)
        modulated = contrib.ModulatedDeformableConvolution(x, y, z, **attrs)
        bound(f"vision: modulated {name}", modulated, False, **inputs, z=draw(2, taps, *size))
    for name, attrs in {
        "flow": {"max_displacement": 3, "stride2": 2, "pad_size": 3},
        "patches": {"kernel_size": 3, "is_multiply": False, "pad_size": 1, "stride1": 2},
    }.items():
        bound(f"vision: correlation {name}", mx.sym.Correlation(x, y, **attrs), x=draw(1, 2, 5, 6), y=draw(1, 2, 5, 6))
    anchors = {"scales": (1, 2.5), "ratios": (0.3, 1.7), "feature_stride": 8, "rpn_min_size": 6}
    for name, operator, batch, attrs in (
        ("proposal", contrib.Proposal, 1, {"rpn_post_nms_top_n": 6}),
        ("proposal by corners", contrib.Proposal, 1, {"iou_loss": True, "rpn_post_nms_top_n": 6}),
        ("few proposals", contrib.MultiProposal, 2, {"rpn_pre_nms_top_n": 9, "threshold": 0.3, "output_score": True}),
    ):
        inputs = {"x": abs(draw(batch, 8, 4, 5)), "y": draw(batch, 16, 4, 5) / 2}
        sizes = np.float32([[32, 40, 1], [27, 32, 1.5]])[:batch]
        symbol = operator(x, y, z, **{"rpn_post_nms_top_n": 12, **anchors, **attrs})
        bound(f"vision: {name}", symbol, False, **inputs, z=sizes)
    inputs = {"x": draw(2, 8, 4, 5), "y": np.float32([[0, 1.2, 2.6, 7.1, 6.4], [1, 5, 5, 5, 5], [1, -3, 2, 14, 12]])}
    pooling = {"spatial_scale": 0.5, "output_dim": 2, "pooled_size": 3, "group_size": 2}
    bound("vision: position-sensitive", contrib.PSROIPooling(x, y, **pooling), **inputs)
    deformable = contrib.DeformablePSROIPooling(x, y, z, **pooling, part_size=2, trans_std=0.2, sample_per_part=2)
    bound("vision: deformable position-sensitive", deformable, **inputs, z=draw(3, 4, 2, 2))
    bound("matrix: determinant", mx.sym.linalg.det(x), x=draw(3, 3))
    bound("matrix: inverse", mx.sym.linalg.inverse(x), x=draw(2, 3, 3))


def exported(name, block, *arrays):
    block.initialize(mx.init.Uniform(0.5))
    block.hybridize()
    results = block(*(mx.np.array(x, dtype=x.dtype) for x in arrays))
    outputs = [y.asnumpy() for y in (results if isinstance(results, (list, tuple)) else [results])]
    with tempfile.TemporaryDirectory() as folder:
        block.export(f"{folder}/net")
        symbol = Path(folder, "net-symbol.json").read_text()
    inputs = {f"data{number if arrays[1:] else ''}": x for number, x in enumerate(arrays)}
    store(name, symbol, inputs, {key: x.data().asnumpy() for key, x in block.collect_params().items()}, outputs)


def numpy_mode():
    mx.npx.set_np()
    nn, arrays = mx.gluon.nn, {name: draw(*shape) for name, shape in SHAPES.items()}
    arrays |= {"p": abs(arrays["x"]) + 0.5, "b": arrays["x"] > 0, "k": np.float32([2, 0, 1])}
    arrays |= {"i": rng.randint(-5, 6, (2, 3, 4), "int32"), "j": rng.randint(1, 4, (3, 4), "int32")}
    arrays["h"] = np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, np.nan, np.inf, -np.inf])

    class Expression(nn.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            return eval(self.code, {"np": F.np, "npx": F.npx, **{k: inputs[n] for n, k in enumerate(self.names)}})

    texts = [f"np.{name}(p)" for name in UNARY.split()] + [f"np.{name}(h)" for name in ROUNDING.split()]
    texts += [f"np.{name}({operands})" for name in BINARY.split() for operands in ("p, y", "p, 2", "1.5, y")]
    for name in ("sum", "prod", "max", "min", "mean", "std", "var", "all", "any"):
        texts += [f"np.{name}(x)", f"np.{name}(x, axis=(0, 2), keepdims=True)"]
    for text in texts + EXPRESSIONS.strip().replace("\n", "; ").split("; "):
        block = Expression(prefix="")
        block.code = compile(text, "", "eval")
        block.names = [name for name in block.code.co_names if name in arrays]
        exported(f"np: {text}", block, *map(arrays.get, block.names))
    images = [nn.Conv2D(2, 3), nn.BatchNorm(), nn.Swish(), nn.MaxPool2D(), nn.Flatten(), nn.Dense(3), nn.LayerNorm()]
    tokens = [nn.Embedding(4, 3), nn.Dense(2, flatten=False), nn.GELU()]
    for name, layers, x in (("images", images, draw(2, 1, 6, 6)), ("tokens", tokens, arrays["j"])):
        block = nn.HybridSequential()
        block.add(*layers)
        exported(f"gluon: {name}", block, x)
    exported("gluon: loss", mx.gluon.loss.SoftmaxCELoss(), arrays["y"], arrays["k"])


if __name__ == "__main__":
    import mxnet as mx
    import numpy as np

    rng, cases = np.random.RandomState(0), {}
    mx.random.seed(0)
    recurrent()
    vision()
    numpy_mode()
    Path(__file__).with_name("values.json.gz").write_bytes(gzip.compress(json.dumps(cases).encode(), mtime=0))
