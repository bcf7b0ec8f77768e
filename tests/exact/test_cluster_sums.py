"""The fold that sums scores by cluster, against pandas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssppy
from ssppy.inference import cluster_sums
from ssppy.inference.key_index import KeyIndex


@pytest.mark.parametrize("scale", [1, -1, 2**20, 2**45 + 1])
def test_keys_are_numbered_as_pandas_does(scale):
    rng, index = np.random.default_rng(0), KeyIndex()
    parts = [rng.integers(0, 300, 1000), np.empty(0, int), rng.integers(0, 9000, 20_000) * scale, np.arange(2000)]
    codes = []
    for part in parts:
        codes.append(index.codes(part))
        index = pickle.loads(pickle.dumps(index))
    theirs, distinct = pd.factorize(np.concatenate(parts))
    assert_array_equal(np.concatenate(codes), theirs)
    assert_array_equal(index.keys, distinct)


@pytest.mark.parametrize(("n_clusters", "n_levels"), [(30, 3), (30, 40), (10**5, 3), (10**5, 40)])
def test_any_chunks_give_the_sums_of_pandas(n_clusters, n_levels, monkeypatch):
    monkeypatch.setattr(cluster_sums, "_MOST_WAITING_CELLS", 200_000)
    rng, n = np.random.default_rng(1), 40_000
    data = pd.DataFrame(rng.lognormal(size=(n, 6)), columns=list("yabcde"))
    data = data.assign(g=rng.integers(0, n_levels, n), id=rng.integers(0, n_clusters, n))
    with ssppy.settings(chunk_rows=7001):
        fit = ssppy.glm("y ~ a + b + c + d + e + factor(g)", data, cluster="id")
    x = np.column_stack([np.ones(n), data[list("abcde")], pd.get_dummies(data.g, drop_first=True)])
    sums = pd.DataFrame(x * (data.y - fit.predict()).to_numpy()[:, None]).groupby(data.id).sum().to_numpy()
    moves, count = sums @ np.linalg.inv(x.T @ x), len(sums)
    expected = moves.T @ moves * count / (count - 1) * (n - 1) / (n - x.shape[1])
    assert_allclose(np.sort(fit.bse), np.sort(np.sqrt(np.diag(expected))), rtol=1e-8)
