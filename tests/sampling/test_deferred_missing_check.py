"""Hoping for complete columns never changes an answer."""

import numpy as np
import pytest

import ssppy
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
def test_the_same_fit_wherever_the_gaps_are(monkeypatch, call, size, column, rows):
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
