"""Rows for the tests of sketches, Merge & Reduce and posteriors."""

import numpy as np
import pandas as pd


def linear_frame(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(1, 3, n), "w": rng.uniform(0.5, 2, n)})
    frame["g"], frame["h"] = rng.choice(list("abcd"), n), rng.choice(["u", "v"], n)
    eta = 0.3 + 0.5 * frame.x - 0.4 * frame.z + 0.6 * (frame.g == "b")
    return frame.assign(
        y=eta + rng.normal(size=n),
        event=(rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
        count=rng.poisson(np.exp(eta)),
        cost=rng.gamma(3, np.exp(eta) / 3),
    )


def assert_same_fit(ours, theirs, rtol=1e-9):
    """The other fit may be statsmodels', whose columns come in another order."""
    assert sorted(ours.params.index) == sorted(theirs.params.index)
    names = list(ours.params.index)
    np.testing.assert_allclose((ours.params - theirs.params[names]) / ours.bse, 0, atol=100 * rtol)
    np.testing.assert_allclose(ours.bse, theirs.bse[names], rtol=rtol)
