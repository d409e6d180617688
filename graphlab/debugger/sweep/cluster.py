"""A sweep on a Dask cluster. Each worker gets the graph and the check once, also one that joins late."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from typing import Any

from distributed import WorkerPlugin, get_worker, wait

from graphlab.debugger.sweep.local import Check, outcome, with_progress
from graphlab.debugger.sweep.pickling import Parcel, Shelf
from graphlab.ir.errors import InputError


class _Checker(WorkerPlugin):  # type: ignore[misc]
    def __init__(self, parcel: Parcel) -> None:
        self.parcel = parcel

    def setup(self, worker: Any) -> None:
        self.shelf = Shelf()
        self.check, self.graph = self.shelf.unpack(self.parcel)
        del self.parcel


def _check_on_worker(plugin: str, batch: Parcel) -> Parcel:
    checker = get_worker().plugins[plugin]
    result = outcome(checker.check, checker.graph, Shelf(checker.shelf).unpack(batch))
    return _pack(Shelf(checker.shelf), result, f"the check's result, a {type(result).__name__},")


def _pack(shelf: Shelf, thing: Any, what: str) -> Parcel:
    try:
        return shelf.pack(thing)
    except Exception as error:
        raise InputError(f"{what} cannot be sent to another process: {error}") from error


def sweep_on_cluster(check: Check, graph: Any, batches: Iterable[Any], client: Any) -> list[Any]:
    """One batch is out for each thread, so a batch that kills its worker is not blamed on others waiting there."""
    shelf, plugin = Shelf(), f"graphlab-sweep-{uuid.uuid4().hex}"
    checker = _Checker(_pack(shelf, (check, graph), "the check or its graph"))
    results: list[Any] = []
    running: dict[Any, int] = {}

    def collect() -> None:
        for future in wait(list(running), return_when="FIRST_COMPLETED").done:
            results[running.pop(future)] = outcome(lambda base, done: Shelf(base).unpack(done.result()), shelf, future)

    try:
        _install(client, checker, plugin)
        for number, inputs in enumerate(with_progress(batches, "Checking")):
            results.append(outcome(lambda base, batch: _pack(Shelf(base), batch, "this batch"), shelf, inputs))
            if isinstance(results[number], Parcel):
                running[client.submit(_check_on_worker, plugin, results[number], key=f"{plugin}-{number}")] = number
            while len(running) >= max(sum(client.nthreads().values()), 1):
                collect()
        while running:
            collect()
    finally:
        client.cancel(list(running))
        client.unregister_worker_plugin(plugin)
    return results


def _install(client: Any, checker: _Checker, name: str) -> None:
    try:
        client.register_plugin(checker, name=name)
    except Exception as error:
        raise InputError(f"the workers cannot load the check or its graph: {type(error).__name__}: {error}") from error
