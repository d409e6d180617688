"""Engines for ``against=``: onnxruntime, with a fault put into each file that it is given."""

import numpy as np
import onnx


def honest(path, inputs):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, inputs)


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def scaling(is_affected, factor=1.1):
    """It multiplies the result of each node for which ``is_affected(node, graph)``."""

    def engine(path, inputs):
        model = onnx.load(path)
        for graph in list(graphs_in(model.graph)):
            for position, node in reversed([pair for pair in enumerate(graph.node) if is_affected(pair[1], graph)]):
                name = node.output[0]
                node.output[0], scale = f"{name} right", onnx.numpy_helper.from_array(np.float32(factor))
                graph.node.insert(position + 1, onnx.helper.make_node("Constant", [], [f"{name} factor"], value=scale))
                graph.node.insert(
                    position + 2, onnx.helper.make_node("Mul", [f"{name} right", f"{name} factor"], [name])
                )
        return honest(model.SerializeToString(), inputs)

    return engine


def wrong_at(op):
    return scaling(lambda node, _: node.op_type == op)


def wrong_when_fused(first, second):
    """A fusion needs the tensor between the two to have no other reader, and to be no output."""

    def is_fused(node, graph):
        readers = [other for other in graph.node if node.output[0] in other.input]
        is_output = any(output.name == node.output[0] for output in graph.output)
        return node.op_type == first and [reader.op_type for reader in readers] == [second] and not is_output

    return scaling(is_fused)
