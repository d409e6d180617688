from collections import OrderedDict

import pytest

import graphlab as gl

torch = pytest.importorskip("torch")


def exported(module, *examples, **kwargs):
    """As it is, where ``gl.trace`` would put a recording in the place of a wrong export."""
    from graphlab.formats.pytorch import ModuleCall, export_module, remember_call

    graph = export_module(call := ModuleCall(module, examples, kwargs), {})
    remember_call(graph, call)
    return graph


class Gate(torch.nn.Module):
    def __init__(self, is_faulty):
        super().__init__()
        self.is_faulty = is_faulty

    def forward(self, x):
        return torch.sigmoid(x * (1.5 if self.is_faulty and torch.onnx.is_in_onnx_export() else 2.0))


class Network(torch.nn.Module):
    def __init__(self, is_faulty):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4))
        self.relu, self.gate = torch.nn.ReLU(inplace=True), Gate(is_faulty)
        self.head = torch.nn.Linear(4, 4)

    def forward(self, image, shift=0.0):
        return self.relu(self.head(self.gate(self.relu(self.stem(image))) - shift))


@pytest.mark.parametrize("is_faulty", [False, True])
def test_a_layer_that_changes_when_exported_is_the_one_culprit(is_faulty):
    torch.manual_seed(0)
    module = Network(is_faulty).eval()
    graph = exported(module, torch.randn(2, 3, 6, 6), shift=0.7)
    comparison = gl.compare(graph, against=module.train())
    assert [row.node.scope for row in comparison.culprits] == [("gate",)] * is_faulty
    assert comparison.ok != is_faulty and "eager PyTorch" in comparison.verdict
    assert len([row for row in comparison.rows if row.node.scope == ("relu",)]) == 2
    assert all(part.training and not part._forward_hooks for part in module.modules())


@pytest.mark.parametrize("place", [0, 1, 2])
def test_work_that_the_exporter_dropped_belongs_to_its_module(place):
    class Lost(torch.nn.Module):
        def forward(self, x):
            return x if torch.compiler.is_compiling() else 2 * x

    layers = [("first", torch.nn.Linear(4, 4)), ("second", torch.nn.Linear(4, 4))]
    module = torch.nn.Sequential(OrderedDict([*layers[:place], ("lost", Lost()), *layers[place:]])).eval()
    graph = exported(module, torch.randn(3, 4))
    assert gl.compare(graph, against=module).verdict.startswith("The graph lacks the work of the module 'lost'")


def test_a_module_in_half_precision_is_given_inputs_of_its_own_type():
    module, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    comparison = gl.compare(gl.trace(module, x), [x], against=module.half())
    assert comparison.ok and 0 < comparison.outputs[0].total_error < 1e-2
