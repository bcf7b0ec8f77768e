"""A file saved by default holds no row of the data, and nothing from what the model does not use."""

import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import ssppy
from ssppy.results.stored import to_bytes
from tests.stored import cases, kinds

MEASURED = ["x", "z", "u", "y", "cost"]
# A spline's knots and cut()'s breaks are quantiles or extremes of one column, and are part of the model.
MOST_KNOTS = {"glm_prior_weights": 3}


@pytest.fixture(scope="module")
def table():
    """The usual table, in which each measured value, each note and each label is unique."""
    table, rng = cases.table(), np.random.default_rng(0)
    table[MEASURED] += rng.uniform(1e-4, 1e-3, (len(table), len(MEASURED)))
    notes = [f"secret {row // 3}" for row in range(len(table))]
    return table.assign(note=notes).set_axis([f"secret label {row}" for row in range(len(table))])


def contents(result, rows=False):
    """All the unpacked bytes of the file, and all its numbers."""
    numbers = []
    with zipfile.ZipFile(io.BytesIO(to_bytes(result, rows))) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    for name, content in entries.items():
        if name.endswith(".npy"):
            numbers.extend(np.load(io.BytesIO(content)).ravel())
    # Numbers within text count too, as in the call.
    numbers += map(float, re.findall(r"\d+\.\d+(?:e-?\d+)?", json.dumps(json.loads(entries["result.json"]))))
    return b"".join(entries.values()), np.array(numbers, float)


def values_found(numbers, table):
    values = np.sort(np.abs(table[MEASURED].to_numpy().ravel()))
    numbers = np.unique(np.abs(numbers[np.isfinite(numbers)]))
    return numbers[np.searchsorted(values, numbers * (1 - 1e-12)) < np.searchsorted(values, numbers * (1 + 1e-12))]


@pytest.mark.parametrize("name", kinds.KINDS)
def test_no_value_or_unused_text_is_saved(name, table, monkeypatch):
    monkeypatch.setattr(cases, "_table", lambda: table)
    result = kinds.KINDS[name]()
    str(result)  # what is worked out on demand must not be stored either
    content, numbers = contents(result)
    assert b"secret" not in content
    assert len(values_found(numbers, table)) <= MOST_KNOTS.get(name, 0)
    assert name == "exact_glm_clustered" or b"secret" not in contents(result, rows=True)[0]


def test_the_search_finds_rows_that_are_there(table):
    fit = ssppy.ssp_glm("hit ~ x", table, 80, 120, rng=1, subset="note != 'a'")
    content, numbers = contents(fit, rows=True)
    assert b"secret" in content
    assert len(values_found(numbers, table)) == len(fit.pooled)
    assert b"secret" not in contents(fit)[0]


CALLS = {
    "glm": ssppy.glm,
    "blocks": lambda *arguments, **options: ssppy.mr_regression(*arguments, approach="1", rng=1, **options),
    "subsample": lambda *arguments, **options: ssppy.ssp_glm(*arguments, 80, 120, family="gaussian", rng=1, **options),
    "design": lambda *arguments, **options: ssppy.ssp_lm(*arguments, 60, rng=1, **options),
    "coreset": lambda *arguments, **options: ssppy.coreset(*arguments, 80, "linear", rng=1, **options),
    "sketch": lambda formula, data, **options: ssppy.raproj(data, formula=formula, obs_sketch=32, rng=1, **options),
    "rare": lambda *arguments, **options: ssppy.ssp_glm_rf(*arguments, 80, 120, family="gaussian", rng=1, **options),
}


@pytest.mark.parametrize("call", CALLS)
def test_levels_of_excluded_rows_and_paths_are_not_saved(call, table, tmp_path):
    table = table.assign(g=table["g"].where(table["w"] > 1, table["note"]))
    table.to_parquet(path := tmp_path / "secret.parquet", index=False)
    for data in (table, table.astype({"g": "category"}), [str(path)]):
        content, numbers = contents(CALLS[call]("y ~ x + g + r1", data, subset="w > 1"))
        assert b"secret" not in content
        assert not len(values_found(numbers, table))


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series])
def test_the_call_does_not_spell_out_a_column(kind, table):
    table = table.iloc[:8].reset_index(drop=True)
    fit = ssppy.glm("y ~ x", table, weights=kind(table["cost"].tolist()), cluster=kind(table["note"].tolist()))
    content, numbers = contents(fit)
    assert b"secret" not in content
    assert not len(values_found(numbers, table))


@pytest.mark.parametrize("call", CALLS)
def test_the_first_usable_row_is_not_saved_as_a_shift(call, table):
    table = table.assign(keep=(np.arange(len(table)) == 5) | (np.arange(len(table)) > 1100))
    assert not len(values_found(contents(CALLS[call]("y ~ x + z + r1", table, subset="keep"))[1], table))


@pytest.mark.parametrize("order", [None, ["a", "b", "c"], ["c", "a", "b"]])
def test_parts_that_lack_levels_merge_as_before_saving(order, table):
    table = table.assign(g=pd.Categorical(table["g"], order)) if order else table
    first, second = (ssppy.glm("y ~ x * g", table, subset=f"g != '{level}'") for level in "ac")
    loaded = [ssppy.load(io.BytesIO(to_bytes(part, rows=False))) for part in (first, second)]
    pd.testing.assert_series_equal((loaded[0] + loaded[1]).coef, (first + second).coef)
    first = ssppy.glm("y ~ x * g", table[table["g"] != "a"])
    for more in (table, table.astype({"g": object})):
        loaded = ssppy.load(io.BytesIO(to_bytes(first, rows=False)))
        pd.testing.assert_series_equal(loaded.update(more).coef, first.update(more).coef)


@pytest.mark.parametrize(("formula", "cluster"), [("y ~ x", "note"), ("y ~ x - note", None)])
def test_ordered_ids_outside_the_model_are_not_saved(formula, cluster, table):
    table = table.assign(note=pd.Categorical(table["note"], ordered=True))
    fit = ssppy.glm(formula, table, cluster=cluster)
    assert b"secret" not in contents(fit)[0]
    np.testing.assert_allclose(fit.predict(table), fit.predict())
