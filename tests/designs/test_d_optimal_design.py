import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy import integrate, linalg, stats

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
        ((stats.norm(), 0.1, 50), "at most 40"),
        ((stats.multivariate_normal([0, 0]), 0.1), "degree=1"),
        ((stats.multivariate_t([0, 0], df=2), 0.1, 1), "moments up to order 2"),
        ((stats.multivariate_normal([0, 0], np.ones((2, 2)), allow_singular=True), 0.1, 1), "full rank"),
        ((stats.dirichlet([1, 2]), 0.1, 1), "multivariate_normal"),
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


MEAN, SHAPE = np.array([1.0, -20, 3]), np.array([[1, 1.6, 0], [1.6, 4, -0.3], [0, -0.3, 0.25]])


@pytest.mark.parametrize("alpha", [0.02, 0.4])
@pytest.mark.parametrize("distribution", [stats.multivariate_normal(MEAN, SHAPE), stats.multivariate_t(MEAN, SHAPE, 9)])
def test_several_covariates_against_simulation(distribution, alpha):
    design, x = d_optimal_design(distribution, alpha, degree=1), distribution.rvs(400_000, random_state=0)
    f, kept = np.column_stack([np.ones(len(x)), x]), design.accept(x)
    assert kept.mean() == pytest.approx(alpha, rel=0.04)
    np.testing.assert_allclose(linalg.eigvalsh(f[kept].T @ f[kept] / len(x), design.information), 1, atol=0.08)
    sensitivity = alpha * np.sum(f @ np.linalg.inv(design.information) * f, axis=1)
    np.testing.assert_allclose(design.sensitivity(x), sensitivity)
    assert sensitivity[~kept].max() < design.threshold < sensitivity[kept].min()
    iboss = np.zeros(len(x), bool)
    for column in x.T:
        low, high = np.quantile(column[~iboss], np.array([0, 1]) + np.array([1, -1]) * alpha / 6 / np.mean(~iboss))
        iboss |= (column < low) | (column > high)
    for name, rows in (("iboss", f[iboss]), ("uniform", f)):
        ratio = np.linalg.det(alpha * rows.T @ rows / len(rows)) / np.linalg.det(design.information)
        assert design.efficiency(name) == pytest.approx(ratio**0.25, rel=0.03)


def test_two_normal_covariates_in_closed_form():
    """The squared distance is exponential with mean 2."""
    design = d_optimal_design(stats.multivariate_normal([0, 0]), 0.1, 1)
    np.testing.assert_allclose(design.intervals, [(np.sqrt(2 * np.log(10)), np.inf)])
    np.testing.assert_allclose(design.information, 0.1 * np.diag([1, 1 + np.log(10), 1 + np.log(10)]))


def test_one_covariate_gets_one_design_either_way():
    one, several = (d_optimal_design(each, 0.1, 1) for each in (stats.t(3, 2, 3), stats.multivariate_t(2, 9, 3)))
    np.testing.assert_allclose(several.information, one.information, rtol=1e-5)
    assert several.threshold == pytest.approx(one.threshold, rel=1e-5)
    assert several.efficiency("iboss") == pytest.approx(1, abs=1e-3)


def test_several_covariates_accept_show_and_save(tmp_path):
    d_optimal_design(stats.multivariate_t(MEAN, SHAPE, 5), 0.1, 1).save(path := tmp_path / "design.ssppy")
    assert b"scipy" not in path.read_bytes()
    design = ssppy.load(path)
    rows = pd.DataFrame([MEAN, MEAN + 9, [np.nan, 0, 0]], list("abc")).convert_dtypes()
    assert design.accept(rows).to_dict() == {"a": False, "b": True, "c": False}
    assert design.accept(rows.iloc[1]) is True and design.sensitivity(MEAN) == 1
    assert isinstance(design, ssppy.OptimalDesign) and "Mahalanobis" in str(design)
    assert design.plot().axes[0].get_xlabel() == "Mahalanobis distance"
    pyplot.close("all")
    with pytest.raises(ssppy.DataError, match="each of the 3 covariates"):
        design.accept(np.zeros((3, 2)))


def test_threads_leave_the_warning_filters_alone():
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda alpha: d_optimal_design(stats.norm(), alpha, 1), np.linspace(0.1, 0.9, 8)))
    assert warnings.filters == before
