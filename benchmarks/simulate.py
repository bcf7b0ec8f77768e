"""Runs a simulation's seeds on several processes."""

import functools
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ssppy
from ssppy.data.threads import single_threaded_blas


def _on_one_thread(function, seed):
    with ssppy.settings(threads=1), single_threaded_blas():
        return function(seed)


def over_seeds(options, function, runs=None):
    """`function(seed)` for each seed from 0. It must be picklable: a module's function, or a partial of one."""
    with ProcessPoolExecutor(options.workers) as pool:
        return list(pool.map(functools.partial(_on_one_thread, function), range(runs or options.runs), chunksize=10))


def coverage(errors, standard_errors):
    """The share of 95% intervals that cover, in percent, for each coefficient."""
    return 100 * np.mean(np.abs(errors) <= 1.959964 * np.asarray(standard_errors), axis=0)
