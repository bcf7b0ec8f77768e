"""How a factor's levels become columns. The matrices and names are formulaic's, and the arguments are R's."""

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as formulaic
from scipy import sparse

from ssppy.errors import FormulaError
from ssppy.formula.python_objects import plain
from ssppy.options import check_choice, check_count
from ssppy.records import NEVER_STORED, record

BY_R_NAME: dict[str, Any] = {
    "contr.treatment": formulaic.TreatmentContrasts,
    "contr.sum": formulaic.SumContrasts,
    "contr.helmert": formulaic.HelmertContrasts,
    "contr.poly": formulaic.PolyContrasts,
    "contr.SAS": formulaic.SASContrasts,
    "contr.diff": formulaic.DiffContrasts,
}
_SCHEMES = BY_R_NAME | {"matrix": formulaic.CustomContrasts}
_R_SECOND_ARGUMENT = {"contr.treatment": "base", "contr.poly": "scores"}

Coding = tuple[Any, list[str]]  # a row of numbers per level, and a name per column


@record("contrast")
@dataclass(frozen=True, eq=False)
class Contrast:
    """One of formulaic's contrasts by name, or a matrix, with what R's arguments add."""

    scheme: str
    options: dict[str, Any] = field(default_factory=dict)  # for formulaic's class
    n_levels: int | None = None  # R's n, which the factor must have
    base: int | None = None  # R's base, which counts levels from 1; formulaic's names one
    n_columns: int | None = None  # R's how.many
    completed: bool = False  # whether a matrix of too few columns gains the rest, as in R's C()


@record("user contrast")
@dataclass(frozen=True, eq=False)
class UserContrast:
    """The user's own subclass of formulaic's Contrasts. A stored result has its codings and not its code."""

    name: str
    codings: dict[tuple[Any, ...], Coding] = field(default_factory=dict, compare=False)  # by label and levels
    scheme: Any = field(default=None, compare=False, metadata=NEVER_STORED)


def as_contrast(value: Any) -> Contrast | UserContrast:
    """From R's name, a formulaic contrast or its class, or a matrix with a row per level."""
    if isinstance(value, Contrast | UserContrast):
        return value
    if isinstance(value, str):
        return Contrast(check_choice("A contrast", value, BY_R_NAME))
    if isinstance(value, type) and issubclass(value, formulaic.Contrasts):
        value = value()
    for name, scheme in BY_R_NAME.items():
        if type(value) is scheme:
            given = [each.name for each in dataclasses.fields(value) if getattr(value, each.name) is not each.default]
            return Contrast(name, {option: plain(getattr(value, option)) for option in given})
    if isinstance(value, pd.DataFrame):
        value = formulaic.CustomContrasts(value.to_numpy(), names=list(value.columns))
    elif isinstance(value, dict) or np.ndim(value) == 2:
        value = formulaic.CustomContrasts(value)
    if type(value) is formulaic.CustomContrasts and value.contrasts.dtype.kind in "biufO":
        names = [str(name) for name in value.contrast_names or ()] or None
        return Contrast("matrix", {"contrasts": value.contrasts.astype(float), "names": names})
    if isinstance(value, formulaic.Contrasts):
        return UserContrast(type(value).__name__, scheme=value)
    raise FormulaError("A contrast must be a name such as 'contr.sum', or a matrix.")


def contrast_call(name: str, *args: Any, **keywords: Any) -> Contrast | UserContrast:
    """R's contr.treatment(3, base = 2) starts with the levels or their number; formulaic's has base="b" alone."""
    args = tuple(map(plain, (keywords.pop("n"), *args) if "n" in keywords else args))
    if not args or isinstance(args[0], str | bool):
        return as_contrast(BY_R_NAME[name](*args, **keywords))
    levels, *rest = args
    if name == "contr.poly" and np.ndim(levels) and not (rest or keywords):
        raise ValueError("R takes a vector in contr.poly() for levels, and formulaic for scores; write scores = c(...)")
    if len(rest) > (name in _R_SECOND_ARGUMENT):
        raise TypeError(f"{name}() has too many arguments; R's contrasts and sparse are not supported")
    contrast = _with_r_options(name, keywords | ({_R_SECOND_ARGUMENT[name]: rest[0]} if rest else {}))
    return replace(contrast, n_levels=len(levels) if np.ndim(levels) else check_count(f"The n of {name}", levels))


def _with_r_options(name: str, options: dict[str, Any]) -> Contrast:
    options = {key: plain(value) for key, value in options.items() if (key, value is True) != ("contrasts", True)}
    if unknown := set(options) - {_R_SECOND_ARGUMENT.get(name)}:
        raise TypeError(f"the argument {min(unknown)} of {name} is not supported")
    base = options.pop("base", None)
    return Contrast(name, options, base=None if base is None else check_count("base, which counts levels,", base))


def contrast_of_c(value: Any, how_many: Any, options: dict[str, Any]) -> Contrast | UserContrast:
    """The contrast of C(x, value, how.many, ...). Nested lists and dicts of lists are formulaic's matrices."""
    if options and not isinstance(value, str):
        raise TypeError(f"{min(options)} = goes with a contrast's name, as in C(g, contr.treatment, base = 2)")
    if np.ndim(value) == 1:
        value = np.array(value)[:, None]
    contrast = _with_r_options(check_choice("A contrast", value, BY_R_NAME), options) if options else as_contrast(value)
    if isinstance(contrast, UserContrast):
        if how_many is not None:
            raise TypeError(f"how.many is not supported with {contrast.name}")
        return contrast
    is_r_matrix = hasattr(next(iter(value.values()), None) if isinstance(value, dict) else value, "__array__")
    n_columns = None if how_many is None else check_count("how.many", how_many)
    return replace(contrast, n_columns=n_columns, completed=is_r_matrix)


def coding(label: str, levels: Sequence[Hashable], contrast: Any, reduced: bool) -> Coding:
    """Without `reduced`, every level has an indicator and the contrast is not used."""
    levels = list(levels)
    contrast = as_contrast(contrast if reduced else "contr.treatment")
    try:
        if isinstance(contrast, Contrast):
            matrix, names = _formulaic_coding(label, levels, _scheme(contrast, levels), reduced)
            if contrast.completed and len(names) < len(levels) - 1:
                matrix = _completed(matrix)
                names += [f"{label}[{column}]" for column in range(len(names) + 1, len(levels))]
            kept = contrast.n_columns or (len(levels) - 1 if contrast.completed else None)
            return matrix[:, :kept], names[:kept]
        if (label, *levels) not in contrast.codings:
            if contrast.scheme is None:
                raise ValueError(f"a stored result has {contrast.name} only for the levels that it was fitted with")
            contrast.codings[label, *levels] = _formulaic_coding(label, levels, contrast.scheme, reduced)
        return contrast.codings[label, *levels]
    except (ValueError, IndexError) as error:
        raise FormulaError(f"The contrasts of {label!r} do not fit its {len(levels)} levels: {error}") from None


def _scheme(contrast: Contrast, levels: list[Hashable]) -> formulaic.Contrasts:
    if contrast.n_levels not in (None, len(levels)):
        raise ValueError(f"they are for {contrast.n_levels} levels. To name the base, write Treatment(level).")
    if contrast.base is None:
        return _SCHEMES[contrast.scheme](**contrast.options)
    if contrast.base > len(levels):
        raise ValueError(f"base must count a level, from 1 to {len(levels)}.")
    return formulaic.TreatmentContrasts(levels[contrast.base - 1])


def _formulaic_coding(label: str, levels: list[Hashable], scheme: formulaic.Contrasts, reduced: bool) -> Coding:
    is_sparse = len(levels) > 100 and type(scheme) is formulaic.TreatmentContrasts
    matrix = scheme.get_coding_matrix(levels, reduced_rank=reduced, sparse=is_sparse)
    matrix = sparse.csr_array(matrix, dtype=float) if is_sparse else np.asarray(matrix, float)
    template = scheme.get_factor_format(levels, reduced_rank=reduced)
    fields = scheme.get_coding_column_names(levels, reduced_rank=reduced)
    return matrix, [template.format(name=label, field=field) for field in fields]


def _completed(matrix: np.ndarray) -> np.ndarray:
    """`matrix`, then an orthonormal basis of what it and the constant do not span."""
    spanned = np.column_stack([np.ones(len(matrix)), matrix])
    if np.linalg.matrix_rank(spanned) < spanned.shape[1]:
        raise ValueError("the matrix is singular.")
    return np.column_stack([matrix, np.linalg.qr(spanned, "complete")[0][:, spanned.shape[1] :]])
