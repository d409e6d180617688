"""The random graphs that the CPU's kernels are tried on. The slow stand-in takes them with GRAPHLAB_FUZZ_EXAMPLES."""

import os

import pytest

from graphlab.frontend.base.devices import num_gpus
from tests.backends.native import test_fused as fused
from tests.backends.onednn import test_kernels as kernels
from tests.backends.onednn.cases import Case

CASES = [
    fused.test_a_random_program_gives_numpys_values,
    kernels.test_a_convolution_and_what_follows_it,
    kernels.test_a_deconvolution_and_what_follows_it,
    kernels.test_the_gradient_of_a_convolutions_weights,
    kernels.test_a_matrix_product_and_what_follows_it,
    kernels.test_attention,
    kernels.test_an_elementwise_chain,
    kernels.test_pooling_and_its_gradient,
    kernels.test_softmax_layer_norm_and_prelu,
    kernels.test_batch_norm_in_training_and_its_gradient,
    kernels.test_reductions_joins_and_copying_reshapes,
    kernels.test_empty_tensors_give_what_numpy_does,
]


@pytest.mark.skipif(not (num_gpus() or "GRAPHLAB_FUZZ_EXAMPLES" in os.environ), reason="there is no GPU")
@pytest.mark.filterwarnings("error:.*capture")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__.removeprefix("test_"))
def test_a_random_graph_gives_numpys_values(case, gpu, monkeypatch):
    monkeypatch.setattr(Case, "backend", "cupy")
    monkeypatch.setattr(kernels, "ran_on_onednn", lambda steps, op: not any(step.declined for step in steps))
    case()
