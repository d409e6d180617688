"""Symbol JSON of every age as checked records, and records as current JSON. Nothing here knows any operator."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from graphlab.ir import limits
from graphlab.ir.broken import OUTPUT
from graphlab.ir.errors import FormatError, GraphError

Reference: TypeAlias = tuple[int, int]
"""A record's number, and which of its outputs."""
Json = TypeVar("Json")

VARIABLE = "null"
NUMPY_MODE = "is_np_shape"
CURRENT_VERSION, _OLDEST_VERSION = 10901, 800
OLD_ANNOTATIONS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
_JSON_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "text"}


@dataclass(slots=True)
class Record:
    """One entry of ``nodes``. ``after`` lists the records that it depends on without reading them."""

    op: str
    name: str
    attrs: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    inputs: list[Reference] = field(default_factory=list)
    subgraphs: list[Listing] = field(default_factory=list)
    after: list[int] = field(default_factory=list)
    output_count: int = 1
    fault: FormatError | GraphError | None = None
    """The first thing that is wrong with the entry. The record has the rest of it."""

    def checked(self, read: Callable[..., Json], *arguments: Any) -> Json | None:
        try:
            return read(*arguments)
        except (FormatError, GraphError) as error:
            self.fault = self.fault or error
            return None


@dataclass(slots=True)
class Listing:
    """A graph as its file lists it."""

    records: list[Record]
    heads: list[Reference]
    version: int = CURRENT_VERSION
    is_numpy_mode: bool = False

    def depth_first(self) -> list[int]:
        """The records that the heads depend on, in the order that gives MXNet its order of variables."""
        order: list[int] = []
        seen: set[int] = set()
        path: list[tuple[int, Iterator[int]]] = [(-1, (number for number, _ in self.heads))]
        while path:
            number = next((number for number in path[-1][1] if number not in seen), None)
            if number is None:
                order.append(path.pop()[0])
            else:
                seen.add(number)
                record = self.records[number]
                path.append((number, iter([*(source for source, _ in record.inputs), *record.after])))
        return order[:-1]

    def variables(self) -> list[int]:
        return [number for number in self.depth_first() if self.records[number].op == VARIABLE]


def parse(text: str | bytes) -> Listing:
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except RecursionError:
        raise FormatError("the symbol's JSON is nested too deeply") from None
    except ValueError as error:
        raise FormatError(f"the symbol is truncated, or is not JSON: {error}") from None
    return _listing(document, _OLDEST_VERSION, 0)


def _expect(value: Any, kind: type[Json], what: str) -> Json:
    if not isinstance(value, kind):
        raise FormatError(f"this is not an MXNet symbol: {what} must be {_JSON_NAMES[kind]}, not {value!r:.60}")
    return value


def _listing(document: Any, version: int, depth: int) -> Listing:
    limits.require_within("levels of nesting", depth, limits.NESTING)
    entries = _expect(_expect(document, dict, "a graph").get("nodes"), list, "its 'nodes'")
    limits.require_within("nodes and variables", len(entries), limits.NODES)
    attrs = _expect(document.get("attrs", {}), dict, "its 'attrs'")
    match attrs.get("mxnet_version"):
        case ["int", int(stated)]:
            version = stated
    records = [_record(entry, number, len(entries), version, depth) for number, entry in enumerate(entries)]
    heads = _expect(document.get("heads"), list, "its 'heads'")
    if not heads:
        raise FormatError("the symbol has no outputs")
    outputs = []
    for number, head in enumerate(heads):
        stand_in = Record(OUTPUT, f"output{number}")
        outputs.append(stand_in.checked(_reference, head, "an output", len(entries), len(entries)) or (len(records), 0))
        records += [stand_in] if stand_in.fault else []
    return Listing(records, outputs, version, attrs.get(NUMPY_MODE) == ["int", 1])


def _record(entry: Any, number: int, count: int, version: int, depth: int) -> Record:
    record = Record("", "")
    entry = record.checked(_expect, entry, dict, f"node {number}") or {}
    name = record.checked(_expect, entry.get("name"), str, f"the name of node {number}")
    record.name = f"node{number}" if name is None else _text(name)
    record.op = _text(record.checked(_expect, entry.get("op"), str, f"the 'op' of {record.name!r}") or "?")
    title = f"{record.op} {record.name!r}"

    def part(key: str, kind: type[Json]) -> Json:
        return record.checked(_expect, entry.get(key, kind()), kind, f"the {key!r} of {title}") or kind()

    def references(items: list[Any]) -> list[Reference]:
        return [found for item in items if (found := record.checked(_reference, item, title, number, count))]

    for section in ("param", "attr", "attrs"):
        are_annotations = record.op == VARIABLE or (section == "attr" and "param" in entry)
        for key, value in part(section, dict).items():
            is_annotation = are_annotations or key.startswith("__") or key.endswith(OLD_ANNOTATIONS)
            table = record.annotations if is_annotation else record.attrs
            table[f"__{key}__" if key in OLD_ANNOTATIONS else _text(key)] = _text(value)
    record.inputs = references(part("inputs", list))
    record.after = [source for source, _ in references([[item, 0] for item in part("control_deps", list)])]
    subgraphs = (record.checked(_listing, item, version, depth + 1) for item in part("subgraphs", list))
    record.subgraphs = list(filter(None, subgraphs))
    if record.op == VARIABLE and (record.inputs or record.after or record.subgraphs):
        record.fault = GraphError(f"the variable {name!r} has inputs")
    return record


def _text(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which could not be printed or saved again."""
    return str(value).encode(errors="replace").decode()


def _reference(item: Any, reader: str, position: int, count: int) -> Reference:
    match item:
        case [int(number), int(output), *_] if output >= 0:
            if not 0 <= number < count:
                raise GraphError(f"{reader} refers to node {number}, but there are only {count} nodes")
            if number >= position:
                raise GraphError(
                    f"{reader} reads node {number}, which does not come before it: "
                    "the graph has a cycle, or its nodes are out of order"
                )
            return number, output
    raise FormatError(f"{reader} has the reference {item!r:.60}, which should be [node, output]")


def unparse(listing: Listing) -> str:
    return json.dumps(_document(listing), indent=2)


def _document(listing: Listing) -> dict[str, Any]:
    nodes, row_starts = [], [0]
    for record in listing.records:
        optional = {
            "attrs": record.attrs | record.annotations,
            "control_deps": record.after,
            "subgraphs": [_document(subgraph) for subgraph in record.subgraphs],
        }
        entry = {"op": record.op, "name": record.name, "inputs": [[*reference, 0] for reference in record.inputs]}
        nodes.append(entry | {key: value for key, value in optional.items() if value})
        row_starts.append(row_starts[-1] + record.output_count)
    return {
        "nodes": nodes,
        "arg_nodes": [number for number, record in enumerate(listing.records) if record.op == VARIABLE],
        "node_row_ptr": row_starts,
        "heads": [[*reference, 0] for reference in listing.heads],
        "attrs": {"mxnet_version": ["int", listing.version]}
        | ({NUMPY_MODE: ["int", 1]} if listing.is_numpy_mode else {}),
    }
