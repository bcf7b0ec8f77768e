"""Arithmetic by look-ups equals arithmetic on the dense matrix."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ssppy.formula.dataset import open_dataset
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.rank import independent_columns
from ssppy.solvers.rows import PairForms
from tests.helpers import evaluated, formula_frame

TERMS = ["x", "g", "o", "l", "g:h", "g:x", "z:p:h", "poly(p, 2):m", "factor(round(y, 1))", "x:z"]


@given(st.lists(st.sampled_from(TERMS), min_size=1, unique=True), st.booleans(), st.booleans())
def test_products_match_the_dense_matrix(terms, intercept, standardised):
    with open_dataset(f"y ~ {int(intercept)} + {' + '.join(terms)}", formula_frame()) as dataset:
        (frame, x), design = evaluated(dataset), Design.learn(dataset)
    basis = Basis.standardised(design, frame) if standardised else Basis.original(design)
    block, w = basis.block(frame), x.to_numpy() @ basis.to_original
    rng = np.random.default_rng(0)
    coef, values = rng.normal(size=(len(basis), 3)), rng.normal(size=len(frame))
    close = {"atol": 1e-8}
    np.testing.assert_allclose(block.matrix(), w, **close)
    np.testing.assert_allclose(block.times(coef), (w @ coef).T, **close)
    np.testing.assert_allclose(block.transposed_times(values), w.T @ values, **close)
    for weights in (values, values**2):
        np.testing.assert_allclose(block.gram(weights), (w.T * weights) @ w, **close)
    np.testing.assert_allclose(basis.quadratic(coef @ coef.T)(block), ((w @ coef) ** 2).sum(axis=1), **close)
    pieces = [basis.quadratic()(part) for part in basis.blocks(frame, 17)]
    np.testing.assert_allclose(np.concatenate(pieces), (w**2).sum(axis=1), **close)


@pytest.mark.parametrize("terms", ["x + g + h", "g * h + x", "x:g + h", "many + g + x", "many * x + h"])
def test_crossed_and_sparse_factors_match_the_dense_matrix(terms):
    rng, n = np.random.default_rng(0), 12_000
    data = {name: pd.Categorical(rng.integers(size, size=n)) for name, size in [("g", 3), ("h", 5), ("many", 310)]}
    with open_dataset(f"y ~ {terms}", data | {"x": rng.normal(size=n), "y": np.ones(n)}) as dataset:
        (frame, x), design = evaluated(dataset), Design.learn(dataset)
    block, x = Basis.original(design).block(frame), x.to_numpy()
    coef, values = rng.normal(size=(x.shape[1], 2)), rng.normal(size=(2, n))
    np.testing.assert_allclose(block.times(coef), (x @ coef).T, atol=1e-9)
    np.testing.assert_allclose(block.transposed_times(values), (values @ x).T, atol=1e-9)
    np.testing.assert_allclose(block.gram(values[0]), (x.T * values[0]) @ x, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_aliased_columns_are_the_later_ones(seed):
    a, b, c = np.random.default_rng(seed).normal(size=(3, 50))
    x = np.column_stack([a, 0 * a, b, a - 2 * b, c, c + b])
    assert independent_columns(x.T @ x).tolist() == [0, 2, 4]


@pytest.mark.parametrize("k", [2, 9])
def test_pair_forms_match_the_stacked_rows(k):
    with open_dataset("y ~ x + g", formula_frame()) as dataset:
        (frame, x), basis = evaluated(dataset), Basis.original(Design.learn(dataset))
    rng = np.random.default_rng(k)
    root, left = rng.normal(size=(k * len(basis),) * 2), rng.normal(size=(k, len(frame)))
    rows = np.einsum("kn,nd->nkd", left, x).reshape(len(x), -1) @ root
    found = PairForms(basis, root @ root.T).between(basis.block(frame), left, left)
    np.testing.assert_allclose(found, np.sum(rows**2, axis=1))
