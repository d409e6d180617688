import os
import weakref

import numpy as np
import pytest

import graphlab as gl


def logarithm():
    return gl.sym.log(gl.sym.var("x"), name="log").graph


def batches(*numbers):
    return ({"x": np.float32([number])} for number in numbers)


def test_results_come_in_order_and_an_error_is_its_batchs_result(backend):
    results = gl.sweep(gl.run, logarithm(), [{"x": [1.0]}, {"wrong": [1.0]}, {"x": [np.e]}])
    assert results[0][0] == pytest.approx(0)
    assert isinstance(results[1], gl.GraphlabError) and "wrong" in str(results[1])
    assert results[2][0] == pytest.approx(1)


def test_no_batch_outlives_its_check_even_if_that_raises():
    alive, most = weakref.WeakValueDictionary(), []

    def stream():
        for number in range(20):
            array = alive[number] = np.zeros(10)
            most.append(len(alive))
            yield [array]

    def check(graph, inputs):
        raise ValueError(len(inputs))

    assert len(gl.sweep(check, logarithm(), stream())) == 20
    assert max(most) <= 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((gl.run, logarithm(), {"x": [1.0]}), "put a single batch in a list"),
        ((logarithm(), gl.run, []), "the check comes first"),
        ((gl.find_nan, logarithm(), iter(())), "there are no batches"),
        ((gl.run, logarithm(), [], "a cluster"), "must be a dask"),
    ],
)
def test_misplaced_arguments_are_explained(arguments, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.sweep(*arguments)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        yield client


def test_findings_and_errors_from_a_cluster_name_the_callers_own_nodes(client):
    graph = logarithm()
    clean, found, failed = gl.sweep(gl.find_nan, graph, [*batches(1, -1), {}], client)
    assert not clean
    assert found and found.node is graph.node("log")
    assert isinstance(failed, gl.GraphlabError) and "missing input 'x'" in str(failed)


def test_each_worker_gets_the_graph_once(client):
    def check(graph, inputs):
        graph.visits = getattr(graph, "visits", 0) + 1
        return os.getpid(), graph.visits

    results = gl.sweep(check, logarithm(), batches(*range(12)), client)
    for worker in {pid for pid, _ in results}:
        visits = [count for pid, count in results if pid == worker]
        assert sorted(visits) == list(range(1, len(visits) + 1))
    assert not any(client.run(lambda dask_worker: [n for n in dask_worker.plugins if "graphlab" in n]).values())


def test_a_users_operator_a_plan_and_a_second_graph_travel_too(client):
    triple = gl.register_op("sweep_triple", lambda context, x: 3 * x)
    graph, other = triple(gl.sym.var("x"), name="y").graph, gl.sym.identity(gl.sym.var("x"), name="y").graph
    check = lambda plan, inputs: gl.compare(plan, inputs, against=other)  # noqa: E731
    same, different = gl.sweep(check, gl.compile(graph), batches(0, 1), client)
    assert same.ok
    assert [row.node for row in different.culprits] == [graph.node("y")]


def test_a_result_that_cannot_travel_is_that_batchs_error(client):
    (result,) = gl.sweep(lambda graph, inputs: (item for item in inputs), logarithm(), batches(1), client)
    assert isinstance(result, gl.GraphlabError) and "cannot be sent" in str(result)


def test_a_worker_lost_midway_loses_no_batch(client, tmp_path):
    marker = tmp_path / "lost"

    def check(graph, inputs):
        if inputs["x"][0] == 5 and not marker.exists():
            marker.touch()
            os._exit(1)
        return float(gl.run(graph, inputs)[0][0])

    results = gl.sweep(check, logarithm(), batches(*range(1, 13)), client)
    assert marker.exists()
    np.testing.assert_allclose(results, np.log(range(1, 13)), atol=1e-6)


def test_a_result_keeps_a_copy_of_its_inputs_except_in_a_sweep():
    y, batch = gl.sym.log(gl.sym.var("x")), {"x": np.array([-1.0], "f")}
    checks = gl.find_nan, gl.compare, lambda graph, inputs: gl.ranges(graph, [inputs])
    (swept,) = gl.sweep(lambda graph, inputs: [check(graph, inputs) for check in checks], y, [batch])
    direct = [check(y, batch) for check in checks]
    batch["x"][0] = 5
    assert [result.snapshot.feeds for result in swept] == [None] * 3
    assert [array.tolist() for result in direct for array in result.snapshot.feeds.values()] == [[-1]] * 3
