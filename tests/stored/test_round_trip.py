"""Every kind of result, after saving and after pickling, does what it did."""

import copy
import io
import json
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest

import ssppy
from ssppy.results.stored import to_bytes
from tests.stored import cases, kinds, write

# These have the user's other columns, or the data itself, until the result is stored.
OF_THE_DATA = {"subsample", "data_head", "rows_with_rare_full"}
NEED_ROWS = {"pooled", "weights", "loss(coef)", "loss()", "size_for(se)", "refine(steps=1)", "data"}


def reloaded(result, **options):
    return ssppy.load(io.BytesIO(to_bytes(result, **options)), functions=kinds.FUNCTIONS)


def members(name, result, groups=("kept", "computed")):
    found = cases.members(name, result, groups, plots=False)
    left_out = OF_THE_DATA | ({"data"} if name.startswith("coreset") else set())
    given = {key: value for group in groups for key, value in found[group].items() if key not in left_out}
    return given | {"summary": found["summary"]}


@pytest.mark.parametrize("name", kinds.KINDS)
def test_a_loaded_result_has_the_members_that_it_had(name):
    result = kinds.made(name)
    expected, with_rows = members(name, result), reloaded(result, rows=True)
    assert type(with_rows) is type(result)
    assert not cases.differences(expected, members(name, with_rows))
    assert to_bytes(pickle.loads(pickle.dumps(result)), rows=True) == to_bytes(with_rows, rows=True)
    if (content := to_bytes(result, rows=False)) != to_bytes(result, rows=True):
        without = reloaded(result, rows=False)
        needs_rows = NEED_ROWS | ({"update(rows)", "+ new"} if name.startswith("sketch") else set())
        assert not cases.differences({k: v for k, v in expected.items() if k not in needs_rows}, members(name, without))
        assert len(to_bytes(without, rows=False)) <= len(content) + 16


@pytest.mark.parametrize("name", ["glm_weighted", "lm_no_response", "coreset_linear"])
def test_sampled_rows_come_back_in_the_models_columns(name):
    result, member = kinds.made(name), "data" if name.startswith("coreset") else "subsample"
    table, before = getattr(reloaded(result, rows=True), member), getattr(result, member)
    assert "note" in before
    assert "note" not in table
    np.testing.assert_array_equal(table[["x", "weight"]], before[["x", "weight"]])
    with pytest.raises(ssppy.DataError, match="rows=True"):
        getattr(reloaded(result, rows=False), member)


@pytest.mark.parametrize(
    ("name", "rows"),
    [("glm_weighted", False), ("glm_weighted", True), ("coreset_linear", True), ("design_frozen", False)],
)
def test_a_loaded_result_plots(name, rows):
    assert cases._panels(reloaded(kinds.made(name), rows=rows)) == (
        1 if (name, rows) == ("glm_weighted", False) else cases._panels(kinds.made(name))
    )


def test_a_fresh_process_opens_files_and_pickles(tmp_path):
    for name in kinds.KINDS:
        kinds.made(name).save(tmp_path / f"{name}.ssppy")
    (tmp_path / "all.pickle").write_bytes(pickle.dumps({name: kinds.made(name) for name in kinds.KINDS}))
    program = """
import json, pathlib, pickle, sys
import ssppy
folder = pathlib.Path(sys.argv[1])
files = {path.stem: ssppy.load(path) for path in folder.glob("*.ssppy")}
assert not any(name.startswith("tests") for name in sys.modules), "loading imported a module that a file named"
pickles = pickle.loads((folder / "all.pickle").read_bytes())
from tests.stored import cases, kinds
files["function_by_name"] = ssppy.load(folder / "function_by_name.ssppy", functions=kinds.FUNCTIONS)
def shown(result):
    return [str(result), cases.plain(result.predict(cases.new_rows())) if hasattr(result, "predict") else None]
print(json.dumps([{name: shown(result) for name, result in group.items()} for group in (files, pickles)]))
"""
    run = subprocess.run(
        [sys.executable, "-c", program, tmp_path], capture_output=True, text=True, cwd=write.HERE.parents[1]
    )
    assert run.returncode == 0, run.stderr
    expected = {
        name: [str(result), cases.plain(result.predict(cases.new_rows())) if hasattr(result, "predict") else None]
        for name, result in zip(kinds.KINDS, map(kinds.made, kinds.KINDS))
    }
    assert not cases.differences([expected, expected], json.loads(run.stdout))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_only_rows_true_remembers_the_files(tmp_path, suffix):
    path = tmp_path / f"private-name.{suffix}"
    getattr(cases.table(), f"to_{suffix}")(path, index=False)
    fit = ssppy.ssp_glm("hit ~ x + g", path, 80, 120, rng=1)
    pd.testing.assert_series_equal(reloaded(fit, rows=True).refine().coef, fit.refine().coef)
    with pytest.raises(ssppy.DataError, match="data="):
        reloaded(fit, rows=False).refine()
    pd.testing.assert_series_equal(reloaded(fit, rows=False).refine(data=path).coef, fit.refine().coef)


def test_a_result_without_its_function_summarises_and_says_what_it_needs():
    fit = kinds.made("function_by_name")
    loaded = ssppy.load(io.BytesIO(to_bytes(fit, rows=False)))
    assert str(loaded) == str(fit)
    with pytest.raises(ssppy.FormulaError, match="functions={'softened'"):
        loaded.predict(cases.new_rows())


def test_load_gives_a_pickle_its_functions():
    fit = (lambda shrunk: ssppy.glm("y ~ shrunk(x)", cases.table()))(lambda x: np.tanh(x))
    loaded = ssppy.load(io.BytesIO(pickle.dumps([fit])), functions={"shrunk": np.tanh}, allow_pickle=True)
    pd.testing.assert_series_equal(loaded[0].predict(cases.new_rows()), fit.predict(cases.new_rows()))


def test_a_copy_keeps_the_data():
    assert len(copy.deepcopy(kinds.made("exact_linear")).predict()) == len(cases.table())


def test_files_are_small():
    assert len(pickle.dumps(kinds.made("exact_linear"))) < 10_000
    rng, levels = np.random.default_rng(0), 300
    data = {"g": np.arange(6000) % levels, "x": rng.normal(size=6000), "y": rng.normal(size=6000)}
    # Three triangular matrices, and a covariance that is diagonal in the working columns.
    assert len(to_bytes(ssppy.glm("y ~ x + factor(g)", data), rows=False)) < 1.6 * 8 * levels**2


def test_levels_that_are_uuids():
    table = pd.DataFrame({"g": pd.Categorical([uuid.UUID(int=j % 3) for j in range(9)]), "y": np.arange(9.0)})
    fit = ssppy.glm("y ~ g", table)
    np.testing.assert_array_equal(reloaded(fit, rows=False).predict(table), fit.predict())
