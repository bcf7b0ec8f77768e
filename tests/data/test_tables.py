import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ssppy
from ssppy.data.chunk import Chunk
from ssppy.data.dispatch import as_source
from ssppy.data.source import add


def read(data, columns):
    with ssppy.settings(chunk_rows=5000):
        return Chunk.concatenate(as_source(data).fold(columns, lambda chunk: [chunk], add)).to_pandas()


@pytest.mark.parametrize("columns", [list("abcdefgh"), list("gcdb"), list("ah"), list("ech")])
@pytest.mark.parametrize("rows", [slice(None), slice(3, None, 2), slice(None, None, -1)])
def test_columns_of_a_row_major_matrix(columns, rows):
    matrix = np.arange(8 * 24_000.0).reshape(-1, 8)[rows]
    frame = pd.DataFrame(matrix, columns=list("abcdefgh"), copy=False)
    np.testing.assert_array_equal(read(frame, columns), frame[columns])


def test_an_arrow_table_in_pieces_with_their_own_dictionaries():
    pieces = [pa.array(values * 2000).dictionary_encode() for values in (["b", None], ["c", "a"])]
    table = pa.table({"g": pa.chunked_array(pieces), "y": np.arange(8000.0)})
    assert read(table, ["g"]).g.astype(object).fillna("-").tolist() == ["b", "-"] * 2000 + ["c", "a"] * 2000
    fit = ssppy.ssp_glm("y ~ g", table, 50, 200, "gaussian", rng=1)
    np.testing.assert_array_equal(fit.subsample.y, fit.index)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "2 columns named 'a'"),
        (pd.DataFrame({"a": ["x", 1]}), "'a' mixes text with other values, such as 1"),
        (pd.DataFrame({"a": [1, "x"]}), "'a' does not hold one type"),
        (pd.DataFrame({"a": [[1], [2]]}), "'a' holds list"),
    ],
)
def test_a_column_that_no_model_can_use_is_named(frame, message):
    with pytest.raises(ssppy.DataError, match=message):
        read(frame, ["a"])


@pytest.mark.parametrize("convert", [pa.table, lambda frame: frame.cast({"k": pl.Int128})])
def test_polars_own_types(convert):
    frame = pl.DataFrame({"y": np.arange(900.0), "k": np.arange(900) % 7, "g": ["a", "b", "c"] * 300})
    fit = ssppy.ssp_glm(
        "y ~ g + k + h",
        convert(frame.with_columns(h=(pl.col.k // 4).cast(str).cast(pl.Categorical))),
        50,
        200,
        "gaussian",
        rng=1,
    )
    assert fit.subsample.g.tolist() == frame["g"].gather(fit.index).to_list()
