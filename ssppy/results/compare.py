"""Fits side by side."""

from typing import Any

import numpy as np
import pandas as pd

from ssppy.errors import SsppyError


def compare(*fits: Any, **named: Any) -> pd.DataFrame:
    """Lay fits side by side: each one's estimates and standard errors, matched by name.

    A fit is anything with `params` and `bse`, so statsmodels' results count. A keyword names its fit.

    >>> import ssppy, statsmodels.formula.api as smf
    >>> data = {"x": [1, 2, 3, 4], "y": [1.0, 3.0, 2.0, 5.0]}
    >>> table = ssppy.compare(ours=ssppy.mr_regression("y ~ x", data), theirs=smf.ols("y ~ x", data).fit())
    >>> table.loc["x"].round(3).tolist()
    [1.1, 0.52, 1.1, 0.52]
    """
    labelled = {f"({number}) {_kind(fit)}": fit for number, fit in enumerate(fits, 1)} | named
    if not labelled:
        raise SsppyError("compare() needs at least one fit.")
    tables = {label: _table(label, fit) for label, fit in labelled.items()}
    if len({table.index.nlevels for table in tables.values()}) > 1:
        tables = {label: t.set_axis([_joined(key) for key in t.index]) for label, t in tables.items()}
    return pd.concat(tables, axis=1, sort=False)


def _kind(fit: Any) -> str:
    call = getattr(fit, "model_call", None)
    if call is None:
        return type(getattr(fit, "model", fit)).__name__
    return call.partition("(")[0] + (", refined" if ").refine(" in call else "")


def _requoted(name: Any) -> Any:
    """formulaic writes a term's quotes as single ones, and patsy as they were typed."""
    return name.replace('"', "'") if isinstance(name, str) else name


def _joined(key: Any) -> str:
    return ": ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _table(label: str, fit: Any) -> pd.DataFrame:
    if not (hasattr(fit, "params") and hasattr(fit, "bse")):
        raise SsppyError(f"{label} is not a fit: it lacks params and bse. For a sketch or coreset, pass its .fit().")
    columns = {"estimate": fit.params, "std_error": fit.bse}
    if np.ndim(fit.params) == 2:
        # statsmodels numbers a multinomial fit's columns, and keeps the classes' names on its model.
        classes = getattr(getattr(fit, "model", None), "_ynames_map", {})
        names = {number - 1: name.rpartition("[")[2].removesuffix("]") for number, name in classes.items()}
        frames = {
            key: pd.DataFrame(values).rename(columns=lambda c: names.get(c, str(c))) for key, values in columns.items()
        }
        columns = {key: frame.rename_axis(columns=None).unstack() for key, frame in frames.items()}
    return pd.DataFrame(columns).rename(index=lambda name: "Intercept" if name == "const" else _requoted(name))
