"""Absorbed effects beside pyfixest, fixest and hdfe-stream, with clustered errors; and memory on a very large file.

The last case writes some gigabytes, and runs only with ``--only memory``.
"""

import importlib.util
import re
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import ssppy
from benchmarks.measure import r_seconds, seconds

_TERMS = " + ".join(f"x{j}" for j in range(10))
_LINEAR, _POISSON = f"y ~ {_TERMS} | worker + firm + year", f"count ~ {_TERMS} | worker + firm"
_CASES = {"well mixed": (_LINEAR, False), "thinly linked": (_LINEAR, True), "poisson": (_POISSON, False)}
_PEAK = """import resource, sys, time, ssppy
start = time.perf_counter()
ssppy.glm(sys.argv[1], sys.argv[2], cluster="firm", progress=False)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"""


def panel(n, is_thin, n_workers=None, seed=0):
    """Workers have a home firm. One row in five is at another: any firm, or if `is_thin` the next one."""
    rng, n_workers = np.random.default_rng(seed), n_workers or n // 10
    worker, year, n_firms = rng.integers(n_workers, size=n), rng.integers(10, size=n), max(n_workers // 23, 2)
    move = (rng.random(n) < 0.2) * (1 if is_thin else rng.integers(n_firms, size=n))
    firm = (worker % n_firms + move) % (n_firms + is_thin)
    effects = (np.sin(worker) + np.cos(firm) + year / 10) / 2
    columns = {f"x{j}": rng.standard_normal(n) + effects for j in range(10)}
    eta = 0.05 * sum(columns.values()) + effects
    columns |= {"y": eta + rng.standard_normal(n), "count": rng.poisson(np.exp(eta)).astype(float)}
    return pd.DataFrame(columns | {"worker": worker, "firm": firm, "year": year}, copy=False)


def _pyfixest(formula, is_thin, data):
    """Its alternating projections take minutes on a chain, so there only its other solver is timed."""
    if not importlib.util.find_spec("pyfixest"):
        return np.nan
    import pyfixest

    fit = partial(pyfixest.fepois if formula == _POISSON else pyfixest.feols, formula, vcov={"CRV1": "firm"})
    fit(panel(2000, False))
    solvers = [pyfixest.LsmrDemeaner()] + [pyfixest.MapDemeaner()] * (not is_thin)
    return min(seconds(partial(fit, data, demeaner=solver, lean=True), patience=1) for solver in solvers)


def _in_memory(options, n):
    for name, (formula, is_thin) in _CASES.items():
        if re.search(options.only, name):
            data, family = panel(n, is_thin), "poisson" if formula == _POISSON else "gaussian"
            ours = seconds(partial(ssppy.glm, formula, data, family, cluster="firm", progress=False))
            call = f"{'fepois' if formula == _POISSON else 'feols'}({formula}, d, cluster = ~firm, nthreads = 0)"
            peers = {"pyfixest": _pyfixest(formula, is_thin, data)}
            peers["fixest"] = r_seconds(options, "fixest", call, data, timeout=10 + n / (2e5 if is_thin else 5e4))
            yield {"case": name, "ssppy": ours, **peers, "times faster": pd.Series(peers).min() / ours}


def _from_parquet(n, folder):
    for name, (formula, is_thin) in list(_CASES.items())[:2]:
        panel(n, is_thin).to_parquet(path := str(folder / "panel.parquet"))
        ours, theirs = seconds(partial(ssppy.glm, formula, path, cluster="firm", progress=False)), np.nan
        if importlib.util.find_spec("hdfe_stream"):
            from hdfe_stream import feols_stream

            fit = partial(feols_stream, formula, path, workdir=str(folder), vcov={"CRV1": "firm"}, verbose=False)
            theirs = seconds(fit, repeats=2, patience=np.inf)
        yield {"case": name, "ssppy": ours, "hdfe-stream": theirs, "times faster": theirs / ours}


def _memory(n, folder):
    """Workers move along a chain, so that the distinct pairs do not grow with the rows."""
    for part in range(max(n // 2_000_000, 1)):
        data = panel(min(n, 2_000_000), True, n // 100, part).astype({f"x{j}": "float32" for j in range(10)})
        pq.write_table(pa.Table.from_pandas(data), folder / f"{part:03}.parquet", use_dictionary=False)
    command = [sys.executable, "-c", _PEAK, _LINEAR, str(folder / "*.parquet")]
    took, peak = map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    yield {"workers": n // 100, "seconds": took, "peak MB": peak / (1e6 if sys.platform == "darwin" else 1e3)}


def run(options):
    warnings.filterwarnings("ignore", ".*(singleton|separation)")
    for is_thin in (False, True):  # compiles the loops
        ssppy.glm(_LINEAR, panel(200_000, is_thin), cluster="firm", progress=False)
    n, most = int(5e6 * options.scale), int(1e8 * options.scale)
    yield f"Absorbed effects on {n:,} rows by 10, in seconds", pd.DataFrame(_in_memory(options, n))
    with tempfile.TemporaryDirectory() as folder:
        if re.search(options.only, "parquet"):
            yield f"The same from Parquet, {n:,} rows", pd.DataFrame(_from_parquet(n, Path(folder)))
        if options.only == "memory":
            yield f"Absorbed effects on {most:,} rows from Parquet", pd.DataFrame(_memory(most, Path(folder)))
