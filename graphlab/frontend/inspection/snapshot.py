"""The state of all that some code can reach, to compare with later or to put back."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphlab.frontend.inspection.contents import Contents
from graphlab.frontend.inspection.reach import Reach

_TYPE_ATTRIBUTES = {"dtype", "ndim", "shape", "size"}


def _holds(array: np.ndarray, then: bytes) -> bool:
    """``startswith`` compares memory without copying it."""
    return array.nbytes == len(then) and then.startswith(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())


class Snapshot:
    """``earlier`` has the ``values`` of another snapshot, which this one shares where they are still right."""

    def __init__(self, reach: Reach, earlier: Mapping[int, bytes] | None = None) -> None:
        self.reach, self.contents = reach, list(reach.contents.values())
        self.values: dict[int, bytes] = {}
        self._classes = [(contents.thing, type(contents.thing)) for contents in self.contents]
        self._shapes = [(array, array.shape) for array in reach.arrays.values()]
        for key, array in reach.arrays.items():
            if type(array) is not np.memmap and not reach.is_used_only_for(array, _TYPE_ATTRIBUTES):
                then = (earlier or {}).get(key, b"")
                self.values[key] = then if _holds(array, then) else array.tobytes()
        self._states = [(generator, _state(generator)) for generator in (np.random, *reach.generators.values())]

    @property
    def is_current(self) -> bool:
        is_changed = any(contents.is_changed for contents in self.contents)
        is_changed = is_changed or any(type(thing) is not kind for thing, kind in self._classes)
        return not (is_changed or any(array.shape != shape for array, shape in self._shapes) or self.written)

    @property
    def written(self) -> list[int]:
        """The NumPy arrays whose values have changed. They have no version, so each is compared."""
        return [key for key, then in self.values.items() if not _holds(self.reach.arrays[key], then)]

    @property
    def has_drawn(self) -> bool:
        return any(_state(generator) != state for generator, state in self._states)

    def is_log(self, contents: Contents) -> bool:
        """Whether it is a list that the code only appends to."""
        return type(contents.thing) is list and self.reach.is_used_only_for(contents.thing, {"append"})

    def restore(self) -> None:
        for contents in self.contents:
            contents.restore()
        for key in self.written:
            array = self.reach.arrays[key]
            array[...] = np.frombuffer(self.values[key], array.dtype).reshape(array.shape)
        for generator, state in self._states:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = pickle.loads(state)
            else:
                (getattr(generator, "setstate", None) or generator.set_state)(pickle.loads(state))

    def put_back(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Restore only the places that hold something unwanted now. A log keeps what it was given."""
        for contents in self.contents:
            now, held = contents.read(), contents.held
            new = (key for key, item in now.items() if key not in held or held[key] is not item)
            if (spoilt := {key for key in new if is_unwanted(now[key])}) and not self.is_log(contents):
                kept = {key: item for key, item in now.items() if key not in spoilt or key in held}
                contents.write(kept | {key: held[key] for key in spoilt & held.keys()})
