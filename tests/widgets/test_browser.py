"""Every view and control, used in a real JupyterLab and in the offline page."""

import base64
import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

import graphlab as gl
from tests.showpieces import HOSTILE, chain, convolution, growing, hostile, revised, tower, weighted
from tests.widgets.lab import PATIENCE, Bench, Notebook, Watched, chromium, server

pytestmark = pytest.mark.xdist_group("browser")
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
SET_MODE = f"(mode) => {{ {KERNEL}.commsOverSubshells = mode }}"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    with server(home) as (address, token):
        yield browser, home, address, token


@pytest.fixture(scope="module")
def shared_notebook(lab):
    notebook = Notebook(*lab)
    notebook.python("from tests.showpieces import *")
    return notebook


@pytest.fixture
def notebook(shared_notebook):
    shared_notebook.complaints.clear()
    yield shared_notebook
    assert shared_notebook.complaints == []


@pytest.fixture
def offline(browser, tmp_path):
    watched = Watched(browser, (tmp_path / "page.html").as_uri(), offline=True)

    def open_page(thing):
        gl.save_html(thing, tmp_path / "page.html")
        watched.page.goto((tmp_path / "page.html").as_uri())
        return Bench(watched.page.locator(".gl-workbench"))

    yield open_page
    assert watched.complaints == []
    watched.context.close()


@pytest.fixture(params=["notebook", "offline"])
def either(request):
    """Opens a showpiece in each host in turn."""
    host = request.getfixturevalue(request.param)
    return lambda make: host(make()) if callable(host) else host.run(f"%graph {make.__name__}()")


def drag(page, start, dx, dy=0):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(start[0] + dx, start[1] + dy, steps=5)
    page.mouse.up()


def test_groups_open_in_place_and_search_opens_those_around_its_hit(either):
    bench = either(tower)
    bench.click(bench.item("layer0/gate").locator(".gl-group"))
    assert bench.names() == ["x", "tanh0", "layer0/gate", "add0", "add3"]
    before = bench.item("layer0/gate").bounding_box()
    bench.item("layer0/gate").dblclick()
    expect(bench.item("sigmoid0")).to_be_visible()
    assert bench.item("layer0/gate").bounding_box()["y"] == pytest.approx(before["y"], abs=3)
    assert "sigmoid1" in bench.click('[data-turn="1"]').names()

    bench.fill(".gl-search input", "SIGMOID")
    expect(bench.locator(".gl-search .gl-popup")).to_contain_text("4 found")
    bench.click(bench.locator(".gl-search button").nth(2))
    assert [bench.names(f".gl-{role}") for role in ("producer", "selected", "consumer")] == [
        ["negative2"],
        ["sigmoid2"],
        ["add2"],
    ]
    assert bench.press("ArrowUp").names(".gl-selected") == ["negative2"]
    assert bench.search("tanh0").names(".gl-selected") == ["tanh0"]
    assert f"{np.tanh(1):.4g}" in bench.text("inspector") and "hidden = gl.nd.tanh(x" in bench.text("inspector")
    assert bench.press("Escape").text("inspector") == ""


def test_names_stay_text(either):
    bench = either(hostile).search("onerror relu")
    assert HOSTILE[:-1] in bench.locator(".gl-inspector").text_content()
    for tab in ("Partition", "Resources", "Profile"):
        assert bench.button(tab).locator("img").count() == 0
    assert bench.page.evaluate("window.hacked") is None


def test_pan_zoom_fit_and_the_minimap(notebook):
    bench = notebook.run("%graph tower()")
    card, canvas = bench.item("tanh0"), bench.locator(".gl-canvas").bounding_box()
    start = card.bounding_box()
    drag(bench.page, (canvas["x"] + 30, canvas["y"] + 30), 50, 20)
    assert card.bounding_box()["x"] == pytest.approx(start["x"] + 50, abs=1)
    for _ in range(4):
        bench.button("Zoom in")
    zoomed = card.bounding_box()
    assert zoomed["width"] > 2 * start["width"]
    bench.click(".gl-minimap", position={"x": 20, "y": 110})
    assert card.bounding_box()["y"] < zoomed["y"] - 100
    assert bench.button("Fit").item("tanh0").bounding_box() == pytest.approx(start, abs=3)
    expect(bench.locator(".gl-minimap")).to_be_hidden()
    assert bench.button("Zoom out").item("tanh0").bounding_box()["width"] < start["width"]
    bench.locator(".gl-canvas").focus()
    assert bench.press("f", "+").item("tanh0").bounding_box()["width"] == pytest.approx(1.3 * start["width"], abs=3)
    assert bench.press("-", "Shift+ArrowLeft").item("tanh0").bounding_box()["x"] == pytest.approx(
        start["x"] + 60, abs=3
    )


def test_keys_stay_in_the_workbench_except_those_that_run_the_cell(notebook):
    bench = notebook.run("%graph tower()")
    bench.click(bench.item("tanh0")).press("d", "d", "a", "b", "/", "g", "a", "t", "e", "Enter")
    expect(notebook.page.locator(".jp-Cell")).to_have_count(1)
    assert bench.names(".gl-selected") == ["layer0/gate"] and "2" in bench.text("inspector .gl-figures")
    assert "sigmoid0" not in bench.press("Enter").names()
    assert "sigmoid0" in bench.button("Open or close").names()
    assert "Zoom" in bench.click("summary[title=Keys]").text("menu[open]")
    bench.click("summary[title=Keys]")
    prompt = notebook.page.locator(".jp-InputPrompt")
    number = int(prompt.inner_text().strip("[]:"))
    notebook.page.keyboard.press("Control+Enter")
    expect(prompt).to_have_text(f"[{number + 1}]:")
    notebook.bench()


def test_it_answers_however_long_it_took_to_load(notebook):
    notebook.page.evaluate(
        """() => {
            const timeout = AbortSignal.timeout;
            AbortSignal.timeout = () => {
                const controller = new AbortController();
                queueMicrotask(() => controller.abort());
                AbortSignal.timeout = timeout;
                return controller.signal;
            };
        }"""
    )
    assert "tanh" in notebook.run("%graph tower()").search("tanh2").text("inspector")


def test_the_inspector_slides_through_a_tensor_and_copies_its_python(notebook):
    notebook.python("cube = np.ones((3, 10, 12), 'f'); cube[2, 4, 5] = -1")
    bench = notebook.run("%graph gl.sym.sqrt(gl.sym.var('x'), name='root') {'x': cube} --node root")
    assert "1 NaN, the first at [2, 4, 5]" in bench.text("inspector") and "of a run" in bench.text("inspector")
    expect(bench.locator(".gl-nan")).to_have_attribute("d", "M5 4h1v1h-1z")
    assert "[1, :, :] of 3×10×12" in bench.fill('[name="index[]"]', 1).text("inspector")
    expect(bench.locator(".gl-nan")).to_have_count(0)
    bench.button("Python")
    assert bench.page.evaluate("navigator.clipboard.readText()") == "d.value('root_output')"
    assert bench.button("Copy the name").page.evaluate("navigator.clipboard.readText()") == "root"
    assert "-1" in bench.click(bench.locator(".gl-inspector tr[data-act] td").first).text("values .gl-figures")
    assert bench.click('[title="Go to x"]').names(".gl-selected") == ["x"]
    assert bench.button("Close").text("inspector") == ""


def test_the_partition_follows_the_backend_and_the_operator_list(notebook):
    bench = notebook.run("%graph partition convolution() --backend numpy")
    assert "0 of 5" in bench.text("panel")
    bench.locator("[name=backend]").select_option("accelerator")
    bench.fill("[name=supported]", "Convolution, relu").press("Enter")
    assert "4 of 5" in bench.text("panel")
    assert "Pooling" in bench.locator(".gl-cut title").text_content()
    assert bench.button("After").names(".gl-kind-fused") == ["Convolution + relu + Convolution + relu"]
    assert "conv1" in bench.button("Before").names()
    assert "Pooling" in bench.click(bench.item("pool")).text("inspector .gl-callout")


def test_a_model_is_coloured_by_its_fusions_without_being_asked(notebook, backend):
    bench = notebook.run(f"%graph convolution() --backend {backend}")
    assert bench.names(".gl-card.gl-green") == (["conv1", "relu1"] if backend == "onednn" else [])


def test_the_loop_view_at_ten_thousand_iterations(notebook):
    bench = notebook.run("%graph unroll growing(10_000, 1.01) --node grown")
    assert [bench.names(f".gl-card.gl-{role}")[0] for role in ("slice", "state", "captured")] == ["x", "state", "rate"]
    assert f"{1.01**101:.4g}" in bench.fill('.gl-controls [name="iteration[]"]', 100).text("inspector")
    overflow = int(np.log(np.finfo(np.float32).max.item()) / np.log(1.01))
    bench.button(f"Not finite from iteration {overflow}")
    assert "3 infinite" in bench.text("inspector")
    assert f"iteration {overflow}" in bench.button("Unrolled").names(".gl-header")
    bench.click(".gl-ranges input")
    assert int(bench.text("iteration b")) == pytest.approx(5000, abs=30)


def test_the_memory_peak_shows_who_holds_it(notebook):
    bench = notebook.run("%graph resources scratchy()")
    assert "hungry" not in bench.fill("[name=step]", 0).text("holders")
    assert "hungry scratch 4 KiB" in bench.click(".gl-peak").text("holders")
    assert bench.names(".gl-current") == ["hungry"]
    assert bench.text("grants").count("4 KiB temp extended form") == 2


def test_dragging_a_cut_previews_the_parts(notebook):
    bench = notebook.run("%graph split gates()")
    assert "0:3 2×3" in bench.text("parts") and "→ sigmoid 'forget'" in bench.text("parts")
    assert bench.locator(".gl-tag").all_text_contents() == ["empty", "unused", "unused"]
    bench.locator(".gl-cutting").scroll_into_view_if_needed()
    strip = bench.locator(".gl-cutting").bounding_box()
    drag(bench.page, (strip["x"] + strip["width"] / 4, strip["y"] + 30), -strip["width"] / 6)
    assert "0:1 2×1" in bench.wait().text("parts") and "1:6 2×5" in bench.text("parts")
    assert bench.button("Python").page.evaluate("navigator.clipboard.readText()") == "np.split(x, [1, 6, 6], axis=1)"
    assert "0:3 2×3" in bench.button("Reset").text("parts")
    for height, distance, cuts in [(10, -1, "3, 5, 6"), (60, 1, "3, 6, 7")]:  # Two cuts in one place.
        strip = bench.locator(".gl-cutting").bounding_box()
        drag(bench.page, (strip["x"] + strip["width"] / 2, strip["y"] + height), distance * strip["width"] / 12)
        assert f"cuts at {cuts}" in bench.wait().text("dock")
        bench.button("Reset")


def test_the_controls_and_the_python_debugger_agree(notebook):
    bench = notebook.run("d = gl.debug(growing(5))\nd")

    def agree(place):
        expect(bench.locator(".gl-position")).to_contain_text(place)
        assert place in notebook.python("print(repr(d).capitalize())")

    bench.button("Into")
    agree("'grown', iteration 0")
    bench.press("s")
    agree("'total', iteration 0")
    bench.click(bench.item("grown").locator(".gl-breakpoint")).press("r", "r")
    agree("'grown', iteration 2")
    assert notebook.python("print(len(d.breakpoints))") == "1"
    bench.fill("[name=edit]", "[1] = 7").press("Enter")
    assert notebook.python("print(d.value('total', 3).tolist())") == "[10000.0, 70.0, 10000.0]"
    assert "cannot make the edit" in bench.fill("[name=edit]", "seven").press("Enter").text("notice")
    bench.button("Undo").button("Remove the breakpoint").button("Back")
    agree("'total', iteration 1")
    assert notebook.python("print(d.edits, d.breakpoints)") == "() ()"
    bench.fill("[aria-label=Timeline]", 9)
    agree("'grown', iteration 4")
    bench.button("Out")
    agree("'loop'")
    notebook.python("d.seek('total', 3)")
    agree("'total', iteration 3")
    assert bench.names(".gl-card.gl-current") == ["total"] and bench.names(".gl-card.gl-faded") == ["after"]
    assert bench.button("Run").text("position") == "Finished"


def test_messages_on_a_subshell_are_answered_on_the_thread_that_runs_cells(notebook):
    notebook.python(
        "import threading; threads = set()\n"
        "spy = gl.register_op('spy', lambda _, x: threads.add(threading.current_thread().name) or x)"
    )
    notebook.page.evaluate(SET_MODE, "perComm")
    try:
        notebook.run("%graph spy(gl.sym.var('x'), name='spy') {'x': [1.0]} --node spy")
    finally:
        notebook.page.evaluate(SET_MODE, "disabled")
    assert notebook.python("print(*threads)") == "MainThread"


def test_the_backward_pass_shows_gradients(notebook):
    bench = notebook.run("gl.debug(gl.sym.square(gl.sym.var('x'), name='square'), {'x': [3.5]}, backward=True)")
    assert "12.25" in bench.button("Step").text("values")
    assert bench.button("Breakpoint").locator(".gl-breakpoint.gl-set").count() == 1
    assert "max 7 " in bench.search("x").button("Gradient").text("values")


def test_findings_colour_the_canvas_beside_a_ranked_table(notebook):
    bench = notebook.run("%graph nan growing()")
    assert bench.names(".gl-card.gl-error") == ["grown"] and "iteration 38" in bench.text("panel")

    notebook.python("g = tower(); bad = g.replace('negative2', lambda x: x * -1.5)")
    bench = notebook.run("%graph compare g --against bad")
    assert bench.names(".gl-card.gl-heat5") == ["negative2"]
    assert bench.click(bench.locator(".gl-ranking tr[data-act]").first).names(".gl-selected") == ["negative2"]
    assert "sigmoid2" in bench.button("Total error").names(".gl-card:not(.gl-heat0)")

    bench = notebook.run("gl.ranges(growing(6), [None])")
    assert "grown" in bench.names(".gl-card.gl-error") and "overflows: it reaches 1e+06" in bench.text("panel")
    assert "Nothing unsafe" in bench.button("bfloat16").text("panel")

    bench = notebook.run("%graph profile convolution()")
    assert bench.names(".gl-card.gl-heat5") and "conv1" in bench.text("panel")
    assert "Convolution" in bench.button("Operator").text("panel")


def test_a_failing_cell_shows_its_partial_graph_at_the_red_node(notebook):
    body = "h = gl.nd.ones((2, 3))\n" + "h = gl.nd.tanh(h) * 2\n" * 10 + "scores = gl.nd.dot(h, h)"
    bench = notebook.run(f"%%graph\n{body}")
    assert bench.names(".gl-card.gl-error.gl-selected") == ["scores"]
    card, canvas = bench.locator(".gl-card.gl-selected").bounding_box(), bench.locator(".gl-canvas").bounding_box()
    assert canvas["y"] < card["y"] < canvas["y"] + canvas["height"] - card["height"]
    number = notebook.page.locator(".jp-InputPrompt").inner_text().strip(":")
    assert f"Cell In{number}, line 13" in bench.text("inspector")


def test_it_is_busy_while_the_kernel_is(notebook, tmp_path):
    gate = tmp_path / "gate"
    notebook.python(
        "import os, time\n"
        "def wait(context, x):\n"
        f"    while not os.path.exists({str(gate)!r}): time.sleep(0.02)\n"
        "    return x"
    )
    bench = notebook.run("%graph gl.register_op('slow', wait)(gl.sym.var('x'), name='nap') {'x': [1.0]}")
    try:
        bench.item("nap").click()
        expect(bench.locator(".gl-working")).to_be_visible()
        expect(bench.locator(".gl-inspector")).to_contain_text("Running the graph")
    finally:
        gate.touch()
    expect(bench.wait().locator(".gl-working")).to_be_hidden()


def test_exports_themes_and_a_narrow_window(notebook):
    bench = notebook.run("%graph tower()")
    for label, start in (("as SVG", "<svg"), ("as DOT", "digraph"), ("offline", "<!doctype")):
        bench.locator("summary[title=Export]").click()
        with bench.page.expect_download() as download:
            bench.root.get_by_role("button", name=label).click()
        assert download.value.path().read_text("utf-8").startswith(start)
    bench.button("Full screen").page.wait_for_function("document.fullscreenElement?.matches('.gl-workbench')")
    bench.button("Full screen").page.wait_for_function("!document.fullscreenElement")
    box = bench.item("tanh0").locator(".gl-box")
    expect(box).to_have_css("fill", "rgb(255, 255, 255)")
    notebook.theme("Dark")
    expect(box).to_have_css("fill", "rgb(39, 43, 55)")
    notebook.theme("Light")
    size = bench.page.viewport_size
    bench.page.set_viewport_size({"width": 520, "height": 900})
    expect(bench.locator(".gl-main")).to_have_css("flex-direction", "column")
    assert bench.root.evaluate("root => root.scrollWidth <= root.clientWidth")
    bench.page.set_viewport_size(size)


def test_parts_compose_with_other_widgets(notebook):
    canvas = notebook.run(
        "import ipywidgets; from graphlab.widgets import Canvas, Inspector, Panel\n"
        "g = tower(); parts = Canvas(g), Inspector(g); ipywidgets.link(*((part, 'selected') for part in parts))\n"
        "ipywidgets.VBox([ipywidgets.HBox(parts), Panel(g, view='resources')])"
    )
    canvas.click(canvas.item("add0"))
    expect(notebook.page.locator(".gl-only-inspector h3:visible")).to_have_text("elemwise_add")
    expect(notebook.page.locator(".gl-only-panel .gl-peak")).to_be_visible()


def test_running_a_cell_again_frees_its_widget(notebook):
    count = "import gc; gc.collect(); print(sum(type(x).__name__ == 'Bench' for x in gc.get_objects()))"
    notebook.run("display(tower())")
    before = notebook.python(count)
    notebook.run("display(tower())")
    assert notebook.python(count) == before


def test_a_reopened_notebook_shows_the_view_as_it_stood_even_without_trust(lab):
    notebook = Notebook(*lab, name="reopened.ipynb")
    notebook.run("gl.sym.relu(gl.sym.var('x', shape=(2,)))").button("Resources")
    expect(notebook.page.locator(".Toastify__toast")).to_have_count(0)  # No prompt about news.
    expect(notebook.page.locator(".gl-understudy")).to_be_hidden()
    notebook.command("docmanager:save")
    notebook.stop_kernel()
    notebook.page.reload()
    expect(dead := notebook.page.locator(".jupyter-widgets")).to_be_attached()
    expect(dead).to_be_hidden()
    expect(notebook.page.locator(".gl-understudy")).to_be_visible()
    assert notebook.page.locator(".gl-understudy").evaluate("image => image.naturalHeight") > 100
    assert b"The peak is" in base64.b64decode(
        notebook.page.locator(".gl-understudy").get_attribute("src").split(",")[1]
    )

    path = lab[1] / "notebooks" / "reopened.ipynb"
    path.write_text(path.read_text("utf-8").replace("relu(", "relu( "), "utf-8")  # Its signature no longer fits.
    notebook.page.reload()
    expect(notebook.page.locator(".jp-OutputArea")).to_contain_text("<Symbol")
    expect(notebook.page.locator(".gl-understudy")).to_be_visible()
    assert (
        notebook.page.locator(".gl-understudy").evaluate("image => image.decode().then(() => image.naturalHeight)")
        > 100
    )
    notebook.context.close()


def test_the_offline_page_keeps_the_views(offline):
    bench = offline(growing())
    assert "Not finite from iteration 38" in bench.button("Loops").text("dock")
    assert "47 later iterations" in bench.button("Unrolled").names()
    assert "Peak" in bench.button("Resources").text("dock")
    expect(bench.locator("[name=step]")).to_be_disabled()
    bench = offline(gl.partition(convolution(), supported={"Convolution", "relu"}))
    assert len(bench.button("After").names(".gl-kind-fused")) == 1
    assert bench.click(bench.locator(".gl-cuts tr").first).names(".gl-selected") == ["conv2"]


def test_turning_a_repeat_takes_the_inspector_along(either):
    bench = either(tower).search("tanh0").click('[data-turn="1"]')
    assert bench.names(".gl-selected") == ["tanh1"] and "layer1/tanh1" in bench.text("inspector")


def test_values_are_those_of_the_cell_and_say_whose_they_are(notebook):
    notebook.python("y = gl.sym.square(gl.sym.var('x'), name='square'); batch = {'x': np.array([2, 3], 'f')}")
    bench = notebook.run("gl.show(y, batch)")
    notebook.python("batch['x'][:] = 1e6")
    assert "the inputs given, in inference mode" in bench.click(bench.item("square")).text("values")
    assert "min 4 max 9" in bench.text("values")
    bench = notebook.run("gl.ranges(y, [{'x': [1]}, batch])")
    assert "1 input and 1 node unsafe" in bench.text("panel") and "min 1e+06" in bench.text("values")
    assert "batch 1 of those checked" in bench.text("values")
    for command in ("nan", "debug"):
        bench = notebook.run(f"%graph {command} y {{'x': (2,)}}").search("square")
        assert "random example inputs" in bench.text("provenance")


def test_loops_keep_to_the_iterations_and_rows_that_they_have(notebook):
    bench = notebook.run("gl.show(two_scans(), view='unroll', unrolled=True, iteration=37)")
    assert bench.search("minus").text("iteration") == "37 of 50"
    assert "y, iteration 37" in bench.click(bench.item("ys[12]")).text("values")
    bench.locator("[name=node]").select_option(index=1)
    assert bench.wait().text("iteration") == "9 of 10"
    bench = notebook.run("gl.show(doubling(), [np.ones(1024)], view='unroll', iteration=3)")
    assert "x 8192" in bench.text("panel") and "Peak 3 MiB" in bench.button("Resources").text("dock")


def test_the_offline_page_has_every_output_and_only_statistics_of_weights(offline):
    bench = offline(gl.show(*weighted())).search("split")
    assert "min 1 max 1" in bench.text("values")
    assert "min 2 max 2" in bench.click(bench.locator(".gl-inspector tr[data-act] td:has-text('b')")).text("values")
    assert "min 2 max 2" in bench.press("Escape").click(bench.item("b")).text("values")
    bench.search("turned")
    for row in range(2):
        text = bench.click(bench.locator(".gl-inspector tr[data-act]").nth(row).locator("td").first).text("values")
        assert "min 101 max 112" in text and "107" not in text


@pytest.mark.parametrize("start", ["cell", "button", "button on a subshell"])
def test_one_stop_pauses_a_long_loop_with_the_place_in_view(notebook, tmp_path, start):
    notebook.python(
        "import time\n"
        "def hang(count):\n"
        "    if count == 1463:\n"
        "        print(file=open(reached, 'w'))\n"
        "        while True: time.sleep(0.01)\n"
        f"d, calls = counting(100_000); calls.on_call = hang; reached = {str(tmp_path / 'reached')!r}"
    )
    notebook.page.evaluate(SET_MODE, "perComm" if "subshell" in start else "disabled")
    try:
        bench = notebook.run("d")
        assert notebook.python("print(len(calls))") == "0"
        if start == "cell":
            notebook.page.evaluate(f"() => {{ {KERNEL}.requestExecute({{ code: 'd.resume()' }}) }}")
        else:
            bench.root.get_by_role("button", name="Run", exact=True).click()
        for _ in range(PATIENCE // 20):
            if (tmp_path / "reached").exists():
                break
            notebook.page.wait_for_timeout(20)
        notebook.command("notebook:interrupt-kernel")
        expect(bench.locator(".gl-position")).to_contain_text("iteration 1461")
    finally:
        notebook.page.evaluate(SET_MODE, "disabled")
    assert bench.wait().text("position") == notebook.python("print('Paused at', d.position)")
    assert int(notebook.python("print(len(calls))")) < 1463 + 32  # It replays from a checkpoint.


def test_the_last_nodes_figures_do_not_stand_beside_the_next_without_an_answer(lab):
    notebook = Notebook(*lab, name="restarted.ipynb")
    bench = notebook.run("from tests.showpieces import tower\ntower()").search("tanh0")
    notebook.page.evaluate(f"() => {{ {KERNEL}.requestExecute({{ code: 'import time; time.sleep(600)' }}) }}")
    bench.item("add0").click()
    expect(bench.locator(".gl-values")).to_be_hidden()
    notebook.page.evaluate(f"async () => {{ await {KERNEL}.restart() }}")
    expect(bench.locator(".gl-notice")).to_contain_text("The kernel has stopped or restarted")
    assert bench.wait().click(bench.item("tanh0")).locator(".gl-inspector").text_content() == ""
    notebook.close()


def test_the_inspector_starts_at_its_top_for_each_node(notebook):
    notebook.python("g = tower(); bad = g.replace('negative2', lambda x: x * -1.5)")
    bench = notebook.run("%graph compare g --against bad")
    rows, inspector = bench.locator(".gl-ranking tr[data-act]"), bench.locator(".gl-inspector")
    bench.click(rows.first)
    assert inspector.evaluate("element => { element.scrollTop = 60; return element.scrollTop }") == 60
    bench.click(rows.nth(1))
    assert inspector.evaluate("element => element.scrollTop") == 0


@pytest.mark.parametrize("width", [1280, 960, 620])
def test_a_ranked_table_keeps_its_rows_beside_the_inspector(notebook, width):
    notebook.python("g = tower(); bad = g.replace('negative2', lambda x: x * -1.5)")
    size = notebook.page.viewport_size
    notebook.page.set_viewport_size({"width": width, "height": 720})
    try:
        bench = notebook.run("%graph compare g --against bad")
        before = bench.locator(".gl-panel").bounding_box()
        bench.click(bench.locator(".gl-ranking tr[data-act]").first)
        panel, inspector, canvas = (
            bench.locator(f".gl-{name}").bounding_box() for name in ("panel", "inspector", "canvas")
        )
        assert panel["height"] == inspector["height"] >= 320 and canvas["width"] >= 240
        assert width < 900 or (panel == before and bench.root.bounding_box()["height"] <= 600)
        assert "reference other side difference" in bench.text(
            "compared"
        ) and "They differ most at [0, 0]" in bench.text("compared")
        card = bench.locator(".gl-card.gl-selected").bounding_box()
        assert abs(card["x"] + card["width"] / 2 - canvas["x"] - canvas["width"] / 2) < canvas["width"] / 4
        assert "own error within 0.001" in bench.text("legend")
    finally:
        notebook.page.set_viewport_size(size)


def test_search_hits_open_to_the_last(either):
    bench = either(chain).fill(".gl-search input", "mul")
    assert bench.click(".gl-search .gl-more").locator(".gl-search [data-act=reveal]").count() == 200


def test_a_findings_path_opens_in_both_hosts(notebook, offline):
    for bench in (notebook.run("gl.find_nan(chain())"), offline(gl.find_nan(chain()))):
        rows = bench.locator(".gl-ranking tr:visible")
        assert rows.count() == 60 and "step 38 of 100" in bench.text("panel")
        bench.click(".gl-ranking .gl-more")
        assert rows.count() == 200 - 2 * 38


def test_the_split_and_the_loop_on_show_stay(notebook):
    bench = notebook.run("gl.show(two_splits(), view='split', cuts=[6])")
    for row in range(2):
        assert "cuts at 6" in bench.click(bench.locator(".gl-parts tr").nth(row)).text("dock")
    assert "cuts at 6" in bench.click(bench.item("shallow")).button("Close").text("dock")
    assert "cuts at 1" in bench.click(bench.item("deep")).button("Close").text("dock")
    bench = notebook.run("gl.show(two_scans(), view='unroll', node='size', iteration=7)")
    assert bench.button("Close").text("iteration") == "7 of 10"


def test_the_debug_tab_starts_from_the_finding_and_breaks_in_one_iteration(notebook):
    bench = notebook.run("%graph nan growing()").button("Debug")
    assert "'grown', iteration 38" in bench.text("position") and "3 infinite" in bench.text("values")
    bench.button("Break in iteration 38").fill("[name=stop]", 41).press("Enter")
    assert "'grown', iteration 41" in bench.button("Run").text("position")
    bench.root.get_by_role("button", name="Remove the breakpoint").first.dblclick(delay=150)
    assert bench.wait().text("breakpoints") == "elemwise_mul 'grown', iteration 41"
    bench.fill("[name=edit]", "5").press("Enter").fill("[name=edit]", "- 2").press("Enter")
    assert "min 3 max 3" in bench.text("values")
    assert "'total', iteration 41" in bench.button("Undo").button("Undo").press("s").text("position")

    bench = notebook.run("gl.find_nan(gl.sym.sqrt(gl.sym.var('x'), name='root'), {'x': [0.0, 4]}, backward=True)")
    for tab in ("NaN", "Debug"):
        assert "GRADIENT x" in bench.button(tab).text("values") and "1 infinite" in bench.text("values")
    assert "max 4" in bench.button("Value").text("values")


def test_a_dot_takes_only_its_own_node_out_of_a_breakpoint(notebook):
    bench = notebook.run("d = gl.debug(tower())\nd.break_at(op='tanh')\nd")
    bench.item("tanh0").locator(".gl-breakpoint").dblclick()
    assert "but not tanh0" in bench.wait().text("breakpoints")
    assert "tanh1" in bench.button("Run").text("position")
    colours = "button => ['color', 'backgroundColor'].map(name => getComputedStyle(button)[name])"
    text, ground = bench.locator(".gl-primary:hover").evaluate(colours)
    assert text == "rgb(255, 255, 255)" and ground.startswith("color(srgb 0.")


def test_the_accelerators_field_names_what_matches_nothing(notebook):
    bench = notebook.run("%graph partition convolution() --supported 'convolution;RELU;Poling'")
    assert "4 of 5" in bench.text("panel") and "Poling (did you mean Pooling?)" in bench.text("unknown")
    assert "conv2" in bench.text("cuts") and "conv1" in bench.button("Resources").text("weights")


def test_text_stays_in_its_box_in_a_wide_font(notebook):
    style = notebook.page.add_style_tag(content=".gl { --gl-font: monospace !important; letter-spacing: 1px; }")
    try:
        bench = notebook.run(
            "gl.show(gl.sym.FullyConnected(gl.sym.var('illicit_fill_list'), num_hidden=2, name='i' * 90))"
        )
        spills = """(boxes) => boxes.filter((box) => {
            const { right, bottom } = (box.querySelector(":scope > rect") ?? box).getBoundingClientRect();
            return [...box.querySelectorAll(":scope > text, :scope > span")].map((text) => text.getBoundingClientRect())
                .some((text) => text.right > right + 1 || text.bottom > bottom + 1);
        }).map((box) => box.textContent)"""
        bench.fill(".gl-search input", "i")
        assert bench.locator(".gl-card, .gl-search button").evaluate_all(spills) == []
    finally:
        style.evaluate("style => style.remove()")


def test_the_difference_of_two_graphs_is_on_one_canvas(notebook, offline):
    old, new = revised()
    for bench in (notebook.run("old, new = revised()\n%graph diff old new"), offline(gl.show(old, against=new))):
        drawn = [bench.names(f".gl-card.gl-{kind}") for kind in ("added", "removed", "rewired", "changed")]
        assert drawn == [["grow"], ["squash"], ["skip"], ["dense", "leaky"]]
        assert "alpha: 0.1 → 0.5" in bench.text("panel") and "input 1: dense → x" in bench.text("panel")
        assert "removed" in bench.click(bench.item("squash")).text("changes")
        assert "max 116 116 0.375" in bench.click(bench.locator(".gl-all-changed tr").first).text("changes")


def test_the_strip_of_a_generation_keeps_its_chosen_token_in_sight(notebook):
    notebook.python("from tests.decoders import decoder\nloop = gl.generation(decoder(), 40)")
    bench = notebook.run("gl.show(loop, {'input_ids': [[5]]}, iteration=39, tokenizer=lambda _: '<i>a long word</i>')")
    for number in (39, 0):
        chosen, strip = (bench.locator(x).bounding_box() for x in (".gl-token[aria-pressed=true]", ".gl-tokens"))
        assert strip["y"] - 1 <= chosen["y"] <= strip["y"] + strip["height"] - chosen["height"] + 1
        assert bench.locator(".gl-candidates h4").text_content() == f"Token {number}"
        bench.fill("input[type=range]", 0)
