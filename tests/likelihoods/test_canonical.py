"""The compiled logistic and Poisson terms against SciPy's functions, far into the tails."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

from ssppy.likelihoods.canonical import LOGISTIC, POISSON, canonical_terms

ETA = np.concatenate([np.linspace(-700, 700, 5001), np.random.default_rng(0).normal(size=5000), [0.0, 1e-300]])


def test_the_poisson_mean_is_the_exponential_to_rounding():
    y = np.arange(len(ETA)) % 4
    loss, scores, curvature = canonical_terms(POISSON, ETA[None], y)
    assert_allclose(curvature[0, 0], np.exp(ETA), rtol=5e-16)
    assert_allclose(scores[0], y - np.exp(ETA), rtol=1e-15, atol=3e-15)
    assert_allclose(loss, np.sum(np.exp(ETA) - y * ETA), rtol=1e-13)


def test_logistic_terms_keep_their_digits_in_both_tails():
    y = np.arange(len(ETA)) % 2
    signs = 2 * y - 1
    loss, scores, curvature = canonical_terms(LOGISTIC, ETA[None], y)
    assert_allclose(scores[0], signs * special.expit(-signs * ETA), rtol=2e-15)
    assert_allclose(curvature[0, 0], special.expit(ETA) * special.expit(-ETA), rtol=2e-15)
    assert_allclose(loss, -special.log_expit(signs * ETA).sum(), rtol=1e-13)


def test_values_beyond_the_range_of_doubles():
    eta = np.array([[-np.inf, -1e300, -800, 800, 1e300, np.inf, np.nan]])
    assert_allclose(canonical_terms(POISSON, eta, np.zeros(7))[2][0, 0], [0, 0, 0, np.inf, np.inf, np.inf, np.nan])
    assert_allclose(canonical_terms(LOGISTIC, eta, np.ones(7))[1][0], [1, 1, 1, 0, 0, 0, np.nan])
