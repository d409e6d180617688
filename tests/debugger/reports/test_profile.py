import json

import numpy as np
import pytest

import graphlab as gl


@pytest.fixture
def network(rng):
    with gl.scope("features"):
        conv = gl.sym.Convolution(gl.sym.var("x"), num_filter=4, kernel=(3, 3), no_bias=True, name="conv")
    graph = gl.sym.sort(gl.sym.relu(conv, name="relu"), name="sort").graph
    return graph, {"x": rng.random((1, 2, 6, 6), "f"), "conv_weight": rng.random((4, 2, 3, 3), "f")}


def test_rows_cover_the_users_nodes_and_count_their_arithmetic(backend, network):
    profile = gl.profile(*network)
    assert {node.name for row in profile.rows for node in row.nodes} == {"conv", "relu", "sort"}
    assert profile.flops == 2 * (4 * 4 * 4) * (2 * 3 * 3) + 4 * 4 * 4
    assert all(row.seconds > 0 for row in profile.rows)
    assert repr(profile) == repr(gl.profile(*network))


@pytest.mark.parametrize("key", ["op", "scope", "source", "backend"])
def test_totals_add_up(backend, network, key):
    profile = gl.profile(*network)
    totals = profile.by(key)
    assert sum(total.seconds for total in totals) == pytest.approx(profile.seconds)
    most = max(totals, key=lambda total: total.flops).label
    assert {"op": "Convolution", "scope": "features", "source": "test_profile.py", "backend": backend}[key] in most


def test_a_fallback_is_shown_with_its_reason(backend, network):
    profile = gl.profile(*network)
    assert {node.name for row in profile.fallbacks for node in row.nodes} >= (
        {"sort"} if backend == "onednn" else set()
    )
    assert all(row.backend == "numpy" != backend and row.fallback in str(profile) for row in profile.fallbacks)


def test_a_loops_steps_are_counted_by_iteration_and_nest_in_the_trace(backend, tmp_path):
    def step(x, state):
        return [], gl.sym.tanh(state + x, name="tanh")

    _, last = gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("start"), name="loop")
    profile = gl.profile(last, {"xs": np.ones((7, 3)), "start": np.ones(3)})
    assert {row.calls for row in profile.rows if profile.graph.node("tanh") in row.nodes} == {7}
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    loop = max(events, key=lambda event: event["dur"])
    inside = [event for event in events if "tanh" in event["name"]]
    assert loop["name"] == "loop"
    assert [event["args"]["iteration"] for event in inside] == [[index] for index in range(7)]
    assert all(loop["ts"] <= event["ts"] <= loop["ts"] + loop["dur"] for event in inside)
    with pytest.raises(gl.GraphlabError, match="cannot write"):
        profile.save_trace(tmp_path / "missing" / "trace.json")
