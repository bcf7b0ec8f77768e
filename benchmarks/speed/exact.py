"""glm() on all rows: what clustered errors add."""

import re
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import ssppy
from benchmarks.measure import seconds


def _clusters(options):
    rng, n = np.random.default_rng(0), int(1e7 * options.scale)
    columns = {f"x{j}": rng.standard_normal(n) for j in range(20)}
    terms, eta = " + ".join(columns), 0.2 * sum(columns.values())
    responses = {"binomial": rng.random(n) < special.expit(eta), "gaussian": eta + rng.standard_normal(n)}
    keys = {f"{count:,}, shuffled": rng.integers(count, size=n) for count in (50, 1000, 20_000, n // 10)}
    keys[f"{n // 10:,}, sorted"] = np.arange(n) // 10
    data = pd.DataFrame(columns | responses | keys, copy=False)
    for family in responses:
        fit = partial(ssppy.glm, f"{family} ~ {terms}", data, family, progress=False)
        plain = seconds(fit)
        for key in keys:
            took = seconds(partial(fit, cluster=key))
            yield {"family": family, "clusters": key, "seconds": took, "added %": 100 * (took / plain - 1)}


def run(options):
    if re.search(options.only, "clusters"):
        yield f"Clustered errors on {int(1e7 * options.scale):,} rows by 20", pd.DataFrame(_clusters(options))
