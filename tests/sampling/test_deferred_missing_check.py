"""Deferring the check for missing values never changes an answer."""

import numpy as np
import pytest

import ssppy
from ssppy.formula.dataset import open_dataset
from ssppy.sampling import deferred_missing_check
from tests.helpers import simulated

CALLS = [
    lambda data, size: ssppy.ssp_glm("y ~ x + g:t + z", data, 200, size, criterion="optA", rng=1),
    lambda data, size: ssppy.ssp_relogit("rare ~ x + g:t + z", data, 200, size, rng=1),
    lambda data, size: ssppy.ssp_softmax("kind ~ x + g:t + z", data, 200, size, rng=1),
    lambda data, size: ssppy.ssp_quantreg("normal ~ x + g:t + z", data, 200, size, B=1, rng=1),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("size", [600, 8000])
@pytest.mark.parametrize(
    ("column", "rows"), [("x", []), ("x", [7000]), ("t", [3]), ("t", [7000]), ("z", range(300, 8000, 3))]
)
def test_the_same_fit_wherever_values_are_missing(monkeypatch, call, size, column, rows):
    data = simulated(8000).astype({"z": float})
    data.loc[rows, column] = np.nan
    data.loc[rows, "y"] = 7  # invalid, but in rows that are dropped
    expected = call(data, size)
    monkeypatch.setattr(deferred_missing_check, "LEAST_ROWS", 0)
    assert str(call(data, size)) == str(expected)


@pytest.mark.parametrize("call", CALLS)
def test_an_infinite_value_is_still_named(monkeypatch, call):
    data = simulated(8000)
    data.loc[7000, "x"] = -np.inf
    monkeypatch.setattr(deferred_missing_check, "LEAST_ROWS", 0)
    with pytest.raises(ssppy.DataError, match="x is -inf in row 7000"):
        call(data, 600)


def test_a_restart_leaves_the_callers_generator_where_one_run_would(monkeypatch):
    data, states = simulated(8000), []
    data.loc[7000, "x"] = np.nan
    for least_rows in (10**9, 0):
        monkeypatch.setattr(deferred_missing_check, "LEAST_ROWS", least_rows)
        rng = np.random.default_rng(1)
        states.append((ssppy.ssp_glm("y ~ x", data, 200, 600, rng=rng).N, rng.random()))
    assert states[0] == states[1] and states[0][0] == 7999


def test_an_error_on_complete_rows_is_not_retried(monkeypatch):
    monkeypatch.setattr(deferred_missing_check, "LEAST_ROWS", 0)
    checks = []

    def failing(dataset, check):
        checks.append(check.deferred)
        raise ssppy.FitError("no fit")

    with open_dataset("y ~ x", simulated(500)) as dataset, pytest.raises(ssppy.FitError):
        deferred_missing_check.with_deferred_missing_check(failing, dataset)
    assert checks == [{"x"}]
