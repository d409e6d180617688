"""The notebook display hook that graphs and results share."""

from typing import Any

from graphlab.ir.supplied import supplied


class Displayable:
    """Shows as a picture or a table in a notebook. The UI packages load only when one is shown."""

    __slots__ = ()

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        return supplied("mimebundle")(self)
