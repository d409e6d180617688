"""Reading a model's weights on several threads."""

import os

import numpy as np
import pytest

from graphlab.formats import storage
from graphlab.ir.errors import FormatError

CONTENTS = np.random.default_rng(0).integers(0, 256, 10_000, np.uint8)


@pytest.fixture(params=["threads", "one thread"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_PART", 97)
    if request.param == "one thread":
        monkeypatch.delattr(os, "preadv", raising=False)
    CONTENTS.tofile(tmp_path / "weights")
    return tmp_path / "weights"


def test_every_piece_gets_its_own_bytes(path):
    pieces = [(start, np.zeros(size, np.uint8)) for start, size in [(3, 5000), (9999, 1), (7, 0), (4000, 6000)]]
    with storage.open_to_read(path) as file:
        storage.read_into(file, pieces)
    for start, array in pieces:
        np.testing.assert_array_equal(array, CONTENTS[start : start + len(array)])


def test_a_file_that_ends_too_soon_is_an_error(path):
    with pytest.raises(FormatError, match="cut short"), storage.open_to_read(path) as file:
        storage.read_into(file, [(1, np.zeros(len(CONTENTS), np.uint8))])
