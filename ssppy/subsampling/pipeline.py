"""The steps that every subsampling function shares: survey, pilot, draw, and one fit on the pooled rows."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.inference.solver import Solver
from ssppy.likelihoods.model import Model
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.options import check_choice
from ssppy.results.sections import composition_section, size_section, usage_notes
from ssppy.sampling.deferred_missing_check import hopefully_complete, require_complete, watched
from ssppy.sampling.draw import Scores, draw, solve_scale
from ssppy.sampling.pool import Pool
from ssppy.sampling.stage import Stage
from ssppy.sampling.survey import Survey, pilot_chances, survey, surveyed
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.rows import Sample
from ssppy.subsampling.estimator import HAUSMAN_LEVEL, Estimator
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.scores import Measure, RowScores
from ssppy.subsampling.sizing import Size

Criterion = Callable[[Model, Sample, np.ndarray], Measure]  # from the pilot and its coefficients


def is_with_replacement(sampling_method: str) -> bool:
    return check_choice("sampling_method", sampling_method, ["poisson", "withReplacement"]) != "poisson"


@dataclass(frozen=True)
class Plan:
    """What a function asks of the pipeline."""

    n_plt: int
    size: int  # of the last draw, apart from events kept
    criterion: Criterion | None  # None draws uniformly, with no pilot
    control: dict[str, Any]
    balanced: bool = False  # whether the pilot takes equal numbers of each class
    keeps_events: bool = False
    conditional_pilot: bool = False  # with rare events, the pilot's weights are too uneven to steer well
    scores_see_gaps: bool = False  # true of those with a norm of x in them; see sampling/hopeful.py
    with_replacement: bool = False
    likelihood: str = "weighted"  # or "auto", "unweighted", or the conditional likelihood's name
    conditional_name: str = "logOddsCorrection"


@dataclass
class Run:
    """One run, step by step. Making it takes the survey; a function may then take the usual steps or its own."""

    dataset: Dataset
    model: Model
    plan: Plan
    rng: np.random.Generator
    solver_type: type[Solver] = Solver
    stages: list[Stage] = field(default_factory=list)
    pilot: Estimate | None = None
    stage_time: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._clock, self._afresh = time.perf_counter(), (self.dataset, self.model, self.rng.bit_generator.state)
        hoped = hopefully_complete(self.dataset) if self.plan.scores_see_gaps else None
        self.dataset, self._hoping = hoped or self.dataset, hoped is not None
        try:
            self._take_survey()
        except SsppyError:
            if not self._hoping:
                raise
            self._start_afresh()  # the fault may lie in a row that a gap would drop

    def _start_afresh(self) -> None:
        self.dataset, self.model, self.rng.bit_generator.state = self._afresh
        self._hoping, self.stages = False, []
        self._take_survey()

    def _take_survey(self) -> None:
        plan, uniforms = self.plan, RowUniforms.drawn_from(self.rng)
        self._survey: Survey = survey(self.dataset, self.model.survey_classes, plan.n_plt, plan.balanced, uniforms)
        self.level_counts: LevelCounts = self._survey.level_counts
        self.dataset = self.dataset.with_missing_only_in(self.level_counts.missing)
        self.design = Design.from_tally(self.dataset.variables, self.level_counts)
        self.model, self.strata = surveyed(self.model, self.design, self.level_counts)
        self.class_counts = self.strata.counts[()][0]
        self.solver = self.solver_type(self.model)
        self._lap("survey")

    def _lap(self, step: str) -> None:
        now = time.perf_counter()
        self.stage_time[step], self._clock = self.stage_time.get(step, 0) + now - self._clock, now

    def _classes(self, frame: Frame) -> np.ndarray:
        return self.model.class_of(self.model.observe(frame).y)

    @property
    def n_candidates(self) -> int:
        """The rows that the last draw chooses among."""
        return int(self.class_counts[0]) if self.plan.keeps_events else self.level_counts.n

    @property
    def expected(self) -> int:
        """The last draw's expected size, with any events kept."""
        return min(self.plan.size, self.n_candidates) + self.level_counts.n - self.n_candidates

    def take_pilot(self, size: int, balanced: bool, floors_only: bool = False) -> None:
        """From the rows that the survey kept. `floors_only` takes just what a draw of `size` could miss."""
        chances = replace(pilot_chances(self.strata, size, balanced), floors_only=floors_only)
        self.stages.append(self._survey.pilot(self.dataset, chances, self._classes))

    def optimal_scores(self, criterion: Criterion, weighted: bool = True) -> tuple[Scores, float]:
        """Fit the stages so far as the pilot, and score by it. Also returns a guess at the draw's scale."""
        pool = Pool.of(self.stages, self.dataset.variables, self.model, self.plan.conditional_pilot)
        frame, plan = pool.frame(), self.plan
        if self._hoping:
            require_complete(self._afresh[0], pool.rows)
        basis = Basis.standardised(self.design, frame, pool.weights)
        sample = Sample.of(self.model, basis, frame, pool.weights)
        coef = self.solver.pilot(sample if weighted and not plan.conditional_pilot else pool.given_drawn(sample))
        self.pilot = Estimate(basis, coef, np.empty((0, 0)))
        measure = criterion(self.model, sample, coef)
        scores = RowScores(self.model, basis, partial(watched, measure) if self._hoping else measure, plan.keeps_events)
        scores = scores.tuned(frame, pool.weights, plan.size, plan.control["alpha"], plan.control["b"])
        self._lap("pilot")
        guess = solve_scale(scores(frame), plan.size, pool.weights)
        return scores, min(guess, 1e6 * plan.size / self.n_candidates)

    def take_draw(self, scores: Scores, size: int, guess: float, last: bool = True, solves: bool = True) -> None:
        guess = np.inf if size >= self.n_candidates and last else guess
        strata, replaced = (self.strata, self.plan.with_replacement) if last else (None, False)
        self.stages.append(draw(self.dataset, scores, size, guess, self.rng, strata, replaced, solves))
        self._lap("draw")

    def take_usual_steps(self) -> "Run":
        if self._hoping:
            with suppress(SsppyError):
                if self.plan.size < self.n_candidates:
                    return self._usual_steps()
            self._start_afresh()
        return self._usual_steps()

    def _usual_steps(self) -> "Run":
        plan = self.plan
        if plan.criterion is None or plan.size >= self.n_candidates:
            self.take_pilot(plan.size, balanced=False, floors_only=True)
            self.take_draw(
                RowScores(self.model, None, None, plan.keeps_events), plan.size, plan.size / self.n_candidates
            )
        else:
            self.take_pilot(plan.n_plt, plan.balanced)
            scores, guess = self.optimal_scores(plan.criterion)
            self.take_draw(scores, plan.size, guess)
        return self

    def result(
        self,
        call: str,
        size: Size = Size(),  # noqa: B008
        result_type: type[SubsampleFit] = SubsampleFit,
        **fields: Any,
    ) -> Any:
        plan, model = self.plan, self.model
        likelihood = plan.likelihood if plan.likelihood in ("auto", "weighted", "unweighted") else "conditional"
        pool = Pool.of(self.stages, self.dataset.variables, model, likelihood in ("auto", "conditional"))
        estimator = Estimator(self.solver, self.design, pool, plan.keeps_events and plan.conditional_pilot and not plan.criterion)
        fit = estimator.fit(likelihood, self.pilot)
        self._lap("fit")

        expected, times = self.expected, pool.draws[-1].times
        sections = [
            size_section(self.level_counts.n, expected, int(times.sum()), int(np.count_nonzero(times)), len(pool.rows))
        ]
        drawn_counts = np.bincount(self._classes(pool.frame()), times, len(model.classes)).astype(int)
        if plan.balanced:
            sections.append(composition_section(model.classes, drawn_counts, self.class_counts))
        used = plan.conditional_name if fit.conditional else "weighted" if likelihood != "unweighted" else likelihood
        notes = [f"Model: {model.describe()}. Likelihood: {used}.", *usage_notes(self.level_counts)]
        if fit.hausman_p is not None:
            verdict = "did not reject" if fit.conditional else "rejected"
            notes[0] += (
                f" A Hausman test {verdict} the {plan.conditional_name} fit at the {HAUSMAN_LEVEL:.0%} level"
                f" (p = {fit.hausman_p:.2g})."
            )
        if plan.balanced and len(model.classes) == 2:
            counts = map(int, (*self.class_counts, drawn_counts[1]))
            fields = dict(zip(("N0", "N1", "y_count_ssp"), counts)) | fields
        size = size._replace(drawn=min(plan.size, self.n_candidates), most=self.n_candidates)
        details = {
            "sections": sections,
            "notes": notes,
            "likelihood": used,
            "subsample_size_expect": expected,
        }
        details |= {"call": call, "nobs": self.level_counts.n, "comp_time": sum(self.stage_time.values())}
        return result_type(estimator, fit, self.dataset, self.pilot, size, **(details | fields))
