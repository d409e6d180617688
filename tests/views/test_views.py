"""What each view says, against figures worked out by hand."""

import html
import re

import numpy as np
import pytest

import graphlab as gl
from graphlab.views.catalogue import VIEWS, view_of
from graphlab.views.charts import heat_map
from graphlab.views.inspector import inspect
from graphlab.views.view import Settings
from graphlab.widgets.subject import subject_of
from tests.showpieces import convolution, gates, growing, hostile, scratchy, tower


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup.replace("<wbr>", ""))).split())


def said(thing, inputs=None, **settings):
    return words(" ".join(view_of(subject_of(thing, inputs), Settings().changed(**settings)).regions.values()))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("make", [hostile, growing, gates, lambda: gl.sym.var("x"), lambda: gl.sym.var("x") * 2])
def test_every_view_draws_or_says_why_not(view, make):
    regions = view_of(subject_of(make()), Settings(view)).regions
    assert regions.get("panel") or regions["notice"]
    assert "<img" not in "".join(regions.values())


def test_a_shape_error_marks_its_node_and_leaves_the_shapes_before_it():
    scores = gl.sym.dot(gl.sym.relu(gl.sym.var("x")), gl.sym.var("w"), name="scores")
    bench = gl.show(scores, {"x": (32, 128), "w": (64, 10)})
    assert bench.selected.name == "scores"
    assert bench.to_svg().count("gl-toned gl-error") == 1 and bench.to_svg().count(">32×128<") == 2


def test_an_accelerator_is_cut_around_what_it_lacks():
    text = said(convolution(), view="partition", supported={"Convolution", "relu"})
    assert "nodes in them 4 of 5" in text
    assert "Convolution → Pooling" in text and "576 B" in text  # 4 channels of 6 by 6 floats.


def test_the_loop_view_finds_the_first_overflow(backend):
    assert "Not finite from iteration 38" in said(growing(), view="unroll")
    assert "here 1000 · log scale" in said(growing(), view="unroll", iteration=2)


def test_a_long_loop_is_unrolled_only_around_the_chosen_iteration():
    svg = gl.show(growing(1000, 1.0), view="unroll", unrolled=True, iteration=601).to_svg()
    assert re.findall(r'gl-heading"[^>]*>iteration (\d+)', svg) == ["600", "601", "602"]
    assert "600 earlier iterations" in svg and "397 later iterations" in svg


@pytest.mark.parametrize("iteration", [6, 7, 8])
def test_the_selected_copy_is_that_of_the_iteration_whose_value_is_shown(iteration):
    bench = gl.show(growing(), view="unroll", node="total", unrolled=True, iteration=iteration)._bench
    assert bench.item.iteration == iteration
    assert f"total, iteration {iteration}" in words(bench.regions("values")["inspector"])


def test_the_bars_of_a_comparison_follow_the_errors():
    def scaled(first, second):
        return gl.sym.Group(
            [gl.sym._mul_scalar(x, scalar=first, name="a"), gl.sym._mul_scalar(x, scalar=second, name="b")]
        )

    x = gl.sym.var("x")
    comparison = gl.compare(scaled(1, 1), {"x": np.ones(4, "float32")}, against=scaled(0.2, 0.6))
    panel = view_of(subject_of(comparison), Settings("compare")).regions["panel"]
    assert re.findall(r"width: ([\d.]+)%", panel) == ["100.0", "50.0"]


def test_a_graph_without_shapes_says_how_to_get_them():
    for inputs in (None, {"x": (2,)}):
        subject = subject_of(gl.sym.exp(gl.sym.var("x")), inputs)
        subject.complete()
        assert ("To see shapes" in view_of(subject, Settings()).regions["panel"]) == (inputs is None)


def test_the_extended_form_answers_in_both_modes(backend):
    graph = scratchy()
    assert "hungry Symbolic: 4 KiB temp extended form Imperative: 4 KiB temp extended form" in said(
        graph, view="resources"
    )
    assert [grant.request.bytes for grant in gl.resources(graph).imperative_grants("hungry")] == [4096]


@pytest.mark.parametrize("cuts", [(3, 6, 6), (5, 2, 12), (0, 1, 11)])
def test_split_previews_agree_with_numpy(cuts):
    text = said(gates(), view="split", cuts=cuts)
    for part in np.split(np.arange(12), cuts):
        assert f"{part[0]}:{part[-1] + 1} 2×{part.size}" in text if part.size else "2×0" in text
    assert ("A preview" in text) == (cuts != (3, 6, 6))


@pytest.mark.parametrize(
    ("split", "spans"),
    [
        (lambda x: gl.nd.split(x, num_outputs=3, axis=1, squeeze_axis=True), ["0:1", "1:2", "2:3"]),
        (lambda x: gl.nd.split_v2(x, (5, 2), axis=0), ["0:5", "2:7"]),
        (lambda x: np.array_split(x, 3), ["0:3", "3:5", "5:7"]),
        (lambda x: np.hsplit(x, [-1]), ["0:2", "2:3"]),
    ],
)
def test_the_split_view_reads_every_kind_of_split(split, spans):
    x = gl.nd.ones((7, 3))
    with gl.record() as recording:
        split(x)
    assert all(f" {span} " in said(recording.graph, view="split") for span in spans)


def test_the_inspector_shows_values_and_the_source_line():
    subject = subject_of(tower(1))
    text = words(inspect(subject, Settings(selected=subject.graph.node("tanh0")), "everything"))
    assert f"max {np.tanh(1):.4g}" in text and "hidden = gl.nd.tanh(x" in text
    assert "random" not in text


def test_made_up_values_are_labelled():
    subject = subject_of(convolution())
    assert "From random example inputs" in inspect(subject, Settings(selected=subject.graph.node("pool")), "everything")


def test_the_copied_python_gives_the_value_when_names_repeat():
    x = gl.sym.var("x")
    graph = gl.sym.exp(gl.sym.negative(x, name="same"), name="same").graph
    markup = inspect(subject_of(graph, {"x": [2.0]}), Settings(selected=graph.nodes[0]), "everything")
    expression = html.unescape(re.search(r'data-copy="(d\.[^"]*)"', markup)[1])
    assert eval(expression, {"d": gl.debug(graph, {"x": [2.0]})}) == [-2]


def test_one_nan_among_a_million_shows_on_the_heat_map():
    plane = np.ones((1000, 1000), np.float32)
    plane[500, 250] = np.nan
    assert '<path class="gl-nan" d="M2 5h1v1h-1z"/>' in heat_map(plane, rows=10, columns=8)
