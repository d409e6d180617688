"""``.params`` files, built here byte by byte from the description of the format."""

import struct

import ml_dtypes
import numpy as np
import pytest

from graphlab.formats.mxnet.params import read_params, write_params
from graphlab.ir.errors import FormatError, LimitError

V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + step) for step in range(3))
CPU, FLOAT32, INT64 = struct.pack("<ii", 1, 0), struct.pack("<i", 0), struct.pack("<i", 6)
DENSE, ROW_SPARSE, CSR = (struct.pack("<i", kind) for kind in range(3))
MATRIX = np.array([[0, 0, 0], [4, 0, 6]], np.float32)


def shape(*sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def values(items, dtype="<f4"):
    return np.array(items, dtype).tobytes()


def file(record, name=b"w"):
    return struct.pack("<QQQ", 0x112, 0, 1) + record + struct.pack("<QQ", 1, len(name)) + name


def row_sparse(stored=(1, 3), whole=(2, 3), row=1):
    head = V2 + ROW_SPARSE + shape(*stored) + shape(*whole) + CPU + FLOAT32 + INT64 + shape(1)
    return head + values(MATRIX[1]) + values([row], "<i8")


def csr(starts=(0, 0, 2)):
    head = V2 + CSR + shape(2) + shape(2, 3) + CPU + FLOAT32 + INT64 + shape(3) + INT64 + shape(2)
    return head + values([4, 6]) + values([*starts, 0, 2], "<i8")


BODY = CPU + FLOAT32 + values(MATRIX)
RECORDS = {
    "legacy": struct.pack("<III", 2, 2, 3) + BODY,
    "v1": V1 + shape(2, 3) + BODY,
    "v2": V2 + DENSE + shape(2, 3) + BODY,
    "v3": V3 + DENSE + shape(2, 3) + BODY,
    "bfloat16": V2 + DENSE + shape(2, 3) + CPU + struct.pack("<i", 12) + values(MATRIX.view("u4") >> 16, "<u2"),
    "row-sparse": row_sparse(),
    "row-sparse, saved early": row_sparse(stored=(0, 3)),
    "csr": csr(),
}


@pytest.mark.parametrize("kind", RECORDS)
def test_every_kind_of_record_is_read(kind):
    expected = MATRIX.astype(ml_dtypes.bfloat16) if kind == "bfloat16" else MATRIX
    np.testing.assert_array_equal(read_params(file(RECORDS[kind]))["w"], expected, strict=True)


def test_the_current_version_is_written():
    assert write_params({"w": MATRIX}) == file(RECORDS["v2"])


def test_scalars_empty_arrays_and_other_types_come_back_as_a_list():
    arrays = [np.array(2.5), np.zeros((0, 2), np.int8), np.array([True, False]), MATRIX.T.astype(np.float16)]
    for found, expected in zip(read_params(write_params(arrays)), arrays, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("kind", RECORDS)
def test_every_truncation_is_called_one(kind):
    data = file(RECORDS[kind])
    for length in range(len(data)):
        with pytest.raises(FormatError, match="truncated"):
            read_params(data[:length])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"not parameters at all", "not an MXNet .params file"),
        (struct.pack("<QQQ", 0x112, 0, 2**60), "truncated"),
        (file(V2 + DENSE + shape(2**20, 2**20) + BODY), "truncated"),
        (file(V2 + DENSE + shape(2, -3) + BODY), "has the shape"),
        (file(V2 + DENSE + shape(2, 3) + CPU + struct.pack("<i", 99)), "element type number 99"),
        (file(row_sparse(row=2)), "indices outside"),
        (file(csr(starts=(0, 3, 2))), "out of order"),
    ],
)
def test_a_damaged_file_is_refused(data, message):
    with pytest.raises(FormatError, match=message):
        read_params(data)


def test_a_tiny_file_cannot_claim_a_vast_sparse_array():
    with pytest.raises(LimitError, match="too large to make dense"):
        read_params(file(row_sparse(whole=(2**40, 3))))
