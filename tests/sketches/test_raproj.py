import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import ssppy
from ssppy import mr_regression, raproj
from tests.helpers import model_matrix
from tests.linear_data import assert_same_fit, linear_frame

DATA = linear_frame(9000)
NUMBERS = DATA[["x", "y", "z"]]
METHODS = ["R", "S", "C", "sparse"]
each_method = pytest.mark.parametrize("method", METHODS)


def matrix_of(method, n, size):
    """S itself, as the sketch of an identity matrix."""
    return raproj(np.eye(n), obs_sketch=size, affine=False, method=method, rng=1).data.to_numpy()


@pytest.mark.parametrize(("method", "entries"), [("R", 100), ("S", 100), ("C", 1), ("sparse", 8)])
def test_each_row_enters_by_signs_and_keeps_its_length(method, entries):
    matrix = matrix_of(method, 150, 100)
    assert (np.count_nonzero(matrix, axis=0) == entries).all()
    np.testing.assert_allclose(np.abs(matrix[matrix != 0]), entries**-0.5)


def test_hadamard_rows_have_their_group_structure_across_tiles():
    places = [0, 5, 4096, 4096 + 5, 8192 + 77, 8192 + 4096 + 77]
    units = np.zeros((13_000, len(places)))
    units[places, range(len(places))] = 1
    signs = np.sign(raproj(units, obs_sketch=200, affine=False, method="S", rng=1).data.to_numpy())
    assert abs(signs[:, :4].prod(axis=1).sum()) == abs(signs[:, [0, 2, 4, 5]].prod(axis=1).sum()) == 200
    assert abs(signs[:, [0, 2]].prod(axis=1).sum()) < 60


@each_method
def test_a_formula_is_sketched_as_its_model_matrix_is(method):
    formula, data = "y ~ g * x + h + log(z) + offset(z)", DATA.assign(x=DATA.x.mask(DATA.index % 7 == 0))
    sketch = raproj(data, obs_sketch=70, method=method, formula=formula, weights="w", rng=1)
    columns = model_matrix(formula, data).assign(y=data.y - data.z).reindex(data.index)
    by_hand = raproj(columns.mul(data.w**0.5, axis=0), None, 70, False, method, rng=1)
    assert list(sketch.data) == ["x0", *columns.columns[1:]]
    assert list(by_hand.data) == list(columns)
    np.testing.assert_allclose(sketch.data, by_hand.data, atol=1e-9)
    assert sketch.n_incomplete == by_hand.n_incomplete == 1286


@given(st.sampled_from(METHODS), st.integers(500, 5000), st.integers(1, 130), st.integers(100, 8900))
def test_chunks_threads_and_updates_do_not_change_a_sketch(method, chunk_rows, size, cut):
    options = {"obs_sketch": size, "method": method, "formula": "y ~ x + g", "subset": "z > 1.2", "rng": 1}
    whole = raproj(DATA, **options)
    with ssppy.settings(threads=2, chunk_rows=chunk_rows):
        pieced = raproj(DATA[:cut], **options).update(DATA[cut:])
    assert whole.data.shape == (size, 6)
    np.testing.assert_allclose(pieced.data, whole.data, atol=1e-9)


@each_method
def test_rows_with_a_missing_value_are_left_out_and_counted(method):
    gappy = NUMBERS.assign(z=NUMBERS.z.mask(NUMBERS.index % 4000 == 1))
    with ssppy.settings(chunk_rows=1000):
        sketch = raproj(gappy, obs_sketch=20, method=method, rng=1)
    expected = raproj(NUMBERS, obs_sketch=20, method=method, subset=gappy.z.notna(), rng=1)
    np.testing.assert_allclose(sketch.data, expected.data)
    assert (sketch.N, sketch.n_incomplete) == (8997, 3)
    assert "3 rows were left out for missing values, in z" in str(sketch)


def test_sources_and_column_types_agree(tmp_path):
    data = pd.DataFrame({"i": DATA["count"].astype("int8"), "l": DATA.x > 0, "f": DATA.y.astype("float32")})
    data.to_parquet(path := tmp_path / "rows.parquet")
    for method in METHODS:
        expected = raproj(data.astype(float), obs_sketch=20, method=method, rng=1).data
        for other in (data, pl.from_pandas(data), path):
            pd.testing.assert_frame_equal(raproj(other, obs_sketch=20, method=method, rng=1).data, expected)


@pytest.mark.parametrize(
    ("method", "epsilon", "d", "rows"),
    [("R", 0.1, 6, 1076), ("S", 0.2, 6, 269), ("sparse", 0.2, 6, 269), ("C", 0.1, 6, 256), ("C", 0.5, 3, 32)],
)
def test_sizes_from_epsilon(method, epsilon, d, rows):
    sketch = raproj(np.ones((2000, d - 1)), epsilon, method=method, rng=1)
    assert sketch.data.shape == (rows, d)
    assert ("R's rule gives 2 rows" in str(sketch)) == (epsilon == 0.5)


@each_method
def test_fit_is_least_squares_on_the_table_at_the_full_datas_scale(method):
    data = NUMBERS.assign(y=NUMBERS.y + 1e8)
    sketch = raproj(data, obs_sketch=1000, method=method, rng=1)
    fit, exact = sketch.fit("y ~ x + z"), mr_regression("y ~ x + z", data)
    table = raproj(NUMBERS, obs_sketch=1000, method=method, rng=1).data
    by_hand = sm.OLS(table.y, table[["x0", "x", "z"]]).fit()
    np.testing.assert_allclose(fit.coef - [1e8, 0, 0], by_hand.params, atol=1e-6)
    np.testing.assert_allclose(fit.cov_sampling, by_hand.cov_params(), rtol=1e-5)
    # Unequal variances can only add to the covariance that equal ones give.
    ratios = linalg.eigvalsh(fit.cov, fit.cov_sampling * (1 + 997 / 8997))
    assert ratios.min() > 1 - 1e-9 and ratios.max() < 1.4
    assert fit.sigma == pytest.approx(exact.sigma, rel=0.08)
    assert fit.rsquared == pytest.approx(exact.rsquared, abs=0.08)
    assert_same_fit(sketch.fit("y ~ x0 + x + z - 1"), fit)
    assert_same_fit(sketch.fit("y ~ ."), fit)
    np.testing.assert_allclose(fit.predict(), fit.predict(data[["x", "z"]]))


@pytest.mark.parametrize("options", [{}, {"formula": "y ~ x + z"}])
def test_a_dot_takes_in_x0_as_it_does_in_r(options):
    sketch = raproj(NUMBERS, obs_sketch=100, rng=1, **options)
    assert_same_fit(sketch.fit("y ~ . - 1"), sketch.fit("y ~ x + z"))
    for formula in ("y ~ . - 1 - x0", "y ~ . - x0"):
        assert_same_fit(sketch.fit(formula), sketch.fit("y ~ x + z - 1"))
    without = raproj(NUMBERS, obs_sketch=100, affine=False, rng=1)
    assert list(without.fit("y ~ . - 1").coef.index) == ["x", "z"]


def test_some_of_a_formulas_terms_can_be_fitted():
    options = {"obs_sketch": 300, "method": "sparse", "rng": 1}
    sketch = raproj(DATA, formula="y ~ log(z) + x * g", **options)
    for formula in ("y ~ g + log(z)", "y ~ 0 + g", "x ~ g"):
        assert_same_fit(sketch.fit(formula), raproj(DATA, formula=formula, **options).fit())


def test_sketches_of_parts_add_even_with_different_levels():
    parts, rng = [DATA[DATA.g >= "c"], DATA[DATA.g < "c"]], np.random.default_rng(1)
    sketches = [raproj(part, obs_sketch=2000, method="C", formula="y ~ x + g", rng=rng) for part in parts]
    total, exact = sum(sketches), mr_regression("y ~ x + g", DATA)
    np.testing.assert_allclose(total.data.y, sketches[0].data.y + sketches[1].data.y)
    fit = total.fit()
    assert fit.nobs == len(DATA)
    assert ((fit.coef - exact.coef).abs() < 4 * fit.bse).all()
    with pytest.raises(ssppy.SsppyError, match="share their randomness"):
        total + sketches[0]


def test_a_singular_sketch_is_told_from_collinear_data():
    data = DATA[:400].assign(g=np.where(np.arange(400) < 40, np.arange(400).astype(str), "+"), twice=2 * DATA.x)
    options = {"obs_sketch": 100, "formula": "y ~ x + twice + g", "rng": 1}
    with pytest.raises(ssppy.FitError, match=r"singular.*g\[T.*'sparse'"):
        raproj(data, method="C", **options).fit()
    assert raproj(data, method="sparse", **options).fit().aliased == ["twice"]


def test_a_column_named_x0_keeps_its_name():
    sketch = raproj(NUMBERS.rename(columns={"x": "x0"}), obs_sketch=50, rng=1)
    assert list(sketch.data) == ["_x0", "x0", "y", "z"]
    assert list(sketch.fit("y ~ x0").coef.index) == ["Intercept", "x0"]


def test_pickles_without_the_data_and_shows_text_as_text():
    sketch = raproj(NUMBERS.rename(columns={"z": "<i>"}), obs_sketch=50, rng=1)
    assert "&lt;i&gt;" in sketch._repr_html_()
    saved = pickle.dumps(sketch)
    assert len(saved) < NUMBERS.memory_usage().sum() / 25
    assert_same_fit(pickle.loads(saved).fit("y ~ ."), pickle.loads(pickle.dumps(sketch.fit("y ~ ."))))


def test_epsilon_wins_with_a_warning():
    with pytest.warns(ssppy.SsppyWarning, match="epsilon is used"):
        assert raproj(NUMBERS, 0.2, 10).obs_sketch == 139


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: raproj(NUMBERS), "Give epsilon"),
        (lambda: raproj(NUMBERS, 0.6), "epsilon must be"),
        (lambda: raproj(NUMBERS, 1e-5), "too large to hold"),
        (lambda: raproj(NUMBERS, obs_sketch=0), "obs_sketch must be"),
        (lambda: raproj(NUMBERS, 0.1, method="c"), "Did you mean 'C'"),
        (lambda: raproj(DATA, 0.1), "Column 'g' holds text"),
        (lambda: raproj(NUMBERS.assign(z=np.inf), 0.1), "z is inf in row 0"),
        (lambda: raproj(NUMBERS[:0], 0.1), "no rows"),
        (lambda: raproj(DATA, 0.1, affine=False, formula="y ~ x"), "- 1"),
        (lambda: raproj(NUMBERS, 0.5).fit(), "give one"),
        (lambda: raproj(NUMBERS, 0.5).fit("y ~ log(z)"), r"does not hold log\(z\)"),
        (lambda: raproj(NUMBERS, 0.5).fit("y ~ x:z"), "does not hold x:z"),
        (lambda: raproj(NUMBERS, 0.5).fit("log(y) ~ x"), "does not hold the response"),
        (lambda: raproj(NUMBERS, 0.5).fit("y ~ x + offset(z)"), "offsets"),
        (lambda: raproj(NUMBERS, obs_sketch=3).fit("y ~ ."), "Raise obs_sketch"),
        (lambda: raproj(NUMBERS, 0.5) + raproj(NUMBERS, 0.2), "size agree"),
        (lambda: raproj(NUMBERS, 0.5, rng=1) + raproj(NUMBERS, 0.5, rng=1), "share their randomness"),
    ],
)
def test_clear_errors(call, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        call()
