"""One check over a whole data set, holding only the batches that are being checked."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeAlias

from graphlab.debugger.replay.snapshot import without_arrays
from graphlab.ir.errors import InputError

Check: TypeAlias = Callable[[Any, Any], Any]


def with_progress(batches: Iterable[Any], title: str) -> Iterator[Any]:
    """The batches, one at a time, with a progress bar once they have taken a moment. There must be one."""
    from tqdm.auto import tqdm

    if isinstance(batches, Mapping | str) or not isinstance(batches, Iterable) or hasattr(batches, "shape"):
        raise InputError(
            f"batches must be an iterable of inputs, not one {type(batches).__name__}; put a single batch in a list"
        )
    is_empty = True
    with tqdm(desc=title, total=_length(batches), unit="batch", leave=False, delay=0.5) as bar:
        for batch in batches:
            is_empty = False
            yield batch
            bar.update()
    if is_empty:
        raise InputError("there are no batches: the iterable is empty, or is a generator that was used up")


def _length(batches: Iterable[Any]) -> int | None:
    """A loader over a stream has a ``__len__`` that raises."""
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:
        return None


def outcome(check: Check, graph: Any, inputs: Any) -> Any:
    """What ``check`` returns, or what it raises. An error keeps its traceback, but not the arrays in its frames."""
    try:
        with without_arrays():
            return check(graph, inputs)
    except Exception as error:
        chain: list[BaseException] = []
        link: BaseException | None = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        while link is not None and link not in chain:
            chain.append(link)
            traceback.clear_frames(link.__traceback__)
            link = link.__cause__ or link.__context__
        del inputs  # The frames of a traceback keep their callers' alive, this one included.
        return error


def sweep_here(check: Check, graph: Any, batches: Iterable[Any]) -> list[Any]:
    return [outcome(check, graph, inputs) for inputs in with_progress(batches, "Checking")]
