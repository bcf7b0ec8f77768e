"""On real data no model is true. Do the fits succeed, and does `cov_sampling` cover the fit of all rows?"""

import re
from functools import partial

import numpy as np
import pandas as pd

import ssppy
from benchmarks.datasets import flights
from benchmarks.simulate import over_seeds

_TERMS = "carrier + origin + hour + distance"
_CASES = {
    "ssp_glm late": partial(ssppy.ssp_glm, f"late ~ {_TERMS}", n_ssp=5000),
    "ssp_relogit very_late": partial(ssppy.ssp_relogit, f"very_late ~ {_TERMS}", n_ssp=5000),
    "ssp_softmax origin": partial(ssppy.ssp_softmax, "origin ~ hour + distance", n_ssp=5000),
    "ssp_softmax origin, with carrier": partial(ssppy.ssp_softmax, "origin ~ carrier + hour + distance", n_ssp=5000),
    "ssp_quantreg arr_delay, 0.5": partial(ssppy.ssp_quantreg, f"arr_delay ~ {_TERMS}", n_ssp=1000),
    "ssp_quantreg arr_delay, 0.9": partial(ssppy.ssp_quantreg, f"arr_delay ~ {_TERMS}", n_ssp=1000, tau=0.9),
    "ssp_glm_rf late": partial(ssppy.ssp_glm_rf, f"late ~ {_TERMS}", n_ssp=5000),
}


def _one_run(name, full, seed):
    try:
        fit = _CASES[name](flights(), n_plt=1000, rng=seed)
    except ssppy.FitError:
        return None
    estimates = [(each.coef, each.cov_sampling) for each in (fit, fit.refine(steps=1))]
    return [np.abs(np.ravel(coef, "F") - full) <= 1.959964 * np.sqrt(np.diag(cov)) for coef, cov in estimates]


def run(options):
    rows, seeds = [], max(options.runs // 10, 1)
    for name in filter(partial(re.search, options.only), _CASES):
        full = np.ravel(_CASES[name](flights(), n_plt=1000, rng=seeds).refine().coef, "F")
        runs = [each for each in over_seeds(options, partial(_one_run, name, full), seeds) if each is not None]
        covered = 100 * np.mean(runs, axis=0)[:, np.isfinite(full)]
        figures = {
            "coverage": covered[0].mean(),
            "worst": covered[0].min(),
            "after one step": covered[1].mean(),
        }
        rows.append({"case": name, "succeeded": f"{len(runs)} of {seeds}", **figures})
    yield "flights, sizes 1000 / 5000", pd.DataFrame(rows)
