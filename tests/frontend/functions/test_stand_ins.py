"""Tracing NumPy code that hands traced values to plain arrays, for which NumPy has no protocol."""

from collections import OrderedDict, deque

import numpy as np
import pytest

import graphlab as gl

WEIGHTS = np.arange(9.0).reshape(3, 3) / 10
X, OTHER = np.array([0.5, -1, 2]), np.array([3, 0.25, -2])


def fills_a_new_array(x):
    states = np.zeros((4, 3))
    for step in range(1, 4):
        states[step] = np.tanh(WEIGHTS @ states[step - 1] + x)
    return states


def stacks_with_array(x):
    x = np.asarray(x, dtype=np.float64)
    return np.array([[np.cos(x[0]), -x[1]], [1.0, x[2]]]) * np.mean([x[0], x[1]])


class Layer:
    def __init__(self):
        self.table = WEIGHTS * 2

    def embed(self, x):
        return self.table[np.argmax(x)]


class Model(Layer):
    def embed(self, x):
        return super().embed(x) + 1

    def __call__(self, x):
        return self.embed(x) * np.full(3, x.sum())


def scatters(x):
    totals, product = np.zeros((2, 3)), np.empty(3)
    np.add.at(totals, np.argsort(x) // 2, WEIGHTS)
    np.dot(WEIGHTS, x, out=product)
    return totals + product


LAYERS = deque([Layer()])
GAINS, TABLES = {Layer: 2.0, scatters: 3.0}, OrderedDict(first=WEIGHTS)


def looks_up_by_identity(x):
    return TABLES["first"][np.argmax(x)] * GAINS.get(type(LAYERS[0]), 1) * GAINS.get(scatters, 1)


def joins(x):
    return np.c_[np.r_[x, 1], np.ones((4, 2))]


def asks_for_types(x):
    scale = 2 if isinstance(x, np.ndarray) and np.isscalar(x.sum()) and not np.isscalar(x) else 1
    return WEIGHTS @ x * scale + np.float64(2) * x.sum()


@pytest.mark.parametrize(
    "function",
    [
        fills_a_new_array,
        stacks_with_array,
        Model(),
        Model().embed,
        scatters,
        looks_up_by_identity,
        asks_for_types,
        joins,
    ],
)
def test_unchanged_numpy_code_traces_and_follows_new_inputs(function):
    graph, hybridized = gl.trace(function, X), gl.hybridize(function)
    for x in (X, OTHER):
        np.testing.assert_allclose(gl.run(graph, [x])[0], function(x), rtol=1e-12)
        np.testing.assert_allclose(np.asarray(hybridized(x)), function(x), rtol=1e-12)


def test_the_users_own_objects_stay_as_they_were():
    model = Model()
    table = model.table
    gl.trace(model, X)
    assert model.table is table and type(WEIGHTS) is np.ndarray


def test_counters_and_generators_advance_once():
    class Noisy:
        def __init__(self):
            self.steps, self.seen, self.generator = 0, [], np.random.default_rng(1)

        def __call__(self, x):
            self.steps += 1
            self.seen.append(x + self.generator.normal(size=3))
            return np.array(self.seen) * self.steps

    np.testing.assert_allclose(gl.run(gl.trace(Noisy(), X))[0], Noisy()(X), rtol=1e-12)


def test_a_hybridized_function_sees_a_change_to_a_plain_table():
    model = Model()
    hybridized = gl.hybridize(model)
    hybridized(X)
    model.table += 1
    np.testing.assert_allclose(np.asarray(hybridized(X)), model(X), rtol=1e-12)


def test_a_write_that_the_users_array_would_miss_is_an_error():
    log = np.zeros(3)

    def assigns(x):
        log[0] = x[0]
        return x

    def adds(x):
        alias = log
        alias += x
        return log

    for function in (assigns, adds):
        with pytest.raises(gl.GraphlabError, match=r"(?s)gl\.asarray.*test_stand_ins\.py"):
            gl.trace(function, X)
    assert not log.any()
