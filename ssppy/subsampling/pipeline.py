"""The steps that every subsampling method is made of: survey, pilot, scores and draw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.inference.solver import Solver
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.sampling.draw import DrawSeed, Scores, draw, solve_scale
from ssppy.sampling.pool import Pool
from ssppy.sampling.stage import Stage
from ssppy.sampling.strata import Strata
from ssppy.sampling.survey import Survey, pilot_chances, survey, surveyed
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.rows import Sample
from ssppy.subsampling.scores import Measure, RowScores
from ssppy.subsampling.sizes import DrawSize, default_n_plt

_ROWS_KEPT_FOR_DEFAULT_PILOT = 5000  # enough for 250 coefficients


def has_classes(model: Model) -> bool:
    """Whether the response is a class, so that a pilot takes equal numbers of each."""
    return isinstance(model, Binomial | Softmax)


@dataclass(frozen=True)
class Population:
    """The usable rows, as known after the survey."""

    dataset: Dataset
    survey: Survey
    design: Design
    strata: Strata
    solver: Solver

    @classmethod
    def of(cls, dataset: Dataset, found: Survey, model: Model, solver_type: type[Solver] = Solver) -> "Population":
        dataset = dataset.with_missing_only_in(found.level_counts.missing)
        design = Design.from_counts(dataset.variables, found.level_counts)
        model, strata = surveyed(model, design, found.level_counts)
        return cls(dataset, found, design, strata, solver_type(model))

    @property
    def model(self) -> Model:
        return self.solver.model

    @property
    def level_counts(self) -> LevelCounts:
        return self.survey.level_counts

    @property
    def n(self) -> int:
        return self.level_counts.n

    @property
    def class_counts(self) -> np.ndarray:
        return self.strata.counts[()][0]

    @property
    def n_coefficients(self) -> int:
        """Several quantiles count as one, since each is fitted on all the sampled rows."""
        return len(self.design.names) * (self.model.k if has_classes(self.model) else 1)

    def n_candidates(self, keeps_events: bool) -> int:
        """The number of rows that a draw chooses among."""
        return int(self.class_counts[0]) if keeps_events else self.n

    def classes(self, frame: Frame) -> np.ndarray:
        return self.model.class_of(self.model.observe(frame).y)

    def pool(self, stages: Sequence[Stage], conditional: bool = False) -> Pool:
        return Pool.of(stages, self.dataset.variables, self.model, conditional)


class Pilot(NamedTuple):
    pool: Pool
    sample: Sample
    coef: np.ndarray

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.sample.basis, self.coef, np.empty((0, 0)))


class Subsample(NamedTuple):
    """The draws of one call. `size` is that of the last, and `pilot` the fit that its scores came from."""

    population: Population
    stages: list[Stage]
    size: DrawSize
    pilot: Estimate | None = None


def survey_population(
    dataset: Dataset,
    model: Model,
    n_plt: int | None,
    balanced: bool,
    uniforms: RowUniforms,
    solver_type: type[Solver] = Solver,
) -> Population:
    """Count the levels and classes, and keep the rows for a pilot of `n_plt`, or of the default size.

    It takes one pass, or two if the default size turns out to be very large.
    """
    size = _ROWS_KEPT_FOR_DEFAULT_PILOT if n_plt is None else n_plt
    found, _ = survey(dataset, model.survey_classes, size, balanced, uniforms)
    population = Population.of(dataset, found, model, solver_type)
    if n_plt is None and (needed := default_n_plt(population.n_coefficients)) > size:
        return survey_population(population.dataset, model, needed, balanced, uniforms, solver_type)
    return population


def draw_pilot(population: Population, size: int, balanced: bool) -> Stage:
    """A Poisson draw from the rows that the survey kept, with floors for each class in each level."""
    chances = pilot_chances(population.strata, size, balanced)
    return population.survey.pilot(population.dataset, chances, population.classes)


def draw_floors(population: Population, size: int, balanced: bool = False) -> Stage:
    """The pilot's floors alone: rows of the cells in which a draw of `size` would expect too few."""
    chances = replace(pilot_chances(population.strata, size, balanced), floors_only=True)
    return population.survey.pilot(population.dataset, chances, population.classes)


def standardised_sample(population: Population, pool: Pool) -> Sample:
    """Its weights sum to about N, whatever the unit of the prior weights."""
    model, frame = population.model, pool.frame()
    prior = model.observe(frame).weights
    weights = pool.weights / (1 if prior is None else np.average(prior, weights=pool.weights))
    return Sample.of(model, Basis.standardised(population.design, frame, pool.weights), frame, weights)


def fit_pilot(population: Population, pool: Pool, weighted: bool = True) -> Pilot:
    """A ridge fit. Unless `weighted`, it is conditional on the rows having been drawn."""
    sample = standardised_sample(population, pool)
    return Pilot(pool, sample, population.solver.pilot(sample if weighted else pool.given_drawn(sample)))


def optimal_scores(
    model: Model, pilot: Pilot, measure: Measure, size: DrawSize, alpha: float, b: float | None
) -> tuple[Scores, float]:
    """The scores of the last draw, and the pilot's estimate of the factor that turns them into probabilities."""
    frame, weights = pilot.pool.frame(), pilot.pool.weights
    scores = RowScores(model, pilot.sample.basis, measure, keeps_events=size.events > 0)
    scores = scores.tuned(frame, weights, size.drawn, alpha, b)
    return scores, min(solve_scale(scores(frame), size.drawn, weights), 1e6 * size.drawn / size.candidates)


def draw_scored(
    population: Population,
    scores: Scores,
    guess: float,
    size: DrawSize,
    seed: DrawSeed,
    with_replacement: bool = False,
    solves: bool = True,
) -> Stage:
    """A draw by scores with floors for the levels, in one pass. `draw` describes `guess` and `solves`."""
    guess = np.inf if size.takes_all else guess
    return draw(population.dataset, scores, size.drawn, guess, seed, population.strata, with_replacement, solves)


def draw_uniformly(population: Population, size: DrawSize, seed: DrawSeed, with_replacement: bool = False) -> Subsample:
    scores = RowScores(population.model, None, None, keeps_events=size.events > 0)
    last = draw_scored(population, scores, size.drawn / size.candidates, size, seed, with_replacement)
    return Subsample(population, [draw_floors(population, size.drawn), last], size)
