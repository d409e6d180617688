"""MXNet 1.9's operators, each a composition of core operators. Importing this package registers them all."""

from graphlab.dialects.mxnet import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    detection,
    displacement,
    fused,
    images,
    indexing,
    linear,
    losses,
    normalization,
    numpy_mode,
    open_sizes,
    optimizers,
    quantized,
    recurrent,
    reductions,
    regions,
    sampling,
    shaping,
)

numpy_mode.aliases.register_aliases()
