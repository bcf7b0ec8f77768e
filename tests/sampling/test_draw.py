import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import ssppy
from ssppy.data.source import add
from ssppy.formula.dataset import open_dataset
from ssppy.sampling.draw import DrawSeed, draw, solve_scale
from ssppy.sampling.uniforms import RowUniforms


def by_y(frame, classes):
    return frame.y.copy()


@given(st.lists(st.floats(1e-6, 1e30), min_size=2, max_size=50), st.floats(0.01, 0.99))
def test_capped_chances_sum_to_the_size(scores, share):
    scores, size = np.array(scores), share * len(scores)
    assert np.minimum(1, solve_scale(scores, size) * scores).sum() == pytest.approx(size)


@pytest.mark.parametrize("replaced", [False, True])
def test_rows_are_drawn_with_their_stated_chances_whatever_the_guess(replaced):
    scores = np.repeat([1.0, 5.0, 1e9], [150, 48, 2])
    chances, runs = np.minimum(1, 38 / 390 * scores), 300
    with open_dataset("y ~ 1", {"y": scores}) as dataset:

        def times(seed, guess):
            seed = DrawSeed.drawn_from(np.random.default_rng(seed))
            stage = draw(dataset, by_y, 40, guess, seed, with_replacement=replaced)
            return np.bincount(stage.rows.positions(), stage.times, 200)

        drawn = np.array([times(seed, 0.1) for seed in range(runs)])
        np.testing.assert_array_equal(times(0, 1e-12), drawn[0])
    variances = chances if replaced else chances * (1 - chances) + 1e-12
    assert np.sum((drawn.sum(axis=0) - runs * chances) ** 2 / (runs * variances)) < stats.chi2.isf(1e-4, 200)
    assert not replaced or (drawn.sum(axis=1) == 40).all()


def test_uniforms_are_uniform_down_to_tiny_chances():
    with ssppy.settings(chunk_rows=99_999), open_dataset("y ~ 1", {"y": np.zeros(10**6)}) as dataset:
        uniforms = np.concatenate(dataset.fold(lambda frame: [RowUniforms((3, 4)).of(frame)], add))
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-4
    assert stats.kstest(uniforms * 2**16 % 1, "uniform").pvalue > 1e-4
    assert abs(np.corrcoef(uniforms[1:] * 2**16 % 1, uniforms[:-1] * 2**16 % 1)[0, 1]) < 0.005


@pytest.mark.parametrize("criterion", ["optL", "LCC", "uniform"])
def test_rare_levels_and_rare_binary_columns_get_about_thirty_rows(criterion):
    rng, n = np.random.default_rng(0), 100_000
    data = {"g": np.repeat(["a", "few", "some"], [n - 320, 20, 300]), "z": (np.arange(n) % 500 == 0) * 1.0}
    data["y"] = rng.normal(size=n)
    fits = [ssppy.ssp_glm("y ~ g + z", data, 100, 200, "gaussian", criterion, rng=seed).subsample for seed in range(10)]
    assert all((rows.g == "few").sum() == 20 for rows in fits)
    assert 23 < np.mean([(rows.g == "some").sum() for rows in fits]) < 37
    assert 23 < np.mean([rows.z.sum() for rows in fits]) < 37
