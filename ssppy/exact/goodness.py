"""An exact fit's log-likelihood and deviances, with R's conventions, from its loss and the response's totals."""

from dataclasses import replace

import numpy as np
from scipy import special

from ssppy.errors import FitError
from ssppy.exact.fingerprint import Fingerprint
from ssppy.exact.response_totals import ResponseTotals
from ssppy.exact.start_sample import StartSample
from ssppy.inference.theta import log_rising_factorial
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.glm import Gaussian, Glm, NegativeBinomial, Tweedie
from ssppy.likelihoods.model import Model, Response
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.results.likelihood import LikelihoodStatistics
from ssppy.solvers.maximum import Search, null_start
from ssppy.solvers.objective import evaluate
from ssppy.solvers.reduced import Solved
from ssppy.solvers.rows import AllRows, Sample


def linear_statistics(solved: Solved, fingerprint: Fingerprint, constant: float) -> LikelihoodStatistics:
    """`constant` is half the sum of the weights' logarithms."""
    llf, rank = constant + _normal_llf(solved.rss, fingerprint.n), len(solved.coef)
    rss, tss = float(solved.rss), float(solved.tss)
    return LikelihoodStatistics(llf, rss, tss, fingerprint.n, rank, rank + 1, fingerprint, constant)


def smooth_statistics(start: StartSample, loss: float, n: int, rank: int, scale: float) -> LikelihoodStatistics:
    model, totals, variables = start.model, start.totals, start.dataset.variables
    with np.errstate(all="ignore"):
        null_loss = null_loss_from_totals(model, totals, variables.intercept, bool(variables.offsets))
        null_loss = _null_loss_with_offsets(start) if null_loss is None else null_loss
    return likelihood_statistics(model, totals, loss, null_loss, n, rank, scale)


@np.errstate(all="ignore")
def likelihood_statistics(
    model: Model, totals: ResponseTotals, loss: float, null_loss: float, n: int, rank: int, scale: float
) -> LikelihoodStatistics:
    """`loss` is the model's at the fit, and `n` counts the rows that have some weight."""
    saturated = _saturated_loss(model, totals)
    deviance, null_deviance = (float(np.maximum(2 * (each - saturated), 0)) for each in (loss, null_loss))
    has_other = model.estimates_theta if isinstance(model, NegativeBinomial) else model.has_dispersion
    llf = float(_log_likelihood(model, totals, loss, np.float64(deviance), scale))
    return LikelihoodStatistics(llf, deviance, null_deviance, n, rank, rank + has_other, totals.fingerprint)


def _saturated_loss(model: Model, totals: ResponseTotals) -> float:
    if not isinstance(model, NegativeBinomial):
        return totals.saturated_loss
    assert totals.histogram
    y, weights = totals.histogram.points()
    return weights @ ((y + model.theta) * np.log1p(y / model.theta) - y * np.log(y / model.theta))


@np.errstate(divide="ignore")
def _normal_llf(deviance: float, n: float) -> float:
    return float(-n / 2 * (np.log(2 * np.pi * deviance / n) + 1))


def _log_likelihood(model: Model, totals: ResponseTotals, loss: float, deviance: float, scale: float) -> float:
    """For Gamma and the inverse Gaussian, R takes the weights as repeats, and the mean deviance as the dispersion."""
    match model:
        case Glm(name="quasibinomial" | "quasipoisson"):
            return np.nan
        case Gaussian():
            return totals.constant + _normal_llf(deviance, totals.fingerprint.n)
        case Tweedie(power=2):
            shape = totals.weight / deviance
            return totals.constant + totals.weight * (shape * np.log(shape) - shape - special.gammaln(shape) - 0.5)
        case Tweedie(power=3):
            return totals.constant + _normal_llf(deviance, totals.weight)
        case Tweedie(name="tweedie") if totals.histogram:
            sizes, counts = totals.histogram.points()
            return totals.constant + counts @ _tweedie_series(model.power, sizes / scale) - loss / scale
        case Tweedie(name="tweedie"):
            return np.nan
        case NegativeBinomial() if totals.histogram:
            y, weights = totals.histogram.points()
            return weights @ (log_rising_factorial(model.theta, y)[0] - special.gammaln(y + 1)) - loss
    return totals.constant - loss


def _tweedie_series(power: float, sizes: np.ndarray) -> np.ndarray:
    """log W of Dunn and Smyth (2005), for positive responses of these sizes: weight · y^(2 - power) / dispersion."""
    shape = (2 - power) / (power - 1)
    argument = (sizes / (power - 1)) ** shape * sizes / (2 - power)
    logs = special.log_wright_bessel(shape, 0, argument)
    # Where the series overflows, its saddle-point approximation is exact to about 1 / sizes.
    return np.where(np.isfinite(logs), logs, sizes / ((2 - power) * (power - 1)) + np.log(sizes / (2 * np.pi)) / 2)


def null_loss_from_totals(model: Model, totals: ResponseTotals, intercept: bool, has_offsets: bool) -> float | None:
    """The loss with the intercept alone, if there is one, and the offsets. None if the offsets make it need passes."""
    if isinstance(model, Softmax):
        weights = np.array(list(totals.classes.values()))
        return -np.sum(weights * np.log(weights / totals.weight if intercept else 1 / len(weights)))
    assert isinstance(model, Glm)
    mean = totals.mean
    if isinstance(model, Binomial) and totals.classes:
        mean = 1 - totals.classes[model.levels[0]] / totals.weight
    if totals.exposure:
        events = mean * totals.weight
        rate = events / totals.exposure if intercept else 1.0
        return rate * totals.exposure - events * np.log(rate) - totals.offset_times_y
    if has_offsets:
        return None
    # But for the Gaussian's squares, a loss is linear in y, so one row at the mean stands for all.
    eta = model.link(np.array([[mean]])) if intercept else np.zeros((1, 1))
    return model.loss(eta, Response(np.array([mean]), np.array([totals.weight]), None)) + totals.squares / 2


def _null_loss_with_offsets(start: StartSample) -> float:
    model, variables = start.model, start.dataset.variables
    basis = Basis.original(Design(replace(variables, terms=(), intercept=True), {}, set()))
    sample = Sample.of(model, basis, start.frame, start.weights)
    is_whole = len(sample) == start.counts.n
    rows = sample if is_whole else AllRows(start.dataset.needing([variables.response]), basis, model)
    if not variables.intercept:
        return evaluate(model, rows, np.zeros(1), order=1).loss
    try:
        found = Search(model, sample, sample).descend(null_start(model, sample))
        if not is_whole:
            found = Search(model, rows, sample).descend(found.coef, tolerance=1e-7 * start.counts.n)
    except FitError:
        return np.nan
    return found.at.loss - found.at.gradient @ found.step / 2 if found.converged else np.nan
