import numpy as np
import pytest

import graphlab as gl
from graphlab import autograd, nd
from tests.frontend import modes


def marked(values, request="write"):
    array = nd.array(values)
    array.attach_grad(request)
    return array


@pytest.mark.parametrize(("grad_req", "expected"), [("write", [2, 4]), ("add", [4, 8]), ("null", None)])
def test_grad_req_writes_adds_or_leaves_out(grad_req, expected):
    x, other = marked([1, 2], grad_req), marked([1])
    gradient = x.grad
    for _ in range(2):
        with autograd.record():
            y = x * x * other
        y.backward()
    assert x.grad is gradient
    assert (None if gradient is None else gradient.tolist()) == expected


def test_head_gradients_weigh_the_outputs():
    x, gradient = nd.array([1, 2]), nd.zeros(2)
    autograd.mark_variables([x], [gradient])
    with autograd.record():
        heads = [x * 3, x * x]
    autograd.backward(heads, [nd.array([1, 10]), None])
    assert gradient.tolist() == [5, 34]


@pytest.mark.parametrize("wrap", [lambda f: f, gl.hybridize])
def test_no_gradient_flows_through_detach_pause_or_an_unused_output(wrap):
    @wrap
    def f(x):
        with autograd.pause():
            frozen = x * 5
        return x * x.detach() + x * frozen + nd.BlockGrad(x), nd.sqrt(x)

    x = marked([0, 2])
    for _ in range(2):
        with autograd.record():
            y, _ = f(x)
        y.backward()
        assert x.grad.tolist() == [0, 12]


def test_writes_under_the_tape_make_new_values():
    x = marked([1, 2, 3])
    with autograd.record():
        y = x * x
        z = y * y
        y[0] = x[2] * 10
        y[1:] *= 2
        total = y + z
    x[:] = 0
    total.backward()
    assert x.grad.tolist() == [4, 32 + 8, 108 + 12 + 10]


@pytest.mark.parametrize("wrap", [lambda f: f, gl.hybridize])
def test_gradients_of_gradients(wrap, backend):
    x = marked([0.5, 1])
    with autograd.record():
        first = autograd.grad(wrap(lambda x: nd.sin(x) * 2)(x), x, create_graph=True)
        second = autograd.grad(first, x, create_graph=True)
    second.backward()
    at = np.array([0.5, 1])
    modes.assert_close(
        [a.asnumpy() for a in (first, second, x.grad)], 2 * np.array([np.cos(at), -np.sin(at), -np.cos(at)])
    )


@pytest.mark.parametrize("wrap", [lambda f: f, gl.hybridize])
def test_a_second_gradient_keeps_the_dropout_mask(wrap):
    x = marked(np.ones(50))
    with autograd.record():
        nd.random.uniform()
        y = wrap(lambda x: nd.Dropout(x, p=0.5) ** 2)(x)
        first = autograd.grad(y, x, create_graph=True) + nd.random.uniform() * 0
    first.backward()
    assert set(y.tolist()) == {0, 4}
    assert x.grad.tolist() == (y * 2).tolist()


def test_grad_reaches_a_value_in_the_middle_of_the_tape():
    x = marked([3])
    with autograd.record():
        middle = x * 2
        y = middle * middle
    assert [g.asscalar() for g in autograd.grad(y, [middle, x])] == [12, 24]


def test_a_gradient_can_be_taken_inside_a_hybridized_function():
    @gl.hybridize
    def slope(x):
        x = x.copy()
        x.attach_grad()
        with autograd.record():
            y = x**3
        y.backward()
        return x.grad

    assert [slope(nd.array([value])).asscalar() for value in (1, 2)] == [3, 12]


def test_a_function_supplies_its_own_gradient():
    class Rounding(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return nd.round(x)

        def backward(self, gradient):
            return gradient * self.saved_tensors[0]

    x = marked([0.75, 2.25])
    with autograd.record():
        y = Rounding()(x * 2) * 3
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([6, 15], [9, 27])


def test_modes_nest_and_are_restored():
    def now():
        return autograd.is_recording(), autograd.is_training()

    with autograd.record():
        with autograd.pause():
            assert now() == (False, False)
        with autograd.predict_mode():
            assert now() == (True, False)
            assert nd.Dropout(nd.ones(9), p=0.9).tolist() == [1] * 9
        assert now() == (True, True)
    assert now() == (False, False)


@pytest.mark.parametrize("wrap", [lambda f: f, gl.hybridize])
def test_batch_norm_updates_its_averages_once_for_each_training_call(wrap, backend):
    x, gamma, mean, variance = marked([[1], [3]]), marked([1]), nd.zeros(1), nd.ones(1)
    normalize = wrap(lambda x: nd.BatchNorm(x, gamma, nd.zeros(1), mean, variance, momentum=0.5, eps=1e-9))
    for expected in (1, 1.5):
        with autograd.record():
            y = normalize(x)
        y.backward()
        assert mean.asscalar() == expected
    modes.assert_close([normalize(x).asnumpy(), mean.asnumpy()], [[[-0.5], [1.5]], [1.5]])


def test_a_freed_or_missing_tape_is_an_error():
    x = marked([1])
    with pytest.raises(gl.GraphlabError, match=r"autograd\.record"):
        (x * 2).backward()
    with autograd.record():
        y = x * 2
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(gl.GraphlabError, match="retain_graph=True"):
        y.backward()


def test_gradients_pass_through_a_shape_that_depends_on_data():
    x = marked([1, -2, 3])
    with autograd.record():
        y = x[(x > 0).astype("bool")] ** 2
    y.backward()
    assert x.grad.tolist() == [2, 0, 6]


def test_a_taped_array_shows_its_graph():
    x = marked([1, 2])
    with autograd.record():
        y = nd.exp(x) * 2
    assert (y.graph.inputs, y.graph.outputs) == (["x"], ["y"])
    modes.assert_close(gl.run(y.graph), [np.exp([1, 2]) * 2])


def test_a_chain_of_100_000_calls_records_and_differentiates():
    x = marked([1])
    with gl.record() as recording, autograd.record():
        y = x
        for _ in range(100_000):
            y = y + x
    y.backward()
    assert x.grad.asscalar() == 100_001
    assert len(recording.graph.nodes) == 100_000


def test_a_recorded_backward_pass_names_its_inputs_after_those_outside():
    x, w = nd.ones(2), nd.ones(2)
    w.attach_grad()
    with gl.record() as recording:
        with autograd.record():
            y = x * w
        y.backward()
        recording.outputs = w.grad * 2
    (node,) = recording.graph.find(op="_backward")
    assert [leaf.name for leaf in node.bodies[0].graph.leaves] == ["x_backward", "w_backward"]
