"""Release 0.1.0's data sources, formulas and designs, as today's. `unpickler` says how a converter is called."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType
from ssppy.data.columns import Clock, Coded
from ssppy.data.file_set import FileSet
from ssppy.data.files import File
from ssppy.data.text.layout import TextOptions
from ssppy.errors import DataError
from ssppy.formula.contrasts import Contrast, as_contrast
from ssppy.formula.curves import CURVES, Piecewise
from ssppy.formula.dataset import Dataset
from ssppy.formula.factors import FACTORS
from ssppy.formula.frame import Variables
from ssppy.formula.functions import OF_CONSTANTS, ROW_WISE
from ssppy.formula.level_counts import LevelCounts
from ssppy.formula.nodes import Call, Named, Node
from ssppy.formula.python_objects import PythonObject
from ssppy.formula.summaries import SUMMARIES
from ssppy.formula.user_functions import python_call
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design


def build(cls: Any, old: Any, /, **fields: Any) -> Any:
    """A `cls` with these `fields`, and the old attributes that have the names of its others."""
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    return cls(**{name: vars(old)[name] for name in names if name in vars(old)} | fields)


def same_fields(cls: Any, **renamed: str) -> Callable[[Any], Any]:
    """A converter that only renames: ``new_name="old_name"``."""
    return lambda old: build(cls, old, **{new: getattr(old, name) for new, name in renamed.items()})


# Today's operations, by the names of 0.1.0's own functions...
_OWN = {
    "_and": "&", "_or": "|", "_not": "!", "_xor": "xor", "_is_in": "%in%", "_ifelse": "ifelse", "_cbind": "cbind",
    "_log": "log", "_round": "round", "_signif": "signif", "identity": "I", "number": "number",
    "as_text": "as.character", "is_missing": "is.na", "_shifted": "scale", "_powers": "raw poly",
    "_polynomials": "poly", "_mixed_terms": "polym", "_formulaic_spline": "cubic regression spline",
    "_declared": "factor", "_sorted_factor": "as.factor", "_code": "level number", "_parsed": "as.numeric",
    "_binned": "cut", "_crossed": "interaction",
}  # fmt: skip
# ...and of the operators and ufuncs that it wrapped, where they differ.
_WRAPPED = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "pow": "^", "negative": "negate", "remainder": "%%",
    "floor_divide": "%/%", "absolute": "abs", "ceil": "ceiling", "arcsin": "asin", "arccos": "acos", "arctan": "atan",
    "arctan2": "atan2", "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "gammaln": "lgamma",
    "psi": "digamma", "expit": "plogis", "logit": "qlogis", "ndtr": "pnorm", "ndtri": "qnorm", "isfinite": "is.finite",
    "isinf": "is.infinite", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_EXTREMES = {"maximum": "pmax", "minimum": "pmin"}


def _rounding(name: str, x: Node, digits: int | None = None) -> Call:
    """0.1.0 rounded some halves otherwise than R does, and an old fit's predictions must keep to that."""
    if name == "_signif":
        size = Call("ifelse", (Call("==", (x, 0)), 1, Call("abs", (x,))))
        exponent = Call("+", (Call("floor", (Call("log10", (size,)),)), 1 - (6 if digits is None else digits)))
        unit = Call("^", (10.0, exponent))
        return Call("*", (Call("round", (Call("/", (x, unit)),)), unit))
    return _operation(PythonObject.of("round", np.round), (x, int(digits)), {}) if digits else Call("round", (x,))


def _operation(function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    if isinstance(function, PythonObject):
        given = dict[Any, Any](enumerate(args)) | keywords
        return python_call(function, given, {key: f"argument {key} of {function.name}" for key in given})
    if isinstance(function, Piecewise):
        return Call("spline", (*args, function))
    if isinstance(function, functools.partial):
        wrapper, (function, *more) = function.func.__name__, function.args
        if wrapper == "_extreme":
            return Call(_EXTREMES[function.__name__], args, keywords)
        if more:  # as.logical(x) was 0 != x
            return Call("as.logical", args)
    name = function.__name__
    if name in ("_round", "_signif"):
        return _rounding(name, *args, **keywords)
    if name == "_binned":
        args = (args[0], args[1].tolist(), *args[2:])
    if name == "_crossed":
        keywords = {"drop": False}
    if name in _OWN or _WRAPPED.get(name, name) in ROW_WISE:
        return Call(_OWN.get(name) or _WRAPPED.get(name, name), args, keywords)
    return Call("ufunc", (PythonObject.of(name, function), *args))


def _contrast(old: Any) -> Any:
    if isinstance(old, tuple) and old[:1] == ("contr.treatment",):
        return Contrast("contr.treatment", base=int(old[1]))
    return None if old is None else as_contrast(old)


def _call(old: Any) -> Call:
    call = _operation(old.function, old.args, old.keywords)
    clock = getattr(old, "clock", None)
    return dataclasses.replace(call, contrast=_contrast(old.contrast), keeps_missing=old.keeps_gaps, clock=clock)


def _walk(node: Any) -> Iterator[Node]:
    if isinstance(node, Node):
        yield node
    if isinstance(node, Call):
        for argument in (*node.args, *node.keywords.values()):
            yield from _walk(argument)


def _name_as_in_formula(label: str, node: Node) -> None:
    """0.1.0 kept no names, and a lambda has none. So the user's functions take those in the term's text."""
    called = [each.args[0] for each in _walk(node) if isinstance(each, Call) and each.operation == "python"]
    own = [each for each in called if not each.in_library and not each.name.startswith("Series.")]
    known = {*ROW_WISE, *OF_CONSTANTS, *CURVES, *FACTORS, *SUMMARIES, "Q", "Treatment"}
    names = [name for name in re.findall(r"(?<![\w.])(\w+)\(", label) if name not in known]
    for function, name in zip(own, names if len(names) == len(own) else ()):
        function.name = name


def _variables(old: Any) -> Variables:
    for label, node in old.nodes.items():
        _name_as_in_formula(label, node)
    nodes = {
        label: dataclasses.replace(node, operation="offset") if label in old.offsets else node
        for label, node in old.nodes.items()
    }
    columns = [each for node in nodes.values() for each in _walk(node) if isinstance(each, Named)]
    types = {column.name: ColumnType("time", column.clock) for column in columns if column.clock}
    contrasts = {label: _contrast(contrast) for label, contrast in old.contrasts.items()}
    return build(Variables, old, nodes=nodes, contrasts=contrasts, types=types)


def _design(old: Any) -> Design:
    design = build(Design, old)
    if design.names != old.names:
        raise DataError(f"The pickle's model has the columns {old.names}, but its formula now gives {design.names}.")
    return design


def _text_files(old: Any) -> FileSet:
    """0.1.0 kept the layout that it found, and not the options that led to it."""
    layout, skip = old.parsers[0].layout, None
    names = tuple(filter(None, layout.names))
    has_header = bool(layout.header) or (None if len(names) == 1 else False)
    is_named_by_header = all(name.encode() in layout.header for name in names)
    if len(old.files) == 1:
        with suppress(DataError), old.files[0].decompressed() as stream:  # a file that is gone cannot be read anyway
            skip = len(stream.read(layout.start).splitlines()) - bool(layout.header)
            skip = skip if skip > 0 and has_header is not None else None
    col_names = None if is_named_by_header else names
    options = TextOptions(layout.sep, old.spelling.dec, has_header, skip, old.spelling.na_strings, col_names)
    return FileSet(tuple(old.files), dataclasses.replace(options, as_text=tuple(old.as_text)))


REPLACED = {"Clock": Clock}
PARTS = [*_OWN, "_compare", "_extreme", "arithmetic", "CallState", "Layout", "Lookup", "Parser", "Spelling"]
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **{cls.__name__: same_fields(cls) for cls in (Basis, Chunk, Coded, Dataset, File, Named)},
    "Call": _call,
    "Design": _design,
    "Extended": lambda old: old.source,
    "ParquetFiles": lambda old: FileSet(tuple(old.files)),
    "Piecewise": same_fields(Piecewise, limits="reach"),
    "Tally": same_fields(LevelCounts, missing="gaps"),
    "TextFiles": _text_files,
    "Variables": _variables,
}
