"""glm() and anova() against R's lm, glm and glm.nb, and clustered errors against fixest and sandwich."""

import functools

import numpy as np

import ssppy
from compat.case import Case
from compat.datasets import regression

# R's errors come from the step before its last, so it is started again from its own fit.
_FIT = """fit <- glm({0}, {1}, d, weights = {2}, epsilon = 1e-12, maxit = 200)
fit <- update(fit, start = replace(coef(fit), is.na(coef(fit)), 0))"""
_STATISTICS = "llf = logLik(fit), aic = AIC(fit), bic = BIC(fit), deviance = deviance(fit)"
_TABLE = "coef = coef(fit), se = sqrt(diag(vcov(fit))), p = c(1, coef(summary(fit))[, 4])"


@functools.cache
def panel():
    """Firms of uneven size, seen in some of 17 years, and overdispersed counts."""
    data = regression()[:3000]
    firm, year = np.floor(60 * data.positive.rank(pct=True) ** 2 + data.b.abs()), np.floor(data.a * 100) % 17
    return data.assign(
        firm=firm,
        year=year,
        w=data.kind + 1.0,
        v=data.b.abs() + 0.5,
        share=np.floor(data.positive.rank(pct=True) * (data.kind + 1.999)) / (data.kind + 1),
        visits=np.floor(data["count"] * 6 * data.positive),
        y=data.normal + np.sin(firm) + np.cos(year) * data.c / 2,
    )


def _table(fit):
    """The 1 makes the p-values' tolerance absolute."""
    return {"coef": fit.coef, "se": fit.bse, "p": [1, *fit.pvalues.dropna()]}


def _statistics(fit):
    return {name: getattr(fit, name) for name in ("llf", "aic", "bic", "deviance", "null_deviance", "scale")}


def _glm(formula, family, weights=None):
    def ours(data):
        fit = ssppy.glm(formula, data, family, weights=weights)
        return _table(fit) | _statistics(fit)

    code = _FIT.format(formula, family, weights or "NULL")
    code += f"; list({_TABLE}, {_STATISTICS}, null_deviance = fit$null.deviance, scale = summary(fit)$dispersion)"
    return Case(f"glm({formula}, {family}, weights = {weights})", code, ours, panel, "MASS")


def _lm(formula, weights=None):
    def ours(data):
        fit = ssppy.glm(formula, data, weights=weights)
        return _table(fit) | _statistics(fit) | {"r2": fit.rsquared}

    code = f"fit <- lm({formula}, d, weights = {weights or 'NULL'})"
    code += f"; list({_TABLE}, {_STATISTICS}, r2 = summary(fit)$r.squared)"
    return Case(f"lm({formula}, weights = {weights})", code, ours, panel)


def _glm_nb(formula, weights=None, link="log"):
    def ours(data):
        fit = ssppy.glm(formula, data, f"negative.binomial(link = '{link}')", weights=weights)
        return _table(fit) | _statistics(fit) | {"theta": fit.theta, "theta_se": fit.theta_se}

    code = f"""fit <- glm.nb({formula}, d, {weights or ""}, link = {link}, epsilon = 1e-13, maxit = 100)
    theta <- theta.ml(fit$y, fitted(fit), sum(fit$prior.weights), fit$prior.weights, limit = 100, eps = 1e-10)
    list({_TABLE}, {_STATISTICS}, null_deviance = fit$null.deviance, theta = fit$theta, theta_se = attr(theta, "SE"))"""
    return Case(f"glm.nb({formula}, weights = {weights}, {link})", code, ours, panel, "MASS")


def _anova(function, family, *formulas):
    def ours(data):
        table = ssppy.anova(*(ssppy.glm(formula, data, family) for formula in formulas))
        return {"log_p": np.log(table.p_value), "df": table.df}

    arguments = f"{family}, epsilon = 1e-13, " if function == "glm" else ""
    fits = ", ".join(f"{function}({formula}, {arguments}data = d)" for formula in formulas)
    code = f"t <- anova({fits}); list(log_p = log(t[[ncol(t)]]), df = t[[grep('^ *[Dd]f$', names(t))]])"
    return Case(f"anova of {function}, {family}: {' | '.join(formulas)}", code, ours, panel, "MASS")


def _fixest(formula, family, cluster, weights=None):
    def ours(data):
        fit = ssppy.glm(formula, data, family, weights=weights, cluster=cluster)
        return {"cov": fit.cov, "se": fit.bse} | ({"limits": fit.conf_int()} if family == "gaussian" else {})

    arguments = f"{formula}, d, cluster = ~{cluster}, weights = {f'~{weights}' if weights else 'NULL'}"
    code = f"fit <- feols({arguments}); list(cov = vcov(fit), se = se(fit), limits = as.matrix(confint(fit)))"
    if family != "gaussian":
        code = f"fit <- feglm({arguments}, family = {family}, glm.tol = 3e-13); list(cov = vcov(fit), se = se(fit))"
    return Case(f"fixest({formula}, {family}, ~{cluster}, weights = {weights})", code, ours, panel, "fixest")


def _vcov_cl(formula, family, cluster, weights=None):
    def ours(data):
        return {"cov": ssppy.glm(formula, data, family, weights=weights, cluster=cluster).cov}

    code = _FIT.format(formula, family, weights or "NULL")
    code += f"; list(cov = vcovCL(fit, with(d, {cluster}), type = 'HC1'))"
    return Case(f"vcovCL({formula}, {family}, {cluster}, weights = {weights})", code, ours, panel, "sandwich")


CASES = [
    _lm("y ~ a * g + gappy"),
    _lm("y ~ 0 + a + b + I(a - b)", "v"),
    _glm("y ~ a + offset(b)", "gaussian", "v"),
    _glm("positive ~ a + g", "gaussian(link = 'log')", "v"),
    _glm("binary ~ a * g", "binomial"),
    _glm("binary ~ 0 + a + b", "binomial(link = 'probit')", "w"),
    _glm("factor(g) ~ a + b", "binomial('cloglog')", "w"),
    _glm("binary ~ a + offset(b / 2)", "binomial(link = cauchit)"),
    _glm("share ~ a + g", "binomial", "w"),
    _glm("cbind(count, kind + 1) ~ a + b", "binomial", "v"),
    _glm("cbind(count, kind + 1) ~ a + offset(b)", "quasibinomial"),
    _glm("count ~ a + g + offset(log(v))", "poisson", "w"),
    _glm("count ~ 0 + a + offset(log(v))", "poisson"),
    _glm("I(count * 5000) ~ a + b", "poisson(link = 'sqrt')"),
    _glm("positive ~ a + b", "quasipoisson()", "v"),
    _glm("positive ~ a + b", "Gamma"),
    _glm("positive ~ a + g + offset(b / 5)", "Gamma(link = 'log')", "v"),
    _glm("positive ~ 0 + a + offset(b / 5 - 1)", "Gamma(link = log)"),
    _glm("positive ~ a + g", "inverse.gaussian(link = 'log')", "v"),
    _glm("positive ~ g", "inverse.gaussian"),
    _glm("visits ~ a + g + offset(log(v))", "negative.binomial(2)", "w"),
    _glm_nb("visits ~ a + b + g"),
    _glm_nb("I(visits * 700) ~ a + offset(log(v))", "v"),
    _glm_nb("visits ~ g + z1", link="sqrt"),
    _anova("lm", "gaussian", "normal ~ a + b + c", "normal ~ poly(a, 2) + b + c", "normal ~ poly(a, 2) + b + c * g"),
    _anova("glm", "binomial", "binary ~ ns(a, 3) + g", "binary ~ a"),
    _anova("glm", "quasipoisson", "count ~ a", "count ~ a + g", "count ~ a * g + z1"),
    _anova("glm", "Gamma('log')", "positive ~ offset(a / 20)", "positive ~ a + g"),
    _anova("glm.nb", "negative.binomial", "visits ~ a", "visits ~ a + g"),
    _fixest("y ~ a + c + g", "gaussian", "firm"),
    _fixest("y ~ gappy + g", "gaussian", "firm + year", "v"),
    _fixest("y ~ c + factor(year)", "gaussian", "firm + year"),
    _fixest("y ~ a + c", "gaussian", "firm^g"),
    _fixest("count ~ a + g", "poisson", "firm + year"),
    _fixest("binary ~ a + g", "binomial('probit')", "firm", "w"),
    _vcov_cl("cbind(count, kind + 1) ~ a + b", "binomial('cloglog')", "firm"),
    _vcov_cl("positive ~ a + g", "Gamma('log')", "interaction(year, g)", "v"),
]
