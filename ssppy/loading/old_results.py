"""Release 0.1.0's models and results, as today's. `unpickler` says how a converter is called."""

import re
from collections import namedtuple
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ssppy.bayes.closed_form import NormalMixture
from ssppy.bayes.draws import Draws
from ssppy.bayes.likelihood import GaussianLikelihood
from ssppy.bayes.posterior import Marginals, Posterior
from ssppy.bayes.priors import HierarchicalPrior, NormalPrior, Prior, QNormalPrior
from ssppy.coresets import losses
from ssppy.coresets.lq import Lq, LqSolver
from ssppy.coresets.result import Coreset
from ssppy.coresets.root_poisson import BoundedSolver, RootPoisson
from ssppy.designs.density import StandardDistribution
from ssppy.designs.equivalence import Polynomials
from ssppy.designs.estimator import DesignEstimator
from ssppy.designs.optimal_design import plot_grid
from ssppy.designs.polynomial_design import PolynomialDesign
from ssppy.designs.result import DesignFit, Selection
from ssppy.exact.expansion import quadratic_of
from ssppy.exact.result import ExactFit
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.inference.linear import LinearSolver
from ssppy.inference.quantile import QuantileSolver
from ssppy.inference.solver import Solver
from ssppy.likelihoods.families import glm_for
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.quantile import Quantile
from ssppy.likelihoods.softmax import Softmax
from ssppy.loading.old_formulas import build, same_fields
from ssppy.merge_reduce.averaging import Averaging
from ssppy.merge_reduce.block_average import Average
from ssppy.merge_reduce.result import BlockFit
from ssppy.results.fit import Fit
from ssppy.sampling.pool import Draw, Pool
from ssppy.sampling.stage import InclusionProbability
from ssppy.sampling.strata import Strata
from ssppy.sampling.uniforms import RowUniforms
from ssppy.sketches.fit import SketchFit
from ssppy.sketches.result import Sketch
from ssppy.sketches.sketching import Sketched
from ssppy.solvers.reduced import Reduced, Solved
from ssppy.subsampling.estimator import Estimator, PooledFit
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.rare_result import RareCounts, RareFeatureFit
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows
from ssppy.subsampling.sizes import DrawSize

_UNKNOWN = "unknown"  # the `cov_type` of a fit that did not record it
_SOLVERS = {cls.__name__: cls for cls in (BoundedSolver, LinearSolver, LqSolver, QuantileSolver, Solver)}


def _glm(old: Any) -> Model:
    model = glm_for(old.family)
    return replace(model, name=old.name) if old.name.startswith("quasi") else model


def _binomial(old: Any) -> Model:
    """Of a factor response, 0.1.0 kept only the level that is a failure."""
    failure = getattr(old, "failure", 0)
    is_factor = failure != 0 and getattr(old, "binary", True)
    return replace(_glm(old), levels=(failure,) if is_factor else tuple(old.classes))  # type: ignore[call-arg]


def _estimator(cls: type[Estimator], old: Any) -> Estimator:
    solver = _SOLVERS[type(old.solver).__name__](old.solver.model)
    return build(cls, old, solver=solver, use_hc3=getattr(old.solver, "lopsided", False))


def _sampled(rows: Any, table: pd.DataFrame) -> SampledRows:
    return SampledRows(rows, table.iloc[:, -1].to_numpy(), table)


def _subsample(old: Any, **own: Any) -> SubsampleFit:
    """What all fits on picked rows share. The old fit's attributes choose today's class."""
    cls: type[SubsampleFit] = SubsampleFit
    if hasattr(old, "rare"):
        positions = {"plt": old.index_plt, "ssp": old.index, "cmb_union": old.index_cmb_union}
        counts = [
            RareCounts(rows, *(getattr(old, f"{name}_{sample}") for name in RareCounts._fields[1:]))
            for sample, rows in positions.items()
        ]
        cls, own = RareFeatureFit, own | dict(zip(["in_pilot", "in_second", "in_union"], counts))
    elif hasattr(old, "efficiency_bound"):
        criterion = re.findall(r"criterion='([^']+)'", old.model_call)[-1]
        n_plt = old.pilot_size.args[0] if hasattr(old, "pilot_size") else None
        cls, own = DesignFit, own | {"criterion": criterion, "n_plt": n_plt}
    return build(cls, old, solver=old.estimator.solver, sampled=_sampled(old.rows, old.subsample), **own)


def _pooled_fit(old: Any) -> SubsampleFit:
    size, only_fit = old.size, old.estimate if old.pilot is None else None
    is_unweighted = old.likelihood == "unweighted"
    return _subsample(
        old,
        cov_type=_UNKNOWN if is_unweighted else "HC3" if old.estimator.use_hc3 else "HC2",
        pilot=old.pilot or old.estimate,
        pilot_fit=getattr(old, "first", only_fit),
        second_fit=getattr(old, "second", only_fit),
        working_cov_sampling=old.fit.cov_sampling,
        draw_size=DrawSize(size.drawn, size.most, old.N - size.most, size.times, size.plus),
        bounded=isinstance(old.model, RootPoisson),
    )


def _replay(old: Any) -> SubsampleFit:
    def stage(name: str) -> Estimate:
        cov = getattr(old, f"cov_{name}", np.full_like(old.estimate.cov, np.nan))
        return Estimate(old.estimate.basis, getattr(old, f"coef_{name}").to_numpy().T.ravel(), np.asarray(cov))

    pilot, replicates = stage("plt"), old.index_ssp if isinstance(old.index_ssp, list) else None
    return _subsample(old, cov_type="HC0", pilot=pilot, pilot_fit=pilot, second_fit=stage("ssp"), replicates=replicates)


def _refined(old: Any) -> Fit:
    estimate, estimator, pool = old.estimate, old.estimator, old.estimator.pool
    if old.model_call.endswith(".refine()"):
        counts = LevelCounts(old.N, old.N, 0, set(), {}, {})
        scale = old.sigma**2 if hasattr(old, "sigma") else np.nan if old.model.has_dispersion else 1.0
        return build(ExactFit, old, cov_type=_UNKNOWN, solver=estimator.solver, counts=counts, scale=scale)
    to_working = np.linalg.pinv(estimate.to_original @ np.eye(len(estimate.coef)))
    last = pool.only(slice(-1, None))
    return build(
        SubsampleFit,
        old,
        cov_type="HC2",
        index=last.rows.positions(),
        index_plt=pool.only(slice(-1)).rows.positions() if len(pool.draws) > 1 else np.empty(0, int),
        subsample_size_expect=len(last.rows),
        solver=estimator.solver,
        pilot=estimate,
        working_cov_sampling=to_working @ np.nan_to_num(old.cov_sampling.to_numpy()) @ to_working.T,
    )


def _quadratic(working: Reduced, solved: Solved) -> Reduced:
    """A GLM's working least-squares problem, with its minimum in a row of its own, as merging now expects."""
    z = working.shifted(np.append(solved.basis.shift, 0)).matrix[:, :-1]
    return quadratic_of(solved.basis, working.level_counts, solved.coef, z.T @ z, solved.rss)


def _merged_fit(old: Any) -> Fit:
    merged, request = old.merged, old.request
    solver = (LinearSolver if old.model.is_linear else Solver)(old.model)
    reduced = merged.whole if old.model.is_linear else _quadratic(merged.whole, merged.solved)
    whole = ExactFit.of_reduced(solver, reduced, model_call=old.model_call, approximate=merged.approximate)
    if merged.average is None:
        return replace(
            whole, estimate=old.estimate, cov_type=old.cov_type, scale=old.scale, obs_per_block=old.obs_per_block
        )
    averaging = build(Averaging, merged, whole=replace(whole, estimate=merged.exact))
    fields = {"averaging": averaging, "asked_per_block": request.obs_per_block, "sampler": request.sampler}
    return build(BlockFit, old, sections=(), notes=(), **fields)


def _replayed_blocks(old: Any) -> BlockFit:
    products = None
    if hasattr(old, "xtx"):
        ytx = old.ytx.to_numpy()
        products = np.block([[old.xtx.to_numpy(), ytx[:, None]], [ytx, old.yty]])
    table = getattr(old, "table", None)
    return build(BlockFit, old, cov_type="nonrobust", replayed_products=products, replayed_table=table)


def _coreset(old: Any) -> Coreset:
    coreset = build(
        Coreset,
        old,
        design=old.estimator.design,
        weight_quantiles=np.quantile(old.weights, [0, 0.5, 1]),
        known_complexity=getattr(old, "complexity", None),
        sampled=_sampled(old.estimator.pool.rows, old.data),
    )
    return replace(coreset, known_fit=coreset._result_of(old.pooled)) if hasattr(old, "pooled") else coreset


def _sketched(old: Any) -> Sketched:
    matrix = old.extended.matrix
    rows, rank_check = (replace(old.extended, matrix=part) for part in (matrix[:-1], matrix[-1:]))
    return build(Sketched, old, rows=rows, rank_check=rank_check)


def method_or_mixture(owner: Any, name: str) -> Any:
    """A pickle gets a bound method by getattr. 0.1.0's Marginals held their mixture only as two of its methods."""
    return owner if isinstance(owner, NormalMixture) else getattr(owner, name)


def _marginals(old: Any) -> Marginals:
    distribution = old.coef_quantile if old.trace is None else Draws.of(old.trace)
    return build(Marginals, old, likelihood=old.evidence, distribution=distribution)


def _optimal_design(old: Any) -> PolynomialDesign:
    law, ends = old.law, np.ravel(old.intervals)
    bulk, farthest = map(law.to_x, old.shown)
    x = plot_grid(np.append(bulk, np.clip(ends[np.isfinite(ends)], *farthest)), law.support)
    density = np.array([x, law.pdf(law.to_z(x)) / law.spread])
    return build(PolynomialDesign, old, density=density, centre=law.centre, spread=law.spread, polynomials=old.f)


REPLACED = {
    **{cls.__name__: cls for cls in (Average, Draw, losses.Complexity, Model, Prior, Solved)},
    "Chance": InclusionProbability,
    "NoResponse": Model,
    "Size": namedtuple("Size", "times plus drawn most"),
}
_RULES = ["DOptimal", "Iboss", "IbossQuantile", "Mahalanobis", "Simplified"]
PARTS = [*_SOLVERS, *_RULES, "Merged", "Request", "_pilot_size"]
_UNCHANGED = (
    *(Estimate, HierarchicalPrior, Lq, NormalPrior, Polynomials, Pool, PooledFit, Posterior, QNormalPrior),
    *(RareFeatures, RowUniforms, Sketch, Strata, losses.Logistic, losses.Poisson, losses.PowerLoss),
)
CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **{cls.__name__: same_fields(cls) for cls in _UNCHANGED},
    **dict.fromkeys(["SubsampleFit", "LinearFit", "DesignFit", "BoundedFit"], _pooled_fit),
    **dict.fromkeys(["SoftmaxFit", "RareFeatureFit"], _pooled_fit),
    **dict.fromkeys(["ReplayFit", "SoftmaxReplay", "RareFeatureReplay"], _replay),
    **dict.fromkeys(["Refinable", "SumZero"], _refined),
    **dict.fromkeys(["MergedFit", "BayesFit"], _merged_fit),
    **dict.fromkeys(["BlockFit", "ReplayedBayes"], _replayed_blocks),
    "Binomial": _binomial,
    "Coreset": _coreset,
    "DesignEstimator": lambda old: _estimator(DesignEstimator, old),
    "Estimator": lambda old: _estimator(Estimator, old),
    "Evidence": same_fields(GaussianLikelihood),
    "Fit": lambda old: build(Fit, old, cov_type=_UNKNOWN),
    "Glm": _glm,
    "Law": same_fields(StandardDistribution),
    "Marginals": _marginals,
    "Mixture": same_fields(NormalMixture, likelihood="evidence", inverse_scales="stiffness", standardised_means="pull"),
    "OptimalDesign": _optimal_design,
    "Quantile": lambda old: Quantile(float(old.taus[0]) if old.outputs is None else old.taus.tolist()),
    "Reduced": same_fields(Reduced, level_counts="tally"),
    "RootPoisson": lambda old: RootPoisson.of(old.power, old.bound),
    "Selection": lambda old: build(Selection, old, sampled=_sampled(old.rows, old.subsample)),
    "Sketched": _sketched,
    "SketchFit": lambda old: build(SketchFit, old, cov_type="nonrobust"),
    "Softmax": same_fields(Softmax, levels="classes"),
}
