"""mr_regression against mrfrequentist and lm, and raproj against RaProR."""

import numpy as np

import ssppy
from compat.case import Case
from compat.datasets import regression

_COLUMNS = ["a", "normal", "b", "c"]


def _numbers():
    return regression()[_COLUMNS]


def _replayed(formula, size, approach):
    def ours(data):
        fit = ssppy.mr_regression(formula, data, size, approach, replay=True)
        table = fit.summary_stats
        found = {"number_obs": fit.number_obs, "level": fit.level, "columns": list(table)}
        found |= {"coef": table.iloc[:, 0], "se": table.iloc[:, 1], "predicted": fit.predict(data[:5])}
        return found | (
            {"tests": table.iloc[:, 2:], "xtx": fit.xtx, "ytx": fit.ytx, "yty": fit.yty} if approach == "3" else {}
        )

    code = """
        fit <- mrfrequentist(as.formula(formula), dataMr = d, obsPerBlock = size, approach = approach)
        table <- fit$summaryStats
        list(number_obs = fit$numberObs, level = fit$level, columns = colnames(table), coef = table[, 1],
             se = table[, 2], predicted = predict(fit, d[1:5, ]), tests = if (approach == "3") table[, 3:4],
             xtx = fit$XTX, ytx = fit$yTX, yty = fit$yTy)
    """
    values = {"formula": formula, "size": size, "approach": approach}
    return Case(f"mrfrequentist({formula}, {size}, {approach})", code, ours, _numbers, "mrregression", 1e-8, values)


def _ill_scaled():
    data = regression()
    return data.assign(year=2000 + data.index % 21, stamp=1.7e9 + 3600.0 * data.index, big=data.normal + 1e8)


def _lm(formula):
    def ours(data):
        fit = ssppy.mr_regression(formula, data, weights="positive")
        goodness = {"sigma": fit.sigma, "r2": [fit.rsquared, fit.rsquared_adj]}
        return {"coef": fit.coef, "se": fit.bse, "log_se": np.log(fit.bse), **goodness}

    code = f"""
        fit <- lm({formula}, d, weights = positive); s <- summary(fit); se <- sqrt(diag(vcov(fit)))
        list(coef = coef(fit), se = se, log_se = log(se), sigma = s$sigma,
             r2 = c(s$r.squared, s$adj.r.squared))
    """
    return Case(f"lm({formula})", code, ours, _ill_scaled, tolerance=1e-9)


def _shape(method, **arguments):
    def ours(data):
        table = ssppy.raproj(data, method=method, rng=1, **arguments).data
        return {"shape": table.shape, "names": list(table)}

    code = "s <- do.call(sketch, c(list(d, method = method), arguments)); list(shape = dim(s), names = names(s))"
    name = f"sketch({method}, {', '.join(f'{key} = {value}' for key, value in arguments.items())})"
    return Case(name, code, ours, _numbers, "RaProR", 0, {"method": method, "arguments": arguments})


def _errors(method):
    """The two draw differently, so their quartiles over 100 sketches agree only to about 0.003."""

    def ours(data):
        x, y = np.column_stack([np.ones(len(data)), data[["a", "b", "c"]]]), data.normal.to_numpy()
        sketches = (ssppy.raproj(data, None, 256, method=method, rng=seed) for seed in range(100))
        squares = [np.sum((y - x @ sketch.fit("normal ~ .").coef) ** 2) for sketch in sketches]
        return {"quartiles": np.quantile(squares, [0.25, 0.5, 0.75]) / np.linalg.lstsq(x, y, rcond=None)[1]}

    code = """
        set.seed(1); best <- lm(normal ~ ., d)
        squares <- replicate(100, {
            coef <- coef(lm(normal ~ . - 1, sketch(d, obs_sketch = 256, method = method)))
            sum((d$normal - model.matrix(best) %*% coef)^2)
        })
        list(quartiles = quantile(squares, 1:3 / 4) / deviance(best))
    """
    return Case(f"error ratios of sketch({method})", code, ours, _numbers, "RaProR", 0.01, {"method": method})


CASES = [
    *(
        _replayed(formula, size, approach)
        for formula, size in [
            ("normal ~ .", 1000),
            ("normal ~ a * b + I(c^2)", 700),
            ("normal ~ a + b - 1", 2999),
        ]
        for approach in "13"
    ),
    _lm("normal ~ a * g + gappy + poly(b, 2)"),
    _lm("normal ~ 0 + g + a + b + I(a - b) + offset(c)"),
    _lm("normal ~ year + I(year^2) + a"),
    _lm("normal ~ stamp * g + a"),
    _lm("big ~ a + b"),
    *(_shape(method, epsilon=0.05) for method in "RSC"),
    *(_shape(method, obs_sketch=128, affine=False) for method in "RSC"),
    _shape("R", epsilon=0.3, affine=False),
    *map(_errors, "RSC"),
]
