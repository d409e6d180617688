import pickle

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd, sym
from tests.frontend import modes


def classifier():
    net = sym.FullyConnected(sym.var("data"), num_hidden=4, name="fc")
    net = sym.Activation(sym.BatchNorm(net, name="bn"), act_type="tanh", name="act")
    return sym.SoftmaxOutput(net, name="softmax")


def test_a_symbol_lists_its_parts_as_mxnet_does():
    net = classifier()
    assert net.list_arguments() == ["data", "fc_weight", "fc_bias", "bn_gamma", "bn_beta", "softmax_label"]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert (net.name, net.list_outputs()) == ("softmax", ["softmax_output"])
    assert net.get_internals()["fc_output"].list_arguments() == ["data", "fc_weight", "fc_bias"]
    assert net.get_children().list_outputs() == ["act_output", "softmax_label"]
    assert net.graph is net.graph


def test_shapes_and_types_follow_from_the_data():
    net = classifier()
    assert net.infer_shape(data=(2, 3)) == ([(2, 3), (4, 3), (4,), (4,), (4,), (2,)], [(2, 4)], [(4,), (4,)])
    with pytest.warns(UserWarning, match="'data'"):
        assert net.infer_shape() == (None, None, None)
    other = sym.var("a") + sym.FullyConnected(sym.var("b"), num_hidden=2, no_bias=True)
    assert sym.Group([other, sym.var("c")]).infer_shape_partial(b=(1, 3))[:2] == (
        [(1, 2), (1, 3), (2, 3), ()],
        [(1, 2), ()],
    )
    half = sym.Convolution(sym.var("x").astype("float16"), kernel=(3, 3), num_filter=2).shape_array()
    assert half.infer_type(x="float64") == ([np.float64, np.float16, np.float16], [np.int64], [])


def test_a_variable_keeps_its_shape_type_and_annotations_through_a_file(tmp_path):
    x = sym.var("x", shape=(2, 3), dtype="float64", lr_mult=2, attr={"mood": "calm"})
    sym.sum(x, axis=1, name="total", attr={"__group__": "a"}).save(tmp_path / "net.json")
    loaded = pickle.loads(pickle.dumps(sym.load(tmp_path / "net.json")))
    assert (loaded.infer_shape()[1], loaded.infer_type()[1]) == ([(2,)], [np.float64])
    assert (loaded.attr("__group__"), x.attr("mood"), loaded.attr_dict()["x"]["__lr_mult__"]) == ("a", "calm", "2")


def test_prefixes_and_attribute_scopes_apply_to_new_symbols():
    with gl.name.Prefix("net_"), gl.AttrScope(stage="one"):
        y = sym.FullyConnected(sym.var("x") + 1, num_hidden=2, no_bias=True)
    assert y.get_internals().list_outputs()[1:3] == ["net__plusscalar0_output", "net_fullyconnected0_weight"]
    assert [part.attr("stage") for part in y.get_internals()] == ["one"] * 4


def test_two_variables_of_one_name_are_bound_by_position(backend):
    first = sym.var("x")
    second = sym.var("x")
    y, gradients = first * 10 + second, [nd.zeros(1), nd.zeros(1)]
    for symbol in (y, sym.fromjson(y.tojson())):
        executor = symbol.bind(gl.cpu(), [nd.array([1]), nd.array([2])], gradients)
        assert executor.forward()[0].asscalar() == executor.forward(is_train=True)[0].asscalar() == 12
        executor.backward()
        assert [gradient.asscalar() for gradient in gradients] == [10, 1]
    by_name = [lambda: y.eval(x=nd.ones(1)), lambda: y.infer_shape(x=(1,)), lambda: gl.run(y, {"x": [1]})]
    for use in (*by_name, lambda: y.bind(gl.cpu(), gradients).arg_dict):
        with pytest.raises(gl.GraphlabError, match=r"(?s)first = sym.var.*second = sym.var"):
            use()


def test_one_variable_used_twice_stays_one_argument(backend):
    x = sym.var("x")
    y = x * 10 + x
    for symbol in (y, sym.fromjson(y.tojson()), (sym.var("a") + sym.var("b"))(a=x * 10, b=x), y(x=x)):
        executor = symbol.simple_bind(gl.cpu(), x=(1,))
        executor.forward(is_train=True)
        executor.backward()
        assert [gradient.asscalar() for gradient in executor.grad_arrays] == [11]


def test_an_operator_may_be_named_like_a_variable(backend):
    assert sym.exp(sym.var("x"), name="x").eval(x=nd.zeros(1))[0].asscalar() == 1


def test_composition_leaves_the_original_alone():
    layer = sym.relu(sym.var("x"), name="act")
    composed = layer(sym.var("y") - 1, name="shifted")
    assert (layer.list_arguments(), composed.list_arguments()) == (["x"], ["y"])
    assert composed.list_outputs() == ["shifted_output"]
    assert composed.eval(y=nd.array([0, 3]))[0].tolist() == [0, 2]


def test_an_executor_trains_and_sees_its_new_weights(backend, rng):
    data = rng.normal(size=(16, 3))
    labels = data[:, 0] > 0
    executor = classifier().simple_bind(gl.cpu(), grad_req={"fc_weight": "write", "bn_beta": "write"}, data=(16, 3))
    executor.copy_params_from({"fc_weight": nd.array(rng.normal(size=(4, 3)))}, {"bn_moving_var": nd.ones(4)})
    before = executor.forward(data=data, softmax_label=labels)[0].asnumpy()
    for _ in range(60):
        executor.forward(is_train=True)
        executor.backward()
        for name in ("fc_weight", "bn_beta"):
            executor.arg_dict[name] -= 0.05 * executor.grad_dict[name]
    after = executor.forward()[0].asnumpy()
    assert after[np.arange(16), labels * 1].mean() > 1.5 * before[np.arange(16), labels * 1].mean()
    modes.assert_close([after], [classifier().eval(**executor.arg_dict, **executor.aux_dict)[0].asnumpy()])
    assert executor.grad_dict["fc_bias"] is None
    smaller = executor.reshape(data=(2, 3))
    assert smaller.arg_dict["fc_weight"] is executor.arg_dict["fc_weight"]
    modes.assert_close([smaller.forward(data=data[:2])[0].asnumpy()], [executor.outputs[0][:2].asnumpy()])
    modes.assert_close(gl.run(smaller), [smaller.outputs[0].asnumpy()])


def test_an_executor_adds_gradients_when_asked():
    x, gradient = sym.var("x"), nd.ones(2)
    executor = (x * x).bind(gl.cpu(), {"x": nd.array([1, 2])}, {"x": gradient}, grad_req="add")
    executor.forward()
    for head in ([1, 1], [10, 0]):
        executor.backward(nd.array(head))
    assert gradient.tolist() == [23, 5]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x.bind(gl.cpu(), {}), "lacks 'x'"),
        (lambda x: x.bind(gl.cpu(), []), "needs 1"),
        (lambda x: x.simple_bind(gl.cpu()), "shape of 'x'"),
        (lambda x: x.simple_bind(gl.cpu(), x=(2,)).forward(x=np.ones(3)), r"\(2,\), but got \(3,\)"),
        (lambda x: x.simple_bind(gl.cpu(), x=(2,)).backward(), "forward before backward"),
        (lambda x: x.simple_bind(gl.cpu(), x=(2,), grad_req="sum"), "grad_req"),
        (lambda x: x.infer_shape(y=(2,)), "no variable 'y'"),
        (lambda x: sym.dot(x, x).infer_shape(x=(2, 3)), r"\(2, 3\)"),
        (lambda x: sym.relu(sym.split(x, 2)), "index it"),
        (lambda x: x.get_internals()["y"], "'y'"),
        (lambda x: bool(x > 0), "contrib.cond"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(gl.GraphlabError, match=words):
        mistake(sym.var("x"))


def test_a_deep_symbol_needs_no_recursion():
    y = sym.var("x")
    for _ in range(3000):
        y = -y
    assert y(x=sym.var("z")).list_arguments() == ["z"]
    assert len(y.get_internals()) == 3001
