"""The numbers of oneDNN's C API, which are the same throughout version 3."""

from __future__ import annotations

from enum import IntEnum, IntFlag

import numpy as np

DATA_TYPES = {np.dtype(np.float32): 3, np.dtype(np.int32): 4, np.dtype(np.int8): 5, np.dtype(np.uint8): 6}
MAX_RANK = 12
CPU_ENGINE = IN_ORDER = USER_SCRATCHPAD = ANY_FORMAT = OUT_OF_MEMORY = 1
VNNI_BITS = 0x48
"""The bits of an instruction set that stand for AVX-VNNI and AVX-512 VNNI."""


class Propagation(IntEnum):
    TRAINING = 64
    INFERENCE = 96
    BACKWARD = 128


class Algorithm(IntEnum):
    CONVOLUTION = 0x1
    DECONVOLUTION = 0xA
    RELU = 0x20
    TANH = 0x21
    SQUARE = 0x23
    ABS = 0x24
    SQRT = 0x25
    LINEAR = 0x26
    HARD_SIGMOID = 0x28
    EXP = 0x2A
    GELU_TANH = 0x2B
    SWISH = 0x2C
    CLIP = 0x2E
    POWER = 0x30
    GELU = 0x31
    ROUND = 0x32
    HARD_SWISH = 0x34
    MAX_POOL = 0x1FF
    AVERAGE_WITH_PADDING = 0x2FF
    AVERAGE_WITHOUT_PADDING = 0x3FF
    ADD = 0x1FFF0
    MULTIPLY = 0x1FFF1
    DIVIDE = 0x1FFF4
    SUBTRACT = 0x1FFF5


class Normalization(IntFlag):
    SCALE = 0x2
    SHIFT = 0x4


class Argument(IntEnum):
    SOURCE = 1
    SECOND_SOURCE = 2
    DESTINATION = 17
    WEIGHTS = 33
    BIAS = 41
    MEAN = 49
    VARIANCE = 50
    SCALE = 51
    SHIFT = 52
    WORKSPACE = 64
    SCRATCHPAD = 80
    SOURCE_GRADIENT = 129
    DESTINATION_GRADIENT = 145
    WEIGHTS_GRADIENT = 161
    SCALE_GRADIENT = 255
    SHIFT_GRADIENT = 256
    SCALES_OF = 4096
    ZERO_POINTS_OF = 8192
    POST_OP = 32768


class Query(IntEnum):
    IMPLEMENTATION = 8
    ARGUMENT = 255
