import numpy as np
import pytest

import graphlab as gl


def training_step(loss_of, start):
    with gl.record() as recording:
        w = gl.nd.array(start, name="w")
        w.attach_grad()
        with gl.autograd.record():
            loss = loss_of(w)
        loss.backward()
        gl.nd.elemwise_sub(w, w.grad, name="update")
    return recording.graph


def sum_of_roots(w):
    return gl.nd.sum(gl.nd.sqrt(gl.nd.abs(w), name="root"))


def test_a_bad_gradient_is_found_at_its_node(backend):
    finding = gl.find_nan(training_step(sum_of_roots, [4, 0]))
    assert (finding.node.op, finding.phase, finding.element.index) == ("sqrt", "backward", (1,))
    assert finding.reaches_output and finding.path[-1].node.name == "update"
    assert "gl.nd.sqrt" in finding.source.text


def test_a_bad_value_is_found_where_the_forward_pass_made_it(backend):
    graph = training_step(lambda w: gl.nd.sum(gl.nd.square(gl.nd.log(w, name="log"))), [4, -1])
    finding = gl.find_nan(graph)
    assert (finding.node, finding.phase, finding.reaches_output) == (graph.node("log"), "forward", True)


def test_a_nan_that_a_later_gradient_masks_is_found(backend):
    graph = training_step(lambda w: gl.nd.sqrt(gl.nd.sum(gl.nd.square(gl.nd.relu(w)))), [-1, -2])
    finding = gl.find_nan(graph)
    assert np.isfinite(gl.run(graph)[0]).all()
    assert (finding.node.op, finding.phase, finding.reaches_output) == ("sqrt", "backward", False)


def test_a_healthy_step_is_no_finding(backend):
    assert not gl.find_nan(training_step(sum_of_roots, [4, 1]))


def test_a_wrong_gradient_is_a_culprit_though_the_forward_pass_agrees(backend):
    graph = training_step(sum_of_roots, [4, 1])
    (node,) = graph.find(op="_backward")
    dump = {inner.name: gl.debug(graph).value(inner) for inner in node.bodies[0].graph.nodes}
    assert not gl.compare(graph, against=dump | {node.name: [0.25, 0.5]}).culprits
    assert [row.node for row in gl.compare(graph, against=dump | {node.name: [0.25, 1]}).culprits] == [node]


@pytest.mark.parametrize("budget", [0, None])
def test_gradients_follow_an_edit_of_the_copy(backend, budget):
    graph = training_step(sum_of_roots, [4, 1])
    d = gl.debug(graph, memory_budget=budget)
    d.set_value(graph.node("root_backward").inputs[0], [16, 4])
    np.testing.assert_allclose(d.value(graph.find(op="_backward")[0]), [1 / 8, 1 / 4])


def test_an_infinite_gradient_that_is_clipped_is_no_finding(backend):
    with gl.record() as recording:
        w = gl.nd.array([4, 0])
        w.attach_grad()
        with gl.autograd.record():
            roots = gl.nd.sqrt(w)
        roots.backward()
        gl.nd.clip(w.grad, -1, 1)
    finding = gl.find_nan(recording.graph)
    assert not finding and "went away" in finding.checked
