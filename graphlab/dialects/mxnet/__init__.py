"""MXNet 1.9's operators, each a composition of core operators. Importing this package registers them all."""

from graphlab.dialects.mxnet import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    detection,
    fused,
    images,
    indexing,
    linear,
    losses,
    normalization,
    open_sizes,
    optimizers,
    quantized,
    recurrent,
    reductions,
    sampling,
    shaping,
)
