"""What the variables of a script can hold while it is read.

Numbers are 2-D arrays, and so are cell arrays (of objects) and string arrays (of text). Character
vectors are `str`, structs are dicts, and layer arrays are tuples of `Call`. None of them is ever changed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convlet.formats.matlab.graphs import Connection
from convlet.matlab.syntax import Node

Value = Any
Array = NDArray[Any]

MOST_VALUES = 10_000  # in one array, text or network


class String(str):
    """Text in double quotes, which + joins."""


class Spread(list[Value]):
    """The several values of c{:}, or of a function with several outputs."""


class Argument(NamedTuple):
    name: str  # as the script spells it
    value: Value
    line: int


@dataclass(frozen=True, eq=False)
class Call:
    """A layer, options or an augmenter. Its arguments, by lower-case name, are checked only on use."""

    function: str
    line: int
    arguments: Mapping[str, Argument]

    def given(self, key: str) -> Value:
        return self.arguments[key].value if key in self.arguments else None

    def changed(self, key: str, argument: Argument) -> "Call":
        return replace(self, arguments={**self.arguments, key: argument})


@dataclass(frozen=True, eq=False)
class LayerGraph:
    layers: tuple[Call, ...] = ()
    connections: tuple[Connection, ...] = ()


@dataclass(frozen=True, eq=False)
class Handle:
    """An anonymous function with the variables that it captured, or @name."""

    node: Node
    variables: Mapping[str, Value]


class Division(NamedTuple):
    """One output of a splitEachLabel."""

    statement: Node
    parts: tuple[Value, ...]
    randomize: bool
    part: int


@dataclass(frozen=True, eq=False)
class Data:
    """What the script has done to images that are not at hand."""

    origin: Node  # the expression that read them
    is_8_bit: bool = False
    divisions: tuple[Division, ...] = ()
    augmenter: Value = None
    changes: tuple[Node, ...] = ()  # statements that are left for the user to apply
    honoured: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value that only running the script would tell. It is an error only where it matters."""

    reason: str
    key: str = ""  # what the user can set, to supply it
    data: Data | None = None
    role: Literal["classes", "class count", "class table"] | None = None
    is_network: bool = field(default=False, kw_only=True)  # whether it comes from layers or options


class Invocation(NamedTuple):
    name: str
    arguments: Sequence[Value]
    lines: Sequence[int]
    node: Node
    statement: Node  # of the main script, which may have called a helper
    outputs: int


def check_size(*sizes: float) -> None:
    if not np.prod(np.maximum(sizes, 1), dtype=float) <= MOST_VALUES:
        raise OverflowError


def size_of(value: Value) -> int:
    if isinstance(value, LayerGraph):
        return len(value.layers) + len(value.connections)
    if isinstance(value, np.ndarray):
        return value.size
    return len(value) if isinstance(value, str | tuple | dict) else 1


def numbers(value: Value) -> Array:
    array = np.array(value, ndmin=2)
    if array.dtype.kind not in "biuf" or array.ndim > 2:
        raise TypeError
    return array if array.dtype == bool else array.astype(float)


def whole(value: Value) -> int:
    number = numbers(value).item()
    if number % 1:
        raise ValueError
    return int(number)


def cell(items: Iterable[Value]) -> Array:
    return np.fromiter(items, object).reshape(1, -1)


def is_cell(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray | str | tuple) and not size_of(value)


def is_true(value: Value) -> bool:
    return bool(numbers(value).all()) and not is_empty(value)


def is_network(value: Value) -> bool:
    return isinstance(value, tuple | LayerGraph | Call) or (isinstance(value, Unknown) and value.is_network)


def unknowns(values: Iterable[Value]) -> list[Unknown]:
    return [value for value in values if isinstance(value, Unknown)]


def joined_data(values: Iterable[Value]) -> Data | None:
    """The history of the values that may be images, as one."""
    items = (item for value in values for item in (value.flat if is_cell(value) else [value]))
    found = [it.data for it in unknowns(items) if it.data]
    if not found:
        return None
    return replace(
        max(found, key=lambda data: (data.augmenter is not None, len(data.divisions))),
        is_8_bit=any(data.is_8_bit for data in found),
        changes=tuple(dict.fromkeys(change for data in found for change in data.changes)),
    )


def altered(data: Data | None, statement: Node) -> Data | None:
    if data is None or statement in data.changes:
        return data
    return replace(data, changes=(*data.changes, statement))


def derived(values: Sequence[Value], reason: str, statement: Node) -> Unknown:
    """The result of doing something to values that are unknown, or something unknown to values."""
    first = next(iter(unknowns(values)), Unknown(reason))
    data = altered(joined_data(values), statement)
    return Unknown(first.reason, first.key, data, is_network=any(map(is_network, values)))
