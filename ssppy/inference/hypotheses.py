"""Tests of hypotheses about the coefficients: of equations that the user writes, and of the model's terms."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg

from ssppy.errors import SsppyError
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.constraints import read_constraints
from ssppy.inference.estimate import ALIASED, Estimate
from ssppy.inference.wald import Hypotheses, WaldTest, wald
from ssppy.matrix.block import as_dense

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults

Term = tuple[str, ...]


@dataclass(frozen=True)
class Tests:
    """The tests of one fit. `names` has one for each coefficient, of every class or quantile."""

    estimate: Estimate
    names: list[str]
    df_resid: float | None
    n_fitted: int  # the rows whose residuals made the covariance
    counts: LevelCounts | None = None  # those rows by level, if known

    def t_test(self, hypotheses: Any) -> "ContrastResults":
        from statsmodels.stats.contrast import ContrastResults  # on first use, since it takes half a second

        matrix, values = read_constraints(hypotheses, self.names)
        working = self._in_working_columns(matrix)
        effect, se = working @ self.estimate.coef, self.estimate.std_errors_of(working)
        se = se[:, None] if len(se) == 1 else se  # statsmodels' shape
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (effect - values) / se
        if self.df_resid is None:
            return ContrastResults(effect=effect, statistic=statistic, sd=se, df_denom=np.inf, distribution="norm")
        return ContrastResults(effect=effect, t=statistic, sd=se, df_denom=self.df_resid)

    def wald_test(self, hypotheses: Any, use_f: bool | None, scalar: bool) -> "ContrastResults":
        from statsmodels.stats.contrast import ContrastResults

        use_f = self.df_resid is not None if use_f is None else use_f
        df_denom = None if not use_f else np.inf if self.df_resid is None else self.df_resid
        if terms := self._terms_named(hypotheses):
            test = self._of_terms(terms, df_denom)
        else:
            test = self._of_equations(*read_constraints(hypotheses, self.names), df_denom)
        if not test.df:
            raise SsppyError(f"No coefficient of {hypotheses!r} has an estimate, so there is nothing to test.")
        if self.estimate.n_clusters and np.isnan(test.statistic):
            raise SsppyError(
                f"The covariance from {min(self.estimate.n_clusters):,} clusters is singular in these {test.df} "
                "hypotheses, as when they outnumber the clusters or compare single clusters. Test fewer."
            )
        statistic = test.statistic if scalar else np.array([[test.statistic]])
        if use_f:
            result = ContrastResults(F=statistic, df_denom=df_denom, df_num=test.df)
        else:
            options = {"distribution": "chi2", "dist_args": (test.df,), "df_denom": test.df}
            result = ContrastResults(chi2=statistic, statistic=statistic, **options)
        result.pvalue, result.df_num, result.rao_scott = np.float64(test.p_value), test.df, test.rao_scott
        return result

    def anova(self) -> pd.DataFrame:
        tests = [self._of_terms([term], self.df_resid) for term in self._terms]
        return pd.DataFrame(tests, pd.Index(list(map(":".join, self._terms)), name="term"), list(WaldTest._fields))

    @property
    def _terms(self) -> tuple[Term, ...]:
        return self.estimate.basis.design.variables.terms

    def _terms_named(self, given: Any) -> list[Term]:
        """The terms of one name or a list. It is empty for other hypotheses, such as coefficients' names alone."""
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
            return []
        terms = [term for text in texts if (term := self._term_named(text))]
        is_coefficient = [text.strip() in self.names for text in texts]
        return terms if len(terms) == len(texts) and not all(is_coefficient) else []

    def _term_named(self, text: str) -> Term | None:
        """A term's variables may come in any order, and with any spaces."""

        def parts(name: str) -> list[str]:
            return sorted(re.sub(r"[\s`]", "", name).replace('"', "'").split(":"))

        exact = [term for term in self._terms if ":".join(term) == text]
        return next(iter(exact or [term for term in self._terms if parts(":".join(term)) == parts(text)]), None)

    def _of_terms(self, terms: list[Term], df_denom: float | None) -> WaldTest:
        """Type II: given every other term, and as if the terms that contain one of these were 0."""
        containing = [other for other in self._terms if other not in terms and any(set(t) < set(other) for t in terms)]
        tested, assumed = self._all_zero([*terms, *containing]), self._all_zero(containing) if containing else None
        return wald(self.estimate, tested, df_denom, self._leverage(terms), assumed)

    def _all_zero(self, terms: Iterable[Term]) -> Hypotheses:
        """What is estimable of the hypothesis that these terms are 0, for every class or quantile."""
        estimate, design = self.estimate, self.estimate.basis.design
        chosen = np.isin(np.arange(len(design.names)), [at for t in terms for at in design.term_columns[":".join(t)]])
        rows = np.flatnonzero(np.resize(chosen, len(self.names)) & (estimate.status != ALIASED))
        return (
            Hypotheses(as_dense(estimate.to_original[rows]), np.zeros(len(rows))).orthonormal().estimable(estimate.flat)
        )

    def _of_equations(self, matrix: np.ndarray, values: np.ndarray, df_denom: float | None) -> WaldTest:
        kept = _independent_rows(matrix)
        if len(kept) < len(matrix):
            solution = linalg.lstsq(matrix[kept], values[kept])[0]
            if not np.allclose(matrix @ solution, values, rtol=1e-8, atol=1e-8 * np.abs(values).max()):
                raise SsppyError("The hypotheses contradict each other.")
        tested = Hypotheses(self._in_working_columns(matrix[kept]), values[kept]).orthonormal()
        design = self.estimate.basis.design
        used = np.count_nonzero(matrix.reshape(-1, len(design.names)), axis=0)
        terms = [term for term, columns in zip(self._terms, design.term_columns.values()) if used[columns].any()]
        return wald(self.estimate, tested, df_denom, self._leverage(terms))

    def _in_working_columns(self, matrix: np.ndarray) -> np.ndarray:
        """A combination may be estimable where its coefficients are not, as when the baseline level has no events."""
        estimate = self.estimate
        working = matrix @ estimate.to_original
        refused = estimate.tends_to_infinity(working) | matrix[:, estimate.status == ALIASED].any(axis=1)
        if unknown := np.array(self.names)[(estimate.status != "") & matrix[refused].any(axis=0)].tolist():
            raise SsppyError(f"The hypotheses involve {unknown!s:.300}, for which there is no estimate.")
        return working

    def _leverage(self, terms: list[Term]) -> float:
        """The mean leverage of the rows that inform these terms: about 1 / n for a level of n rows."""
        p, margins = len(self.estimate.basis), {} if self.counts is None else self.counts.counts
        factors = self.estimate.basis.design.levels
        leverages = [p / self.n_fitted]
        for term in terms:
            if (margin := tuple(label for label in term if label in factors)) and margin in margins:
                sizes = margins[margin].sum(axis=-1)
                sizes = sizes[sizes > 0]
                leverages.append(np.mean(1 / sizes) + max(p - len(sizes), 0) / self.n_fitted)
        return min(max(leverages), 0.9)


def _independent_rows(matrix: np.ndarray) -> np.ndarray:
    scaled = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    triangle, order = linalg.qr(scaled.T / np.linalg.norm(scaled, axis=1), mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(np.diag(triangle)) > 1e-12)])
