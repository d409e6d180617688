"""The ``Debugger`` that ``gl.debug`` gives, with its breakpoints and histories."""
