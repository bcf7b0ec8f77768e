"""Time and peak memory on up to 100 million rows of Parquet, polars and DuckDB, and mr_regression on a CSV beside R."""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

import ssppy
from benchmarks import datasets
from benchmarks.measure import r_seconds, seconds
from ssppy.data.source import Source
from ssppy.data.threads import thread_count

_CALLS = {
    "ssp_relogit": lambda data: ssppy.ssp_relogit("y ~ .", data, 1000, 5000, rng=1, progress=False),
    "raproj C": lambda data: ssppy.raproj(data, obs_sketch=1024, method="C", rng=1, progress=False),
    "mr_regression": lambda data: ssppy.mr_regression("y ~ .", data, progress=False),
}


def _write_part(folder, part, rows):
    rng = np.random.default_rng(part)
    frame = datasets.covariates(rng, rows, 9)
    frame["y"] = datasets.bernoulli(rng, datasets.linear(frame, np.r_[-9, np.full(9, 0.3)]))
    parquet.write_table(pa.table(frame), folder / f"part.{part}.parquet", use_dictionary=["y"])


def _bare_read(paths):
    """Decode every column and keep nothing, on as many threads as a fold has."""

    def read(path):
        for _ in parquet.ParquetFile(path).iter_batches(1 << 17, use_threads=False):
            pass

    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(read, paths))


def _measured(name, paths):
    """In a process of its own, so that the peak is this call's: the seconds of each pass, and megabytes."""
    _CALLS[name](paths[:2])  # loads the compiled loops
    passes, fold = [], Source.fold

    def timed_fold(*args, **keywords):
        start, result = time.perf_counter(), fold(*args, **keywords)
        passes.append(time.perf_counter() - start)
        return result

    Source.fold = timed_fold
    _CALLS[name](paths)
    return passes, _peak_megabytes()


def _peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _engine_peak(engine, pattern, fit):
    """In a process of its own: the peak of a fit with its refine(), or of the engine giving its rows to nothing."""
    if engine == "LazyFrame":
        import polars as pl

        query = pl.scan_parquet(pattern).filter(pl.col.x > -9)
        batches = partial(query.collect_batches, chunk_size=1 << 17)
    else:
        import duckdb

        query = duckdb.read_parquet(pattern).filter("x > -9")
        batches = partial(query.to_arrow_reader, 1 << 17)
    if fit:
        rows = ssppy.ssp_glm("y ~ x + k", query, family="gaussian", rng=1, progress=False).refine().N
    else:
        rows = sum(map(len, batches()))
    return rows, _peak_megabytes()


def _engine_rows(options, folder):
    rng, rows = np.random.default_rng(0), int(1e6 * options.scale)
    x, k = rng.normal(size=rows).astype("f4"), rng.integers(0, 9, rows, "i1")
    parquet.write_table(pa.table({"x": x, "k": k, "y": x + rng.normal(size=rows).astype("f4")}), folder / "0.parquet")
    for part in range(1, 100):
        (folder / f"{part}.parquet").hardlink_to(folder / "0.parquet")
    for engine in ("LazyFrame", "DuckDB"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            (_, alone), (n, peak) = pool.map(partial(_engine_peak, engine, f"{folder}/*.parquet"), (False, True))
        yield {"case": engine, "rows": f"{n:,}", "engine alone, MB": alone, "peak MB": peak, "added MB": peak - alone}


def _parquet_rows(options, folder):
    rows = int(1e6 * options.scale)
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(lambda part: _write_part(folder, part, rows), range(100)))
    for n_files in (10, 100):
        paths = [folder / f"part.{part}.parquet" for part in range(n_files)]
        bare = seconds(lambda paths=paths: _bare_read(paths), 3, 8)
        for name in _CALLS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                passes, megabytes = pool.submit(_measured, name, paths).result()
            ratios = ", ".join(f"{each / bare:.2f}" for each in passes)
            figures = {"bare read": bare, "seconds": sum(passes), "passes / bare read": ratios, "peak MB": megabytes}
            yield {"case": name, "rows": f"{n_files * rows:,}", **figures}


def _csv_row(options, path):
    rng = np.random.default_rng(0)
    frame = datasets.covariates(rng, int(2e6 * options.scale), 19)
    csv.write_csv(pa.table(frame.assign(y=frame.sum(axis=1) + rng.normal(size=len(frame))).round(6)), path)
    ours, bare = (
        seconds(lambda: ssppy.mr_regression("y ~ .", path, progress=False), 3),
        seconds(lambda: csv.read_csv(path), 3),
    )
    call = f"mrfrequentist(y ~ ., fileMr = '{path}', obsPerBlock = 1e5, approach = '3')"
    in_r = r_seconds(options, "mrregression", call, frame[:1])
    return {
        "rows": f"{len(frame):,}",
        "seconds": ours,
        "pyarrow's read": bare,
        "R seconds": in_r,
        "R / ours": in_r / ours,
    }


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        if re.search(options.only, "Parquet"):
            yield "Parquet, 10 columns (peak memory needs Linux)", pd.DataFrame(_parquet_rows(options, Path(folder)))
        if re.search(options.only, "Engines"):
            (engines := Path(folder, "engines")).mkdir()
            yield "ssp_glm and refine() on a query of 3 columns", pd.DataFrame(_engine_rows(options, engines))
        if re.search(options.only, "CSV"):
            yield "mr_regression on a CSV of 20 columns", pd.DataFrame([_csv_row(options, Path(folder, "d.csv"))])
