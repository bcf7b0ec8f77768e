import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import ssppy
from ssppy import raproj
from tests.linear_data import assert_same_fit, linear_frame

DATA = linear_frame(4000)


def saved(result, folder, **options):
    result.save(folder / "result.ssppy", **options)
    return ssppy.load(folder / "result.ssppy")


@pytest.mark.parametrize("method", ["R", "S", "C", "sparse"])
def test_a_saved_sketch_fits_updates_and_adds_as_before(method, tmp_path):
    options = {"obs_sketch": 60, "method": method, "formula": "y ~ scale(x) + g", "weights": "w"}
    sketch, other = raproj(DATA, rng=1, **options), raproj(DATA, rng=2, **options)
    for loaded in (saved(sketch, tmp_path), pickle.loads(pickle.dumps(sketch))):
        assert isinstance(loaded, ssppy.Sketch) and str(loaded) == str(sketch)
        pd.testing.assert_frame_equal(loaded.data, sketch.data)
        assert_same_fit(loaded.update(DATA[:99]).fit(), sketch.update(DATA[:99]).fit())
        assert_same_fit((loaded + other).fit("y ~ g"), (sketch + other).fit("y ~ g"))


def test_a_saved_fit_predicts_and_has_its_posterior(tmp_path):
    fit = raproj(DATA, obs_sketch=60, formula="y ~ poly(x, 2) + g", rng=1).fit()
    loaded = saved(fit, tmp_path)
    assert isinstance(loaded, ssppy.SketchFit) and str(loaded) == str(fit)
    for member in (
        lambda each: each.predict(DATA[:5], interval="prediction"),
        lambda each: each.cov_sampling,
        lambda each: each.posterior(ssppy.NormalPrior()).summary_stats,
    ):
        pd.testing.assert_frame_equal(member(loaded), member(fit))
    assert loaded.plot().axes
    pyplot.close("all")


def holds_a_row(sketch, rows):
    """Whether any stored sum is a multiple of a row."""
    sums = np.vstack([sketch.sketched.rows.matrix, sketch.sketched.buckets.sums.matrix])
    sums = sums[sums[:, 0] != 0]
    return np.isclose(sums[:, 1, None] / sums[:, :1], rows.x.to_numpy(), rtol=1e-11, atol=0).any()


@pytest.mark.parametrize(("method", "n"), [("C", 41), ("C", 600), ("sparse", 100), ("R", 150), ("S", 150)])
def test_a_default_save_holds_no_row_of_a_thin_sketch(method, n, tmp_path):
    rows = DATA[:n]
    sketch = raproj(rows, obs_sketch=200, method=method, formula="y ~ x + z", rng=1)
    loaded = saved(sketch, tmp_path)
    assert holds_a_row(sketch, rows) and not holds_a_row(loaded, rows)
    assert "given away rows" in str(loaded) and not np.allclose(loaded.data, sketch.data)
    assert_same_fit(loaded.fit(), sketch.fit())
    pd.testing.assert_frame_equal(saved(sketch, tmp_path, rows=True).data, sketch.data)


def test_thin_sketches_still_add_after_saving(tmp_path):
    parts = [
        saved(raproj(DATA[start::20], obs_sketch=400, method="C", formula="y ~ x + z", rng=start), tmp_path)
        for start in range(20)
    ]
    fit, exact = sum(parts).fit(), ssppy.mr_regression("y ~ x + z", DATA)
    assert (abs(fit.coef - exact.coef) < 4 * fit.bse).all()
    np.testing.assert_allclose(fit.bse, exact.bse * np.sqrt(11), rtol=0.25)
