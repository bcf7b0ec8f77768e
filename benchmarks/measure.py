"""Clocks, the read floor, peak memory, and R in a process of its own."""

import shutil
import subprocess
import tempfile
import time
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd


def seconds(function, repeats=5, patience=3.0):
    """The best of a few runs, or of fewer once `patience` seconds are spent."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def read_floor(frame):
    """`.sum()` of each column's array on one thread. A factor counts by its codes."""
    arrays = [
        column.to_numpy() if pd.api.types.is_numeric_dtype(column) else pd.Categorical(column).codes
        for _, column in frame.items()
    ]
    return seconds(lambda: [array.sum() for array in arrays])


def extra_bytes(function):
    """The most that NumPy and Python hold at once during the call, beyond what they held before."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rscript(code, timeout=None):
    return subprocess.run(["Rscript", "-"], input=code, capture_output=True, text=True, timeout=timeout)


@cache
def r_has(package):
    return bool(shutil.which("Rscript")) and rscript(f"library({package})").returncode == 0


def r_seconds(options, package, call, frame, repeats=1, setup="", timeout=600):
    """Time `call` in R, where `d` is the frame. NaN if R or the package is missing, or if the call fails."""
    if options.no_r or not r_has(package):
        return np.nan
    with tempfile.TemporaryDirectory() as folder:
        lines = [f"suppressMessages(library({package})); d <- list()"]
        for position, (name, column) in enumerate(frame.items()):
            path = Path(folder, str(position))
            read = f"readBin('{path}', 'double', {len(frame)})"
            if not pd.api.types.is_numeric_dtype(column):
                values = pd.Categorical(column)
                levels = ", ".join(repr(str(level)) for level in values.categories)
                read, column = f"c(NA, {levels})[{read} + 2]", pd.Series(values.codes)
                read = f"factor({read}, c({levels}))" if frame[name].dtype == "category" else read
            column.to_numpy(float).tofile(path)
            lines.append(f"d[[{name!r}]] <- {read}")
        lines += [
            f"d <- as.data.frame(d, check.names = FALSE); set.seed(1); {setup}",
            f"once <- function() {{ t <- Sys.time(); capture.output(x <- {call})",
            "as.numeric(Sys.time() - t, 'secs') }",
            f"cat('\\n', min(replicate({repeats}, once())))",
        ]
        try:
            done = rscript("\n".join(lines), timeout)
        except subprocess.TimeoutExpired:
            return np.nan
    return float(done.stdout.split()[-1]) if done.returncode == 0 else np.nan
