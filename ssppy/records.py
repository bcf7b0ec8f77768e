"""Objects as plain data: JSON values and numeric arrays. docs/storing.md describes the format.

A class marked with `record` is stored as its tag and its constructor's fields. Tags and field names are part of
the format; modules and class names are not. Decoding calls those constructors and nothing else.
"""

import dataclasses
import datetime
import decimal
import math
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from ssppy.errors import SsppyError

C = TypeVar("C", bound=type)

CLASSES: dict[str, type] = {}
_TAGS: dict[type, str] = {}

# For a field's metadata. Such a field needs a default, which it has after loading.
NEVER_STORED = {"stored": "never"}
STORED_WITH_ROWS = {"stored": "with rows"}

# By tag: the type, a function to plain values, and its inverse. A subclass comes before its base.
_VALUES: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, float),
    "tuple": (tuple, list, tuple),
    "set": (set, lambda items: sorted(items, key=repr), set),
    "frozenset": (frozenset, lambda items: sorted(items, key=repr), frozenset),
    "dict": (dict, lambda mapping: [list(pair) for pair in mapping.items()], dict),
    "range": (range, lambda span: [span.start, span.stop, span.step], lambda ends: range(*ends)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "timestamp": (datetime.datetime, lambda instant: instant.isoformat(), pd.Timestamp),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda span: pd.Timedelta(span).value, pd.Timedelta),
    "period": (pd.Period, lambda period: [str(period), period.freqstr], lambda parts: pd.Period(*parts)),
    "objects": (np.ndarray, np.ndarray.tolist, lambda items: np.array(items, object)),
    "sparse": (
        sparse.csr_array,
        lambda matrix: [(matrix.data, matrix.indices, matrix.indptr), matrix.shape],
        lambda parts: _checked_sparse(*parts),
    ),
    "index": (pd.Index, lambda index: [index.tolist(), list(index.names)], lambda parts: _index(*parts)),
    "series": (pd.Series, lambda series: [series.to_numpy(), series.index], lambda parts: pd.Series(*parts)),
    "table": (
        pd.DataFrame,
        lambda table: [[column.to_numpy() for _, column in table.items()], table.index, table.columns],
        lambda parts: _table(*parts),
    ),
}


def _index(labels: list[Any], names: list[Any]) -> pd.Index:
    return pd.MultiIndex.from_tuples(labels, names=names) if len(names) > 1 else pd.Index(labels, name=names[0])


def _table(columns: list[np.ndarray], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(map(np.atleast_1d, columns))), index).set_axis(labels, axis=1)


def _checked_sparse(arrays: tuple[np.ndarray, ...], shape: tuple[int, int]) -> sparse.csr_array:
    matrix = sparse.csr_array(arrays, shape)
    matrix.check_format(full_check=True)  # SciPy's products trust the indices
    return matrix


def record(tag: str) -> Callable[[C], C]:
    """Let a dataclass or NamedTuple be stored, under a `tag` that never changes.

    A method ``_stored(self, rows)``, if there is one, gives what to store in the object's place.
    """

    def register(cls: C) -> C:
        CLASSES[tag], _TAGS[cls] = cls, tag
        return cls

    return register


def stored_fields(cls: Any, rows: bool = True) -> list[str]:
    if not dataclasses.is_dataclass(cls):
        return list(cls._fields)
    left_out = [NEVER_STORED] if rows else [NEVER_STORED, STORED_WITH_ROWS]
    return [field.name for field in dataclasses.fields(cls) if field.init and field.metadata not in left_out]


class Encoder:
    """Collects `records` and `arrays`. Each is listed once, after all that it refers to."""

    def __init__(self, rows: bool) -> None:
        self.records: list[dict[str, Any]] = []
        self.arrays: list[np.ndarray] = []
        self._rows = rows
        self._seen: dict[int, tuple[Any, Any]] = {}  # it holds each object, so that no id is reused

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = pd.Index([value])[0] if value.dtype.kind in "Mm" else value.item()
        if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return list(map(self.encode, value))
        if id(value) not in self._seen:
            self._seen[id(value)] = value, self._tagged(value)
        return self._seen[id(value)][1]

    def _tagged(self, value: Any) -> Any:
        if hasattr(type(value), "_stored") and (value := value._stored(self._rows)) is None:
            return None
        if type(value) in _TAGS:
            fields = {name: self.encode(getattr(value, name)) for name in stored_fields(type(value), self._rows)}
            self.records.append({"type": _TAGS[type(value)], "fields": fields})
            return {"record": len(self.records) - 1}
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self.arrays.append(value.view(value.dtype.str))
            return {"array": len(self.arrays) - 1}
        value = sparse.csr_array(value) if sparse.issparse(value) else value
        for tag, (kind, to_plain, _) in _VALUES.items():
            if isinstance(value, kind):
                return {tag: self.encode(to_plain(value))}
        raise SsppyError(f"This result holds a {type(value).__name__}, which cannot be stored as plain data.")


def decode(records: list[dict[str, Any]], array: Callable[[int], np.ndarray]) -> list[Any]:
    """The objects that an `Encoder` listed. A field that a record lacks takes its default."""
    objects: list[Any] = []

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(decoded, value))
        if not isinstance(value, dict):
            return value
        ((tag, plain),) = value.items()
        return (
            objects[plain] if tag == "record" else array(plain) if tag == "array" else _VALUES[tag][2](decoded(plain))
        )

    for each in records:
        objects.append(CLASSES[each["type"]](**{name: decoded(value) for name, value in each["fields"].items()}))
    return objects
