"""Every core operator under one name, for compositions: ``from graphlab.ops import core``."""

from graphlab.ops import backward, control_gradients, guard, linear, subgraph
from graphlab.ops.activations import (
    clip,
    elu,
    gelu,
    gelu_tanh,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    prelu,
    relu,
    sigmoid,
    softplus,
    swish,
)
from graphlab.ops.attention import attention
from graphlab.ops.boxes import survivors
from graphlab.ops.builder import is_training, output_count, update_state
from graphlab.ops.control import cond, loop
from graphlab.ops.convolution import conv, conv_transpose
from graphlab.ops.elementwise import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    ceil,
    cos,
    cosh,
    erf,
    erfc,
    erfcinv,
    erfinv,
    exp,
    expm1,
    floor,
    fmod,
    gamma,
    gammaln,
    isinf,
    isnan,
    left_shift,
    log,
    log1p,
    maximum,
    minimum,
    polygamma,
    right_shift,
    rint,
    sign,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    where,
)
from graphlab.ops.indexing import argsort, gather, indices_along, nonzero, pad, scatter, take_along_axis
from graphlab.ops.interpolation import resample, roi_align
from graphlab.ops.normalization import batch_norm, batch_norm_training, layer_norm, log_softmax, softmax
from graphlab.ops.packing import dequantize_packed, unpacked
from graphlab.ops.pooling import avg_pool, max_pool, max_pool_positions
from graphlab.ops.quantization import dequantize, integer_matmul, quantize
from graphlab.ops.reductions import argmax, argmin, cumprod, cumsum, highest, lowest
from graphlab.ops.rules import broadcast_shapes, normalize_axes, normalize_axis
from graphlab.ops.sampling import call_key, dropout, fold_key, random_normal, random_uniform
from graphlab.ops.shaping import (
    concat,
    flip,
    full,
    identity,
    iota,
    place,
    repeat,
    split,
    split_at,
    stack,
    stop_gradient,
    tile,
    with_gradient,
    zeros_like,
)
from graphlab.ops.tensor import Tensor, constant
from graphlab.ops.text import field, spelled
from graphlab.ops.transforms import determinant, fourier, matrix_inverse, reinterpret
from graphlab.ops.windows import Window
