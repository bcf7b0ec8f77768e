"""The data as R's recipes hold it, all rows at once, and the result that they give back."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.errors import DataError, FitError, SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import WEIGHTS, Frame
from ssppy.formula.level_counts import CLASS, LevelCounts, discrete_columns
from ssppy.inference.estimate import Estimate
from ssppy.inference.solver import Solver
from ssppy.likelihoods.model import Model, Response
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.rank import independent_columns
from ssppy.replay.stream import RStream
from ssppy.results.sections import size_section, usage_notes
from ssppy.sampling.pool import Draw, Pool
from ssppy.sampling.stage import InclusionProbability
from ssppy.sampling.survey import surveyed
from ssppy.solvers.rows import Sample
from ssppy.subsampling.estimator import Estimator
from ssppy.subsampling.result import SubsampleFit
from ssppy.subsampling.sampled_rows import SampledRows

MAX_CELLS = 500_000_000


class Drawn(NamedTuple):
    rows: np.ndarray  # among the usable rows, in R's order
    expected: np.ndarray  # the times that each was expected
    replaced: bool = False


class ReplayTable:
    """The usable rows, with the random stream that draws from them."""

    def __init__(
        self, dataset: Dataset, model: Model, replay: Any, rng: Any, solver_type: type[Solver] = Solver
    ) -> None:
        if rng is not None:
            raise SsppyError("Give rng or replay, not both: a replay draws from R's stream alone.")
        self.stream = replay if isinstance(replay, RStream) else RStream(replay)
        self._started, self.notes = time.perf_counter(), []
        if WEIGHTS in dataset.variables.nodes:
            raise SsppyError("R's functions take no weights, so weights cannot go with replay.")
        if dataset.variables.clusters:
            raise SsppyError("R's functions take no cluster, so cluster cannot go with replay.")
        if getattr(model, "estimates_theta", False):
            raise SsppyError("R's functions do not estimate theta, so a replay needs its value.")
        if dataset.variables.offsets:
            self.notes.append("As in R, the formula's offset() is ignored.")
            dataset = replace(dataset, variables=replace(dataset.variables, offsets=()))
        if (n := dataset.source.count_rows()) * len(dataset.variables.columns()) > MAX_CELLS:
            raise DataError(f"A replay holds all the data in memory, as R does, and {n:,} rows are too many.")
        chunks = dataset.fold(lambda frame: [frame.chunk], add)
        self.dataset, self.frame = dataset, Frame(dataset.variables, Chunk.concatenate(chunks))
        columns = discrete_columns(self.frame, binary=True) | {CLASS: model.survey_classes(self.frame)}
        self.level_counts = LevelCounts.of(self.frame, columns)
        self.design = Design.from_counts(dataset.variables, self.level_counts)
        self.model, self.strata = surveyed(model, self.design, self.level_counts)
        self.solver, self.basis, self.n = (
            solver_type(self.model),
            Basis.original(self.design),
            len(self.frame),
        )
        observed = self.model.observe(self.frame)
        if observed.weights is not None:
            raise SsppyError("R's functions take no cbind() response, so it cannot go with replay.")
        self.y, self.block = observed.y, self.basis.block(self.frame)
        self.whole = Sample(self.basis, self.block, observed)

    def poisson(self, chances: Any) -> Drawn:
        rows = np.flatnonzero(self.stream.runif(self.n) <= chances)
        return Drawn(rows, np.broadcast_to(chances, self.n)[rows])

    def with_replacement(self, size: int, p: np.ndarray | None = None) -> Drawn:
        rows = self.stream.positions(self.n, size, True, p)
        return Drawn(rows, size * (np.full(size, 1 / self.n) if p is None else p[rows]), True)

    def sample(self, rows: np.ndarray, weights: Any = 1.0, offset: np.ndarray | None = None) -> Sample:
        """Some rows in R's own columns."""
        observed = Response(self.y[rows], np.broadcast_to(weights, len(rows)).astype(float), offset)
        return Sample(self.basis, self.block.take(rows), observed)

    def standardised(self, rows: np.ndarray, sample: Sample) -> Sample:
        """The same rows in standardised columns. As in R, it is an error if one is aliased."""
        frame = self.dataset.frame(self.frame.take(rows))
        if len(rows):
            basis = Basis.standardised(self.design, frame)
            sample = Sample(basis, basis.block(frame), sample.observed)
        if lost := sorted(set(range(len(self.basis))) - set(independent_columns(sample.gram).tolist())):
            raise FitError(
                f"R's recipe fails here, as it does in R: {self.design.names[lost[0]]!r} is aliased in the "
                f"{len(rows)} rows of one draw. Leave out replay= to fit this model."
            )
        return sample

    def exact_fit(self, rows: np.ndarray, sample: Sample) -> np.ndarray:
        working = self.standardised(rows, sample)
        return Estimate(working.basis, self.solver.fit(working), np.empty(0)).original_coef()

    def estimate(self, coef: np.ndarray, cov: np.ndarray | None = None) -> Estimate:
        """Coefficients in R's columns. Where R gives no covariance, it is NaN."""
        return Estimate(self.basis, coef, np.full((len(coef), len(coef)), np.nan) if cov is None else cov)

    def result(
        self,
        call: str,
        estimate: Estimate,
        last: Drawn,
        size: int,
        pilot: Drawn | None = None,
        first: Estimate | None = None,
        second: Estimate | None = None,
    ) -> SubsampleFit:
        """`first` and `second` are the two stages' own fits, which by default are `estimate`."""
        distinct, places, times = np.unique(last.rows, return_index=True, return_counts=True)
        # For refine(): a row expected more than once gets the same weight as one drawn for certain.
        draw = Draw(times, last.replaced, InclusionProbability(last.expected[places]), [])
        pool = Pool(self.dataset.variables, self.frame.take(distinct), [draw])
        weights = 1 / (last.expected if last.replaced else np.minimum(last.expected, 1))
        note = "This is a replay of R's subsampling 0.4.0. Its intervals are R's, and may not cover."
        return SubsampleFit(
            estimate=estimate,
            model=self.model,
            dataset=self.dataset,
            model_call=call,
            nobs=self.n,
            cov_type="HC0",
            title="Model Summary (replay of R)",
            sections=[size_section(self.n, size, len(last.rows), len(distinct))],
            notes=[note, *self.notes, *usage_notes(self.level_counts)],
            index=self.frame.positions(last.rows),
            index_plt=self.frame.positions(np.empty(0, int) if pilot is None else pilot.rows),
            subsample_size_expect=size,
            comp_time=time.perf_counter() - self._started,
            solver=self.solver,
            pilot=first or estimate,
            pilot_fit=first or estimate,
            second_fit=second or estimate,
            estimator=Estimator(self.solver, self.design, pool),
            sampled=SampledRows.of(self.dataset, self.frame.take(last.rows), weights),
        )
