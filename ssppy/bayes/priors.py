"""Priors on the coefficients. Whatever a prior does not name, and sigma, has a flat one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ssppy.errors import SsppyError
from ssppy.matrix.design import Design
from ssppy.options import check_choice, check_range
from ssppy.records import record
from ssppy.results.stored import to_bytes, unpickle

Q_RANGE = 1.0, 10.0
PerCoefficient = float | Mapping[str, float]


class PriorGroup(NamedTuple):
    """Each x in `contrasts @ coef - centre` has the density exp(-|x / scale|^q / q). A None is learned."""

    name: str
    contrasts: np.ndarray
    centre: np.ndarray
    scale: np.ndarray | None
    q: float | None


@record("flat prior")
@dataclass(frozen=True, repr=False)
class Prior:
    """The flat prior, and the base of the others."""

    def __post_init__(self) -> None:
        # Plain copies can be stored, and do not change when the caller's own dict or list does.
        for name, value in vars(self).items():
            if isinstance(value, Iterable) and not isinstance(value, str | tuple):
                object.__setattr__(self, name, dict(value) if isinstance(value, Mapping) else list(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (to_bytes(self, rows=False),)

    def groups(self, design: Design) -> list[PriorGroup]:
        return []

    def __repr__(self) -> str:
        return "flat"


@record("q-normal prior")
@dataclass(frozen=True)
class QNormalPrior(Prior):
    """Independent q-generalised normal priors: densities that go as exp(-|(coef - mean) / scale|^q / q).

    It needs the extra "bayes", unless `q` is 2 and `scale` is given.

    Parameters
    ----------
    q : float or None
        From 1, the Bayesian lasso, to 10, nearly uniform within `scale` of `mean`. None learns it from the data.
    scale : float, dict or None
        A number applies to every coefficient but the intercept, and a dict to the coefficients or terms that it
        names. None learns one scale from the data.
    mean : float or dict
        The centre, given as `scale` is.

    Examples
    --------
    >>> import ssppy
    >>> ssppy.QNormalPrior(q=1, scale=0.1)
    QNormalPrior(q=1, scale=0.1, mean=0.0)
    """

    q: float | None
    scale: PerCoefficient | None = None
    mean: PerCoefficient = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.q is not None:
            check_range("q", self.q, *Q_RANGE)
        for argument, given, least in (("mean", self.mean, -np.inf), ("scale", self.scale, 0)):
            if given is not None or argument == "mean":
                for value in given.values() if isinstance(given, Mapping) else [given]:
                    check_range(argument, value, least, np.inf, "()")

    def groups(self, design: Design) -> list[PriorGroup]:
        means, scales = _by_column("mean", self.mean, design), _by_column("scale", self.scale, design)
        if isinstance(self.mean, Mapping) and (unscaled := sorted(means.keys() - scales.keys())):
            name = design.names[unscaled[0]]
            raise SsppyError(f"The prior gives {name!r} a mean but no scale. Name it in a dict of scales too.")
        columns = sorted(scales)
        centre = np.array([means.get(j, 0.0) for j in columns], float)
        scale = None if self.scale is None else np.array([scales[j] for j in columns], float)
        return [PriorGroup("coef", np.eye(len(design.names))[columns], centre, scale, self.q)] if columns else []


@record("normal prior")
@dataclass(frozen=True)
class NormalPrior(Prior):
    """Independent normal priors, whose posterior has a closed form.

    Parameters
    ----------
    mean : float or dict
        A number applies to every coefficient but the intercept, and a dict to the coefficients or terms that it names.
    scale : float or dict
        The standard deviation, given as `mean` is.

    Examples
    --------
    >>> import ssppy
    >>> ssppy.NormalPrior(scale={"x": 0.5, "Intercept": 10})
    NormalPrior(mean=0.0, scale={'x': 0.5, 'Intercept': 10})
    """

    mean: PerCoefficient = 0.0
    scale: PerCoefficient = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        QNormalPrior(2, self.scale, self.mean)  # checks the arguments

    def groups(self, design: Design) -> list[PriorGroup]:
        return QNormalPrior(2, self.scale, self.mean).groups(design)


@record("hierarchical prior")
@dataclass(frozen=True)
class HierarchicalPrior(Prior):
    """The effects of a factor's levels are normal about a common mean, with a spread that is learned.

    Each term gets its own spread, and contrasts do not matter. It needs the extra "bayes".

    Parameters
    ----------
    terms : str or list of str, optional
        The terms to pool, such as ``["school", "school:hours"]``. Numeric terms are pooled with one another. The
        default is every term with a factor, or all slopes of a formula without factors.

    Examples
    --------
    >>> import ssppy
    >>> ssppy.HierarchicalPrior("school")
    HierarchicalPrior(terms='school')
    """

    terms: str | Sequence[str] | None = None

    def groups(self, design: Design) -> list[PriorGroup]:
        expansion = design.expansion()
        tables = [expansion[span] for span in design.spans]
        of_term = {
            term: [table for table in tables if table[:, columns].any()]
            for term, columns in design.term_columns.items()
        }
        if self.terms is None:
            terms = [term for term in of_term if of_term[term] or not tables]
        else:
            given = [self.terms] if isinstance(self.terms, str) else self.terms
            terms = list(dict.fromkeys(check_choice("A term of the prior", term, of_term) for term in given))
        effects = {
            term if len(of_term[term]) == 1 else f"{term}[{number}]": table
            for term in terms
            for number, table in enumerate(of_term[term], 1)
        }
        slopes = [j for term in terms if not of_term[term] for j in design.term_columns[term]]
        if len(slopes) == 1 or not terms:
            raise SsppyError("A hierarchical prior needs a factor, or at least two slopes, to pool.")
        if slopes:
            effects["slopes"] = np.eye(len(design.names))[slopes]
        return [_about_their_mean(name, table) for name, table in effects.items()]


def _about_their_mean(name: str, effects: np.ndarray) -> PriorGroup:
    """A flat prior on the common mean leaves independent normal contrasts among the effects."""
    centred = effects - effects.mean(axis=0)
    contrasts = linalg.orth(centred).T @ centred
    return PriorGroup(name, contrasts, np.zeros(len(contrasts)), None, 2.0)


def _by_column(argument: str, given: PerCoefficient | None, design: Design) -> dict[int, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(range(design.variables.intercept, len(design.names)), given)
    named = {name: range(j, j + 1) for j, name in enumerate(design.names)} | design.term_columns
    spans = [(named[check_choice(f"A key of {argument}", key, named)], value) for key, value in given.items()]
    # A coefficient's own entry wins over its term's.
    return {j: value for span, value in sorted(spans, key=lambda pair: -len(pair[0])) for j in span}


def check_prior(prior: Any) -> Prior:
    if prior is None or (isinstance(prior, str) and prior == "flat"):
        return Prior()
    if not isinstance(prior, Prior):
        raise SsppyError(
            "prior must be 'flat', ssppy.NormalPrior(...), ssppy.QNormalPrior(...) or "
            f"ssppy.HierarchicalPrior(...), not {prior!r}."
        )
    return prior
