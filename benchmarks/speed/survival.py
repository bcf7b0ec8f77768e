"""coxph() beside lifelines and R, and its memory on a Parquet file of 100 million rows."""

import importlib.util
import re
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import ssppy
from benchmarks.measure import r_seconds, seconds

_FORMULA = "Surv(time, status) ~ " + " + ".join(f"x{j}" for j in range(10))
_MEASURED = """import re, sys, time, ssppy
start = time.perf_counter()
ssppy.coxph(*sys.argv[1:], progress=False)
print(time.perf_counter() - start, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def _data(n, in_days, seed=0):
    rng = np.random.default_rng(seed)
    columns = {f"x{j}": rng.standard_normal(n) for j in range(10)}
    event, censoring = rng.exponential(1500, n) / np.exp(0.2 * sum(columns.values())), rng.uniform(0, 3650, n)
    time = np.minimum(event, censoring)
    return pd.DataFrame(columns | {"time": np.ceil(time) if in_days else time, "status": event < censoring}, copy=False)


def _timed(options, kind):
    data = _data(n := int(5e6 * options.scale), kind == "days")
    fit = partial(ssppy.coxph, _FORMULA, data, progress=False)
    clustered = partial(fit, cluster=np.random.default_rng(1).integers(20_000, size=n))
    clustered()  # compiles the loops
    row = {"times": kind, "rows": n, "seconds": seconds(fit), "clustered": seconds(clustered)}
    if importlib.util.find_spec("lifelines"):
        from lifelines import CoxPHFitter

        CoxPHFitter().fit(data[:5000], "time", "status")
        row["lifelines"] = seconds(lambda: CoxPHFitter().fit(data, "time", "status"), 1)
    warm_up = f"invisible(coxph({_FORMULA}, head(d, 5000)))"
    row["R"] = r_seconds(options, "survival", f"coxph({_FORMULA}, d)", data, setup=warm_up)
    return row | {f"times {peer}": row[peer] / row["seconds"] for peer in ("lifelines", "R") if peer in row}


def _memory(options):
    n_parts = max(round(100 * options.scale), 1)
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        part = pa.Table.from_pandas(_data(10**6, True).round(2))  # rounded, to keep the file small
        with pq.ParquetWriter(file.name, part.schema) as writer:
            for _ in range(n_parts):
                writer.write_table(part)
        output = subprocess.check_output([sys.executable, "-c", _MEASURED, _FORMULA, file.name], text=True)
    took, peak = map(float, output.split())
    return {"rows": n_parts * 10**6, "seconds": took, "peak MB": peak / 1024}


def run(options):
    kinds = [kind for kind in ("days", "continuous") if re.search(options.only, kind)]
    yield "Cox fits of 10 columns, in seconds", pd.DataFrame([_timed(options, kind) for kind in kinds])
    if re.search(options.only, "memory"):
        yield "A Cox fit of Parquet, with times in days", pd.DataFrame([_memory(options)])
