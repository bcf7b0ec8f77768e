"""How a factor's levels become columns. The matrices and names are formulaic's."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import contrasts as formulaic

from ssppy.errors import FormulaError
from ssppy.options import check_choice

BY_R_NAME = {
    "contr.treatment": formulaic.TreatmentContrasts,
    "contr.sum": formulaic.SumContrasts,
    "contr.helmert": formulaic.HelmertContrasts,
    "contr.poly": formulaic.PolyContrasts,
    "contr.SAS": formulaic.SASContrasts,
    "contr.diff": formulaic.DiffContrasts,
}


def contrast_call(name: str, *args: Any, **keywords: Any) -> Any:
    """R's contr.treatment(3, base = 2) counts levels; formulaic's contr.treatment(base="b") names one."""
    if args and isinstance(args[0], int) and (name != "contr.treatment" or len(args) + len(keywords) > 1):
        return (name, *args[1:], *keywords.values()) if name == "contr.treatment" else BY_R_NAME[name](**keywords)
    return BY_R_NAME[name](*args, **keywords)


def coding(label: str, levels: Sequence[Hashable], contrast: Any, reduced: bool) -> tuple[np.ndarray, list[str]]:
    """A row of numbers per level, and the columns' names."""
    levels = list(levels)
    scheme = _scheme(label, levels, contrast) if reduced else formulaic.TreatmentContrasts()
    try:
        matrix = np.asarray(scheme.get_coding_matrix(levels, reduced_rank=reduced), float)
    except (ValueError, IndexError) as error:
        raise FormulaError(f"The contrasts of {label!r} do not fit its {len(levels)} levels: {error}") from None
    template = scheme.get_factor_format(levels, reduced_rank=reduced)
    fields = scheme.get_coding_column_names(levels, reduced_rank=reduced)
    return matrix, [template.format(name=label, field=field) for field in fields]


def _scheme(label: str, levels: list[Hashable], contrast: Any) -> formulaic.Contrasts:
    if isinstance(contrast, tuple) and contrast[:1] == ("contr.treatment",):
        if contrast[1] not in range(1, len(levels) + 1):
            raise FormulaError(f"The base of {label!r} must count a level, from 1 to {len(levels)}.")
        return formulaic.TreatmentContrasts(levels[int(contrast[1]) - 1])
    if isinstance(contrast, str):
        contrast = BY_R_NAME[check_choice(f"The contrast for {label!r}", contrast, BY_R_NAME)]
    if isinstance(contrast, type):
        contrast = contrast()
    if isinstance(contrast, formulaic.Contrasts):
        return contrast
    if isinstance(contrast, pd.DataFrame):
        return formulaic.CustomContrasts(contrast.to_numpy(), names=list(contrast.columns))
    if not isinstance(contrast, dict) and np.ndim(contrast) != 2:
        raise FormulaError(f"The contrasts of {label!r} must be a name such as 'contr.sum', or a matrix.")
    return formulaic.CustomContrasts(contrast)
