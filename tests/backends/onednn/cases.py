"""Random core graphs, with operands in every layout, and their comparison with the NumPy backend."""

import os

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from graphlab.backends import get_backend
from graphlab.ir.types import TensorType
from graphlab.ops import core
from graphlab.runtime.plan import Plan
from tests.core_graphs import graph_of

_EXAMPLES = os.environ.get("GRAPHLAB_FUZZ_EXAMPLES")
fuzz = settings(
    max_examples=int(_EXAMPLES or 60),
    derandomize=not _EXAMPLES,
    deadline=None,
    database=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)

LAYOUTS = ("fed", "computed", "constant", "channels-last", "permuted", "reversed", "spaced", "repeated")
ACTIVATIONS = {
    "relu": core.relu,
    "leaky": lambda x: core.leaky_relu(x, alpha=0.1),
    "elu": lambda x: core.elu(x, alpha=0.7),
    "sigmoid": core.sigmoid,
    "tanh": core.tanh,
    "softplus": core.softplus,
    "gelu": core.gelu,
    "gelu_tanh": core.gelu_tanh,
    "hard_sigmoid": lambda x: core.hard_sigmoid(x, alpha=0.2, beta=0.5),
    "hard_swish": core.hard_swish,
    "clip": lambda x: core.clip(x, low=-0.5, high=1.5),
    "open clip": lambda x: core.clip(x, low=-np.inf, high=1),
    "swish": lambda x: x * core.sigmoid(x),
    "abs": abs,
    "negative": lambda x: -x,
    "square": lambda x: core.tanh(x * x),
    "double": lambda x: x + x,
}


def sizes(*usual):
    """Mostly these sizes, and now and then 1."""
    return st.sampled_from([*usual, *usual, 1])


class Case:
    """Draws operands. Each is a function that gives its tensor once the graph is being built."""

    backend = "onednn"

    def __init__(self, data=None):
        self.draw, self.rng = data and data.draw, np.random.default_rng(0)
        self.arrays, self.tensors = [], []

    def operand(self, shape, layouts=LAYOUTS, make=None):
        make = make or (lambda shape: self.rng.normal(size=shape).astype(np.float32))
        layout, axes = self.draw(st.sampled_from(layouts)), list(range(len(shape)))
        if layout == "constant":
            array = np.asarray(make(shape))
            tensor = core.constant(array)
            return lambda: tensor
        if layout in ("fed", "computed") or not shape:
            return self._fed(make(shape), (lambda x: core.maximum(x, x)) if layout == "computed" else lambda x: x)
        if layout in ("channels-last", "permuted"):
            order = self.draw(st.permutations(axes)) if layout == "permuted" else [0, *axes[2:], *axes[1:2]]
            stored = make([shape[axis] for axis in order])
            return self._fed(stored, lambda x: self._kept(x.transpose(np.argsort(order).tolist())))
        axis = self.draw(st.sampled_from(axes))
        length = {"reversed": shape[axis], "spaced": 2 * shape[axis], "repeated": 1}[layout]
        stored = make([length if other == axis else shape[other] for other in axes])
        if layout == "repeated":
            return self._fed(stored, lambda x: x.broadcast_to(shape))
        if layout == "reversed":
            return self._fed(stored, lambda x: core.flip(x, axis))
        part = self.draw(st.sampled_from([(None, None, 2), (shape[axis], None)]))
        return self._fed(stored, lambda x: x.slice_axis(axis, *part))

    def _kept(self, x):
        """Half the time, a tensor of its own in the same layout, which a step may then overwrite."""
        return core.maximum(x, x) if x.size % 2 else x

    def _fed(self, array, view):
        number = len(self.arrays)
        self.arrays.append(np.asarray(array))
        self.arrays[-1].flags.writeable = False
        return lambda: view(self.tensors[number])

    def broadcastable(self, shape, **options):
        kind = self.draw(st.sampled_from(["whole", "whole", "channels", "last", "number", "any"]))
        kept = {
            "whole": range(len(shape)),
            "channels": [1],
            "last": [len(shape) - 1],
            "number": [],
            "any": [axis for axis in range(len(shape)) if kind == "any" and self.draw(st.booleans())],
        }[kind]
        return self.operand([size if axis in kept else 1 for axis, size in enumerate(shape)], **options)

    def positive(self, shape):
        return self.rng.uniform(0.5, 2, size=shape).astype(np.float32)

    def step(self, shape):
        kind = self.draw(st.sampled_from(["activation", "activation", "add", "add", "arithmetic", "batch_norm"]))
        if kind == "activation":
            return ACTIVATIONS[self.draw(st.sampled_from(list(ACTIVATIONS)))]
        if kind == "batch_norm" and len(shape) > 1:
            layouts = self.draw(st.sampled_from([["constant"], LAYOUTS]))
            vectors = [self.operand(shape[1:2], layouts, make) for make in (None, None, None, self.positive)]
            return lambda x: core.batch_norm(x, *(vector() for vector in vectors), 1e-3)
        forms = [lambda x, y: x + y, lambda x, y: y + x]
        if kind == "arithmetic":
            forms = [lambda x, y: x - y, lambda x, y: y - x, lambda x, y: x * y, lambda x, y: x / y]
        form, other = self.draw(st.sampled_from(forms)), self.broadcastable(shape, make=self.positive)
        return lambda x: form(x, other())

    def check_with_tail(self, head, shape, most=4):
        """``head`` and some elementwise steps, one of whose inputs may also be an output."""
        steps = [self.step(shape) for _ in range(self.draw(st.integers(0, most)))]
        exposed = self.draw(st.sampled_from([-1, -1, *range(len(steps))]))

        def function():
            values = [head()]
            for step in steps:
                values.append(step(values[-1]))
            return [values[-1], values[exposed]]

        return self.check(function, outputs=2)

    def results(self, function, outputs=1):
        def composition(*tensors):
            self.tensors = tensors
            return function()

        graph = graph_of(composition, *self.arrays, outputs=outputs)
        plan = Plan(graph, get_backend(self.backend))
        first, _, again = (plan(self.arrays) for _ in range(3))  # On a GPU, the third call replays a capture.
        for result, repeated in zip(first, again, strict=True):
            np.testing.assert_array_equal(result, repeated)
        return first, Plan(graph, get_backend("numpy"))(self.arrays), steps_of(plan, self.arrays)

    def check(self, function, outputs=1):
        results, expected, steps = self.results(function, outputs)
        for result, reference in zip(results, expected, strict=True):
            scale = max(np.abs(reference.astype(float)).max(initial=0), 1)
            np.testing.assert_allclose(result, reference, rtol=1e-4, atol=1e-4 * scale, strict=True)
        return steps


def program_of(plan, arrays):
    types = {leaf: TensorType.of(array) for leaf, array in zip(plan.graph.input_values, arrays, strict=True)}
    return plan.stretch(types).program


def steps_of(plan, arrays):
    return [step for step in program_of(plan, arrays).steps if step.kernel]


def ran_on_onednn(steps, op):
    return any(step.kernel.backend == "onednn" and op in [node.op for node in step.nodes] for step in steps)


@st.composite
def windows(draw, most_rank=3):
    """A window, and the spatial shape of an input that it fits in."""
    rank = draw(st.sampled_from([2, 2, 2, 1, most_rank]))
    size = [draw(st.sampled_from([1, 2, 3, 3, 5][: 7 - rank])) for _ in range(rank)]
    strides, dilations = ([draw(st.sampled_from([1, 1, 1, 2, 3])) for _ in size] for _ in range(2))
    pads = [tuple(draw(st.sampled_from([0, 0, 1, 1, 2, 4])) for _ in range(2)) for _ in size]
    window = core.Window.of(size, strides, dilations, pads)
    spare = st.integers(0, 24 // rank)
    return window, tuple(
        max(extent - sum(pad), 1) + draw(spare) for extent, pad in zip(window.extent, pads, strict=True)
    )
