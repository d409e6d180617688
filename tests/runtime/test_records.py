"""A record acts as the frozen dataclass that it stands for."""

import pickle
from dataclasses import field, replace

import pytest

from graphlab.ir.records import Record


class Pair(Record):
    first: int
    second: tuple = ()


class Namesake(Record):
    first: int
    second: tuple = ()


class Unique(Record, eq=False, kw_only=True):
    parts: list = field(default_factory=list)


def test_records_are_equal_by_class_and_fields():
    assert len({Pair(1), Pair(1, ()), pickle.loads(pickle.dumps(Pair(1))), replace(Pair(2), first=1)}) == 1
    assert Pair(1) not in (Pair(2), Pair(1, (1,)), Namesake(1), (1, ()))


def test_a_record_without_eq_is_only_itself():
    one, other = Unique(), Unique()
    assert len({one, other, one}) == 2 and one != other and one.parts is not other.parts
    with pytest.raises(TypeError):
        Unique([])


class Longer(Unique, eq=False):
    size: int
    double: int = field(init=False)

    def __post_init__(self):
        self.double = 2 * self.size


def test_a_subclass_takes_its_own_fields_even_if_its_parent_was_made_first():
    assert Unique().parts == []
    assert vars(Longer(3, parts=[1])) == {"parts": [1], "size": 3, "double": 6}
    with pytest.raises(TypeError, match=r"Longer\.__init__\(\) missing 1 required positional argument: 'size'"):
        Longer()
