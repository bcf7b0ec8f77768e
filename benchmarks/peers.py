"""What a Python user would otherwise run: a fit of all rows, from the same frame."""

import importlib.util
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg

from benchmarks.measure import seconds


def _matrix(formula, frame):
    """y and standardised dense columns. Splines have no peer with R's basis, so their columns go in plain."""
    frame = frame.dropna()
    response = formula.partition(" ~")[0]
    x = pd.get_dummies(frame.drop(columns=response), drop_first=True).to_numpy(float)
    return frame[response].to_numpy(), (x - x.mean(axis=0)) / x.std(axis=0)


def _glum(family, drop_missing=True):
    def fit(formula, frame):
        from glum import GeneralizedLinearRegressor

        frame, response = frame.dropna() if drop_missing else frame, formula.partition(" ~")[0]
        x = frame.drop(columns=response)
        x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
        GeneralizedLinearRegressor(family=family, drop_first=True).fit(x, frame[response])

    return fit


def _sklearn_logistic(formula, frame):
    from sklearn.linear_model import LogisticRegression

    y, x = _matrix(formula, frame)
    LogisticRegression(C=np.inf).fit(x, y)


def _sklearn_linear(formula, frame):
    from sklearn.linear_model import Ridge

    y, x = _matrix(formula, frame)
    Ridge(alpha=1e-9, solver="cholesky", copy_X=False).fit(x, y)


def _statsmodels_quantreg(formula, frame):
    from statsmodels.regression.quantile_regression import QuantReg

    y, x = _matrix(formula, frame)
    # Ten of its steps are a lower bound on its time; it needs many more to converge.
    QuantReg(y, np.column_stack([np.ones(len(y)), x])).fit(max_iter=10)


def _scipy_sketch(formula, frame):
    linalg.clarkson_woodruff_transform(pd.get_dummies(frame.dropna(), drop_first=True).to_numpy(float), 2048)


_LOGISTIC = {"glum": _glum("binomial"), "sklearn": _sklearn_logistic}
_LINEAR = {"glum": _glum("gaussian"), "sklearn": _sklearn_linear}
_PEERS = {
    "ssp_softmax": {"sklearn": _sklearn_logistic},
    "ssp_quantreg": {"statsmodels": _statsmodels_quantreg},
    "raproj": {"scipy": _scipy_sketch},
    "mr_regression": _LINEAR,
    "ssp_lm": _LINEAR,
}


def fastest(function, formula, frame):
    """The name and the seconds of the fastest installed peer."""
    installed = {name: fit for name, fit in _PEERS.get(function, _LOGISTIC).items() if importlib.util.find_spec(name)}
    times = {name: seconds(lambda fit=fit: fit(formula, frame), 3, 0.5) for name, fit in installed.items()}
    return min(times.items(), key=lambda item: item[1], default=("", np.nan))


def _sklearn_unscaled(family, formula, frame):
    from sklearn import linear_model

    models = {
        "binomial": linear_model.LogisticRegression(C=np.inf),
        "poisson": linear_model.PoissonRegressor(alpha=0),
        "gaussian": linear_model.Ridge(alpha=1e-9, solver="cholesky"),
    }
    models[family].fit(frame.drop(columns="y"), frame.y)


def exact(family, with_sklearn):
    """Fits of y on a complete frame's other columns, at default tolerances and without standard errors."""
    fits = {"glum": _glum(family, drop_missing=False)}
    return fits | {"sklearn": partial(_sklearn_unscaled, family)} if with_sklearn else fits
