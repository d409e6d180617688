"""A hybridized function gives what the plain one gives, whatever changes around it and whatever it changes."""

import dataclasses
import functools
import os
import random
import sys
import sysconfig
import threading
import time
import types
from types import ModuleType

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd

SETTING = """
import functools, sys, types
import numpy as np
from graphlab import nd
gain, w, variance, rate = 2, nd.ones(2), np.ones(2, "f4"), nd.array([3])
table = {"scales": [1, 2], "nested": (np.ones(2, "f4"),)}
helpers = types.ModuleType("helpers")
helpers.w = nd.ones(2)
class Base:
    shift = nd.zeros(2)
    def shifted(self, x): return x + self.shift
class Net(Base):
    __slots__ = ("weight",)
    def __init__(self): self.weight, self.training, self.steps, self.unread = nd.ones(2), True, 0, 0
    def __call__(self, x): return self.shifted(x * self.weight * w) * (2 if self.training else 1)
    @property
    def factor(self): return gain
net, outputs = Net(), []
def scaled(x, by=1): return x * by
"""


def twice(source):
    """Two separate copies of some variables, and of a function ``f`` of them: plain, and hybridized."""
    plain, fast = {"__name__": __name__}, {"__name__": __name__}
    for names in (plain, fast):
        exec(SETTING + source, names)
    fast["f"] = gl.hybridize(fast["f"])
    return plain, fast


def assert_same_calls(plain, fast):
    for _ in range(3):
        expected, found = (names["f"](nd.array([1, 2])).asnumpy() for names in (plain, fast))
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("result", "change"),
    [
        ("x * gain", "gain = 3"),
        ("x * net.factor", "gain = 2.5"),
        ("net(x)", "net.training = False"),
        ("net(x)", "w = w * 2"),
        ("net(x)", "net.weight = net.weight * 3"),
        ("net(x)", "Base.shift = nd.ones(2)"),
        ("net(x)", "net.shift = nd.ones(2)"),
        ("net(x)", "Base.shifted = lambda self, x: -x"),
        ("x * (2 if hasattr(net, 'doubles') else 1)", "net.doubles = True"),
        ("x * helpers.w", "helpers.w = helpers.w * 2"),
        ("x * getattr(net, 'un' + 'read'.lower())", "net.unread = 4"),
        ("x * sum(table['scales'])", "table['scales'].append(4)"),
        ("x * table.get('more', 1)", "table['more'] = 4"),
        ("x * nd.array(np.sqrt(variance + 1))", "variance[:] = 8"),
        ("x * float(table['nested'][0].sum())", "table['nested'][0][1] = 8"),
        ("x * float(rate)", "rate[:] = 5"),
        ("x * 2 if float(rate) > 4 else x", "rate += 2"),
        ("scaled(x)", "scaled.__defaults__ = (7,)"),
        ("scaled(x)", "def scaled(x): return -x"),
    ],
)
def test_a_change_to_anything_that_it_reads_is_followed_and_it_stays_compiled(result, change):
    plain, fast = twice(f"def f(x): return {result}")
    assert_same_calls(plain, fast)
    for names in (plain, fast):
        exec(change, names)
    assert_same_calls(plain, fast)
    assert fast["f"].graph.inputs == ["x"]


@pytest.mark.parametrize(
    ("statement", "state"),
    [
        ("net.weight = net.weight * x", "net.weight.tolist()"),
        ("net.last = x * w; w[:] += 1", "net.last.tolist()"),
        ("net.steps += 1; x = x * net.steps", "net.steps"),
        ("net.steps += 1", "net.steps"),
        ("global w; w = w + x", "w.tolist()"),
        ("table['h'] = table.get('h', 0) + x", "table['h'].tolist()"),
        ("outputs.append(x * 2)", "[item.tolist() for item in outputs]"),
        ("outputs.append(1); x = x * len(outputs)", "outputs"),
        ("variance[0] += 1; x = x * nd.array(variance)", "variance.tolist()"),
    ],
)
def test_what_it_assigns_is_kept(statement, state):
    plain, fast = twice(f"def f(x):\n    {statement}\n    return net(x)")
    assert_same_calls(plain, fast)
    assert eval(state, fast) == eval(state, plain)
    with pytest.raises(gl.GraphlabError, match="no graph, since it assigns"):
        _ = fast["f"].graph


def test_an_assignment_into_an_argument_is_kept():
    @gl.hybridize
    def step(weights, x):
        weights["layers"][0] = weights["layers"][0] + x
        return x

    weights = {"layers": [np.zeros(2)]}
    for _ in range(3):
        step(weights, np.ones(2))
    np.testing.assert_array_equal(weights["layers"][0], [3, 3])


def test_a_cache_that_fills_once_does_not_stop_it_compiling():
    plain, fast = twice("def f(x):\n    if 'w' not in table: table['w'] = nd.ones(2) * 3\n    return x * table['w']")
    assert_same_calls(plain, fast)
    assert len(fast["f"].graph.nodes) == 1


def test_what_it_does_not_read_and_flags_it_has_seen_cause_no_new_trace():
    plain, fast = twice("def f(x):\n    outputs.append('traced')\n    return net(x)")
    for step in range(6):
        for names in (plain, fast):
            names["net"].training, names["net"].unread = step % 2 == 0, step
        assert_same_calls(plain, fast)
    assert fast["outputs"] == ["traced"] * 2


@pytest.mark.parametrize(
    "source",
    [
        lambda: np.random.uniform(),
        lambda: np.random.default_rng().uniform(),
        lambda generator=np.random.default_rng(0): generator.uniform(),  # noqa: B008
        lambda numbers=iter(range(9)): next(numbers),  # noqa: B008
        lambda make=np.random.default_rng: make().uniform(),
        lambda: random.random(),
        lambda: time.perf_counter_ns() % 2**50,
    ],
)
def test_draws_iterators_and_the_clock_are_not_frozen(source):
    noisy = gl.hybridize(lambda x: x + source())
    assert len({float(noisy(np.zeros(()))) for _ in range(4)}) == 4


def test_the_environment_is_not_frozen(monkeypatch):
    scale = gl.hybridize(lambda x: x * int(os.environ["SCALE"]))
    for factor in (2, 3):
        monkeypatch.setenv("SCALE", str(factor))
        assert scale(np.ones(1)) == factor


def test_a_field_of_an_object_among_the_arguments_is_followed():
    settings = dataclasses.make_dataclass("Settings", ["scale"])(2)
    scale = gl.hybridize(lambda x, settings: x * settings.scale)
    assert scale(np.ones(1), settings) == 2
    settings.scale = 3
    assert scale(np.ones(1), settings) == 3


def test_a_write_shows_through_a_numpy_argument_that_overlaps():
    @gl.hybridize
    def double(part, whole):
        part *= 2
        return whole.sum()

    whole = np.ones(4)
    assert [double(np.ones(2), whole), double(whole[:2], whole)] == [4, 6]


@pytest.mark.parametrize(
    "use", [gl.asarray, nd.array, gl.hybridize(np.mean), lambda x: gl.run(gl.trace(np.sum, x.data), x)]
)
def test_a_masked_array_is_refused(use):
    with pytest.raises(gl.GraphlabError, match="mask"):
        use(np.ma.masked_less([1.0, -999], 0))


def test_a_trace_leaves_no_traced_value_in_place_of_a_weight():
    model = types.SimpleNamespace(state=(before := nd.ones(2)))

    def step(x):
        model.state = model.state + x
        return model.state

    gl.trace(step, nd.ones(2))
    assert model.state is before


def test_a_file_is_read_again(tmp_path):
    scale = gl.hybridize(lambda x, path=tmp_path / "scale": x * int(path.read_text()))
    for factor in (2, 3):
        (tmp_path / "scale").write_text(str(factor))
        assert scale(np.ones(1)) == factor


def test_how_a_model_was_made_and_an_idle_generator_do_not_stop_it_compiling():
    class Model:
        def __init__(self):
            self.generator, self.training = np.random.default_rng(0), False
            self.w = self.generator.normal(size=2)

        def __call__(self, x):
            return x * self.w * (self.generator.uniform() if self.training else 1)

    fast = gl.hybridize(model := Model())
    np.testing.assert_allclose(fast(np.ones(2)), model.w)
    assert fast.graph.inputs == ["x"]
    model.training = True
    assert len({fast(np.ones(2))[0] for _ in range(3)}) == 3


def test_arrays_that_are_returned_in_an_object_have_their_values():
    assert gl.hybridize(lambda x: types.SimpleNamespace(y=x * 2))(nd.ones(1)).y.tolist() == [2]


def test_a_trace_leaves_the_users_caches_usable():
    table, masks, keys = np.eye(3), {}, []
    ones = functools.lru_cache(lambda n: np.tril(np.ones((n, n))))

    def model(ids):
        keys.append(table[ids])
        return masks.setdefault(len(ids), np.triu(np.ones((2, 2)))) @ ones(2) @ keys[-1]

    expected = gl.run(gl.trace(model, np.arange(2)))[0]
    assert not keys
    np.testing.assert_array_equal(model(np.arange(2)), expected, strict=True)


def test_another_threads_change_during_a_trace_is_kept():
    settings = types.new_class("Settings", exec_body=lambda body: body.update(__module__=__name__))()
    settings.scale, (traced, changed) = 1, (locks := [threading.Lock(), threading.Lock()])

    def change():
        with traced:
            settings.scale = 2
        changed.release()

    def scale(x):
        if traced.locked():
            traced.release()
            changed.acquire()
        return x * settings.scale

    for lock in locks:
        lock.acquire()
    threading.Thread(target=change).start()
    assert (gl.hybridize(scale)(np.ones(1)), settings.scale) == (2, 2)


@pytest.mark.parametrize("use", [lambda library, x: x * library.SCALE, lambda library, x: library.scaled(x)])
def test_a_setting_in_an_installed_library_is_watched(use, monkeypatch):
    library = ModuleType("some_library")
    library.__file__ = f"{sysconfig.get_path('purelib')}/some_library.py"
    monkeypatch.setitem(sys.modules, "some_library", library)
    exec(compile("SCALE = 2\ndef scaled(x): return x * SCALE", library.__file__, "exec"), vars(library))
    function, x = gl.hybridize(lambda x: use(library, x)), nd.ones(1)
    assert float(function(x)) == 2
    library.SCALE = 3
    assert float(function(x)) == 3
    assert function.graph.nodes
