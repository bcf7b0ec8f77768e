"""A sketch, and the models fitted on it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import GaussianLikelihood
from ssppy.bayes.posterior import posterior_of
from ssppy.errors import FitError, FormulaError
from ssppy.formula.dataset import Dataset, other_data
from ssppy.formula.terms import parse_formula
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.glm import glm_for
from ssppy.matrix.design import Design
from ssppy.options import public, suggestion
from ssppy.results.old_fit import Fit
from ssppy.results.sections import usage_notes
from ssppy.results.summary import Section, Summarised, Summary
from ssppy.sketches.sketching import Sketched
from ssppy.solvers.reduced import goodness

_NAMES = {"R": "Rademacher", "S": "subsampled Hadamard", "C": "CountSketch", "sparse": "sparse signs"}
_OWN_ERROR = "Intervals include the sketch's own error, so they are wider than those of all rows."


class SketchFit(Fit):
    """A sketch's fit. `cov` covers the true coefficients, and `cov_sampling` the fit of all rows."""

    def posterior(self, prior: Any = "flat", *, mcmc: bool = False, rng: Any = None, **options: Any) -> Any:
        """The posterior of this model. `Sketch.posterior` says more."""
        evidence = GaussianLikelihood.of(self._estimate, self.sigma, self._joint_df)
        return posterior_of(evidence, prior, mcmc, rng, options, [_OWN_ERROR])


class Sketch(Summarised):
    """`data` is the small table. Sketches of separate rows, made with different `rng`, add with ``+``."""

    def __init__(
        self,
        sketched: Sketched,
        dataset: Dataset | None,
        call: str,
        affine: bool,
        notes: tuple[str, ...] = (),
    ) -> None:
        self._sketched, self._dataset, self._notes = sketched, dataset, notes
        self._design, level_counts = sketched.extended.design, sketched.extended.level_counts
        self.model_call, self.affine, self.method, self.obs_sketch = (
            call,
            affine,
            sketched.method,
            sketched.size,
        )
        self.N = self.nobs = level_counts.n
        self.n_incomplete = level_counts.n_incomplete
        self.x0 = "x0"  # the name of the sketched column of ones
        while self.x0 in self._design.variables.nodes:
            self.x0 = f"_{self.x0}"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in self.__dict__.items() if key != "data"} | {"_dataset": None}

    @cached_property
    def data(self) -> pd.DataFrame:
        """x0, the sketched columns in their order and, with a formula, last the response less any offset."""
        variables, names = self._design.variables, list(self._design.names)
        matrix = self._sketched.rows.model_columns()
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
        return Sketch(self._sketched + other._sketched, None, self.model_call, self.affine or other.affine)

    def __radd__(self, other: Any) -> "Sketch":
        return self if isinstance(other, int) and other == 0 else NotImplemented

    @public
    def update(self, data: Any, *, progress: bool | None = None) -> "Sketch":
        """A new sketch, as if these rows had followed the others. Transforms keep the meaning they had."""
        with other_data(self._design.variables, data, progress).reading() as dataset:
            return Sketch(self._sketched.continued(dataset), None, self.model_call, self.affine)

    @public
    def fit(self, formula: str | None = None) -> SketchFit:
        """Fit the sketch's own formula, or one in its columns, written as for the full data, without x0."""
        solved = self._sketched.solve(self._narrowed(formula))
        k, p, n = self.obs_sketch, len(solved.coef), self.N
        if n <= p:
            raise FitError(f"The data has {n} usable rows, too few for {p} coefficients.")
        # A sketched row is a draw with the data's second moments, so the sketch is a sample of k from them.
        sampling, natural = solved.rss / (k - p), solved.rss / (n - p)
        estimate = Estimate(solved.basis, solved.coef, (sampling + natural) * np.eye(p))
        design = solved.basis.design
        fields = goodness(solved._replace(tss=solved.tss * k / (k - design.variables.intercept)), n, sampling * k)
        return SketchFit(
            estimate,
            glm_for("gaussian"),
            self._dataset,
            call=f"{self.model_call}.fit({'' if formula is None else repr(formula)})",
            nobs=n,
            sections=[self._section({"Sigma": fields["sigma"], "R-squared": fields["rsquared"]})],
            notes=[_OWN_ERROR, *usage_notes(self._sketched.extended.level_counts)],
            df_resid=min(k, n) - p,
            obs_sketch=k,
            cov_sampling=pd.DataFrame(estimate.original_cov(sampling * np.eye(p)), design.names, design.names),
            _joint_df=1 / (1 / (k - p) + 1 / (n - p)),
            **fields,  # type: ignore[arg-type]
        )

    def posterior(
        self,
        prior: Any = "flat",
        *,
        formula: str | None = None,
        mcmc: bool = False,
        rng: Any = None,
        **options: Any,
    ) -> Any:
        """The posterior of the model that `fit` would fit. Its spread includes the sketch's own error.

        "flat" and `ssppy.NormalPrior` give a `Posterior` in closed form. `ssppy.QNormalPrior`,
        `ssppy.HierarchicalPrior` and ``mcmc=True`` give ArviZ's object, and `options` go to ``pymc.sample``.
        """
        if isinstance(prior, str) and "~" in prior and formula is None:
            prior, formula = "flat", prior
        return self.fit(formula).posterior(prior, mcmc=mcmc, rng=rng, **options)

    def _narrowed(self, formula: str | None) -> Design:
        own = self._design.variables
        if formula is None:
            if own.response is None:
                raise FormulaError("This sketch was made without a formula, so give one, such as 'y ~ .'.")
            return self._design
        parsed = parse_formula(formula, own.columns([*filter(None, [own.response]), *own.predictors]))
        held = {frozenset(term): term for term in own.terms}
        asked = [term for term in parsed.terms if term != (self.x0,)]
        numbers = [term[0] for term in own.terms if len(term) == 1 and own.shapes[term[0]] == "number"]
        if parsed.response is None or parsed.response not in [own.response, *numbers]:
            raise _not_held(f"the response of {formula!r}", "")
        for term in asked:
            if frozenset(term) not in held:
                name = ":".join(term)
                raise _not_held(name, suggestion(name, self._design.term_columns))
        if set(parsed.offsets) != set(own.offsets if parsed.response == own.response else ()):
            raise _not_held("the response less these offsets", "")
        terms = tuple(held[frozenset(term)] for term in asked)
        variables = replace(
            own,
            formula=formula,
            response=parsed.response,
            offsets=parsed.offsets,
            terms=terms,
            intercept=parsed.intercept or len(asked) < len(parsed.terms),
        )
        level_counts = self._sketched.extended.level_counts
        return Design.from_tally(variables, level_counts)

    def _section(self, more: dict[str, Any]) -> Section:
        method = f"{self.method} ({_NAMES[self.method]})"
        return "Sketch", {
            "Method": method,
            "Total Sample Size": self.N,
            "Sketch Rows": self.obs_sketch,
        } | more

    def summary(self) -> Summary:
        """The call, the sizes and the columns."""
        names = list(self.data.columns)
        columns = ", ".join(names if len(names) <= 40 else [*names[:38], "...", names[-1]])
        notes = [*self._notes, *usage_notes(self._sketched.extended.level_counts)]
        if self.obs_sketch > self.N:
            notes.append("The sketch has more rows than the data. mr_regression() fits the data exactly.")
        sections = [("Call", self.model_call), self._section({"Columns": len(names)}), ("Columns", columns)]
        return Summary("Random Projection", sections, notes)


def _not_held(what: str, hint: str) -> FormulaError:
    return FormulaError(
        f"The sketch does not hold {what}.{hint} Sketched rows are sums of rows, so transforms, products and "
        "factors must be made first: pass the formula to raproj(formula=)."
    )
