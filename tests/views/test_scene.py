"""How a graph is grouped and laid out."""

import itertools
import xml.etree.ElementTree as xml

import pygraphviz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlab as gl
from graphlab.views import layout
from graphlab.views.grouping import CROWDED
from graphlab.views.layout import Arc, lay_out
from graphlab.views.overlay import Marks, Overlay
from graphlab.views.picture import draw
from graphlab.views.scene import Scene, revealing, turned
from graphlab.views.standalone import standalone
from tests.showpieces import HOSTILE, growing, hostile, tower


def cards(svg):
    return [g[0].text for g in xml.fromstring(svg).iterfind(".//{*}g") if "gl-card" in g.get("class", "")]


def picture(scene, opened):
    return standalone(draw(scene.root, opened, Marks(scene, Overlay(), opened), {}))


def test_like_scopes_are_drawn_once():
    scene = Scene(tower(12))
    _, repeat, _ = scene.root.children
    assert (repeat.kind, repeat.title, len(repeat.children)) == ("repeat", "layer", 12)
    svg = picture(scene, {repeat})
    assert "×12" in svg
    assert cards(svg) == ["x", "tanh0", "layer0/gate", "add0", "add11"]


def test_turning_a_repeat_keeps_its_inner_groups_open():
    scene = Scene(tower(3))
    opened = revealing(scene.search("sigmoid0"), set())
    assert "sigmoid2" in cards(picture(scene, turned(scene.root.children[1], -1, opened)[0]))


def test_a_graph_without_scopes_is_grouped_into_its_residual_blocks():
    x = gl.sym.var("x")
    for _ in range(10):
        x = gl.sym.relu(x + gl.sym.tanh(gl.sym.exp(x)))
    (repeat,) = [item for item in Scene(x.graph).root.children if item.kind == "repeat"]
    assert len(repeat.children) >= 9
    assert [node.op for node in repeat.children[0].nodes()][:2] == ["exp", "tanh"]
    assert repeat.children[0].size == 4


def test_parameters_are_written_on_their_node():
    svg = gl.show(gl.sym.FullyConnected(gl.sym.var("x"), num_hidden=7, name="fc"), {"x": (2, 5)}).to_svg()
    assert cards(svg) == ["x", "fc", "fc_output"]
    assert "⟨7×5⟩ · ⟨7⟩" in svg and ">2×7<" in svg


@pytest.mark.parametrize(("shape", "hidden"), [((2, 3), 0), ((1000, 3, 1000, 1000), 2)])
def test_shapes_that_leave_one_box_are_not_written_over_each_other(shape, hidden):
    parts = gl.sym.split(gl.sym.var("x"), num_outputs=3, axis=1)
    svg = gl.show(gl.sym.Group([gl.sym.exp(part) for part in parts]), {"x": shape}).to_svg()
    assert svg.count('class="gl-crowded"') == hidden


def test_a_long_badge_stays_within_the_picture():
    graph = gl.sym.exp(gl.sym.var("x")).graph
    scene = Scene(graph)
    box = draw(scene.root, set(), Marks(scene, Overlay(badges={graph.nodes[0]: "w" * 26}), set()), {})

    def ends(element, x):
        x += float(element.get("transform", "translate(0 0)").removeprefix("translate(").split()[0])
        yield from [x + float(element.get("width"))] if element.tag == "rect" else []
        for child in element:
            yield from ends(child, x)

    assert max(ends(xml.fromstring(box.svg), 0)) <= box.width


def test_a_card_says_which_activation_it_is():
    svg = gl.show(gl.sym.Activation(gl.sym.var("x"), act_type="softsign", name="gate") * 2.5).to_svg()
    assert ">softsign<" in svg and ">2.5<" in svg


def test_a_scope_that_is_only_a_number_takes_its_parents_name():
    x = gl.sym.var("x")
    for number, function in enumerate([gl.sym.exp, gl.sym.tanh]):
        with gl.scope("features"), gl.scope(str(number)):
            x = function(function(x))
    titles = [item.title for item in Scene(x.graph).items[1:] if item.kind == "scope"]
    assert titles == ["features", "features.0", "features.1"]


def test_a_loop_tells_its_three_kinds_of_input_apart():
    roles = {item.role: item.title for item in Scene(growing(5)).items if item.kind == "input" and item.role}
    assert roles == {"slice": "x", "state": "state", "captured": "rate"}


@st.composite
def scoped_graphs(draw):
    values = [gl.sym.var("x"), gl.sym.var("y")]
    for _ in range(draw(st.integers(1, 70))):
        left, right = (values[-draw(st.integers(1, min(len(values), 6)))] for _ in range(2))
        with gl.scope(draw(st.sampled_from("abc"))), gl.scope(draw(st.sampled_from(["p", "q1", "q2"]))):
            values.append(draw(st.sampled_from([gl.sym.elemwise_add, gl.sym.elemwise_mul]))(left, right))
    return gl.sym.Group(values[-3:]).graph


@given(scoped_graphs())
@settings(max_examples=40, deadline=None, derandomize=True)
def test_interleaved_scopes_keep_every_node_and_make_no_cycle(graph):
    scene = Scene(graph)
    assert sorted(map(id, scene.root.nodes())) == sorted(map(id, graph.nodes))
    assert not scene.root.makes and not scene.root.reads
    for group in scene.items:
        makers = {wire: place for place, child in enumerate(group.children) for wire in child.makes}
        for place, child in enumerate(group.children):
            assert all(makers.get(wire, -1) < place for wire in child.reads)
    last = scene.showing(graph.nodes[-1])
    assert graph.nodes[-1].name in cards(picture(scene, revealing(last, scene.first_sight())))


def test_a_long_chain_draws_as_one_repeat():
    x = gl.sym.var("x")
    for _ in range(20_000):
        x = x + 1
    svg = gl.show(x).to_svg()
    assert "×20,000" in svg and len(cards(svg)) == 3


def test_no_level_of_a_wide_graph_is_crowded():
    scene = Scene(gl.sym.Group([gl.sym.exp(gl.sym.var(f"x{i}")) for i in range(700)]).graph)
    assert max(len(item.children) for item in scene.items if item.kind != "repeat") <= 2 * CROWDED


@pytest.mark.parametrize("patience", [60, 0.001])
def test_boxes_never_overlap_even_when_the_layout_overruns(patience, monkeypatch, rng):
    monkeypatch.setattr(layout, "PATIENCE", patience)
    lay_out.cache_clear()
    widths = tuple(rng.integers(40, 200, 60).tolist())
    links = tuple(Arc(int(tail), head, head) for head in range(8, 60) for tail in rng.choice(head, 3, replace=False))
    found = lay_out(widths, links)
    lay_out.cache_clear()
    assert found.is_simplified == (patience < 1)
    assert all(found.rows[tail] < found.rows[head] for tail, head, _ in links)
    for a, b in itertools.combinations(range(60), 2):
        assert found.rows[a] != found.rows[b] or abs(found.centres[a] - found.centres[b]) >= (widths[a] + widths[b]) / 2


def test_names_stay_text_in_svg_and_dot():
    bench, name = gl.show(hostile()), HOSTILE.replace("\x01", "\ufffd")
    assert name in cards(bench.to_svg())
    drawn = xml.fromstring(pygraphviz.AGraph(string=bench.to_dot()).draw(None, "svg", "dot"))
    assert name in [text.text for text in drawn.iterfind(".//{*}text")]
