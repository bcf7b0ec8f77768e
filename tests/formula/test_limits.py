"""Formulas and conditions that are very long or very wide."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ssppy
from ssppy.formula.terms import parse_formula
from tests.helpers import model_matrix

NAMES = [f"x{number}" for number in range(1000)]
WIDE = pd.DataFrame(np.random.default_rng(0).random((40, 1001)), columns=["y", *NAMES])


@pytest.mark.parametrize(
    "terms", ["*".join(NAMES[:25]), ".^2", ".^1000", ".:.", f"poly({', '.join(NAMES[:25])}, degree = 5)", "ns(x0, 1e9)"]
)
def test_too_many_columns_are_refused_before_they_are_expanded(terms):
    with pytest.raises(ssppy.FormulaError, match="5,000 columns"):
        ssppy.glm(f"y ~ {terms}", WIDE)


@pytest.mark.parametrize(
    ("terms", "n_columns", "n_terms"),
    [(".", 4900, 4900), (". - x0 - x1", 5001, 4999), (".^2", 99, 4950), (".^99", 9, 511)],
)
def test_the_widest_legal_formulas_expand(terms, n_columns, n_terms):
    assert len(parse_formula(f"y ~ {terms}", [f"x{number}" for number in range(n_columns)]).terms) == n_terms


def test_600_conditions_and_a_sum_of_600_columns():
    first = WIDE[NAMES[:600]]
    condition = " | ".join(f"{name} < 0.001" for name in first)
    signed = "".join(f"{'+-'[number % 2]}{name}" for number, name in enumerate(first))
    fit = pickle.loads(pickle.dumps(ssppy.glm(f"y ~ I({signed})", WIDE, subset=condition)))
    assert (first < 0.001).any(axis=1).sum() == fit.N
    np.testing.assert_allclose(
        fit.predict(WIDE), fit.coef.iloc[0] + fit.coef.iloc[1] * (first @ np.resize([1, -1], 600))
    )
    rows = model_matrix("~ 1", WIDE, subset=" & ".join(f"{name} > 0.001" for name in first)).index
    assert rows.tolist() == WIDE.index[(first > 0.001).all(axis=1)].tolist()


@pytest.mark.parametrize("opener", ["(", "abs(", "x0 * ("])
def test_deep_nesting_gets_a_clear_error(opener):
    with pytest.raises(ssppy.FormulaError, match="nested"):
        ssppy.glm("y ~ 1", WIDE, subset=f"{opener * 600}x0{')' * 600} > 0")
