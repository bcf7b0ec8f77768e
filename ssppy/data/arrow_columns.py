"""From an Arrow array to a column."""

import uuid
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ssppy.data.columns import DAY, LOGICAL_LEVELS, Clock, Coded, Column, LevelKind, code_type, concatenate, normalised
from ssppy.errors import DataError

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def is_text_type(stored: pa.DataType) -> bool:
    return pa.types.is_string(stored) or pa.types.is_large_string(stored) or pa.types.is_string_view(stored)


def clock_of(stored: pa.DataType) -> Clock | None:
    """As in R, a date counts days and a time counts seconds."""
    if pa.types.is_date(stored):
        return Clock(DAY, is_span=False)
    if pa.types.is_timestamp(stored):
        return Clock(1, stored.tz, is_span=False)
    is_span = pa.types.is_time(stored) or pa.types.is_duration(stored) or stored == pa.month_day_nano_interval()
    return Clock(1, is_span=True) if is_span else None


def from_arrow(name: str, values: pa.Array | pa.ChunkedArray) -> Column:
    """`clock_of` gives the unit of dates and times."""
    if isinstance(values, pa.ChunkedArray):
        if values.num_chunks > 1 and pa.types.is_dictionary(values.type):
            # Arrow cannot join dictionaries that hold nulls, or that outgrow their type of index.
            return concatenate([from_arrow(name, piece) for piece in values.chunks], name)
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    stored, types = values.type, pa.types
    if types.is_integer(stored) or types.is_floating(stored):
        return values.to_numpy(zero_copy_only=False)
    if types.is_boolean(stored):
        if not values.null_count:
            return values.to_numpy(zero_copy_only=False)
        return Coded(values.cast(pa.int8()).fill_null(-1).to_numpy(), LOGICAL_LEVELS, "logical")
    if types.is_dictionary(stored) and not types.is_nested(
        getattr(stored.value_type, "storage_type", stored.value_type)
    ):
        return _from_dictionary(values, "ordered" if stored.ordered else "factor")
    if is_text_type(stored):
        return _from_dictionary(pc.dictionary_encode(values), "text")
    if getattr(stored, "extension_name", None) == "arrow.uuid":
        coded = _from_dictionary(pc.dictionary_encode(values.storage), "text")
        return replace(coded, levels=tuple(str(uuid.UUID(bytes=level)) for level in coded.levels))  # type: ignore[arg-type]
    if types.is_null(stored):
        return np.full(len(values), np.nan)
    if types.is_decimal(stored):
        return _from_decimals(values)
    if types.is_date(stored):
        days = values.cast(pa.date32(), safe=False).cast(pa.int32()).to_numpy(zero_copy_only=False)
        return _with_infinities(days, 2**31 - 1)
    if stored == pa.month_day_nano_interval():
        return _from_intervals(name, values)
    if clock_of(stored):
        ticks = values.cast(pa.int32() if types.is_time32(stored) else pa.int64())
        seconds = ticks.to_numpy(zero_copy_only=False) / _TICKS_PER_SECOND[stored.unit]
        return _with_infinities(seconds, 2**63 / 1e6) if stored.unit == "us" else seconds
    raise unusable(name, stored)


def unusable(name: str, stored: object) -> DataError:
    return DataError(f"Column {name!r} holds {stored}, but a model needs numbers, text, logicals or dates.")


def _with_infinities(times: np.ndarray, largest: float) -> np.ndarray:
    """DuckDB stores the times 'infinity' and '-infinity' as the type's largest number and its negative."""
    if np.fmax.reduce(times, initial=0) < largest and np.fmin.reduce(times, initial=0) > -largest:
        return times
    return np.where(np.abs(times) >= largest, np.copysign(np.inf, times), times)


def _from_intervals(name: str, values: pa.Array) -> np.ndarray:
    """Seconds. DuckDB gives a difference of timestamps as months, days and nanoseconds."""
    layout = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    parts = np.frombuffer(values.buffers()[1] or b"", layout, len(values), values.offset * layout.itemsize)
    is_valid = values.is_valid().to_numpy(zero_copy_only=False)
    if parts["months"][is_valid].any():
        raise DataError(f"Column {name!r} holds intervals of months, which have no fixed length. Convert it to days.")
    return np.where(is_valid, parts["days"] * float(DAY) + parts["nanoseconds"] / 1e9, np.nan)


def _from_decimals(values: pa.Array) -> np.ndarray:
    """The nearest doubles, so that the decimal 0.35 equals a typed 0.35. Arrow's cast can be a unit off."""
    scale = values.type.scale
    digits = np.rint(values.cast(pa.float64()).to_numpy(zero_copy_only=False) * 10.0**scale)
    if 0 <= scale <= 22 and not (np.abs(digits) > 2.0**49).any():
        return digits / 10.0**scale  # both are exact, so their quotient is correctly rounded
    return values.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _from_dictionary(values: pa.DictionaryArray, kind: LevelKind) -> Coded:
    # Arrow allows repeats, nulls and NaN among a dictionary's values.
    levels = normalised([level if level == level else None for level in values.dictionary.to_pylist()])
    codes = values.indices.cast(pa.from_numpy_dtype(code_type(len(levels))), safe=False)
    return Coded((codes.fill_null(-1) if codes.null_count else codes).to_numpy(), levels, kind).distinct()
