"""A real JupyterLab on the loopback interface, started by the ``graphlab`` command, and a notebook in it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

from graphlab.widgets.lifetime import WIDGET_VIEW

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE = 120_000
"""Milliseconds. Only a failure waits this long."""
_SLOW_START = "[anywidget] Failed to initialize model."
"""What anywidget says when a widget takes over two seconds to load. A test shows that the workbench survives it."""
expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@contextmanager
def server(home):
    """Its address and token. Whatever it writes stays within ``home``."""
    token, runtime = secrets.token_hex(16), home / "runtime"
    folders = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTERLAB_SETTINGS_DIR",
        "JUPYTERLAB_WORKSPACES_DIR",
        "IPYTHONDIR",
    )
    settings = {name: str(home / name.lower()) for name in folders}
    settings |= {"JUPYTER_RUNTIME_DIR": str(runtime), "JUPYTER_TOKEN": token}
    command = [sys.executable, "-c", "from graphlab.cli import main; main()", str(home / "notebooks")]
    command += ["--no-browser", "--allow-root", "--ip", "127.0.0.1", "--port", "0", "--expose-app-in-browser"]
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | settings, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + PATIENCE / 1000
            while not (address := _address(runtime, home / "server.log")):
                assert process.poll() is None and time.monotonic() < deadline, (home / "server.log").read_text()
                time.sleep(0.1)
            yield address, token
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            process.kill()


def _address(runtime, log):
    """The server writes down its address a little before it listens there."""
    if "is running at" in log.read_text():
        return json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]


class Watched:
    """A page whose console errors, and requests to anywhere but ``home``, are kept in ``complaints``."""

    def __init__(self, browser, home, **options):
        options = {"viewport": {"width": 1280, "height": 960}} | options
        self.context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.page, self.complaints = self.context.new_page(), []
        self.page.set_default_timeout(PATIENCE)
        self.page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: str(error) == _SLOW_START or self.complaints.append(str(error)))
        local = (home, "data:", "blob:")
        self.page.on("request", lambda request: request.url.startswith(local) or self.complaints.append(request.url))


_SETTLED = f"""async (root) => {{
    const deadline = performance.now() + {PATIENCE};
    const isSettled = () => root.ariaBusy != "true" && root.querySelector(".gl-world > g") &&
        !root.querySelector(".gl-world").getAnimations().length;
    for (let calm = 0; calm < 2; calm = isSettled() ? calm + 1 : 0) {{
        if (!root.isConnected || performance.now() > deadline) throw Error("the workbench is gone, or stays busy");
        await new Promise(requestAnimationFrame);
    }}
}}"""


class Bench:
    """A workbench as its user meets it. Every action waits for the answer."""

    def __init__(self, root):
        self.root, self.page, self.locator = root, root.page, root.locator
        self.wait()

    def wait(self):
        """Until the kernel has answered, and the picture has been sized and has stopped gliding."""
        self.root.evaluate(_SETTLED)
        return self

    def item(self, name):
        return self.locator(f".gl-world [data-item]:has(> title:text-is({json.dumps(name)}))")

    def names(self, selector=".gl-card"):
        return self.locator(f".gl-world {selector} > title").all_text_contents()

    def click(self, target, **options):
        (self.locator(target) if isinstance(target, str) else target).click(**options)
        return self.wait()

    def button(self, label):
        return self.click(self.root.get_by_role("button", name=label, exact=True))

    def fill(self, selector, text):
        self.locator(selector).fill(str(text))
        return self.wait()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()
        return self

    def search(self, query):
        return self.fill(".gl-search input", query).press("Enter")

    def text(self, region):
        return " ".join(self.locator(f".gl-{region}").inner_text().split())


class Notebook(Watched):
    """A notebook of one cell, which each ``run`` rewrites."""

    def __init__(self, browser, home, address, token, name="scratch.ipynb", **options):
        super().__init__(browser, address, **options)
        kernel = {"name": "python3", "display_name": "Python 3"}
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata={"kernelspec": kernel})
        nbformat.write(notebook, home / "notebooks" / name)
        self.page.goto(f"{address}doc/tree/{name}?token={token}")
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        self.page.evaluate("jupyterapp.shell.collapseLeft()")
        self.python(
            f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
            "import graphlab as gl, numpy as np\n%load_ext graphlab"
        )

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }", [name, arguments]
        )

    def python(self, code):
        """What ``code`` prints, run in the notebook's kernel but in no cell."""
        printed, failure = self.page.evaluate(
            """async (code) => {
                const future = jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code });
                let printed = "";
                future.onIOPub = ({ content }) => { printed += content.text ?? "" };
                const { content } = await future.done;
                return [printed, content.traceback?.join("\\n")];
            }""",
            code,
        )
        assert not failure, failure
        return printed.strip()

    def write(self, code):
        self.page.evaluate(
            """(code) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = 0;
                notebook.model.cells.get(0).sharedModel.setSource(code);
            }""",
            code,
        )
        self.command("notebook:clear-cell-output")

    def run(self, code):
        """The first workbench that the cell shows."""
        self.write(code)
        self.command("notebook:run-cell")
        outputs = self.page.evaluate("jupyterapp.shell.currentWidget.content.model.cells.get(0).outputs.toJSON()")
        assert WIDGET_VIEW in str(outputs), outputs
        return self.bench()

    def bench(self):
        root = self.page.locator(".gl-workbench").first
        root.scroll_into_view_if_needed()
        return Bench(root)

    def stop_kernel(self):
        self.page.evaluate("async () => { await jupyterapp.shell.currentWidget.sessionContext.shutdown() }")

    def close(self):
        self.stop_kernel()
        self.context.close()

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
