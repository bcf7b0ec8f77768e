import pickle
from functools import partial

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset

import ssppy

FORMULA = "y ~ scale(x) + poly(z, 2) + g + flag"


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 6000
    x = np.sort(rng.normal(size=n))
    return pd.DataFrame(
        {
            "y": rng.random(n) < 1 / (1 + np.exp(1 - x)),
            "x": np.where(rng.random(n) < 0.02, np.nan, x),
            "z": rng.integers(0, 9, n),
            # The baseline level is in the last file only.
            "g": np.where(np.arange(n) > 5600, "a", rng.choice(["b", "C c"], n)),
            "flag": rng.random(n) < 0.5,
        }
    )


def parts_of(frame):
    return (frame[500 * j : 500 * (j + 1)].reset_index(drop=True) for j in range(12))


def saved(frame, folder, suffix):
    for j, part in enumerate(parts_of(frame)):
        getattr(part, f"to_{suffix}")(folder / f"part.{j:02}.{suffix}")
    return folder


SOURCES = {
    **{suffix: partial(saved, suffix=suffix) for suffix in ("parquet", "csv", "feather")},
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=7),
    "lazy frame": lambda frame, _: pl.from_pandas(frame).lazy(),
    "duckdb": lambda frame, _: duckdb.from_arrow(pa.table(frame)),
    "arrow dataset": lambda frame, folder: dataset.dataset(saved(frame, folder, "parquet")),
    "arrow stream": lambda frame, _: pa.table(frame).to_reader(450),
    "iterator": lambda frame, _: parts_of(frame),
}


@pytest.fixture(params=SOURCES)
def data(request, frame, tmp_path):
    return SOURCES[request.param](frame, tmp_path)


SIZES, LINEAR = {"n_plt": 400, "n_ssp": 800, "rng": 1}, "x ~ y + poly(z, 2) + g + flag"
CALLS = {
    "ssp_glm": partial(ssppy.ssp_glm, FORMULA, **SIZES),
    "ssp_relogit": partial(ssppy.ssp_relogit, FORMULA, **SIZES),
    "ssp_softmax": partial(ssppy.ssp_softmax, "z %% 3 ~ ns(x, 3) + g", **SIZES),
    "ssp_quantreg": partial(ssppy.ssp_quantreg, LINEAR, tau=[0.3, 0.6], B=1, **SIZES),
    "ssp_glm_rf": partial(ssppy.ssp_glm_rf, FORMULA, criterion="BL-Lopt", balance_x_plt=True, **SIZES),
    "ssp_lm": partial(ssppy.ssp_lm, "z ~ x + g + flag", n_ssp=300, rng=1),
    "coreset": lambda data, **more: ssppy.coreset(FORMULA, data, 500, "logistic", rng=1, **more).fit(),
    "raproj": lambda data, **more: ssppy.raproj(data, obs_sketch=200, formula=LINEAR, rng=1, **more).fit(),
    "mr_regression": partial(ssppy.mr_regression, LINEAR),
}


@pytest.mark.parametrize("function", CALLS)
def test_every_source_gives_the_fit_of_its_frame(frame, data, function):
    subset = frame["z"].to_numpy() > 0
    expected = CALLS[function](frame, subset=subset)
    with ssppy.settings(chunk_rows=700):
        fit = CALLS[function](data, subset=subset)
    pd.testing.assert_frame_equal(fit.tidy().iloc[:, :2], expected.tidy().iloc[:, :2], rtol=1e-7)
    if hasattr(expected, "index"):
        np.testing.assert_array_equal(fit.index, expected.index)
        np.testing.assert_array_equal(fit.subsample["x"], expected.subsample["x"])


@pytest.mark.parametrize("data", ["parquet", "csv"], indirect=True)
def test_a_pickled_fit_refines_from_its_files_until_one_changes(frame, data):
    fit = pickle.loads(pickle.dumps(ssppy.ssp_glm(FORMULA, data, 400, 800, rng=1)))
    expected = ssppy.ssp_glm(FORMULA, frame, 400, 800, rng=1).refine()
    pd.testing.assert_series_equal(fit.refine().coef, expected.coef, rtol=1e-8)
    with next(data.glob("part.03.*")).open("ab") as file:
        file.write(b"\n")
    with pytest.raises(ssppy.DataError, match=r"part\.03\..* has changed"):
        fit.refine()


def test_every_source_refines_updates_and_is_predicted_as_its_frame(frame, data, request, tmp_path):
    again = partial(SOURCES[request.node.callspec.params["data"]], frame)
    expected, fit = (ssppy.ssp_glm(FORMULA, rows, **SIZES).refine() for rows in (frame, data))
    pd.testing.assert_series_equal(fit.coef, expected.coef, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(again(tmp_path)), expected.predict(frame), rtol=1e-7)
    first = ssppy.mr_regression(LINEAR, frame)
    pd.testing.assert_series_equal(first.update(again(tmp_path)).bse, first.update(frame).bse, rtol=1e-7)
