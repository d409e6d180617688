"""Steps, loops and branches that run without Python between them."""

import os
import signal
import sys
import threading

import numpy as np
import pytest

import graphlab as gl
from graphlab import sym
from graphlab.backends import get_backend
from graphlab.backends.base import Doubtful
from graphlab.backends.native.flow import Flow
from graphlab.backends.native.launch import Launch, bind_launches
from graphlab.backends.native.processor import BASELINE, has_baseline
from graphlab.backends.native.runner import NativeRunner
from graphlab.backends.native.threads import Team
from graphlab.backends.native.writer import Writer
from graphlab.backends.onednn.library import library
from graphlab.ops import core
from graphlab.runtime.plan import Plan
from tests.core_graphs import graph_of

pytestmark = pytest.mark.skipif(not has_baseline(), reason="the runner is x86-64 code")
RNG = np.random.default_rng(0)
W = np.linalg.qr(RNG.normal(size=(16, 16)))[0].astype(np.float32)
H = RNG.normal(size=(4, 16)).astype(np.float32)


def recurrence(step):
    w = sym.var("w")
    return sym.Group(sym.contrib.foreach(lambda x, h: (step(x, h, w),) * 2, sym.var("x"), sym.var("h"), name="walk"))


def inputs_for(length):
    return {"x": RNG.normal(size=(length, 4, 16)).astype(np.float32), "h": H, "w": W}


def python_calls(call):
    events = []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return len(events)


def nested(x, h, w):
    return sym.contrib.foreach(lambda row, state: ([], sym.dot(state, w)), x, h)[1]


@pytest.mark.parametrize("step", [lambda x, h, w: sym.tanh(sym.dot(h, w) + x), nested], ids=["plain", "nested"])
def test_more_iterations_take_no_more_python(step):
    plan, short, long = gl.compile(recurrence(step), backend="onednn"), inputs_for(20), inputs_for(520)
    plan(short), plan(long)
    assert python_calls(lambda: plan(long)) < python_calls(lambda: plan(short)) + 250


def test_ctrl_c_ends_a_loop_that_would_take_days():
    def turn(_, h):
        return [], sym.contrib.foreach(lambda _, inner: ([], sym.dot(inner, w)), ticks, h)[1]

    w, ticks = sym.var("w"), sym.var("ticks")
    plan = gl.compile(sym.contrib.foreach(turn, ticks, sym.var("h"))[1], backend="onednn")
    few = {"ticks": np.zeros(2, np.float32), "h": H, "w": W}
    plan(few)
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        plan({**few, "ticks": np.zeros(1_000_000, np.float32)})
    np.testing.assert_allclose(plan(few)[0], H @ W @ W @ W @ W, atol=1e-5)


def test_an_error_names_its_node_and_every_iteration_around_it():
    def row(indices, h):
        def look_up(index, inner):
            return [], sym.dot(inner, w) + sym.take(w, index + sym.sum(inner) * 0, mode="raise", name="pick")

        return [], sym.contrib.foreach(look_up, indices, h, name="inner")[1]

    w, indices = sym.var("w"), np.zeros((5, 6, 4), np.float32)
    indices[3, 4, 1] = 99
    net, errors = sym.contrib.foreach(row, sym.var("indices"), sym.var("h"), name="outer")[1], []
    for backend in "onednn", "numpy":
        with pytest.raises(gl.GraphlabError, match="pick") as caught:
            gl.run(net, {"indices": indices, "h": H, "w": W}, backend=backend)
        errors.append(str(caught.value))
    assert errors[0] == errors[1]
    assert "iteration 3" in errors[0]
    assert "iteration 4" in errors[0]


def test_a_nan_in_one_iteration_is_kept_and_the_next_run_is_as_before():
    net, healthy = recurrence(lambda x, h, w: sym.relu(sym.dot(h, w) + x)), inputs_for(9)
    spoiled = {**healthy, "x": healthy["x"].copy()}
    spoiled["x"][5, 2, 3] = np.nan
    plan = gl.compile(net, backend="onednn")
    before = plan(healthy)
    for ours, expected in zip(plan(spoiled), gl.run(net, spoiled, backend="numpy"), strict=True):
        assert np.isnan(expected).any()
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    np.testing.assert_equal(plan(healthy), before)


def test_a_users_function_in_a_loop_is_called_once_for_each_iteration_despite_a_nan():
    seen = []
    note = gl.register_op("note_iteration", lambda context, x: seen.append(1) or x)
    inputs = inputs_for(6)
    inputs["x"][4] = np.nan
    plan = gl.compile(recurrence(lambda x, h, w: sym.relu(sym.dot(note(h), w) + x)), backend="onednn")
    plan(inputs)
    seen.clear()
    plan(inputs)
    assert len(seen) == 6


@pytest.mark.parametrize("limit", [0, 3, 50])
def test_a_condition_ends_a_loop_with_a_branch_in_it(limit):
    def step(count, h):
        turned = sym.contrib.cond(count % 2 < 1, lambda: sym.dot(h, sym.var("w")), lambda: -h)
        return turned, [count + 1, turned]

    start = [sym.var("count"), sym.var("h")]
    rows, (count, last) = sym.contrib.while_loop(lambda count, h: count < sym.var("limit"), step, start, 8)
    plan = gl.compile(sym.Group([rows, count, last]), backend="onednn")
    inputs, expected, h = {"count": np.zeros(1, np.float32), "h": H, "w": W}, np.zeros((8, 4, 16)), H
    for index in range(min(limit, 8)):
        expected[index] = h = -h if index % 2 else h @ W
    plan({**inputs, "limit": np.float32([8])})
    for ours, theirs in zip(plan({**inputs, "limit": np.float32([limit])}), (expected, min(limit, 8), h), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


VIEWS = {
    "whole": lambda a: a[:4, :4, :4].copy(),
    "rows": lambda a: a[:4, 1:5, 2:6],
    "transposed": lambda a: a[:4, :4, :4].copy().transpose(2, 0, 1),
    "backward": lambda a: a[7:3:-1, ::2, :3:-1],
}


@pytest.mark.parametrize("dtype", [bool, np.float16, np.float32, np.int64, np.complex128, "S3"])
def test_a_copy_is_numpys_between_any_layouts(dtype):
    numbers = RNG.integers(0, 99, (8, 8, 8)).astype(dtype)
    sources = [*(view(numbers) for view in VIEWS.values()), np.broadcast_to(numbers[0, 0, :4], (4, 4, 4))]
    for view in VIEWS.values():
        for source in sources:
            target = view(np.zeros_like(numbers))
            Flow().copy(target, source)[0]()
            np.testing.assert_array_equal(target, source)
    for part in np.s_[:0], np.s_[:, :0], np.s_[0, 0, 0, ...]:
        target, expected = np.zeros_like(numbers), np.zeros_like(numbers)
        Flow().copy(target[part], numbers[part])[0]()
        expected[part] = numbers[part]
        np.testing.assert_array_equal(target, expected)


def carry(x, states):
    """A state that is also a row, one that is not, one that takes another's old value, and two that get one value."""
    shown, hidden, delayed, twin, other_twin = states
    new, same = sym.tanh(sym.dot(shown, sym.var("w")) + hidden), twin * 0.5 - other_twin * 0.25 + x
    return [new, hidden], [new, hidden * 0.5 + x - delayed, hidden, same, same]


def carry_in_numpy(xs, states):
    rows = []
    for x in xs:
        shown, hidden, delayed, twin, other_twin = states
        new, same = np.tanh(shown @ W + hidden), twin * 0.5 - other_twin * 0.25 + x
        rows.append([new, hidden])
        states = [new, hidden * 0.5 + x - delayed, hidden, same, same]
    return np.reshape(rows, (len(xs), 2, 64, 16)).swapaxes(0, 1), states


@pytest.mark.parametrize("length", [1, 4, 5])
def test_large_states_are_carried_whatever_the_number_of_trips(length):
    names = [f"s{number}" for number in range(5)]
    inputs = {name: RNG.normal(size=(64, 16)).astype(np.float32) for name in names}
    xs = RNG.normal(size=(length, 64, 16)).astype(np.float32)
    rows, states = sym.contrib.foreach(carry, sym.var("x"), [sym.var(name) for name in names])
    plan, expected = gl.compile(sym.Group([*rows, *states]), backend="onednn"), carry_in_numpy(xs, inputs.values())
    for _ in range(2):
        for ours, theirs in zip(plan({**inputs, "x": xs, "w": W}), (*expected[0], *expected[1]), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("trips", [0, 1, 2, 3, 6])
def test_a_condition_reads_a_large_state_where_it_lies(trips):
    def step(shown, hidden):
        return (new := shown + hidden), [new, hidden + 1]

    start = [sym.var("shown"), sym.var("hidden")]
    rows, last = sym.contrib.while_loop(lambda _, hidden: sym.max(hidden) < trips, step, start, 6)
    ones = np.ones((64, 16), np.float32)
    found = gl.run(sym.Group([rows, *last]), {"shown": ones, "hidden": 0 * ones}, backend="onednn")
    sums = [1 + sum(range(count + 1)) for count in range(trips)]
    np.testing.assert_array_equal(found[0], np.multiply.outer(sums + [0] * (6 - trips), ones))
    np.testing.assert_array_equal(found[1:], [[1, *sums][-1] * ones, trips * ones])


@pytest.mark.parametrize("trips", [-1, 0, 1, 2, 3, 9])
@pytest.mark.parametrize("is_reverse", [False, True])
def test_a_counted_loop_runs_over_its_first_rows_in_either_direction(trips, is_reverse):
    def function(xs, start, limit):
        def step(_, slices, states):
            return [new := states[0] * 0.5 + slices[0]], [new, states[1] * 0.25 - new]

        result = core.loop(step, [xs], [start, start], reverse=is_reverse, trips=limit)
        return [*result.stacked, *result.states, result.trips]

    given = [RNG.normal(size=(4, 1024)).astype(np.float32), np.ones(1024, np.float32), np.array(trips)]
    ours, expected = (Plan(graph_of(function, *given), get_backend(name))(given) for name in ("onednn", "numpy"))
    np.testing.assert_equal(ours, expected)


def mixing():
    """Each task takes its neighbour's number from the launch before. One of them dawdles, and may then fail."""
    writer = Writer()
    source, target = (writer.pointer(name, np.int64) for name in ("source", "target"))
    with writer.loop(writer.first, writer.last) as task:
        with writer.when(task.equal(writer.number("slow task"))), writer.loop(0, writer.number("delay")):
            writer.write("call void @llvm.x86.sse2.pause()")
        (target + task).store((source + (task + 5) % 12).load() * 3 + task)
    failing = writer.number("failing task")
    writer.leave((writer.first <= failing) & (failing < writer.last))
    return writer.finish(BASELINE)


@pytest.mark.parametrize("threads", [[2], [3], [1, 2, 2, 2, 4]], ids=str)
def test_threads_that_stay_together_finish_each_launch_before_the_next(threads):
    numbers, code, launches = np.ones((2, 12), np.int64), mixing(), []
    for index in range(300):
        arguments = {"source": numbers[index % 2], "target": numbers[1 - index % 2]}
        arguments |= {"slow task": RNG.integers(12), "delay": RNG.choice([0, 0, 0, 300, 5000])}
        arguments["failing task"] = {100: 11, 200: 0, 299: 11}.get(index, -1)
        launches.append(Launch(code, 12, Team.of(library().c, int(RNG.choice(threads))), arguments))
    runner, expected = NativeRunner(bind_launches(launches, {}, numbers).calls), numbers[0].copy()
    for start, stop in (0, 101), (101, 201), (201, 300):
        with pytest.raises(Doubtful):
            runner.run(start, 300)
        assert runner.position == stop - 1
        for _ in range(start, stop):
            expected = np.roll(expected, -5) * 3 + np.arange(12)
        np.testing.assert_array_equal(numbers[stop % 2], expected)
