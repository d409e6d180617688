import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from tests.frontend import modes

every_mode = pytest.mark.parametrize("mode", modes.MODES)
X = np.array([1, 2, 3], np.float32)


@every_mode
def test_an_operator_has_attributes_several_outputs_and_a_gradient(mode, backend):
    op = gl.register_op(
        "power_and_total",
        lambda context, x, power: (x**power, context.xp.sum(x, keepdims=True)),
        infer=lambda x, power: (x, gl.TensorType([1], x.dtype)),
        gradient=lambda g, x, y, power: [g[0] * power * nd.power(x[0], power - 1) + np.abs(g[1])],
    )
    outputs, gradients = mode(lambda F, x: list(op(x, power=3)), [X])
    modes.assert_close(outputs + gradients, [X**3, [6], 3 * X**2 + 1])


@every_mode
def test_only_the_extended_request_is_asked_and_grants_do_not_overlap(mode, backend):
    seen = []

    def kernel(context, x):
        first, generator, second = context.resources
        overlap = bool(np.shares_memory(first, second))
        seen.append((first.size, second.size, overlap, context.training, context.backend))
        return x + generator.uniform(size=x.shape)

    op = gl.register_op(
        "jitter",
        kernel,
        gradient=lambda g, x, y: g,
        resources=lambda attrs: pytest.fail("the plain form was asked"),
        resources_ex=lambda attrs, context: [
            gl.Request("temp_space", bytes=lambda x: x.nbytes),
            gl.Request("random"),
            gl.Request("temp_space", bytes=100 * context.training),
        ],
    )
    outputs, _ = mode(lambda F, x: op(op(x)), [X])
    assert set(seen) == {(12, 100, False, True, backend)}
    modes.assert_close(outputs, modes.imperative(lambda F, x: op(op(x)), [X])[0], 0)
    assert (outputs[0] > X).all()


def test_a_strict_type_rule_counts_its_outputs_from_declared_shapes():
    def infer(x):
        assert x.shape == (3,)
        return x, x

    both = gl.register_op("both_signs", lambda context, x: (x, -x), infer)(gl.sym.var("x", shape=(3,)))
    modes.assert_close(gl.run(both, [X]), [X, -X])


def test_registering_again_changes_only_new_nodes():
    old = gl.register_op("shift", lambda context, x: x + 1)(gl.sym.var("x"))
    new = gl.register_op("shift", lambda context, x: x + 2)(gl.sym.var("x"))
    modes.assert_close(gl.run(old, [X]) + gl.run(new, [X]), [X + 1, X + 2])


@every_mode
@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda context, x: x[:1], r"returned shape \(1,\)"),
        (lambda context, x: x.__iadd__(1), "read-only"),
        (lambda context, x: 1 / 0, "ZeroDivisionError"),
        (lambda context, x: x, "no gradient"),
    ],
)
def test_a_faulty_operator_is_named_with_its_line(mode, kernel, words):
    op = gl.register_op("faulty", kernel)
    with pytest.raises(gl.GraphlabError, match=rf"(?s)faulty 'here'.*{words}.*test_register_op.py"):
        mode(lambda F, x: op(x, name="here"), [X])
