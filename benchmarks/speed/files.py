"""Time and peak memory on Parquet of up to 100 million rows, and mr_regression on a CSV beside R."""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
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
    passes, fold = [], Source.fold

    def timed_fold(*args, **keywords):
        start, result = time.perf_counter(), fold(*args, **keywords)
        passes.append(time.perf_counter() - start)
        return result

    Source.fold = timed_fold
    _CALLS[name](paths)
    return passes, int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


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
        if re.search(options.only, "CSV"):
            yield "mr_regression on a CSV of 20 columns", pd.DataFrame([_csv_row(options, Path(folder, "d.csv"))])
