"""A strict stand-in for CuPy on a machine without a GPU.

It offers only the names that the installed CuPy has, checks calls against CuPy's own signatures, and refuses to mix
its arrays with NumPy's. Raw kernels are compiled for the CPU. While a graph is being captured nothing is written and
nothing may wait for the device; a launch repeats the captured work on the same memory.

Where CuPy's results differ from NumPy's, so do these: an index wraps around, the first of several writes to one place
wins, and divisions with a remainder are rounded as CuPy rounds them.
"""

import contextlib
import ctypes
import functools
import inspect
import operator
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import ModuleType, SimpleNamespace

import cupy as real
import cupyx.scipy.special as real_special
import ml_dtypes
import numpy as np
import scipy.special
from numpy.lib.stride_tricks import as_strided
from nvmath import CudaDataType
from nvmath.bindings import cublas as real_cublas

state = SimpleNamespace(capture=None, waits=0, uploads=0, graph_launches=0, sources={}, free_bytes=1 << 34)
state.pools, state.products = set(), []
ONE_KERNEL_AT_A_TIME = threading.Lock()
PTX = {"cvt.rn.f16.f32": "bits = narrowed(x);", "cvt.f32.f16": "x = widened(bits);"}
AT = {"add": "iILefd", "maximum": "iILfd", "minimum": "iILfd"}


def wait_for_device():
    if state.capture is not None:
        raise RuntimeError("operation not permitted when stream is capturing")
    state.waits += 1


def enqueue(work):
    work() if state.capture is None else state.capture.append(work)


def unwrap(item):
    if isinstance(item, ndarray):
        return item._host
    if isinstance(item, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(item, tuple | list):
        return type(item)(map(unwrap, item))
    return item


def wrapped(array, key):
    """An index whose integer arrays lie within the axes. Only slices and such arrays come before one."""
    key = key if isinstance(key, tuple) else (key,)
    return tuple(
        part.astype(np.int64) % max(array.shape[axis], 1)
        if isinstance(part, np.ndarray) and part.dtype != bool
        else part
        for axis, part in enumerate(key)
    )


def set_first(array, key, value):
    key = wrapped(array, key)
    if not any(isinstance(part, np.ndarray) for part in key):
        return operator.setitem(array, key, value)
    places = np.arange(array.size).reshape(array.shape)[key]
    array.flat[places.ravel()[::-1]] = np.broadcast_to(value, places.shape).ravel()[::-1]


def floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else np.floor_divide(a, b)


def remainder(a, b):
    return a - np.floor(a / b) * b if np.result_type(a, b).kind == "f" else np.remainder(a, b)


def concatenate(parts, *args, **kwargs):
    if len(parts) > 8:
        wait_for_device()
    return np.concatenate(parts, *args, **kwargs)


def polygamma(order, x):
    if not isinstance(order, np.ndarray):
        raise AttributeError("'int' object has no attribute 'shape'")
    return scipy.special.polygamma(order, x)


UNLIKE_NUMPY = {
    **{function.__name__: function for function in (floor_divide, remainder, concatenate, polygamma)},
    "floordiv": floor_divide,
    "mod": remainder,
    "fmod": lambda a, b: np.fmod(np.float64(a), np.float64(b)).astype(np.result_type(a, b)),
    "take": lambda array, index, axis: np.take(array, index.astype(np.int64) % max(array.shape[axis], 1), axis),
}


def flushing(ufunc):
    """CuPy compiles its kernels to read the tiniest float32 numbers as zero."""

    def flushed(item):
        is_float32 = isinstance(item, np.ndarray) and item.dtype == np.float32
        return np.where(np.abs(item) < np.finfo(np.float32).tiny, item * 0, item) if is_float32 else item

    return lambda *args, **kwargs: ufunc(*map(flushed, args), **kwargs)


def compute(function, *args, **kwargs):
    args, kwargs = unwrap(args), {key: unwrap(item) for key, item in kwargs.items()}
    if kwargs.get("out") is not None:
        enqueue(lambda: function(*args, **kwargs))
        return ndarray(kwargs["out"])
    result = function(*args, **kwargs)
    if isinstance(result, tuple | list):
        wait_for_device()
        return tuple(ndarray(np.asarray(part)) for part in result)
    result = np.asarray(result)
    is_view = args and isinstance(args[0], np.ndarray) and np.may_share_memory(result, args[0])
    if state.capture is not None and not is_view and result.size:
        enqueue(lambda: np.copyto(result, function(*args, **kwargs)))
    return ndarray(result)


class ndarray:
    __array_priority__ = 100
    __cuda_array_interface__ = property(lambda self: self._host.__array_interface__)
    data = property(lambda self: SimpleNamespace(ptr=self._host.ctypes.data))
    device = SimpleNamespace(id=0)

    def __init__(self, host):
        self._host = host

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return getattr(sys.modules["cupy"], ufunc.__name__)(*args, **kwargs) if method == "__call__" else NotImplemented

    def __array_function__(self, function, types, args, kwargs):
        return getattr(sys.modules["cupy"], function.__name__)(*args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real.ndarray, name):
            raise AttributeError(f"cupy.ndarray has no {name}")
        if name in ("get", "item", "tolist", "tobytes"):
            wait_for_device()
            return getattr(self._host, "copy" if name == "get" else name)
        found = getattr(self._host, name)
        if name == "fill":
            return lambda value: enqueue(lambda: found(value))
        if callable(found):
            return lambda *args, **kwargs: compute(
                UNLIKE_NUMPY.get(name) or getattr(np.ndarray, name), self, *args, **kwargs
            )
        return ndarray(found) if isinstance(found, np.ndarray) else found

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray) and part.dtype == bool for part in key):
            wait_for_device()
        key = key if any(part is ... for part in key) else (*key, ...)
        return compute(lambda array, key: array[wrapped(array, key)], self, key)

    def __setitem__(self, key, value):
        key, value = unwrap(key), unwrap(value)
        enqueue(lambda: set_first(self._host, key, value))

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __dlpack__(self, **kwargs):
        return self._host.__dlpack__(**kwargs)

    def __dlpack_device__(self):
        return 2, 0


def _add_operators():
    def waiting(kind):
        return lambda self: (wait_for_device(), kind(self._host))[1]

    def in_place(function):
        def method(self, other):
            other = unwrap(other)
            enqueue(lambda: function(self._host, other))
            return self

        return method

    for kind in (bool, int, float):
        setattr(ndarray, f"__{kind.__name__}__", waiting(kind))
    arithmetic = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ]
    for name in [*arithmetic, "neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"]:
        function = UNLIKE_NUMPY.get(name) or getattr(operator, f"__{name}__")
        setattr(
            ndarray, f"__{name}__", functools.partialmethod(lambda self, f, *rest: compute(f, self, *rest), function)
        )
        if name in arithmetic:
            setattr(ndarray, f"__r{name}__", functools.partialmethod(lambda self, f, a: compute(f, a, self), function))
            setattr(ndarray, f"__i{name}__", in_place(getattr(operator, f"__i{name}__")))


_add_operators()


def mirror(name, original, model):
    """A module with the functions of ``original``, computed by those of ``model``."""

    def look_up(attribute):
        if attribute == "_environment":  # The real bindings to NVRTC log through it.
            return original._environment
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        theirs, ours = getattr(original, attribute), getattr(model, attribute, None)
        if isinstance(theirs, ModuleType):
            return mirror(attribute, theirs, ours)
        if not callable(theirs) or isinstance(theirs, type):
            return theirs

        def call(*args, **kwargs):
            if inspect.isfunction(theirs):
                inspect.signature(theirs).bind(*args, **kwargs)
            if attribute in ("nonzero", "flatnonzero", "argwhere", "unique", "argsort", "sort", "histogram"):
                wait_for_device()
            function = UNLIKE_NUMPY.get(attribute, ours)
            return compute(flushing(function) if isinstance(function, np.ufunc) else function, *args, **kwargs)

        def at(*args):
            if args[0].dtype.char not in AT.get(attribute, ""):
                raise NotImplementedError(f"cupy.{attribute}.at does not support {args[0].dtype}")
            args = unwrap(args)
            enqueue(lambda: ours.at(args[0], wrapped(*args[:2]), *args[2:]))

        call.at = at
        return call

    module = ModuleType(name)
    module.__getattr__ = look_up
    return module


def asarray(item, dtype=None, order=None):
    if isinstance(item, ndarray):
        return item if dtype is None or item.dtype == dtype else item.astype(dtype)
    wait_for_device()
    state.uploads += np.asarray(item).nbytes
    return ndarray(np.array(item, dtype, order=order or "K"))


def empty(shape, dtype=float):
    if np.prod(shape) * np.dtype(dtype).itemsize > state.free_bytes:
        raise real.cuda.memory.OutOfMemoryError(int(np.prod(shape)), 0)
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + 256, np.uint8)
    return ndarray(memory[-memory.ctypes.data % 256 :][:size].view(dtype).reshape(shape))


def types_of_parameters(code):
    return [parameter.rsplit(" ", 1)[0] for parameter in re.split(r", (?!\d)", re.search(r" step\((.*?)\)", code)[1])]


@functools.cache
def sizes_of_parameters(code):
    narrow = ["int", "Index"] if "typedef int Index" in code else ["int"]
    return [4 if kind in narrow else 8 for kind in types_of_parameters(code)]


@functools.cache
def compile_for_cpu(code):
    casts = [f"({kind})arguments[{number}]" for number, kind in enumerate(types_of_parameters(code))]
    header = Path(__file__).with_name("cuda_on_cpu.h")
    body = code.replace('extern "C"', "")
    for instruction, statement in PTX.items():
        body = re.sub(rf'asm\("{instruction} .*?\)\);', statement, body)
    text = f'#include "{header}"\nnamespace kernel {{\n{body}\n}}\n'
    text += f"static void run_thread() {{ using namespace kernel; step({', '.join(casts)}); }}"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-xc++", "-", "-shared", "-fPIC", "-fwrapv", "-w", "-std=c++17", "-ffp-contract=off"]
        subprocess.run(["g++", *flags, "-o", f"{folder}/kernel.so"], input=text, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernel.so")


class Module:
    def load(self, code):
        self.code = code.decode()

    def get_function(self, name):
        return raw_kernel(self.code)


class MemoryPool:
    """``state.pools`` are those that hold memory."""

    def __init__(self):
        self.token = object()

    @property
    def malloc(self):
        state.pools.add(self.token)

    def free_all_blocks(self):
        state.pools.discard(self.token)


def raw_kernel(code):
    state.sources[code] = None

    def launch(grid, block, arguments):
        assert grid[0] > 0, "CUDA refuses an empty grid"
        assert block[0] <= 1024 and [item.nbytes for item in arguments] == sizes_of_parameters(code)
        words = [int(item) % 2**64 for item in arguments]
        packed, library = (ctypes.c_ulonglong * len(words))(*words), compile_for_cpu(code)

        def run():
            with ONE_KERNEL_AT_A_TIME:
                library.launch(grid[0], block[0], "= among_team" in code, packed)

        enqueue(run)

    return launch


def gemm(
    handle, transa, transb, m, n, k, alpha, a, ta, lda, sa, b, tb, ldb, sb, beta, c, tc, ldc, sc, count, how, algo
):
    """BLAS's own definition: column-major matrices, each with a leading dimension of at least its height."""
    types = {"R_16F": np.float16, "R_16BF": ml_dtypes.bfloat16, "R_32F": np.float32, "R_64F": np.float64}
    given, made = (np.dtype(types[CudaDataType(code).name.removeprefix("CUDA_")]) for code in (ta, tc))
    assert ta == tb and made == (np.float64 if given == np.float64 else np.float32)
    assert how.name.startswith(f"COMPUTE_{8 * made.itemsize}F")
    state.products.append((given.name, how.name))

    def matrices(address, dtype, rows, columns, leading, stride, transposed=False):
        if transposed:
            return matrices(address, dtype, columns, rows, leading, stride).swapaxes(1, 2)
        assert leading >= rows
        size = dtype.itemsize
        first = np.frombuffer((ctypes.c_char * size).from_address(address), f"u{size}")
        return as_strided(first, (count, rows, columns), (stride * size, size, leading * size)).view(dtype)

    assert [matrices(address, made, 1, 1, 1, 0)[0, 0, 0] for address in (alpha, beta)] == [1, 0]
    left, right = matrices(a, given, m, k, lda, sa, transa), matrices(b, given, k, n, ldb, sb, transb)
    enqueue(lambda: np.copyto(matrices(c, made, m, n, ldc, sc), left.astype(made) @ right.astype(made)))


class Device(contextlib.nullcontext):
    compute_capability = "80"


class Stream(contextlib.AbstractContextManager):
    ptr = 0

    def __init__(self, non_blocking=False):
        pass

    def __exit__(self, *_):
        pass

    def synchronize(self):
        wait_for_device()

    def begin_capture(self):
        state.capture = []

    def end_capture(self):
        work, state.capture = state.capture, None

        def launch():
            state.graph_launches += 1
            for item in work:
                item()

        return SimpleNamespace(launch=launch)


class Event:
    synchronize = staticmethod(wait_for_device)

    def record(self):
        self.time = time.perf_counter()


def offering(original, **members):
    assert all(hasattr(original, name) for name in members), f"{original} lacks one of {list(members)}"
    return SimpleNamespace(**members)


def modules():
    """What to put in ``sys.modules``."""
    cupy = mirror("cupy", real, np)
    runtime = offering(
        real.cuda.runtime, getDeviceCount=lambda: 1, getDevice=lambda: 0, memGetInfo=lambda: (1 << 34,) * 2
    )
    cuda = offering(
        real.cuda,
        runtime=runtime,
        memory=real.cuda.memory,
        Stream=Stream,
        Event=Event,
        Device=Device,
        nvrtc=offering(real.cuda.nvrtc, getVersion=lambda: "simulated"),
        get_current_stream=Stream,
        get_elapsed_time=lambda earlier, later: (later.time - earlier.time) * 1000,
        MemoryPool=MemoryPool,
        Module=Module,
        compiler=offering(real.cuda.compiler, compile_using_nvrtc=lambda code, options: (code.encode(), None)),
        using_allocator=contextlib.nullcontext,
    )
    members = offering(
        real,
        cuda=cuda,
        ndarray=ndarray,
        asarray=asarray,
        array=lambda item, dtype=None, order="K": asarray(item, dtype).copy(order),
        empty=empty,
        asnumpy=lambda array, order="C": np.array(array.get(), order=order),
        from_dlpack=lambda item: ndarray(np.from_dlpack(item)),
        RawKernel=None,  # It flushes tiny numbers to zero.
        get_array_module=lambda array: cupy if isinstance(array, ndarray) else np,
    )
    vars(cupy).update(vars(members))
    cublas = offering(
        real_cublas,
        ComputeType=real_cublas.ComputeType,
        GemmAlgo=real_cublas.GemmAlgo,
        create=lambda: 1,
        destroy=lambda handle: None,
        set_stream=lambda handle, stream: None,
        set_workspace=lambda handle, address, size: None,
        gemm_strided_batched_ex=gemm,
    )
    special = mirror("cupyx.scipy.special", real_special, scipy.special)
    return {"cupy": cupy, "cupyx.scipy.special": special, "nvmath.bindings": SimpleNamespace(cublas=cublas)}


def install():
    sys.modules.update(modules())
