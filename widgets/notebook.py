"""Graphs and reports in a notebook: a live widget, a picture for where none can run, and a line of text."""

from __future__ import annotations

from typing import Any

from graphlab.debugger.stepping.history import History
from graphlab.debugger.summary import Summary
from graphlab.ir.process import collector_paused
from graphlab.views.stills import still
from graphlab.widgets.lifetime import kernel_request
from graphlab.widgets.workbench import Workbench


@collector_paused
def mimebundle(thing: Any) -> dict[str, Any]:
    if isinstance(thing, Summary | History):
        return {"text/html": still(thing), "text/plain": repr(thing)}
    return widget_bundle(Workbench(thing)) | {"text/plain": repr(thing)}


def widget_bundle(workbench: Workbench) -> dict[str, Any]:
    picture = workbench._bench.picture(is_windowed=True)
    if kernel_request() is not None:
        workbench._understudy.show(picture)
    return {**workbench._view_bundle(), "image/svg+xml": picture, "text/plain": repr(workbench)}
