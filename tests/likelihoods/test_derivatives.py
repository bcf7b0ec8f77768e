"""Each model's score and curvature are the derivatives of its loss."""

import numpy as np
import pytest
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from ssppy.likelihoods.families import glm_for
from ssppy.likelihoods.model import Response
from ssppy.likelihoods.softmax import Softmax

MODELS = [
    *map(glm_for, ["binomial", "poisson", "Gamma", "gaussian", "inverse.gaussian"]),
    *map(
        glm_for,
        [families.Binomial(links.Probit()), families.Gamma(links.Log()), families.Poisson(links.Sqrt())],
    ),
    Softmax(list("abcd")),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.describe())
def test_against_numerical_derivatives(model):
    eta = np.linspace(0.4, 1.1, model.k)[:, None]
    seen = Response(np.array([2 if model.k > 1 else 0.7]), None, None)
    steps = 1e-5 * np.eye(model.k)[:, :, None]
    slope = [(model.loss(eta - step, seen) - model.loss(eta + step, seen)) / 2e-5 for step in steps]
    bend = [(model.score(eta - step, seen.y) - model.score(eta + step, seen.y)) / 2e-5 for step in steps]
    np.testing.assert_allclose(model.score(eta, seen.y)[:, 0], slope, rtol=1e-6)
    np.testing.assert_allclose(
        [[model.observed_curvature(eta, seen)[a, b] for b in range(model.k)] for a in range(model.k)], bend, rtol=1e-6
    )
    if model.k == 1:  # the expected curvature is the observed one at y = mean
        at_mean = seen._replace(y=model.mean(eta)[0])
        np.testing.assert_allclose(model.curvature(eta), model.observed_curvature(eta, at_mean), rtol=1e-6)
