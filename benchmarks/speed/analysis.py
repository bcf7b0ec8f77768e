"""What follows a fit, beside the fit itself."""

import re
from functools import partial

import numpy as np
import pandas as pd

import ssppy
from benchmarks.measure import seconds


def _cases(options):
    rng, n = np.random.default_rng(0), int(1e7 * options.scale)
    data = pd.DataFrame({f"x{j}": rng.standard_normal(n) for j in range(20)})
    data["y"] = 0.2 * sum(data[name] for name in data) + rng.logistic(size=n) > 0
    fitting = partial(ssppy.glm, "y ~ .", data, "binomial")
    fit, fit_seconds = fitting(), seconds(fitting)
    for name in ("marginal_effects", "evaluate", "predict", "anova", "tidy"):
        if re.search(options.only, name):
            took = seconds(getattr(fit, name))
            yield {"call": f"{name}()", "data": f"{n:,} by 20", "seconds": took, "share of the fit": took / fit_seconds}


def run(options):
    yield "After a logistic fit", pd.DataFrame(_cases(options))
