"""The data of the studies of designs, coresets and screening."""

import numpy as np
import pandas as pd
from scipy import special

# Lie and Munteanu's coefficients, intercept first.
PAPER_COEF = {
    "poisson-identity": np.array([12.645, -6.322, 7.259, 14.122, 1.705, -1.925, -3.217]),
    "poisson-sqrt": np.array([2.827, -1.999, 2.296, 4.466, 0.539, -0.609, -1.017]),
}


def table(x, **columns):
    return pd.DataFrame({f"x{j + 1}": np.ascontiguousarray(column) for j, column in enumerate(x)} | columns)


def covariates(rng, kind, n, d, correlation=0.5):
    """Equally correlated, with a variable in each row of the array."""
    x = np.sqrt(1 - correlation) * rng.standard_normal((d, n)) + np.sqrt(correlation) * rng.standard_normal(n)
    return {
        "normal": lambda: x,
        "t3": lambda: x / np.sqrt(rng.chisquare(3, n) / 3),
        "lognormal": lambda: np.exp(x),
    }[kind]()


def simplex(rng, model, n=100_000, coef=None):
    """The Poisson paper's experiment: the corners of the unit simplex, and a cloud inside it."""
    coef = PAPER_COEF[model] if coef is None else coef
    d = len(coef) - 1
    x = rng.standard_normal((d, n))
    x -= x.min(axis=1, keepdims=True)
    x *= 0.99 / x.sum(axis=0).max()
    x[:, : d + 1] = np.eye(d, d + 1)
    eta = coef[0] + coef[1:] @ x
    return table(x, y=rng.poisson(eta**2 if model == "poisson-sqrt" else eta))


def far_rows(rng, n=50_000, far=10):
    """A steep logistic trend in x1, which a few far rows of the wrong class flatten."""
    x = rng.standard_normal((2, n))
    y = rng.random(n) < special.expit(3 * x[0])
    x[0, :far], y[:far] = n / 50, False
    return table(x, y=y)


def planted(rng, n, d, kind):
    """Binary variables, and a response that is the product of the first two, with 15% of it flipped."""
    frequencies = rng.uniform(0.02, 0.5, d) if kind == "mixed frequencies" else np.full(d, 0.5)
    frequencies[:2] = 0.5
    if kind == "two populations":
        gaps = np.append([0.25, 0.25], rng.uniform(-0.35, 0.35, d - 2))
        frequencies = frequencies + np.outer(rng.choice([-1, 1], n), gaps)
    x = (rng.random((n, d), np.float32) < frequencies).view(np.int8)
    return x, (x[:, 0] & x[:, 1]) ^ (rng.random(n) < 0.15)
