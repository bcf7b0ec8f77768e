"""The cases' data. It comes from R's stream, which no NumPy release can change."""

import functools

import numpy as np
import pandas as pd
from scipy import special

from ssppy import RStream


@functools.cache
def regression(n=6000):
    """Three covariates, two rare features, a factor, and a response for each kind of model."""
    stream = RStream(7)
    x = stream.rnorm(3 * n).reshape(3, n)
    data = pd.DataFrame({"a": x[0], "b": 0.5 * x[0] + x[1], "c": 2 * x[2] + 1})
    data["z1"], data["z2"] = stream.rbinom(n, 1, 0.04), stream.rbinom(n, 1, 0.01)
    data["g"] = stream.sample(["north", "south", "east"], n, True)
    eta = (0.6 * data.a - 0.4 * data.b + 0.1 * data.c + 0.5 * data.z1).to_numpy()
    gumbel = -np.log(-np.log(stream.runif(3 * n).reshape(3, n)))
    return data.assign(
        binary=stream.rbinom(n, 1, special.expit(eta - 0.5)),
        rare=stream.rbinom(n, 1, special.expit(eta - 4)),
        count=np.floor(np.exp(0.5 * eta + 1) * stream.runif(n, 0, 2)),
        positive=-np.log(stream.runif(n) * stream.runif(n) * stream.runif(n)) / (9 + eta),
        normal=eta + stream.rnorm(n) * (1 + 0.3 * np.abs(data.a)),
        kind=(np.outer([0, 1, -1], eta) + gumbel).argmax(axis=0),
        gappy=np.where(stream.runif(n) < 0.1, np.nan, data.c),
    )


@functools.cache
def mixed(n=40):
    """A column of each kind that a formula can meet."""
    stream = RStream(11)

    def some(*values):
        return stream.sample(list(values), n, True)

    data = pd.DataFrame({"y": stream.rnorm(n), "x": stream.rnorm(n), "p": stream.runif(n, 1, 5)})
    return data.assign(
        k=some(-3, 1, 2, 10),
        g=some("a", "b", "c"),
        h=some("u", "v"),
        words=some("b", "B", "a b", "ab", "_a", "10", "9", "É", "e", "Z"),
        o=pd.Categorical(some("lo", "mid", "hi", "top"), ["lo", "mid", "hi", "top"], ordered=True),
        u=pd.Categorical(some("q", "r", "s"), ["none", "s", "q", "r"]),
        l=some(True, False),
        lna=pd.Series(some(True, False), dtype="boolean").mask(stream.runif(n) < 0.2),
        xna=data.x.mask(stream.runif(n) < 0.2) * data.p,
        ties=np.maximum(data.x.round(1), -0.3),
        **{"a.b": data.p**2, "lambda": data.x**3},
    )
