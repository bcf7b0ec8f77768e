import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import integrate, stats

import ssppy
from ssppy import d_optimal_design


@pytest.mark.parametrize(
    ("distribution", "alpha", "a", "b", "iboss", "uniform"),
    [
        (stats.norm(), 0.01, 2.73996, 0.00483, 0.99565, 0.24837),
        (stats.norm(), 0.3, 1.34789, 0.15389, 0.99655, 0.59839),
        (stats.norm, 0.5, 1.02800, 0.24824, 0.99886, 0.73047),
        (stats.uniform(-1, 2), 0.5, 0.70983, 0.20983, 0.98993, 0.78803),
        (stats.t(5), 0.05, 2.62005, 0.00383, 0.98521, 0.21890),
        (stats.t(5), 0.3, 1.15577, None, 0.97869, 0.50656),
    ],
)
def test_the_published_designs(distribution, alpha, a, b, iboss, uniform):
    design, (low, high) = d_optimal_design(distribution, alpha), distribution.support()
    expected = [(low, -a), *([(-b, b)] if b else []), (a, high)]
    np.testing.assert_allclose(design.intervals, expected, atol=1e-5)
    assert [design.efficiency("iboss"), design.efficiency("uniform")] == pytest.approx([iboss, uniform], abs=1e-5)


@pytest.mark.parametrize(("df", "alpha"), [(5, 0.08207), (7, 0.50373)])
def test_where_the_inner_interval_vanishes(df, alpha):
    assert [len(d_optimal_design(stats.t(df), alpha + step).intervals) for step in (-1e-5, 1e-5)] == [3, 2]


def assert_equivalence_theorem(distribution, alpha, degree):
    """Checked by SciPy's own integration, which shares nothing with the solver."""
    design = d_optimal_design(distribution, alpha, degree)
    assert np.diff(distribution.cdf(np.array(design.intervals))).sum() == pytest.approx(alpha, rel=1e-5)
    moments = [
        sum(integrate.quad(lambda x, j=j: x**j * distribution.pdf(x), *ends)[0] for ends in design.intervals)
        for j in range(2 * degree + 1)
    ]
    information = np.array([moments[j : j + degree + 1] for j in range(degree + 1)])
    np.testing.assert_allclose(design.information, information, rtol=1e-4, atol=1e-7)
    x = (getattr(distribution, "ppf", None) or distribution.icdf)(np.linspace(0.001, 0.999, 300))
    powers = np.vander(x, degree + 1, increasing=True)
    sensitivity = alpha * np.sum(powers @ np.linalg.inv(information) * powers, axis=1)
    np.testing.assert_allclose(design.sensitivity(x), sensitivity, rtol=2e-3)
    assert sensitivity[design.accept(x)].min(initial=np.inf) > design.threshold * (1 - 2e-3)
    assert sensitivity[~design.accept(x)].max() < design.threshold * (1 + 2e-3)


@pytest.mark.parametrize(
    ("distribution", "alpha", "degree"),
    [
        (stats.expon(), 0.05, 1),
        (stats.lognorm(0.5), 0.1, 3),
        (stats.beta(0.5, 2), 0.2, 2),
        (stats.pareto(7), 0.1, 2),
        (stats.laplace(), 0.9, 4),
        (stats.norminvgauss(1.25, 0.5), 0.1, 2),  # its cdf falls back to 0 far to the right
    ],
)
def test_other_distributions_meet_the_equivalence_theorem(distribution, alpha, degree):
    assert_equivalence_theorem(distribution, alpha, degree)


@pytest.mark.skipif(not hasattr(stats, "Mixture"), reason="SciPy is older than 1.15")
def test_scipys_newer_objects():
    assert_equivalence_theorem(stats.Mixture([stats.Normal(mu=-3), stats.Normal(mu=2, sigma=0.5)]), 0.1, 2)
    for new, old in [
        (stats.Normal(), stats.norm()),
        (stats.make_distribution(stats.gamma)(a=2), stats.gamma(2)),
    ]:
        np.testing.assert_allclose(d_optimal_design(new, 0.2).intervals, d_optimal_design(old, 0.2).intervals)


@settings(max_examples=12)
@given(st.floats(-2000, 2000), st.floats(0.01, 1e4), st.floats(0.005, 0.95), st.integers(1, 6))
def test_a_design_moves_with_its_distribution(location, scale, alpha, degree):
    standard, moved = (d_optimal_design(stats.gumbel_r(*at), alpha, degree) for at in [(), (location, scale)])
    np.testing.assert_allclose((np.array(moved.intervals) - location) / scale, standard.intervals, atol=1e-5)
    assert 0 < moved.efficiency("uniform") <= 1 and len(moved.intervals) <= degree + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((stats.t(4), 0.1), "moments up to order 4"),
        ((stats.cauchy(), 0.1, 1), "moments up to order 2"),
        ((stats.pareto(5), 0.1, 3), "moments up to order 6"),
        ((stats.poisson(3), 0.1), "continuous"),
        ((stats.t, 0.1), "parameters set"),
        ((stats.norm(scale=-1), 0.1), "valid parameters"),
        ((stats.norm([0, 1]), 0.1), "one distribution"),
        ((stats.norm(), 1), "alpha"),
        ((stats.norm(), 0.1, 0), "degree"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ssppy.SsppyError, match=message):
        d_optimal_design(*arguments)


def test_the_result_accepts_shows_and_pickles():
    design = pickle.loads(pickle.dumps(d_optimal_design(stats.norm(), 0.3)))
    assert design.accept(2) is True and design.sensitivity(1.34789) == pytest.approx(design.threshold, 1e-4)
    assert design.accept(pd.Series([0, 1, np.nan], list("abc"))).to_dict() == {
        "a": True,
        "b": False,
        "c": False,
    }
    assert "1.3479" in str(design) and "1.3479" in design._repr_html_()
    assert [panel.get_title() for panel in design.plot().axes] == ["The 30% of rows to keep", "Sensitivity"]
    pyplot.close("all")
