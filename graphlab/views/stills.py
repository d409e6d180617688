"""Small results that need no widget, as HTML."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup

from graphlab.debugger.stepping.history import History
from graphlab.debugger.summary import Summary
from graphlab.views.charts import histogram
from graphlab.views.loops import range_context
from graphlab.views.picture import stylesheet
from graphlab.views.view import templates


def still(thing: Summary | History) -> str:
    macros: Any = templates.get_template("stills.html").module
    style = Markup(stylesheet("theme", "tones", "panels"))
    if isinstance(thing, Summary):
        return str(macros.summary(style, thing, histogram(thing.histogram)))
    context = range_context(thing)
    return str(macros.history(style, thing, context["plot"], context["first_fault"]))
