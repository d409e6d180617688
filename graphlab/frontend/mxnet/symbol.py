"""MXNet's symbol: one or more values of a graph that is built first and run later."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.open_sizes import infer_open_sizes
from graphlab.dialects.numpy.indexing import GETITEM, split_index
from graphlab.frontend.arrays.base_array import is_handle
from graphlab.frontend.base.assembly import Assembly, disassemble, leaf_of
from graphlab.frontend.base.calls import Call, Term, Variable, next_serial, reachable
from graphlab.frontend.base.devices import Device
from graphlab.frontend.dispatch.handles import Symbolic, no_value
from graphlab.frontend.dispatch.invoke import apply
from graphlab.frontend.dispatch.symbolic import term_of
from graphlab.frontend.mxnet import executor
from graphlab.frontend.mxnet.interface import Interface
from graphlab.frontend.mxnet.methods import MxnetMethods
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph


def label_of(term: Term) -> str:
    """What MXNet calls a value."""
    if isinstance(term, Variable):
        return term.name
    return term.call.output_names[term.output] if term.call.output_names else term.call.name or ""


def depth_first(terms: Sequence[Term]) -> Iterator[Variable | Call]:
    """Variables and calls in MXNet's order: each after its inputs, and those from left to right."""
    seen: set[Variable | Call] = set()
    stack: list[tuple[Variable | Call | None, Iterator[Term]]] = [(None, iter(terms))]
    while stack:
        term = next(stack[-1][1], None)
        if term is None:
            if done := stack.pop()[0]:
                yield done
        elif (maker := term if isinstance(term, Variable) else term.call) not in seen:
            seen.add(maker)
            if not (isinstance(maker, Variable) and maker.kind == "constant"):
                stack.append((maker, iter(maker.inputs if isinstance(maker, Call) else ())))


@dataclass(frozen=True)
class _Built:
    interface: Interface
    variables: Mapping[Any, Term]


class Symbol(MxnetMethods, Symbolic, Displayable):
    """Values that have no data until they are bound. ``gl.sym.var`` makes the first.

    >>> import graphlab as gl
    >>> y = gl.sym.FullyConnected(gl.sym.var("x"), num_hidden=3, name="fc")
    >>> y.list_arguments()
    ['x', 'fc_weight', 'fc_bias']
    >>> y.infer_shape(x=(2, 5))
    ([(2, 5), (3, 5), (3,)], [(2, 3)], [])
    """

    __slots__ = ("_built",)
    __hash__ = object.__hash__

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self._terms = terms
        self._built: _Built | None = None

    @classmethod
    def _from_graph(cls, graph: Graph) -> Symbol:
        return cls(tuple(disassemble(graph)))

    def _build(self) -> _Built:
        if self._built is None:
            leaves: dict[Term, Any] = {
                item: leaf_of(item) for item in depth_first(self._terms) if isinstance(item, Variable)
            }
            graph = infer_open_sizes(Assembly(reachable(self._terms), leaves).graph(self._terms))
            self._built = _Built(Interface(graph), {leaf: term for term, leaf in leaves.items()})
        return self._built

    @property
    def _interface(self) -> Interface:
        return self._build().interface

    @property
    def graph(self) -> Graph:
        return self._interface.graph

    @property
    def _head(self) -> Variable | Call | None:
        """The one variable or call that all of the values come from."""
        makers = {term if isinstance(term, Variable) else term.call for term in self._terms}
        return makers.pop() if len(makers) == 1 else None

    @property
    def name(self) -> str | None:
        """The name of the node or variable, or ``None`` for a group."""
        return maker.name if (maker := self._head) else None

    def list_arguments(self) -> list[str]:
        """The names of the variables to bind, apart from auxiliary states."""
        return [leaf.name for leaf in self._interface.arguments]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as batch norm's averages."""
        return [leaf.name for leaf in self._interface.auxiliary]

    def list_inputs(self) -> list[str]:
        """The names of all variables."""
        return [leaf.name for leaf in self.graph.leaves]

    def list_outputs(self) -> list[str]:
        return list(map(label_of, self._terms))

    def get_internals(self) -> Symbol:
        """A group of every value on the way to this one."""
        makers = depth_first(self._terms)
        return Symbol(tuple(term for item in makers for term in (item.results if isinstance(item, Call) else [item])))

    def get_children(self) -> Symbol | None:
        """A group of the inputs of this symbol's nodes, or ``None`` if it has none."""
        calls = dict.fromkeys(term.call for term in self._terms if term.call)
        return Symbol(children) if (children := tuple(term for call in calls for term in call.inputs)) else None

    def __len__(self) -> int:
        return len(self._terms)

    def __iter__(self) -> Iterator[Symbol]:
        return (Symbol((term,)) for term in self._terms)

    def __getitem__(self, key: Any) -> Any:
        """An output by number or name. Any other key, on a single value, indexes its elements as NumPy does."""
        if isinstance(key, str):
            found = [term for term in dict.fromkeys(self._terms) if label_of(term) == key]
            if len(found) != 1:
                self.graph.value(key)
                raise InputError(f"{key!r} names {len(found)} of this symbol's outputs; see get_internals()")
            return Symbol((found[0],))
        if isinstance(key, int | np.integer):
            if not -len(self) <= key < len(self):
                raise _NoSuchOutput(f"there is no output {key} of {len(self)}; to take a row, write x[{key}, ...]")
            return Symbol((self._terms[key],))
        if isinstance(key, slice) and len(self) > 1:
            return Symbol(self._terms[key])
        spec, tensors = split_index(key, is_handle)
        return apply(GETITEM, self, *tensors, spec=spec)

    def __bool__(self) -> bool:
        raise no_value("a symbol", "used as a condition")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise no_value("a symbol", "turned into a NumPy array")

    def __call__(self, *symbols: Symbol, name: str | None = None, **by_name: Symbol) -> Symbol:
        """A copy in which symbols take the place of variables, by position or by name."""
        built = self._build()
        chosen = built.interface.choose(symbols, by_name).items()
        new: dict[Term, Term] = {built.variables[leaf]: term_of(symbol) for leaf, symbol in chosen}
        for call in reachable(self._terms):
            copy = replace(call, inputs=tuple(new.get(term, term) for term in call.inputs), serial=next_serial())
            if name and call is self._head:
                labels = [name + label_of(term).removeprefix(call.name or "") for term in call.results]
                copy.name, copy.output_names = name, labels
            new.update(zip(call.results, copy.results, strict=True))
        return Symbol(tuple(new.get(term, term) for term in self._terms))

    def attr(self, key: str) -> str | None:
        """One of the annotations or attributes of this node or variable, as text."""
        found = self.list_attr()
        return found.get(key, found.get(f"__{key}__"))

    def list_attr(self) -> dict[str, str]:
        return _attributes(maker) if (maker := self._head) else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """``list_attr`` of every node and variable that has any, by name."""
        return {item.name or "": found for item in depth_first(self._terms) if (found := _attributes(item))}

    def infer_shape(self, *shapes: Any, **by_name: Any) -> tuple[Any, Any, Any]:
        """The shapes of the arguments, outputs and auxiliary states; three ``None`` if too little is known."""
        interface = self._interface
        types = interface.infer(interface.choose(shapes, by_name))
        if unknown := interface.unknown(types):
            warnings.warn(f"cannot tell the shape of {unknown}", stacklevel=2)
            return None, None, None
        return interface.listed({value: type.shape for value, type in types.items()}, ())

    def infer_shape_partial(self, *shapes: Any, **by_name: Any) -> tuple[Any, Any, Any]:
        """As ``infer_shape``, with ``()`` for each shape that is not known."""
        types = self._interface.infer(self._interface.choose(shapes, by_name))
        return self._interface.listed({value: type.shape for value, type in types.items()}, ())

    def infer_type(self, *dtypes: Any, **by_name: Any) -> tuple[Any, Any, Any]:
        """The element types of the arguments, outputs and auxiliary states. Undecided ones are float32."""
        found = self._interface.infer_dtypes(self._interface.choose(dtypes, by_name))
        return self._interface.listed({value: dtype.type for value, dtype in found.items()}, None)

    def bind(
        self,
        ctx: Device | None = None,
        args: Any = (),
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Any = None,
    ) -> executor.Executor:
        """An executor on these arrays, each given as a list in order or as a dictionary by name."""
        return executor.bind(self._interface, ctx, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self, ctx: Device | None = None, grad_req: Any = "write", type_dict: Any = None, **shapes: Any
    ) -> executor.Executor:
        """An executor on new arrays of zeros, whose shapes follow from those given."""
        return executor.allocate(self._interface, ctx, grad_req, type_dict or {}, shapes)

    def eval(self, ctx: Device | None = None, **arrays: Any) -> list[Any]:
        """Bind the variables by name, and run forward once."""
        return executor.bind(self._interface, ctx, arrays, None, "null", arrays).forward()

    def debug_str(self) -> str:
        """The graph as readable pseudo-code."""
        return str(self.graph)

    def tojson(self) -> str:
        """MXNet's JSON for this symbol."""
        from graphlab.formats.mxnet.symbols import write_symbol

        return write_symbol(self.graph)

    def save(self, fname: Any) -> None:
        """Write ``tojson`` to a file."""
        from graphlab.formats.storage import write_atomically

        write_atomically(fname, self.tojson().encode())

    def __copy__(self) -> Symbol:
        return Symbol(self._terms)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return Symbol(self._terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_json, (self.tojson(),)

    def __repr__(self) -> str:
        if self.name is not None:
            return f"<Symbol {self.name}>"
        return f"<Symbol group [{', '.join(str(output.name) for output in self)}]>"


class _NoSuchOutput(InputError, IndexError):
    pass


def _attributes(maker: Variable | Call) -> dict[str, str]:
    attrs = maker.attrs if isinstance(maker, Call) else {}
    return {**{key: str(setting) for key, setting in attrs.items()}, **(maker.annotations or {})}


def from_json(json_str: str | bytes) -> Symbol:
    """The symbol that MXNet's JSON describes."""
    from graphlab.formats.mxnet.symbols import read_symbol

    return Symbol._from_graph(read_symbol(json_str))
