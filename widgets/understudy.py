"""The picture that a saved notebook shows in a workbench's place. It follows the workbench while that lives."""

from __future__ import annotations

import base64
import uuid
from collections.abc import Callable

from IPython.display import publish_display_data

# JupyterLab prefers a saved widget to the picture beside it even when it cannot restore that widget. So the picture
# also goes in the output before. This hides it, unless the host is JupyterLab and no workbench follows. A notebook that
# is not trusted loses this style, and every SVG output, and so shows it too.
_STYLE = """<style>
.gl-understudy { display: none; }
.jp-OutputArea-child:not(:has(+ * .gl-workbench)) .gl-understudy { display: block; }
.jp-OutputArea-child:has(.gl-understudy):has(+ * .gl-workbench),
.jp-OutputArea-child:has(.gl-understudy) + :not(:has(.gl-workbench)):has(.jupyter-widgets) { display: none; }
</style>"""


def image(picture: str, classes: str = "") -> str:
    """An SVG as the HTML that JupyterLab shows without trust."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    return f'<img class="{classes}" alt="The graph" src="{source}">'


class Understudy:
    def __init__(self) -> None:
        self._id, self._picture = uuid.uuid4().hex, ""

    def show(self, picture: str, update: bool = False) -> None:
        self._picture, html = picture, _STYLE + image(picture, "gl-understudy")
        publish_display_data({"text/html": html}, transient={"display_id": self._id}, update=update)

    def follow(self, draw: Callable[[], str]) -> None:
        if self._picture and (picture := draw()) != self._picture:
            self.show(picture, update=True)
