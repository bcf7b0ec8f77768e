"""One result of every kind that today's release makes."""

import functools

import numpy as np
from scipy import stats
from statsmodels.genmod import families

import ssppy
from tests.stored import cases


class Softplus(families.links.Link):
    """A user's link. Stored results name it, so it must stay in this module."""

    def __init__(self, sharpness):
        self.sharpness = sharpness

    def __call__(self, mu):
        return np.log(np.expm1(self.sharpness * mu)) / self.sharpness

    def inverse(self, eta):
        return np.logaddexp(0, self.sharpness * eta) / self.sharpness

    def deriv(self, mu):
        return -1 / np.expm1(-self.sharpness * mu)


def _exact(formula, *arguments, **options):
    return lambda: ssppy.glm(formula, cases.table(), *arguments, **options)


_FROM_CASES = """
    glm_weighted glm_conditional glm_replacement glm_prior_weights glm_negative_binomial glm_text_response
    glm_refined glm_one_step function_by_name relogit softmax softmax_refined quantreg_several quantreg_part rf
    lm_unweighted lm_weighted lm_no_response mr_1 mr_1_glm mr_2_normal mr_3 mr_3_glm mr_3_glm_updated mr_replay_2
    mr_replay_3 sketch_formula sketch_count sketch_columns_fit coreset_sqrt coreset_logistic coreset_linear
    coreset_lq_fit posterior_normal posterior_glm design_frozen replay_glm replay_quantreg formula_operators
"""
KINDS = {name: cases.RESULTS[name] for name in _FROM_CASES.split()} | {
    "exact_linear": _exact("y ~ x + z + g"),
    "exact_glm_clustered": _exact("hit ~ x + o", "binomial(link = 'probit')", cluster="note"),
    "exact_glm_theta": _exact("count ~ z", "negative.binomial"),
    "absorbed": _exact("count ~ x + z | g + o", "poisson", cluster="note"),
    "exact_glm_own_link": _exact("count ~ x + z", families.Poisson(Softplus(2.0), check_link=False)),
    "exact_glm_cdf_link": _exact("hit ~ x", families.Binomial(families.links.CDFLink(stats.t(5)), check_link=False)),
    "cox": lambda: ssppy.coxph("Surv(count, hit) ~ x + o + strata(g)", cases.table()),
    "several_covariates": lambda: ssppy.d_optimal_design(stats.multivariate_normal([0, 1], [[2, 1], [1, 1]]), 0.1, 1),
}
FUNCTIONS = {"softened": cases.softened}


@functools.cache
def made(name):
    return KINDS[name]()
