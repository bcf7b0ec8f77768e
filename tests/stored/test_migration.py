"""Each pickle that release 0.1.0 wrote gives the members that it gave then."""

import gzip
import importlib.util
import io
import json
import pickle
import platform
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ssppy
from ssppy.data.listing import find_files
from ssppy.formula.joining import _same
from ssppy.results.result import Result
from ssppy.results.stored import to_bytes
from tests.stored import cases, write

FOLDER = write.HERE / "v0_1_0"
RECORDED = write.recorded(FOLDER)
WRITERS_PYTHON = json.loads((FOLDER / "versions.json").read_text())["python"].split(".")[:2]
PLOTTED = {"glm_weighted", "glm_one_step", "lm_no_response", "coreset_lq", "design_normal", "posterior_flat", "mr_2"}

# Where today's answer is meant to differ: patterns of the result and of the member, and the tolerance that remains.
IMPROVED = [
    # 0.1.0 compared new rows' timestamps, in seconds, with a constant in days. A test below checks it.
    ("file_csv", "predict|refine", None),
    # An old round() or signif() keeps 0.1.0's rule for halves, so it does not merge with today's. See below too.
    ("formula_operators", r"\+ new", None),
    # A GLM fitted today brings higher terms of its likelihood to a merge.
    ("mr_3_glm", r"\+ new", 0.005),
    # A prior now weighs on a sketch or coreset what it would on all rows.
    ("sketch|coreset", "posterior", None),
    # A step is now shortened until it does not raise the loss of all rows.
    ("quantreg", r"refine\(steps=1\)", None),
    ("", r"refine\(steps=1\)", 0.01),
    # The density in the sandwich is now estimated from all rows, and the minimum of a tied quantile fit is not unique.
    ("quantreg|lq", "refine", 0.06),
    # 0.1.0 worked these out on demand, so a pickle does not hold them, and they get today's estimate of that density.
    ("^quantreg", "cov_plt|cov_ssp", None),
    # Likewise these, whose sandwich now pools the variance of rows with high leverage.
    ("glm_prior_weights", "cov_plt|cov_ssp", None),
    ("glm_tweedie", "size_for", None),
    ("^glm_(replacement|negative_binomial|tweedie)$|^lm_", "cov_plt|cov_ssp", 0.1),
    ("coreset_(lq|linear)$", r"fit\(\)", 0.06),
]


def opened(name, **options):
    with gzip.open(FOLDER / f"{name}.pickle.gz") as file:
        return ssppy.load(file, allow_pickle=True, **options)


def skip_if_unopenable(name):
    if name in cases.BYTECODE and list(platform.python_version_tuple()[:2]) != WRITERS_PYTHON:
        pytest.skip("bytecode of another Python")
    if name in cases.BYTECODE and not importlib.util.find_spec("cloudpickle"):
        pytest.skip("0.1.0 held bytecode by cloudpickle")
    if name == "mr_2_mcmc":
        pytest.importorskip("arviz", "0.23")  # the trace is a pickle of ArviZ's and xarray's own classes
        pytest.importorskip("numpy", "2")


@pytest.mark.parametrize("name", RECORDED)
def test_a_pickle_gives_its_recorded_members(name):
    skip_if_unopenable(name)
    result, recorded = opened(name), RECORDED[name]
    groups = ["kept"] if name == "mr_2_mcmc" else ["kept", "computed"]  # its updates would sample again
    found = cases.members(name, result, groups, plots=name in PLOTTED)
    assert all(found["refused"].get(key) == error for key, error in recorded["refused"].items() if key != "plot()")
    for group in groups:
        for key, expected in recorded[group].items():
            improved = (limit for kind, member, limit in IMPROVED if re.search(kind, name) and re.match(member, key))
            tolerance = next(improved, 1e-8 if group == "kept" else 1e-5)
            if key != "plot()" or name in PLOTTED:
                assert tolerance is None or not cases.differences(expected, found[group][key], tolerance, key)
                assert key in found[group] or (name, key) == ("formula_operators", "+ new")
    # Today's summaries have more notes, but every line of the coefficients' table is as it was.
    tables = [part for part in recorded.get("summary", "").split("\n\n") if part.startswith("Coefficients")]
    assert all(table in found["summary"] for table in tables)
    if isinstance(result, Result):
        for rows in (False, True):
            assert str(ssppy.load(io.BytesIO(to_bytes(result, rows)))) == found["summary"]


def test_dates_from_a_text_file_meet_timestamps_in_one_unit():
    fit, rows = opened("file_csv"), cases.new_rows()
    columns = [np.ones(4), rows["u"], rows["g"] == "b", rows["g"] == "c", rows["flag"], rows["day"] > "2024-06-30"]
    np.testing.assert_allclose(fit.predict(rows, type="link"), np.column_stack(columns) @ fit.coef)


def test_old_operators_are_todays_but_for_rounding():
    old, new = (fit.design.variables for fit in (opened("formula_operators"), cases.RESULTS["formula_operators"]()))
    different = {label for label in old.nodes if not _same(old.nodes[label], new.nodes[label])}
    assert different == {"round(x, 1)", "signif(cost + 0.001, 1)"}


def test_a_text_files_options_are_recovered(tmp_path):
    cases.table().to_csv(path := tmp_path / "table.csv", sep=";", decimal=",", na_rep="?", index=False)
    fit = opened("file_csv")
    moved = replace(fit.dataset, source=replace(fit.dataset.source, files=tuple(find_files([str(path)]))))
    pd.testing.assert_series_equal(replace(fit, dataset=moved).refine().coef, fit.refine(data=cases.table()).coef)


def test_results_are_converted_inside_containers():
    def body(name):
        """Without the protocol and the stop."""
        return gzip.decompress((FOLDER / f"{name}.pickle.gz").read_bytes())[2:-1]

    inner = pickle.MARK + pickle.UNICODE + b"fit\n" + body("glm_weighted") + pickle.DICT
    loaded = ssppy.load(io.BytesIO(b"\x80\x04" + pickle.MARK + inner + pickle.LIST + pickle.STOP), allow_pickle=True)
    assert str(loaded[0]["fit"]) == str(opened("glm_weighted"))


def test_a_function_held_as_bytecode_is_saved_by_its_name_in_the_formula():
    functions = {"cubed": lambda values: values * values * values}
    saved = to_bytes(opened("function_by_value", functions=functions), rows=False)
    predicted = ssppy.load(io.BytesIO(saved), functions=functions).predict(cases.new_rows())
    assert not cases.differences(RECORDED["function_by_value"]["kept"]["predict(rows)"], cases.plain(predicted))


def test_the_pickles_hold_no_path_of_a_machine():
    for path in FOLDER.glob("*.gz"):
        assert not re.search(rb"/(tmp|home|root|usr|work|Users)/", gzip.decompress(path.read_bytes())), path.name
