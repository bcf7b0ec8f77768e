"""The partial likelihood as an objective for Newton's method, and its value without covariates."""

from functools import partial

import numpy as np

from ssppy.data.source import add
from ssppy.exact.fingerprint import Fingerprint
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import mixed
from ssppy.sampling.deferred_missing_check import MissingCheck
from ssppy.solvers.newton import Derivatives
from ssppy.solvers.rows import Rows
from ssppy.survival.event_times import EventTimes, Placed, response_only
from ssppy.survival.place_sums import PlaceSums
from ssppy.survival.risk_sets import RiskSets

_ROUNDING = 1e-13  # of a column's squares before centring; as a ridge, it keeps rounding error from making a step


class PartialLikelihood:
    """Minus the log partial likelihood of `rows`, which are in the columns of Z, by the coefficients of `basis`.

    A constant in eta changes nothing, so eta is taken relative to a row with z = `centre` and the offset `level`.
    The `extra` of its derivatives is each column's squared length before centring, which scales rounding error.
    """

    def __init__(
        self, rows: Rows, times: EventTimes, basis: Basis, centre: np.ndarray, level: float, check: MissingCheck
    ) -> None:
        self.rows, self.times, self.basis = rows, times, basis
        self._centre, self._level, self._check = centre, level, check
        self.unit = times.weights.sum() / times.n_events
        self.last_coef = np.empty(0)
        self._last: RiskSets | None = None

    def on_z(self, coef: np.ndarray) -> np.ndarray:
        on_z = self.basis.mix @ coef
        on_z[0] -= self._centre @ on_z + self._level
        return on_z

    def risk_sets(self, coef: np.ndarray) -> RiskSets:
        if self._last is None or not np.array_equal(coef, self.last_coef):
            in_tree, self._last = self._last is not None and self._last.in_tree, None
            self._last, self.last_coef = RiskSets.at(self.rows, self.times, self.on_z(coef), in_tree), coef
            if np.isnan(self._last.eta_sum):
                self._check.on_all_rows()
        return self._last

    @np.errstate(all="ignore")
    def with_hessian(self, hessian: np.ndarray, coef: np.ndarray) -> Derivatives:
        """One pass, for the loss and the gradient alone."""
        sets = self.risk_sets(coef)
        return Derivatives(sets.loss, self.basis.mix.T @ sets.gradient, hessian, self.unit)

    @np.errstate(all="ignore")
    def __call__(self, coef: np.ndarray) -> Derivatives:
        if np.isinf((at := self.with_hessian(np.eye(len(coef)), coef)).loss):
            return at
        information, squares = self.risk_sets(coef).information(self.rows)
        squares = (abs(self.basis.mix).T @ np.sqrt(np.maximum(squares, 0))) ** 2
        hessian = mixed(information, self.basis.mix) + np.diag(_ROUNDING * squares + 1e-18 * self.unit)
        return at._replace(loss=at.loss if np.isfinite(hessian).all() else np.inf, hessian=hessian, extra=squares)


def null_loss(rows: Rows, dataset: Dataset, times: EventTimes, level: float) -> tuple[float, Fingerprint]:
    """One pass, with the offset less `level` as eta. The fingerprint is of the rows' places and weights."""
    sums, offsets, fingerprint = response_only(dataset).fold(partial(_null_sums, times, level), add, "Counting at risk")
    coef = np.append(-level, np.zeros(rows.basis.design.z_width - 1))
    sets = RiskSets.of_sums(times, coef[:1], sums.total(), 0.0, offsets, 0.0) or RiskSets.at(rows, times, coef, True)
    return sets.loss, fingerprint


@np.errstate(all="ignore")
def _null_sums(times: EventTimes, level: float, frame: Frame) -> tuple:
    response, n = Placed(times).observe(frame), len(frame)
    y, eta = response.y, None if response.offset is None else response.offset - level
    sums = PlaceSums.of_weights(y, response.weighted(np.ones(n) if eta is None else np.exp(eta)), times.n_places)
    codes = 2 * y[1] + y[0] + (y[2] << 33 if len(y) > 2 else 0)
    return sums, 0.0 if eta is None else response.weighted(eta) @ y[0], Fingerprint.of(codes, response.weights)
