"""An explicit float32 vector type for numba.

LLVM's auto-vectoriser neither keeps a block of accumulators in registers nor vectorises a loop
with a branch in it. Kernels written on `Vector` get both, on any instruction set.
"""

import hashlib
import operator
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, models, register_model, type_callable

intrinsic: Any = numba.extending.intrinsic  # its stubs count the typing context as an argument


def _register_width() -> int:
    features = binding.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8


LANES = 2 * _register_width()  # two registers a value, which hides the latency of an FMA

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS = ir.VectorType(ir.IntType(32), LANES)
_I32 = ir.IntType(32)
_FUSE = ("contract",)  # a·b + c may become one FMA; nothing is reordered


def _cache_key(folder: Path = Path(__file__).parent.parent) -> str:
    """numba watches only the file that defines a kernel, and unlike CPUs that share a disk write
    over each other's files. With this key in a kernel's name, each build has files of its own."""
    host = binding.get_host_cpu_name() + binding.get_host_cpu_features().flatten()
    sources = (path.read_bytes() for path in sorted(folder.rglob("*.py")))
    return hashlib.sha256(b"".join([host.encode(), *sources])).hexdigest()[:12]


_CACHE_KEY = _cache_key()


# Compiling takes most of a first run. So a function gets only the entry points that it needs.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _once(dispatcher: Any) -> Any:
    """numba would compile a function again for each constant that a kernel passes to it."""
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template(
        tuple(map(types.unliteral, args)), named
    )
    return dispatcher


class _Cache(FunctionCache):
    """Before it loads a kernel, numba's own imports all that the compiler needs, and SciPy. That
    takes as long as a small fit. Compiled code needs only the allocator."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile without the GIL, and cache on disk where some folder is writable."""
    function.__qualname__ += f"_{_CACHE_KEY}"
    dispatcher = _once(numba.njit(nogil=True, **_OPTIONS)(function))
    with suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return dispatcher


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A part of kernels. Python must never call it."""
    options["no_cpython_wrapper"] = True
    return _once(numba.njit(**_OPTIONS, **options)(function))


def inline(function: Callable[..., Any]) -> Any:
    """A helper that LLVM must inline, so that its vectors stay in registers."""
    return helper(function, forceinline=True, _nrt=False)


def macro(function: Callable[..., Any]) -> Any:
    """A helper that numba pastes into its caller. LLVM compiles a function again for each level of
    helpers above it, so one that mostly calls others should not be a level."""
    return helper(function, inline="always")


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Vector) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _broadcast(builder: Any, scalar: Any, vector_type: Any) -> Any:
    first = builder.insert_element(vector_type(None), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _INTS([0] * LANES))


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value
        if kind == vector
        else _broadcast(builder, context.cast(builder, value, kind, types.float32), _FLOATS)
        for value, kind in zip(values, signature.args, strict=True)
    ]


def _llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """Signature and code for an operation on vectors; a scalar argument is broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_vectors(context, builder, signature, values))

    return vector(*kinds), generate


def _unary(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        return _llvm(builder, f"llvm.{name}.v{LANES}f32", _FLOATS, x)

    return intrinsic(lambda _, x: _lanewise(emit, x))


def _overload_operator(python_operators: tuple[Any, ...], instruction: str) -> None:
    def emit(builder: Any, x: Any, y: Any) -> Any:
        return getattr(builder, instruction)(x, y, flags=_FUSE)

    generate = _lanewise(emit)[1]
    for python_operator in python_operators:
        type_callable(python_operator)(lambda _: lambda x, y: _result_type(x, y))
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(python_operator, *kinds)(generate)


def _result_type(*operands: Any) -> Vector | None:
    numbers = all(isinstance(kind, Vector | types.Number) for kind in operands)
    return vector if numbers and vector in operands else None


_overload_operator((operator.add, operator.iadd), "fadd")
_overload_operator((operator.sub, operator.isub), "fsub")
_overload_operator((operator.mul, operator.imul), "fmul")
_overload_operator((operator.truediv,), "fdiv")

sqrt, absolute, rint = _unary("sqrt"), _unary("fabs"), _unary("rint")
splat: Any = intrinsic(lambda _, x: _lanewise(lambda builder, x: x, x))


def _emit_where_less(builder: Any, x: Any, y: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), then, otherwise)


def _emit_flip_sign(builder: Any, x: Any, sign: Any) -> Any:
    bit = builder.and_(builder.bitcast(sign, _INTS), _INTS([-(2**31)] * LANES))
    return builder.bitcast(builder.xor(builder.bitcast(x, _INTS), bit), _FLOATS)


def _emit_flip_if_odd(builder: Any, x: Any, whole: Any) -> Any:
    bit = builder.shl(builder.fptosi(whole, _INTS), _INTS([31] * LANES))
    return builder.bitcast(builder.xor(builder.bitcast(x, _INTS), bit), _FLOATS)


# where_less(x, y, a, b) is a where x < y, else b; flip_sign(x, s) is x·sign(s);
# flip_if_odd(x, k) is x·(-1)^k.
where_less: Any = intrinsic(lambda _, x, y, a, b: _lanewise(_emit_where_less, x, y, a, b))
flip_sign: Any = intrinsic(lambda _, x, s: _lanewise(_emit_flip_sign, x, s))
flip_if_odd: Any = intrinsic(lambda _, x, k: _lanewise(_emit_flip_if_odd, x, k))


@intrinsic
def total(_: Any, x: Any) -> Any:
    """The sum of the lanes, added as a tree."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, width = values[0], LANES
        while width > 1:
            width //= 2
            lanes = ir.VectorType(_I32, width)
            low = builder.shuffle_vector(x, x, lanes(list(range(width))))
            high = builder.shuffle_vector(x, x, lanes(list(range(width, 2 * width))))
            x = builder.fadd(low, high)
        return builder.extract_element(x, _I32(0))

    return types.float32(x), generate


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """The address of array.flat[offset], for the first two arguments of an intrinsic."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FLOATS.as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    limit = _broadcast(builder, builder.trunc(count, _I32), _INTS)
    return builder.icmp_signed("<", _INTS(list(range(LANES))), limit)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset : offset + LANES] of a contiguous array, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_FLOATS)

    return vector(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, x), generate


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Any:
    """array.flat[offset], without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        return builder.load(builder.gep(data, [values[1]]))

    return types.float32(array, types.intp), generate


@intrinsic
def poke(_: Any, array: Any, offset: Any, x: Any) -> Any:
    """array.flat[offset] = x, likewise."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        builder.store(values[2], builder.gep(data, [values[1]]))

    return types.void(array, types.intp, types.float32), generate


@intrinsic
def load_first(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """As `load`, but reads at most `count` values; the other lanes are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values)
        mask, name = _first_lanes(builder, values[2]), f"llvm.masked.load.v{LANES}f32.p0"
        return _llvm(builder, name, _FLOATS, address, _I32(4), mask, _FLOATS(None))

    return vector(array, types.intp, types.intp), generate


@intrinsic
def store_first(_: Any, array: Any, offset: Any, count: Any, x: Any) -> Any:
    """As `store`, but writes at most `count` values."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values)
        mask, name = _first_lanes(builder, values[2]), f"llvm.masked.store.v{LANES}f32.p0"
        _llvm(builder, name, ir.VoidType(), values[3], address, _I32(4), mask)

    return types.void(array, types.intp, types.intp, x), generate


@inline
def read(array: Any, offset: int, count: int) -> Any:
    """Up to LANES of the `count` values that start at `offset`. Masks are slow before AVX-512."""
    return load(array, offset) if count >= LANES else load_first(array, offset, count)


@inline
def write(array: Any, offset: int, count: int, x: Any) -> None:
    if count >= LANES:
        store(array, offset, x)
    else:
        store_first(array, offset, count, x)
