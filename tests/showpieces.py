"""Small graphs with something to see, for the tests of views and widgets."""

import numpy as np

import graphlab as gl
from tests.onnx_text import graph_from

HOSTILE = '<img src=x onerror="window.hacked=1">&amp; "q\\N" </script>{{7*7}}\x01'


def tower(layers=4):
    """Residual layers in scopes, on an input of ones."""
    x = gl.nd.array(np.ones((2, 8)), name="x")
    with gl.record() as recording:
        for number in range(layers):
            with gl.scope(f"layer{number}"):
                hidden = gl.nd.tanh(x, name=f"tanh{number}")
                with gl.scope("gate"):
                    gate = gl.nd.sigmoid(gl.nd.negative(hidden, name=f"negative{number}"), name=f"sigmoid{number}")
                x = gl.nd.elemwise_add(x, gate, name=f"add{number}")
    return recording.graph


def convolution():
    """Its relu cannot be fused into the convolution, since the pool reads that too."""
    rng = np.random.default_rng(0)
    image = gl.sym.var("image", shape=(1, 3, 8, 8))
    first = gl.sym.Convolution(image, kernel=(3, 3), num_filter=4, no_bias=True, name="conv1")
    second = gl.sym.Convolution(
        gl.sym.relu(first, name="relu1"), kernel=(1, 1), num_filter=4, no_bias=True, name="conv2"
    )
    pool = gl.sym.Pooling(second, kernel=(2, 2), name="pool")
    graph = gl.sym.Group([gl.sym.relu(second, name="relu2"), pool]).graph
    graph = graph.replace("conv1_weight", rng.normal(size=(4, 3, 3, 3)).astype("f"))
    return graph.replace("conv2_weight", rng.normal(size=(4, 4, 1, 1)).astype("f"))


def growing(trips=50, factor=10.0):
    """``grown`` is ``factor ** (iteration + 1)``: at ten, float32 overflows in iteration 38."""
    xs, start = gl.nd.zeros((trips, 3), name="xs"), gl.nd.ones((3,), name="start")
    rate = gl.nd.array([factor] * 3, name="rate")

    def step(x, state):
        grown = gl.nd.elemwise_mul(state, rate, name="grown")
        total = gl.nd.elemwise_add(grown, x, name="total")
        return total, total

    with gl.record() as recording:
        rows, last = gl.nd.contrib.foreach(step, xs, start, name="loop")
        recording.outputs = [rows, gl.nd.negative(last, name="after")]
    return recording.graph


def gates():
    """Columns 0 to 11, cut at 3, 6 and 6. The third part is empty, and nothing reads it or the fourth."""
    x = gl.nd.array(np.tile(np.arange(12), (2, 1)), name="x")
    with gl.record() as recording:
        parts = gl.nd.split_v2(x, (3, 6, 6), axis=1, name="cut")
        recording.outputs = [gl.nd.sigmoid(parts[0], name="forget"), gl.nd.tanh(parts[1], name="candidate")]
    return recording.graph


def scratchy():
    """Its operator asks for 4 KiB in the extended form, which hides the 1 KiB of the other."""
    roomy = gl.register_op(
        "roomy",
        lambda context, x: x + 1,
        resources=lambda attrs: [gl.Request("temp_space", bytes=1024)],
        resources_ex=lambda attrs, context: [gl.Request("temp_space", bytes=4096)],
    )
    x = gl.nd.array(np.ones((4, 4)), name="x")
    with gl.record() as recording:
        gl.nd.exp(roomy(gl.nd.tanh(x, name="before"), name="hungry"), name="after")
    return recording.graph


def hostile():
    """Every name in it is markup."""
    with gl.scope(HOSTILE):
        y = gl.sym.exp(gl.sym.relu(gl.sym.var(HOSTILE + "in", shape=(2,)), name=HOSTILE), name="plain")
    return y.graph


def doubling(trips=9):
    """Its state starts at 4 KiB and doubles in each iteration, so nine give 2 MiB."""
    return graph_from(
        f"""(float[1024] x) => (float[M] loop) {{
            n = Constant<value=int64{{{trips}}}>()
            t = Constant<value=bool{{1}}>()
            loop = Loop(n, t, x) <body = step (int64 i, bool c, float[P] h) => (bool c, float[Q] longer) {{
                [twice] longer = Concat<axis=0>(h, h)
            }}>
        }}"""
    )


def two_scans():
    """The first reads and stacks its 50 rows from the end. The second has 10."""
    return graph_from(
        """(float[50, 2] xs, float[10, 2] few) => (float[50, 2] ys, float[10, 2] zs) {
            ys = Scan<num_scan_inputs=1, scan_input_directions=[1], scan_output_directions=[1],
                body = long (float[2] x) => (float[2] y) { [minus] y = Neg(x) }>(xs)
            zs = Scan<num_scan_inputs=1, body = short (float[2] a) => (float[2] z) { [size] z = Abs(a) }>(few)
        }"""
    )


def weighted():
    """Its weights are 101 to 112, and the two outputs of its split are ones and twos."""
    graph = graph_from(
        """(float[2, 4] x) => (float[1, 3] y, float[1, 4] b) {
            a, b = Split<num_outputs=2>(x)
            turned = Transpose(w)
            y = MatMul(a, turned)
        }""",
        w=np.arange(101, 113).reshape(3, 4),
    )
    return graph, {"x": np.array([[1] * 4, [2] * 4], "f")}


def counting(trips, is_open_ended=False):
    """A debugger on a loop, and the list to which its kernel adds each call. ``on_call`` is called with their count."""
    calls = Calls()

    def kernel(context, x):
        calls.append(None)
        calls.on_call(len(calls))
        return x + 1

    tick = gl.register_op("tick", kernel)
    start = gl.sym.var("start")
    if is_open_ended:
        step = lambda h: ([], [tick(h, name="tick")])  # noqa: E731
        last = gl.sym.contrib.while_loop(lambda h: h < trips, step, [start], max_iterations=2 * trips, name="loop")[1][
            0
        ]
        return gl.debug(last, {"start": [0.0]}), calls
    last = gl.sym.contrib.foreach(lambda x, h: ([], tick(h + x, name="tick")), gl.sym.var("xs"), start, name="loop")[1]
    return gl.debug(last, {"start": [0.0], "xs": np.zeros((trips, 1), "f")}), calls


class Calls(list):
    def on_call(self, count):
        pass


def revised():
    """Two versions of a model, which differ in one of each way."""
    weights = np.arange(101, 117, dtype="f").reshape(4, 4)
    old = graph_from(
        """(float[2, 4] x) => (float[2, 4] y) {
            dense = MatMul(x, w)
            leaky = LeakyRelu<alpha=0.1>(dense)
            squash = Tanh(leaky)
            minus = Neg(squash)
            skip = Sub(minus, dense)
            y = Abs(skip)
        }""",
        w=weights,
    )
    weights = weights.copy()
    weights[2, 1] = 110.375
    new = graph_from(
        """(float[2, 4] x) => (float[2, 4] y) {
            dense = MatMul(x, w)
            leaky = LeakyRelu<alpha=0.5>(dense)
            minus = Neg(leaky)
            skip = Sub(minus, x)
            grow = Exp(skip)
            y = Abs(grow)
        }""",
        w=weights,
    )
    return old, new


def two_splits():
    """The second reads the first part of the first."""
    outer = gl.sym.split_v2(gl.sym.var("x", shape=(2, 12)), (4,), axis=1, name="outer")
    inner = gl.sym.split_v2(outer[0], (1,), axis=1, name="inner")
    return gl.sym.Group([gl.sym.exp(inner[1], name="deep"), gl.sym.tanh(outer[1], name="shallow")]).graph


def chain(length=100):
    """A plain Python loop, which overflows in its step 38."""

    def grow(x):
        for _ in range(length):
            x = x * 10 * 1
        return x

    return gl.trace(grow, gl.nd.ones((2,)))
