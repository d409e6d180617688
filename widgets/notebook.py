"""Graphs and reports in a notebook: a live widget, a picture for where none can run, and a line of text."""

from __future__ import annotations

import base64
from string import Template
from typing import Any

from IPython.display import publish_display_data

from graphlab.debugger.stepping.history import History
from graphlab.debugger.summary import Summary
from graphlab.ir.process import collector_paused
from graphlab.views.stills import still
from graphlab.widgets.lifetime import kernel_request
from graphlab.widgets.workbench import Workbench

# JupyterLab prefers a saved widget to the picture beside it even when it cannot restore that widget. So the picture
# also goes in the output before, which only JupyterLab's own markup reveals, and only while no workbench follows.
_UNDERSTUDY = Template(
    """<style>
.jp-OutputArea-child:not(:has(+ * .gl-workbench)) .gl-understudy { display: block !important; }
.jp-OutputArea-child:has(.gl-understudy):has(+ * .gl-workbench),
.jp-OutputArea-child:has(.gl-understudy) + :not(:has(.gl-workbench)):has(.jupyter-widgets) { display: none; }
</style><img class="gl-understudy" style="display: none" alt="" src="data:image/svg+xml;base64,$picture">"""
)


@collector_paused
def mimebundle(thing: Any) -> dict[str, Any]:
    if isinstance(thing, Summary | History):
        return {"text/html": still(thing), "text/plain": repr(thing)}
    return widget_bundle(Workbench(thing)) | {"text/plain": repr(thing)}


def widget_bundle(workbench: Workbench) -> dict[str, Any]:
    picture = workbench._still()
    if kernel_request() is not None:
        publish_display_data({"text/html": _UNDERSTUDY.substitute(picture=base64.b64encode(picture.encode()).decode())})
    return {**workbench._view_bundle(), "image/svg+xml": picture, "text/plain": repr(workbench)}
