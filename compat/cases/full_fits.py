"""refine() against R's glm and rq on all rows."""

from statsmodels.genmod import families

import ssppy
from compat.case import Case
from compat.datasets import regression

_GLMS = [
    ("binary ~ a * g + log(abs(c))", "binomial", "binomial"),
    ("factor(kind) ~ a + gappy", families.Binomial(families.links.Probit()), "binomial('probit')"),
    ("cbind(count, kind + 1) ~ a + b", "quasibinomial", "quasibinomial"),
    ("count ~ ns(a, 3) + offset(b / 10)", "poisson", "poisson"),
    ("count ~ a + b + I(a - b) + g", "quasipoisson", "quasipoisson"),
    ("positive ~ a + b", "Gamma", "Gamma"),
    ("positive ~ a + g", families.Gamma(families.links.Log()), "Gamma('log')"),
    ("normal ~ poly(c, 2) + g:z1", "gaussian", "gaussian"),
]


def _glm(formula, family, r_family):
    def ours(data):
        fit = ssppy.ssp_glm(formula, data, 300, 600, family, rng=1).refine(robust=False)
        return {"coef": fit.coef, "se": fit.bse}

    code = f"fit <- glm({formula}, {r_family}, d, epsilon = 1e-11); list(coef = coef(fit), se = sqrt(diag(vcov(fit))))"
    return Case(f"glm({formula}, {r_family})", code, ours, regression, tolerance=1e-5)


def _rq(formula, tau):
    def ours(data):
        return {"coef": ssppy.ssp_quantreg(formula, data, 200, 100, tau, rng=1).refine(robust=False).coef}

    code = f"list(coef = coef(rq({formula}, tau, d)))"
    return Case(f"rq({formula}, {tau})", code, ours, regression, "quantreg", 1e-9, {"tau": tau})


CASES = [_glm(*each) for each in _GLMS] + [
    _rq("normal ~ a + b + c", 0.5),
    _rq("normal ~ a * g + gappy", 0.93),
    _rq("positive ~ a + c", [0.1, 0.75]),
]
