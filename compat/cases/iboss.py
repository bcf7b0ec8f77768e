"""ssp_lm's "iboss" against the IBOSS package."""

import functools

import numpy as np
import pandas as pd

import ssppy
from compat.case import Case


@functools.cache
def _covariates(heavy_tails, n=20_000):
    """Five correlated columns. With heavy tails one row is often extreme in several, so the order matters."""
    stream = ssppy.RStream(11)
    x = stream.rnorm(5 * n).reshape(n, 5) + stream.rnorm(n)[:, None]
    x = x / np.sqrt(stream.runif(n))[:, None] if heavy_tails else x
    return pd.DataFrame(x, columns=list("abcde")).assign(y=x.sum(axis=1) + stream.rnorm(n))


def _iboss(columns, size, heavy_tails):
    def ours(data):
        fit = ssppy.ssp_lm(f"y ~ {' + '.join(columns)}", data, size, "iboss", likelihood="unweighted", rng=1)
        return {"index": fit.index, "coef": fit.coef}

    z = "d$a" if columns == "a" else f"as.matrix(d[1:{len(columns)}])"
    code = f"""fit <- suppressWarnings(iboss.od({z}, d$y, {size}))
        list(index = sort(fit$index) - 1, coef = fit$beta)"""
    name = f"iboss.od, {len(columns)} {'heavy-tailed' if heavy_tails else 'normal'} columns, k = {size}"
    return Case(name, code, ours, functools.partial(_covariates, heavy_tails), "IBOSS", 1e-9)


CASES = [
    _iboss("a", 30, False),
    _iboss("abcde", 1000, False),
    _iboss("abc", 100, False),
    _iboss("abcde", 6000, True),
]
