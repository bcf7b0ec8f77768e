"""R's recorded rows, response, offset and matrix, through every table library and chunk size."""

import json

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import ssppy
from ssppy.formula.dataset import open_dataset
from ssppy.matrix.design import Design
from tests.helpers import REFERENCE, evaluated, formula_frame

CASES = json.loads((REFERENCE / "formulas.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=[case["formula"] for case in CASES])
@pytest.mark.parametrize(("convert", "chunk_rows"), [(lambda d: d, None), (lambda d: d, 7), (pa.table, 11)])
def test_matches_r(case, convert, chunk_rows):
    data = formula_frame()
    data = convert(data[case.get("columns", data.columns)])
    with (
        ssppy.settings(chunk_rows=chunk_rows),
        open_dataset(case["formula"], data, contrasts=case.get("contrasts")) as dataset,
    ):
        frame, matrix = evaluated(dataset)
    assert matrix.index.tolist() == case["rows"]
    np.testing.assert_allclose(matrix, case["X"], rtol=1e-10, atol=1e-11)
    response = frame.response
    if isinstance(response, dict):
        response = np.column_stack(list(response.values()))
    response = np.asarray(getattr(response, "codes", response), float).reshape(len(frame), -1)
    np.testing.assert_allclose(response, case["y"], rtol=1e-10, atol=1e-12)
    if "offset" in case:
        np.testing.assert_allclose(frame.offset, case["offset"], rtol=1e-10)


@pytest.mark.parametrize("formula", ["y ~ m + l * x", "y ~ xna + gna + factor(k)", "y ~ g:h + I(big * big)"])
def test_polars_gives_the_design_of_pandas(formula):
    data = formula_frame()
    with open_dataset(formula, data) as ours, open_dataset(formula, pl.from_pandas(data)) as theirs:
        assert Design.learn(ours).names == Design.learn(theirs).names
        np.testing.assert_array_equal(evaluated(ours)[1], evaluated(theirs)[1])
