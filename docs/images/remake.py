"""Retakes the screenshots, in JupyterLab: ``python -m docs.images.remake [NAME...]``. It needs Chromium and Pillow."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.widgets.lab import Notebook, chromium, server

SHOTS = {
    "nan": ("Light", "%graph nan transformer() --height 800"),
    "partition": ("Light", "%graph partition residual_network() --node conv0b --height 750"),
    "loop": ("Dark", "gl.show(recurrent_network(), view='unroll', node='hidden', iteration=37)"),
    "diff": ("Light", "old, new = revisions()\n%graph diff old new --node conv1a --height 750"),
    "resources": ("Light", "%graph resources transformer()"),
    "generation": ("Light", "comparison, text = generations()\ngl.show(comparison, tokenizer=text, height=620)"),
    "debugger": ("Dark", "d = gl.debug(transformer())\nd.break_at(op='exp')\nd.resume()\nd.step()\nd"),
}


def main():
    with tempfile.TemporaryDirectory() as home, chromium() as browser, server(Path(home)) as lab:
        window = {"viewport": {"width": 1280, "height": 1100}, "device_scale_factor": 1.5}
        notebook = Notebook(browser, Path(home), *lab, **window)
        notebook.python("from docs.images.subjects import *")
        for name in sys.argv[1:] or SHOTS:
            theme, cell = SHOTS[name]
            notebook.theme(theme)
            picture = Image.open(io.BytesIO(notebook.run(cell).root.screenshot())).convert("RGB")
            picture.save(Path(__file__).with_name(f"{name}.png"), optimize=True)


if __name__ == "__main__":
    main()
