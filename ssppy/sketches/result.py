"""The result of `raproj`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.posterior import PosteriorOrTrace
from ssppy.errors import FitError, FormulaError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.terms import parse_formula
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.families import glm_for
from ssppy.matrix.design import Design
from ssppy.options import public, suggestion
from ssppy.records import STORED_WITH_ROWS, record
from ssppy.results.result import Result
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section, Summary
from ssppy.sketches.fit import OWN_ERROR, SketchFit
from ssppy.sketches.sketching import METHODS, Sketched
from ssppy.solvers.reduced import goodness

_ROTATED = (
    "This sketch would have given away rows of the data, so it was saved as other rows with the same cross products. "
    "Its fits are unchanged. save(rows=True) keeps the table itself."
)


@record("sketch")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sketch(Result):
    """A few random sums of the rows, which stand for all of them in linear regression.

    Sketches of separate rows, made with different `rng`, add with ``+``.

    Attributes
    ----------
    data : pandas.DataFrame
        The small table.
    method : str
        "R", "S", "C" or "sparse".
    obs_sketch : int
        The table's number of rows.
    N, nobs, n_incomplete : int
        The rows of the data that were used, under both names, and those left out for missing values.
    x0 : str
        The name of the sketched column of ones.
    affine : bool
        Whether `data` starts with that column.
    """

    sketched: Sketched
    dataset: Dataset | None = field(default=None, metadata=STORED_WITH_ROWS)
    model_call: str
    affine: bool
    notes: Sequence[str] = ()

    @property
    def method(self) -> str:
        return self.sketched.method

    @property
    def obs_sketch(self) -> int:
        return self.sketched.size

    @property
    def nobs(self) -> int:
        return self.sketched.rows.level_counts.n

    @property
    def N(self) -> int:
        return self.nobs

    @property
    def n_incomplete(self) -> int:
        return self.sketched.rows.level_counts.n_incomplete

    @property
    def _design(self) -> Design:
        return self.sketched.rows.design

    @property
    def x0(self) -> str:
        name = "x0"
        while name in self._design.variables.nodes or name in self._design.variables.columns():
            name = f"_{name}"
        return name

    @cached_property
    def data(self) -> pd.DataFrame:
        """x0, the sketched columns in their order and, with a formula, last the response less any offset."""
        variables, names = self._design.variables, list(self._design.names)
        matrix = self.sketched.rows.model_columns()
        if variables.response is None:
            matrix, names[1:] = matrix[:, :-1], variables.columns(variables.predictors)
        else:
            names.append(variables.response)
        if variables.intercept:
            names[0] = self.x0
        first = int(variables.intercept and not self.affine)
        return pd.DataFrame(matrix[:, first:], columns=names[first:])

    def __add__(self, other: Any) -> "Sketch":
        if not isinstance(other, Sketch):
            return NotImplemented
        affine = self.affine or other.affine
        return Sketch(sketched=self.sketched + other.sketched, model_call=self.model_call, affine=affine)

    def __radd__(self, other: Any) -> "Sketch":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @public
    def update(self, data: Any, *, progress: bool | None = None) -> "Sketch":
        """Sketch more rows, as if they had followed the others. Transforms keep the meaning they had.

        Parameters
        ----------
        data : table, matrix or path
            The new rows, from any source that `raproj` takes. They may have new levels.
        progress : bool, optional
            Whether to show a progress bar. By default one appears on long work.

        Returns
        -------
        Sketch
            A new sketch. This one stays as it is.
        """
        with other_data(self._design.variables, data, progress).reading() as dataset:
            return Sketch(sketched=self.sketched.continued(dataset), model_call=self.model_call, affine=self.affine)

    @public
    def fit(self, formula: str | None = None) -> SketchFit:
        """Fit a linear model by least squares on the sketch.

        Parameters
        ----------
        formula : str, optional
            A model of the sketch's own terms, written as for the full data. x0 stands for the intercept, and a dot
            takes it in, as in R's ``y ~ . - 1``. The default is the formula that the sketch was made with.

        Returns
        -------
        SketchFit
            Its intervals include the sketch's own error.
        """
        solved = self.sketched.solve(self._design_of(formula))
        k, p, n = self.obs_sketch, len(solved.coef), self.N
        if n <= p:
            raise FitError(f"The data has {n} usable rows, too few for {p} coefficients.")
        # The sketch is like a sample of k rows with the data's second moments. Its error about the fit of all rows
        # adds to that fit's error about the true coefficients.
        sketch_variance, data_variance = solved.rss / (k - p), solved.rss / (n - p)
        cov, buckets = (sketch_variance + data_variance) * np.eye(p), self.sketched.buckets
        if buckets is not None:
            cov += buckets.without_lone_rows().excess_cov(solved)
        total_squares = solved.tss * k / (k - solved.basis.design.variables.intercept)
        measures = goodness(solved._replace(tss=total_squares), n, sketch_variance * k)
        return SketchFit(
            estimate=Estimate(solved.basis, solved.coef, cov),
            model=glm_for("gaussian"),
            dataset=self.dataset,
            model_call=f"{self.model_call}.fit({'' if formula is None else repr(formula)})",
            nobs=n,
            cov_type="nonrobust" if buckets is None else "HC3",
            df_resid=min(k, n) - p,
            sections=[self._section({"Sigma": measures["sigma"], "R-squared": measures["rsquared"]})],
            notes=[OWN_ERROR, *usage_notes(self.sketched.rows.level_counts)],
            obs_sketch=k,
            sigma=measures["sigma"],
            rsquared=measures["rsquared"],
            rsquared_adj=measures["rsquared_adj"],
        )

    def posterior(
        self, prior: Any = "flat", *, formula: str | None = None, mcmc: bool = False, rng: Any = None, **options: Any
    ) -> PosteriorOrTrace:
        """The posterior of the model that `fit` would fit.

        The prior weighs what it would on all rows. The spread also holds the sketch's own error, shrunk as the
        estimates are, so the intervals cover the posterior mean of all rows.

        Parameters
        ----------
        prior : "flat", NormalPrior, QNormalPrior or HierarchicalPrior
            The prior of the coefficients. Sigma's is flat.
        formula : str, optional
            As for `fit`.
        mcmc : bool
            Whether to sample even where there is a closed form.
        rng : int or numpy.random.Generator, optional
            Seeds the sampler.
        **options
            Arguments of ``pymc.sample``.

        Returns
        -------
        Posterior or arviz.InferenceData
            The closed form for "flat" and `NormalPrior`, and otherwise PyMC's draws.
        """
        if isinstance(prior, str) and "~" in prior and formula is None:
            prior, formula = "flat", prior
        return self.fit(formula).posterior(prior, mcmc=mcmc, rng=rng, **options)

    def _design_of(self, formula: str | None) -> Design:
        """The design of a formula whose terms the sketch holds."""
        own, x0 = self._design.variables, self.x0
        if formula is None:
            if own.response is None:
                raise FormulaError("This sketch was made without a formula, so give one, such as 'y ~ .'.")
            return self._design
        columns = own.columns([*filter(None, [own.response]), *own.predictors])
        parsed = parse_formula(formula, [x0, *columns] if self.affine and own.intercept else columns)
        # x0 is a column of ones: it is the intercept, and it changes no product.
        intercept = (x0,) in parsed.terms if x0 in parsed.expressions else parsed.intercept
        asked = [tuple(label for label in term if label != x0) for term in parsed.terms if term != (x0,)]
        held = {frozenset(term): term for term in own.terms}
        numbers = [term[0] for term in own.terms if len(term) == 1 and own.shapes[term[0]] == "number"]
        if parsed.response is None or parsed.response not in [own.response, *numbers]:
            raise _not_held(f"the response of {formula!r}", "")
        for term in asked:
            if frozenset(term) not in held:
                name = ":".join(term)
                raise _not_held(name, suggestion(name, self._design.term_columns))
        if set(parsed.offsets) != set(own.offsets if parsed.response == own.response else ()):
            raise _not_held("the response less these offsets", "")
        terms = tuple(dict.fromkeys(held[frozenset(term)] for term in asked))
        variables = replace(
            own, formula=formula, response=parsed.response, offsets=parsed.offsets, terms=terms, intercept=intercept
        )
        return Design.from_counts(variables, self.sketched.rows.level_counts)

    def _section(self, more: dict[str, Any]) -> Section:
        method = f"{self.method} ({METHODS[self.method]})"
        return "Sketch", {"Method": method, "Total Sample Size": self.N, "Sketch Rows": self.obs_sketch} | more

    def summary(self) -> Summary:
        """The call, the sizes and the columns."""
        names = list(self.data.columns)
        columns = ", ".join(names if len(names) <= 40 else [*names[:38], "...", names[-1]])
        notes = [*self.notes, *usage_notes(self.sketched.rows.level_counts), *[_ROTATED] * self.sketched.rotated]
        if self.obs_sketch > self.N:
            notes.append("The sketch has more rows than the data. glm() fits the data exactly.")
        sections = [("Call", self.model_call), self._section({"Columns": len(names)}), ("Columns", columns)]
        return Summary("Random Projection", sections, notes)


def _not_held(what: str, hint: str) -> FormulaError:
    return FormulaError(
        f"The sketch does not hold {what}.{hint} Sketched rows are sums of rows, so transforms, products and "
        "factors must be made first: pass the formula to raproj(formula=)."
    )
