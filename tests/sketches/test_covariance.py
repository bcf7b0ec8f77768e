"""Repeated draws. Errors over their standard errors must have a mean square within a factor of 1.35 of 1."""

import numpy as np
import pytest

from ssppy import raproj


def mean_squares(method, n, size, runs, spread):
    """Of each coefficient: about the truth under `cov`, and about the fit of all rows under `cov_sampling`."""
    rng, squares = np.random.default_rng(0), []
    for _ in range(runs):
        x = np.column_stack([np.ones(n), rng.lognormal(size=n), rng.normal(size=(n, 4))])
        y = spread(x[:, 1]) * rng.normal(size=n)
        columns = {f"v{j}": x[:, j] for j in range(1, 6)} | {"y": y}
        fit = raproj(columns, obs_sketch=size, method=method, rng=rng).fit("y ~ .")
        error = fit.coef.to_numpy() - np.linalg.lstsq(x, y, rcond=None)[0]
        squares.append([fit.coef.to_numpy() ** 2 / np.diag(fit.cov), error**2 / np.diag(fit.cov_sampling)])
    return np.mean(squares, axis=0)


@pytest.mark.parametrize("method", ["R", "S", "C", "sparse"])
def test_both_covariances_match_repeated_draws(method):
    """With as many sums as rows, `cov` is twice `cov_sampling`, so neither can pass for the other."""
    squares = mean_squares(method, 200, 200, 80, np.ones_like)
    np.testing.assert_allclose(np.log(squares.mean(axis=1)), 0, atol=np.log(1.35))


@pytest.mark.parametrize("method", ["C", "sparse"])
def test_cov_holds_when_the_spread_grows_with_a_skewed_covariate(method):
    """The covariance of equal variances gives the skewed covariate a mean square above 5."""
    squares = mean_squares(method, 2000, 400, 120, lambda skewed: skewed)
    assert 0.6 < squares[0, 1] < 1.9
    np.testing.assert_allclose(np.log(squares[1].mean()), 0, atol=np.log(1.35))
