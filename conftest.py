"""How the manual and the notebooks are checked. ``python -m graphlab.notebooks.refresh`` renews the latter's outputs.

Text is compared in full, but for the backend's name, its count of the values it checked, and the cells' numbers, which
nbval does not advance. A picture is compared by the names in it. A cell tagged ``shows-onednn`` runs on every backend,
and is compared on that one only.
"""

import copy
import os
import re
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest
from nbval.plugin import IPyNbCell

from graphlab.backends import NAMES, get_backend
from graphlab.ir.errors import BackendError
from graphlab.notebooks.refresh import lasting

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("GRAPHLAB_CACHE", str(Path(__file__).with_name(".pytest_cache")))  # Not among the user's kernels.

collect_ignore = ["docs/images", "tests/gpu/check_simulated.py", "tests/gpu/simulator.py"]
if not find_spec("torch"):
    collect_ignore += [
        "graphlab/debugger/comparison/export_check.py",
        "graphlab/debugger/comparison/torch_side.py",
        "graphlab/api/tracing_pytorch.py",
        "graphlab/debugger/nan/pytorch_taint.py",
        "graphlab/frontend/pytorch",
        "docs/guide-pytorch.md",
        "tests/pytorch_steps.py",
        *(f"graphlab/formats/pytorch{part}.py" for part in ("", "_limits", "_state")),
        *(f"graphlab/dialects/aten/{name}.py" for name in ("kernels", "purity", "tape", "tensors")),
    ]

INCIDENTAL = re.compile(rf"(?<=Checked on ).*|(?<=Cell In\[)\d+|\b(?:{'|'.join(NAMES)})\b")


def content(outputs):
    outputs = lasting(copy.deepcopy(outputs))
    for output in outputs:
        data = output.get("data", {})
        if "text" in output:
            output["text"] = INCIDENTAL.sub("*", output["text"])
        if "text/plain" in data:
            data["text/plain"] = INCIDENTAL.sub("*", data["text/plain"])
        for picture in data.keys() & {"image/svg+xml", "text/html"}:
            data[picture] = "\n".join(sorted(re.findall(r"<(?:title|h3)>([^<]*)", data[picture])))
    return outputs


def compare_content(cell, found, saved):
    return IPyNbCell.compare_outputs(cell, content(found), content(saved))


def pytest_itemcollected(item):
    if item.path.name == "backends.md":
        try:
            get_backend("onednn")
        except BackendError as error:
            item.add_marker(pytest.mark.skip(str(error)))
    if not isinstance(item, IPyNbCell):
        return
    item.compare_outputs = partial(compare_content, item)
    tags = item.cell.metadata.get("tags", ())
    if "shows-onednn" in tags:
        item.options["check"] = get_backend().name == "onednn"
    if "needs-torch" in tags and not find_spec("torch"):
        item.add_marker(pytest.mark.skip("PyTorch is not installed"))
    if item.path.name == "09-your-model.ipynb":
        item.add_marker(pytest.mark.models)
