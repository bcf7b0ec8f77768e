"""What a formula takes from Python: plain constants, which are stored, and other objects, of which only the name is."""

import datetime
import decimal
import fractions
import functools
import pkgutil
import sys
from collections import ChainMap
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.errors import FormulaError
from ssppy.formula.library import LIBRARY, library_name
from ssppy.formula.nodes import Node
from ssppy.records import NEVER_STORED, record

_PACKAGE = str(Path(__file__).parents[1] / "_")[:-1]
# Modules whose frames lie between ssppy and the user's code.
_INTERMEDIARIES = ("contextlib", "copy", "pickle", "joblib.numpy_pickle", "pandas.io.pickle")
_SCALARS = (type(None), str, bytes, int, float, range, datetime.date, datetime.time, datetime.timedelta)


def caller_scope() -> Mapping[str, Any]:
    """The names that the nearest caller outside ssppy can see."""
    frame: FrameType | None = sys._getframe()
    while frame and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__") in _INTERMEDIARIES
    ):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals) if frame else {}


def known_prefix(name: str, known: Container[str]) -> str | None:
    """The longest known start of a dotted name: all of `Sepal.Length`, but the `np` of `np.log`."""
    while name and name not in known:
        name = name.rpartition(".")[0]
    return name or None


def look_up(name: str, scope: Mapping[str, Any]) -> Any:
    """The value of a dotted name. Raises AttributeError if there is none."""
    if (prefix := known_prefix(name, scope)) is None:
        raise AttributeError(name)
    return functools.reduce(getattr, name[len(prefix) :].split(".")[1:], scope[prefix])


def plain(value: Any) -> Any:
    """A scalar as Python's own, and a vector of any library as a list: without its index or unused categories."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        return pd.Index(np.ravel(value))[0] if value.dtype.kind in "Mm" else value.item()
    if isinstance(value, decimal.Decimal | fractions.Fraction):
        return float(value)
    if value is pd.NA or value is pd.NaT:
        return np.nan
    if hasattr(value, "__array__") and np.ndim(value) == 1:
        value = pd.Series(value if isinstance(value, pd.Series | pd.Index) else np.asanyarray(value)).tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    return list(map(plain, value)) if isinstance(value, list | range) else value


def is_storable(value: Any) -> bool:
    """Whether `value` comes back from a stored result as it was. A table does not count: it may be the data."""
    if type(value) is dict:
        return is_storable(list(value.items()))
    if type(value) in (list, tuple, set, frozenset):
        return all(map(is_storable, value))
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf" or (value.dtype.kind in "OU" and is_storable(value.tolist()))
    return isinstance(value, (*_SCALARS, np.bool_, np.integer, np.floating))


@record("python object")
@dataclass(eq=False)
class PythonObject(Node):
    """A function, or an argument of one that is not plain data. A stored result has its name and not its value."""

    name: str  # its key in LIBRARY, or else what the formula calls it
    import_path: str | None = None  # "module:qualified.name", if a pickle can find it there
    in_library: bool = False
    value: Any = field(default=None, metadata=NEVER_STORED)

    def __post_init__(self) -> None:
        if self.in_library:
            self.value = LIBRARY.get(self.name)

    @classmethod
    def of(cls, name: str, value: Any) -> "PythonObject":
        if known := library_name(value):
            return cls(known, in_library=True)
        path = f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', '')}"
        return cls(name, path if _imported(path) is value else None, value=value)

    def evaluate(self, chunk: Chunk) -> Any:
        if self.value is None:
            raise FormulaError(
                f"The formula uses {self.name}, of which a stored result holds only the name. Open the result with "
                f"ssppy.load(path, functions={{{self.name!r}: ...}}), or define {self.name} before unpickling it."
            )
        return LIBRARY[self.name] if self.in_library else self.value  # a Dask worker's `value` is a copy

    def columns(self) -> list[str]:
        return []

    def find_for_pickle(self) -> Any:
        """Only a pickle, which can run any code already, may choose what is imported or looked up."""
        if self.import_path and (value := _imported(self.import_path)) is not None:
            return value
        with suppress(AttributeError):
            return look_up(self.name, caller_scope())
        return None


def _imported(path: str) -> Any:
    with suppress(ImportError, AttributeError, ValueError):
        return pkgutil.resolve_name(path)
    return None
