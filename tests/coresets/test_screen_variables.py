import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ssppy
from ssppy import screen_variables


@pytest.fixture
def wide():
    x = np.random.default_rng(0).integers(2, size=(80, 300))
    return pd.DataFrame(x).add_prefix("v").assign(y=x[:, 3] & x[:, 17])


@given(st.integers(0, 10_000), st.sampled_from(["plain", "repeated row", "large mean", "standardized"]))
def test_scores_are_the_hat_matrix(seed, kind):
    z = np.random.default_rng(seed).normal(size=(8, 31)) + 1e5 * (kind == "large mean")
    z[0] = z[1] if kind == "repeated row" else z[0]
    table = screen_variables(z[:, :-1], z[:, -1], 100, standardize=kind == "standardized")
    assert table.cross_leverage.abs().is_monotonic_decreasing and table["rank"].tolist() == list(range(1, 31))
    z = (z - z.mean(axis=0)) / z.std(axis=0) if kind == "standardized" else z
    hat, table = np.linalg.pinv(z, 1e-12) @ z, table.loc[[f"V{j}" for j in range(1, 31)]]
    np.testing.assert_allclose(table.cross_leverage, hat[:-1, -1], atol=1e-8)
    np.testing.assert_allclose(table.leverage, np.diag(hat)[:-1], atol=1e-8)
    np.testing.assert_allclose(table.correlation, np.corrcoef(z.T)[:-1, -1], atol=1e-8)


@pytest.mark.parametrize("method", ["leverage", "correlation"])
def test_each_method_ranks_by_its_score(wide, method):
    scores = screen_variables(wide, "y", 300)[method].abs()
    np.testing.assert_allclose(screen_variables(wide, "y", 7, method)[method].abs(), scores.nlargest(7))


def test_every_source_finds_the_planted_interaction(wide, tmp_path):
    expected = screen_variables(wide, "y", 5)
    assert set(expected.index[:2]) == {"v3", "v17"}
    wide.to_parquet(tmp_path / "wide.parquet")
    wide.to_csv(tmp_path / "wide.csv", index=False)
    labelled = wide.assign(y=np.where(wide.y, "yes", "no"), v3=wide.v3.astype("category"))
    others = [pl.from_pandas(wide), dd.from_pandas(wide, npartitions=2), wide.astype(bool), labelled]
    for other in [*others, *tmp_path.iterdir()]:
        with ssppy.settings(chunk_rows=30):
            pd.testing.assert_frame_equal(screen_variables(other, "y", 5), expected)


def test_missing_values(wide):
    gappy = wide.astype(float)
    gappy.loc[0, "y"] = gappy.loc[[1, 2], "v3"] = np.nan
    before, table = gappy.copy(), screen_variables(gappy, "y", 5)
    filled = screen_variables(gappy[1:].fillna(gappy[1:].mean()), "y", 5)
    pd.testing.assert_frame_equal(table.drop(columns="n_missing"), filled.drop(columns="n_missing"))
    assert table.n_missing["v3"] == 2 and gappy.equals(before)


@pytest.mark.parametrize(
    ("change", "response", "message"),
    [
        ({}, "Y", "Did you mean 'y'"),
        ({}, [0, 1], "80 rows"),
        ({"y": 1}, "y", "two distinct values"),
        ({"v9": "text"}, "y", "'v9' holds labels"),
        ({"v9": np.inf}, "y", "v9 holds an infinite"),
        ({"y": list("abcd") * 20}, "y", "4 labels"),
    ],
)
def test_refusals(wide, change, response, message):
    with pytest.raises(ssppy.DataError, match=message):
        screen_variables(wide.assign(**change), response, 5)


def test_a_long_table_needs_correlation(wide):
    long = wide[["v3", "v4", "y"]]
    with pytest.raises(ssppy.SsppyError, match="more rows than variables"):
        screen_variables(long, "y", 1)
    assert screen_variables(long, "y", 1, "correlation").index.tolist() == ["v3"]


def test_a_tall_table_is_screened_by_correlation_alone():
    x = np.random.default_rng(0).normal(size=(200_000, 5))
    y = x[:, 3] + x[:, 1] / 9
    best = ssppy.screen_variables(x, y, 2, method="correlation")
    assert list(best.index) == ["V4", "V2"] and best[["leverage", "cross_leverage"]].isna().all(axis=None)
    np.testing.assert_allclose(best.correlation, np.corrcoef(x.T, y)[-1, [3, 1]])
