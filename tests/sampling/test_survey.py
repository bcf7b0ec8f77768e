"""The pilot does not depend on the chunks, though each chunk assumes that the others have its classes too."""

import numpy as np
import pandas as pd
import pytest

import ssppy


@pytest.mark.parametrize("is_sorted", [False, True])
def test_the_pilot_is_the_same_in_any_chunks(is_sorted):
    rng, n = np.random.default_rng(0), 60_000
    data = pd.DataFrame({"x": rng.normal(size=n), "y": rng.random(n) < 0.02})
    data = data.sort_values("y", ignore_index=True) if is_sorted else data
    whole = ssppy.ssp_glm("y ~ x", data, 400, 800, rng=1)
    with ssppy.settings(chunk_rows=1500):
        chunked = ssppy.ssp_glm("y ~ x", data, 400, 800, rng=1)
    np.testing.assert_array_equal(chunked.index_plt, whole.index_plt)
    assert 150 < data.y[chunked.index_plt].sum() < 250
