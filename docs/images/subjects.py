"""The models in the screenshots. Their weights are random, so nothing is downloaded."""

from pathlib import Path

import nbformat
import numpy as np

import graphlab as gl
from graphlab import nd


def weight(*shape, name, scale=1.0):
    rng = np.random.default_rng([*shape, *name.encode()])
    return nd.array(rng.normal(0, scale / np.sqrt(np.prod(shape[1:])), shape), name=name)


def dense(x, width, name):
    matrix = weight(width, x.shape[-1], name=f"{name}_weight")
    return nd.FullyConnected(x, matrix, num_hidden=width, no_bias=True, flatten=False, name=name)


def attention(x, mask):
    query, key, value = (dense(x, 64, name) for name in ("query", "key", "value"))
    scores = nd.batch_dot(query, key, transpose_b=True) / 8
    weights = nd.exp(scores) * mask
    total = nd.sum(weights, axis=-1, keepdims=True)
    shares = nd.broadcast_div(weights, total)
    return nd.batch_dot(shares, value, name="context")


def transformer():
    """Its hand-written softmax divides by zero in the rows of padding, which may attend to nothing."""

    def encode(tokens, mask):
        x = dense(tokens, 64, "embed")
        for number in range(6):
            with gl.scope(f"layer{number}"):
                with gl.scope("attention"):
                    attended = attention(x, mask)
                x = nd.elemwise_add(x, attended, name="residual")
                with gl.scope("feed_forward"):
                    x = x + dense(nd.relu(dense(x, 256, "widen")), 64, "narrow")
        return x

    mask = np.tril(np.ones((4, 24, 24)))
    mask[2, 19:] = 0
    return gl.trace(encode, weight(4, 24, 32, name="tokens", scale=20), nd.array(mask))


def residual_network(is_revised=False):
    def convolve(x, name, channels=32):
        kernel = weight(channels, x.shape[1], 3, 3, name=f"{name}_weight")
        if is_revised and name == "conv1a":
            kernel = nd.array(np.round(kernel.asnumpy() * 32) / 32, name=f"{name}_weight")
        x = nd.Convolution(x, kernel, kernel=(3, 3), pad=(1, 1), num_filter=channels, no_bias=True, name=name)
        gamma, beta, mean, variance = (
            nd.array(np.full(channels, start), name=f"{name}_{role}")
            for role, start in {"gamma": 0.9, "beta": 0.1, "mean": 0.0, "variance": 1.0}.items()
        )
        return nd.BatchNorm(x, gamma, beta, mean, variance, name=f"{name}_norm")

    def classify(image):
        x = nd.relu(convolve(image, "stem"), name="stem_relu")
        for number in range(4):
            with gl.scope(f"block{number}"):
                hidden = nd.relu(convolve(x, f"conv{number}a"), name=f"relu{number}a")
                added = nd.elemwise_add(convolve(hidden, f"conv{number}b"), x, name=f"add{number}")
                x = nd.relu(added, name=f"relu{number}b")
        return dense(nd.flatten(nd.Pooling(x, global_pool=True, pool_type="avg")), 10, "logits")

    return gl.trace(classify, weight(1, 3, 64, 64, name="image", scale=100))


def revisions():
    """The second has one layer's weights rounded, has lost the normalization after them, and has a new activation."""
    new = residual_network(is_revised=True).replace("conv1a_norm", lambda x, *_: x)
    return residual_network(), new.replace("relu1a", lambda x: nd.relu(nd.tanh(x, name="squash"), name="relu1a"))


def recurrent_network():
    """Its state grows a little in every iteration, until float32 overflows."""
    recurrent = weight(32, 32, name="recurrent", scale=3.6)

    def step(frame, state):
        mixed = nd.dot(state, recurrent)
        summed = nd.elemwise_add(mixed, frame)
        hidden = nd.relu(summed)
        return hidden, hidden

    def listen(frames, start):
        rows, last = nd.contrib.foreach(step, frames, start, name="listen")
        return rows, last

    return gl.trace(listen, weight(200, 8, 32, name="frames", scale=16), nd.zeros((8, 32)))


def generations():
    """The notebook's comparison of its two decoders, and its tokenizer. IPython runs the cell, so it has its source."""
    from IPython import get_ipython

    shell, notebook = get_ipython(), nbformat.read(Path(__file__).parents[2] / "notebooks/11-generation.ipynb", 4)
    shell.run_cell(next(cell.source for cell in notebook.cells if cell.cell_type == "code"), silent=True)
    right, wrong = (gl.generation(shell.user_ns["decoder"](room), steps=28) for room in (1024, 16))
    return gl.compare(wrong, {"input_ids": [list(range(7))]}, against=right), shell.user_ns["text"]
