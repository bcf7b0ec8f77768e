"""How ssppy's few compiled loops are declared."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils

# Its stubs would have callers pass the typing context, which numba supplies.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL. Sums may be reordered, so that they vectorise; NaN keeps its meaning."""
    options: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return numba.njit(**options)(function)


def plain(values: np.ndarray, dtype: Any = float) -> np.ndarray:
    """Contiguous and writeable, so that a loop meets one type of array and is compiled once."""
    values = np.ascontiguousarray(values, dtype)
    return values if values.flags.writeable else values.copy()


def frozen(values: np.ndarray, dtype: Any = float) -> np.ndarray:
    """As `plain`, but a read-only view, which spares copying a column of the user's."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


@intrinsic
def doubles_at(typing_context: Any, address: Any) -> Any:
    """A pointer for `numba.carray`. Addresses let one compiled loop read any number of separate columns in place."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float64)(address), generate


@intrinsic
def less(typing_context: Any, value: Any, shift: Any) -> Any:
    """`value` - `shift`, which no reordering may merge with other terms, since that would lose the digits it saves."""
    return numba.float64(value, shift), lambda context, builder, signature, arguments: builder.fsub(
        *arguments, flags=["contract"]
    )


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading the cache line at `address`, which need not be valid."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])  # to read, into every cache, as data

    return numba.void(address), generate


@intrinsic
def add_four(typing_context: Any, address: Any, values: Any, factor: Any) -> Any:
    """Add `factor` times a tuple of four doubles to those at `address`, as one vector, which numba would not do."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), 4)
        vector = factors = kind(None)
        for at in range(4):
            vector = builder.insert_element(vector, builder.extract_value(arguments[1], at), cgutils.int32_t(at))
            factors = builder.insert_element(factors, arguments[2], cgutils.int32_t(at))
        pointer = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), builder.fmul(vector, factors)), pointer, align=8)

    return numba.void(address, values, numba.float64), generate
