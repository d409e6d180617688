"""A dimension has a name, or a number, only if that holds at every size of the inputs."""

import onnx
import pytest

import graphlab as gl


def sliced(start, stop, step=1):
    text = f"""<ir_version: 9, opset_import: ["": 18]> g (float[batch, seq] x) => (float[?, ?] y) {{
        a = Constant<value_ints=[{start}]>() b = Constant<value_ints=[{stop}]>()
        axis = Constant<value_ints=[1]>() step = Constant<value_ints=[{step}]>()
        part = Slice(x, a, b, axis, step) y = Relu(part) }}"""
    return gl.load(onnx.parser.parse_model(text)).value("part").shape


@pytest.mark.parametrize("bounds", [(0, 512), (0, 64), (0, 2), (0, 100_000), (1, 2**40), (0, 2**40, 2), (-3, 2**40)])
def test_a_length_that_follows_a_name_only_at_some_sizes_is_unknown(bounds):
    assert sliced(*bounds) == ("batch", None)


def test_a_length_that_holds_at_every_size_is_kept():
    assert sliced(0, 2**40) == ("batch", "seq")
    assert sliced(0, 1) == ("batch", 1)


def test_sizes_at_which_the_graph_fails_do_not_count():
    text = """<ir_version: 9, opset_import: ["": 18]> g (float[batch, seq] x) => (float[?, ?] y) {
        table = Constant<value_floats=[1.0,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20]>()
        zero = Constant<value_ints=[0]>() length = Shape<start=1>(x)
        positions = Slice(table, zero, length) sum = Add(x, positions) y = Relu(sum) }"""
    assert gl.load(onnx.parser.parse_model(text)).value("sum").shape == ("batch", "seq")
