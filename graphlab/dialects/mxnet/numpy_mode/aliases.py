"""NumPy mode's names for operators that it shares with the rest of MXNet."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module

from graphlab.dialects.mxnet import MODULES
from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.ops.registry import defined, register

_SAME = {
    "_npi_": "argsort cast clip copyto expand_dims full gather_nd linspace random_randint "
    "rnn_param_concat shuffle slice slice_assign slice_assign_scalar sort swapaxes take tile",
    "_npx_": "batch_dot cast erf erfinv gamma gammaln gather_nd log_softmax one_hot pick reshape_like shape_array "
    "slice smooth_l1 softmax topk",
}
_RENAMED = {
    "_np_repeat": "repeat",
    "_npi_boolean_mask": "_contrib_boolean_mask",
    "_npi_inv": "_linalg_inverse",
    "_npi_split": "_split_v2",
    "_npx_activation": "Activation",
    "_npx_arange_like": "_contrib_arange_like",
    "_npx_batch_flatten": "Flatten",
    "_npx_batch_norm": "BatchNorm",
    "_npx_convolution": "Convolution",
    "_npx_deconvolution": "Deconvolution",
    "_npx_dropout": "Dropout",
    "_npx_embedding": "Embedding",
    "_npx_fully_connected": "FullyConnected",
    "_npx_layer_norm": "LayerNorm",
    "_npx_leaky_relu": "LeakyReLU",
    "_npx_multibox_detection": "_contrib_MultiBoxDetection",
    "_npx_multibox_prior": "_contrib_MultiBoxPrior",
    "_npx_multibox_target": "_contrib_MultiBoxTarget",
    "_npx_pooling": "Pooling",
    "_npx_rnn": "RNN",
    "_npx_roi_pooling": "ROIPooling",
    "_npx_sequence_mask": "SequenceMask",
}


def _register_aliases() -> None:
    for module in MODULES[: MODULES.index("numpy_mode.aliases")]:
        import_module(f"graphlab.dialects.mxnet.{module}")
    known = defined("mxnet")
    same = {p + name: name if name in known else f"_{name}" for p, names in _SAME.items() for name in names.split()}
    for alias, name in (same | _RENAMED).items():
        operator = known[name]
        assert isinstance(operator, MxnetOperator)
        register(replace(operator, name=alias, aliases=(name, *operator.aliases)))


_register_aliases()
