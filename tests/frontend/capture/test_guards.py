"""Values that leave a recording: a rerun gives what the code would, or raises, and logging never makes it raise."""

import math
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import graphlab as gl
from graphlab import nd
from tests.frontend import modes

RECORDED, ALIKE, UNLIKE = [1, 2], [1.5, 2.5], [-70, -90]
LOOP = "for step in range(3):\n    x = x * 1.5\n    loss = x.sum()\n{}\n"


def measure(x):
    return x * 2, float(x.sum())


def diverged(loss, limit=100):
    return np.abs(loss.asnumpy()).max() > limit


def execute(source, values, style):
    """The final ``x`` of the code, and the graph of it."""
    names = {
        "gl": gl,
        "np": np,
        "nd": nd,
        "math": math,
        "measure": measure,
        "diverged": diverged,
        "x": nd.array(values, name="x"),
    }
    source = "history, total, best, tolerance = [], 0, math.inf, 1e-3\n" + source
    if style == "function":
        source = f"def program(x):\n{textwrap.indent(source, '    ')}\n    return x\nx = program(x)"
    shell = InteractiveShell(user_ns=names) if style == "cell" else None
    with gl.record() as recording:
        if shell:
            shell.run_cell(source).raise_error()
        else:
            exec(source, names)
    recording.outputs = names["x"]
    return names["x"].asnumpy(), recording.graph


@pytest.fixture(params=["module", "function"])
def style(request):
    return request.param


def assert_follows(source, values, style):
    found = gl.run(execute(source, RECORDED, style)[1], {"x": values})[0]
    np.testing.assert_allclose(found, execute(source, values, style)[0], rtol=1e-6)


def assert_refuses(source, values, style):
    expected, graph = execute(source, RECORDED, style)
    np.testing.assert_allclose(gl.run(graph)[0], expected, rtol=1e-6)
    with pytest.raises(gl.GraphlabError, match="guard"):
        gl.run(graph, {"x": values})


@pytest.mark.parametrize(
    "logging",
    [
        "print('loss %.3f' % loss.asscalar(), f'{loss.item():.3f}', '{}'.format(float(loss)))",
        "history.append(loss.asscalar()); print(min(history), sorted(history))",
        "best = min(best, loss.asscalar())",
        "total = loss.asscalar() if step == 0 else 0.9 * total + 0.1 * loss.asscalar()",
        "total += int((x > 0).sum())",
        "print(np.any(x > 0).item(), math.exp(min(loss.asscalar(), 20)))",
        "line = 'loss %f' % loss.asscalar()\nif line: print(line)",
        "seen = x.asnumpy()\nif len(seen) > 1 and isinstance(seen, np.ndarray): print(seen)",
        "if step == 2: loss = loss.asscalar()\nelse: x = x + loss",
        "x, shown = measure(x)\nprint(shown)",
        "assert np.isfinite(loss.asnumpy()).all()",
    ],
)
def test_logging_does_not_tie_a_recording_to_its_inputs(logging, style):
    assert_follows(LOOP.format(textwrap.indent(logging, "    ")), UNLIKE, style)


@pytest.mark.parametrize(
    ("test", "other_way"),
    [
        ("if np.isnan(loss.asscalar()): break", [np.nan, 1]),
        ("if math.isnan(loss): break", [np.nan, 1]),
        ("if not np.isfinite(x.asnumpy()).all(): break", [np.inf, 1]),
        ("if math.exp(loss) < 1: break", UNLIKE),
        ("limit = 0\nif diverged(loss): break", UNLIKE),
        ("if 0 > float(loss): break", UNLIKE),
        ("if not 0 < float(loss) < 100: break", [100, 100]),
        ("if abs(loss.item()) / 2 < tolerance: break", [1, -1]),
        ("seen = x.asnumpy()[0]\nprint(seen)\nif seen < tolerance: break", UNLIKE),
        ("x, seen = measure(x)\nif seen < 0: break", UNLIKE),
        ("seen = loss.asscalar()\nif seen < best:\n    best = seen\n    x = x + 1", UNLIKE),
    ],
)
def test_a_rerun_is_refused_only_if_a_test_would_go_the_other_way(test, other_way, style):
    source = LOOP.format(textwrap.indent(test, "    "))
    assert_follows(source, ALIKE, style)
    assert_refuses(source, other_way, style)


@pytest.mark.parametrize(
    "source",
    [
        "for step in range(2):\n    x = x + total\n    total = float(x.sum())",
        "for step in range(int(x.max().asscalar())): x = x * 2",
        "low, high = x.asnumpy()\nx = x / high",
        "for element in x.asnumpy(): x = x + float(element)",
        "x = x[: int(x.min())]",
        "x = x * [1, 2, 3, 4][int(x.max())]",
        "x = x + nd.array([float(x.max()), 0])",
        "x = x * (float(x.max()) if tolerance else 1)",
        "left = float(x.sum())\nwhile left > 1:\n    left /= 2\n    x = x * 2",
        "history = [element.asscalar() for element in x]\nif max(history) > 2.5: x = -x",
    ],
)
def test_a_value_that_matters_by_a_longer_way_is_guarded(source, style):
    assert_refuses(source, [3, 2], style)


@pytest.mark.parametrize("use", ["x = x / top", "if top > 2.5: tolerance = 2\nx = x * tolerance"])
def test_a_value_is_followed_from_one_statement_of_a_cell_to_the_next(use):
    assert_refuses(f"top = float(x.max())\nprint(top)\n{use}", [3, 2], "cell")


def test_a_branch_outside_the_block_makes_no_guard():
    x, seen = nd.array(RECORDED), 1.0
    for _ in range(2):
        if seen > 0:
            with gl.record() as recording:
                seen = float(x.sum())
    np.testing.assert_array_equal(gl.run(recording.graph, {"x": UNLIKE})[0], [-160])


def test_a_last_result_that_is_only_checked_is_still_the_output():
    x = nd.array(RECORDED)
    with gl.record() as recording:
        y = x * 2
        if np.isnan(y.asnumpy()).any():
            raise ValueError
    np.testing.assert_array_equal(gl.run(recording.graph, {"x": ALIKE}), [[3, 5]])


DEFINITIONS = """
import functools, heapq, logging, tqdm, types
state, table, seen = {}, {}, []
class Meter:
    def __init__(self): self.values, self.verbose = [], True
    def update(self, value, step=0):
        self.values.append(value)
        if self.verbose and step % 2 == 0: print(step, value)
    @property
    def last(self): return self.values[-1]
class Scaler:
    def __init__(self, settings): self.settings = settings
    def __call__(self, x, by=1): return x * self.settings.get("scale", 1) * by
    def __mul__(self, by): return self(nd.ones(2), by)
meter, scaler, box = Meter(), Scaler(state), types.SimpleNamespace()
def log(step, value):
    if step % 2 == 0: print(f"{step}: {value:.2f}")
def keep(into, value): into.append(value)
def divide(x, by): return x / by
def by_state(x): return x * state["scale"]
def rate(): return 2 if seen[-1] > 2.5 else 1
def tops(x):
    top = float(x.max())
    yield 1
    yield top
"""
READINGS = ["float(x.max())", "x.max().asscalar()", "int(x.max())", "x.asnumpy().max()", "max(x.tolist())"]


@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize(
    "source",
    [
        "d = {'top': V}\nx = x / d['top']",
        "seen.append(V)\nx = x / seen[-1]",
        "other = seen\nother.append(V)\nx = x * rate()",
        "state['scale'] = V\nx = by_state(x)",
        "state.update(scale=V)\nx = scaler(x)",
        "box.top = V\nx = x / box.top",
        "setattr(box, 'top', V)\nx = x / box.top",
        "box.top = V\nx = x / getattr(box, 'top')",
        "meter.update(V)\nx = x / meter.last",
        "keep(seen, V)\nx = x / seen[0]",
        "heapq.heappush(seen, V)\nx = x / seen[0]",
        "x = divide(x, V)",
        "x = divide(by=V, x=x)",
        "x = divide(*(x, V))",
        "x = divide(x, **{'by': V})",
        "x = functools.partial(divide, x)(V)",
        "x = scaler(x, V)",
        "x = x + scaler * V",
        "for layer in [scaler, divide]: x = layer(x, V)",
        "top = V\nx = nd.concat(*[x[i] / top for i in range(2)], dim=0)",
        "top = V\nx = (lambda: x / top)()",
        "x = x * sum(item for item in [V])",
        "x = list(map(divide, [x], [V]))[0]",
        "x = x * float(f'{V:.3f}')",
        "x = x * float(str(V))",
        "buffer = np.zeros(2, 'f4')\nalias = buffer\nalias += V\nx = x + nd.array(buffer)",
        "top = V\ntry: 1 / 0\nexcept ZeroDivisionError: x = x / top",
        "if {3: 'three'}.get(V) is None: x = -x",
        "for _ in np.arange(V): x = x * 2",
        "x = x * len(np.arange(V))",
        "order = [0, 1]\norder.sort(key=lambda i: abs(i + 2 - V))\nx = x + order[0]",
        "x = {2: x, 3: -x}.get(V) * 1",
        "state['lr'] = {'now': 1}\ninner = state['lr']\ninner['now'] = V\nx = x * state['lr']['now']",
        "box.__dict__.update(top=V)\nx = x / box.top",
        "try: math.log(2.5 - V)\nexcept Exception: x = -x",
        "try: 1 / int(V - 3)\nexcept Exception: x = -x",
        "try: raise KeyError(V)\nexcept KeyError as error: x = x * error.args[0]",
    ],
)
def test_a_number_that_comes_back_by_any_way_is_guarded(source, reading, style):
    assert_refuses(DEFINITIONS + source.replace("V", reading), [3, 2], style)


@pytest.mark.parametrize(
    "source",
    [
        "for top in tops(x): x = x / top",
        "x = x * float(f'{x.max().sum():.3f}')",
        "x = x / len(x[x > 1])",
        "x = x / (x[x > 1] * 2).shape[0]",
        "for element in x[x > 1]: x = x + 1",
        "both = [x[0] * 1, x[1] * 1]\nx = max(both, key=float)",
        "both = [x[0] * 1, x[1] * 1]\nx = both.pop(int(x.argmax()))",
    ],
)
def test_what_else_depends_on_values_is_guarded(source, style):
    assert_refuses(DEFINITIONS + "x = gl.asarray(x)\n" + source, [3, 2], style)


@pytest.mark.parametrize("reading", ["float(loss)", "loss.asscalar()", "loss.asnumpy().max()"])
@pytest.mark.parametrize(
    "logging",
    [
        "log(step, V)",
        "meter.update(V, step); print(meter.last)",
        "keep(history, V)",
        "table['loss'] = V; print(table)",
        "table.setdefault('loss', []).append(V)",
        "history.append({'step': step, 'loss': V})",
        "box.loss = V",
        "box.loss = V; print(vars(box)); x = getattr(nd, 'negative')(x)",
        "history.append(V); box.eval = print; box.eval()",
        "table['rate'] = 2; table['loss'] = V; x = x * table['rate']",
        "for key, item in {'loss': V}.items(): table.setdefault(key, []).append(item)",
        "def fit(x):\n    losses = []\n    losses.append(V)\n    return x * 2, losses\nx, losses = fit(x)",
        "def fit(x): return {'x': x * 2, 'loss': V}\nx = fit(x)['x']",
        "def losses(): yield V\nfor item in losses(): print(item)",
        "for i in (bar := tqdm.tqdm(range(2), disable=True)): bar.set_postfix(loss=V); x = x + i",
        "try: print(V); history.append(V)\nexcept KeyboardInterrupt: x = -x",
        "logging.getLogger('training').info('loss %f', V)",
        "history.append(V)\nif len(history) > 1: print([round(item, 2) for item in history], np.mean(history[-2:]))",
        "print(len(gl.asarray(x)[gl.asarray(x) > 0]), V)",
    ],
)
def test_logging_through_functions_and_objects_needs_no_guard(logging, reading, style):
    assert_follows(DEFINITIONS + LOOP.format(textwrap.indent(logging.replace("V", reading), "    ")), UNLIKE, style)


def test_a_nearly_equal_value_is_still_another():
    assert_refuses("x = x / float(x.max())", [1, 2.001], "module")


def test_what_is_done_with_a_log_after_the_block_makes_no_guard():
    def check(losses):
        if losses[-1] > losses[0]:
            print("rising")

    x, losses = nd.array(RECORDED, name="x"), []
    with gl.record() as recording:
        for _ in range(2):
            x = x * 2
            losses.append(float(x.sum()))
    check(losses)
    recording.outputs = x
    np.testing.assert_array_equal(gl.run(recording.graph, {"x": [5, 6]}), [[20, 24]])


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize(
    "take",
    [
        lambda x, y: float(y.max()),
        lambda x, y: float(x[1:].max()),
        lambda x, y: x.asnumpy().max(),
        lambda x, y: (y + 1).max(),
        lambda x, y: 2 if x.sum() > 0 else 3,
        lambda x, y: float(gl.hybridize(nd.sum)(x)),
    ],
)
def test_what_another_thread_makes_of_recorded_arrays_is_guarded(take):
    x = nd.array([1, 2])
    with gl.record() as recording:
        y = x * 2
        z = y / in_another_thread(lambda: take(x, y))
    for graph in (recording.graph, z.graph):
        modes.assert_close(gl.run(graph), [z.asnumpy()])
        with pytest.raises(gl.GraphlabError, match=r"test_guards\.py"):
            gl.run(graph, {"x": [-5, -7]})


def test_another_threads_logging_and_its_own_arrays_make_no_guard():
    def log_and_load():
        print(float(y.sum()))
        return nd.array([3, 4]) * float(nd.ones(1))

    x = nd.array([1, 2])
    with gl.record() as recording:
        y = x * 2
        batch = in_another_thread(log_and_load)
        y + batch
    modes.assert_close(gl.run(recording.graph, {"x": [5, 5]}), [[13, 14]])
