import math
import re

import numpy as np
import pytest

import graphlab as gl
from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.precision.sparing import Trade, Trial
from graphlab.views.catalogue import view_of
from graphlab.views.charts import trade_plot
from graphlab.views.view import Settings
from graphlab.widgets.subject import LazySubject
from tests.onnx_text import graph_from


@pytest.fixture
def case(rng):
    graph = graph_from(
        "(float[8, 32] x) => (float[8, 8] y) { loud = MatMul(x, u)  quiet = MatMul(x, v)  y = Add(loud, quiet) }",
        u=rng.normal(size=(32, 8)),
        v=rng.normal(size=(32, 8)) / 100,
    )
    return graph, [[rng.normal(size=(8, 32))]]


def words(markup):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S).split())


def test_a_searched_graph_opens_on_its_trade(case):
    mixed = gl.quantize(*case, max_error=0.002)
    workbench = gl.show(mixed)
    assert workbench.view == "precision"
    assert re.search(r"loud.*? float32.*quiet.*? int8", words(workbench.to_svg()))
    page = view_of(LazySubject(mixed), Settings("precision")).regions["panel"]
    assert "within max_error=0.002" in page and "0 spared: " in page and "1 spared: " in page


@pytest.mark.parametrize(("options", "label"), [({}, "int8"), ({"weight_bits": 4}, "4-bit weights")])
def test_a_saved_file_shows_each_layers_precision(case, tmp_path, options, label):
    gl.quantize(*case, exclude="loud", **options).save(tmp_path / "m.onnx")
    text = words(gl.show(gl.load(tmp_path / "m.onnx"), view="precision").to_svg())
    assert "1 float32" in text and f"1 {label}" in text


def test_errors_are_placed_on_a_logarithmic_scale_and_infinity_at_the_top():
    trials = [Trial((), math.inf, 100), Trial((1,), 1.0, 150), Trial((1, 2), 1 / 9, 200), Trial((1, 2, 3), 0.0, 900)]
    plot = trade_plot(Trade(tuple(trials), trials[2], {}, 1 / 3, as_metric("kl"), "int8"))
    np.testing.assert_allclose([point[1:] for point in plot.points], [(0, 0), (50, 100 / 3), (100, 100)], atol=1e-9)
    assert plot.budget == pytest.approx(200 / 3) and plot.errors == ("∞", "0.11")


def test_trials_of_about_one_size_are_placed_by_how_many_they_spare():
    trials = [Trial((), 0.1, 10_000), Trial((1,), 0.05, 10_008), Trial((1, 2, 3, 4), 0.01, 10_008)]
    plot = trade_plot(Trade(tuple(trials), trials[2], {}, 0.02, as_metric("kl"), "float16"))
    assert [x for _, x, _ in plot.points] == [0, 25, 100] and plot.sizes == ("0", "4")


def test_an_autocast_graph_has_the_same_view(case):
    workbench = gl.show(gl.autocast(*case, exclude=["loud"]))
    assert workbench.view == "precision"
    assert re.search(r"loud.*? float32.*quiet.*? float16", words(workbench.to_svg()))
