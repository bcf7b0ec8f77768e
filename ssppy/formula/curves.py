"""Polynomial and spline bases, with R's knots and R's columns."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import cyclic_cubic_spline, natural_cubic_spline
from scipy.interpolate import BSpline

from ssppy.compiled import frozen, kernel, plain
from ssppy.formula.coercion import combine, number
from ssppy.formula.column_statistics import ColumnStatistics
from ssppy.formula.nodes import Call, Node, operation
from ssppy.formula.term_algebra import MAX_COLUMNS
from ssppy.options import check_count
from ssppy.records import record

_RUN = 512  # rows of a spline that are worked on together


def _check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"it would have more than the {MAX_COLUMNS:,} columns that a model may have")


def _poly(x: ColumnStatistics, *more: Any, degree: int = 1, raw: bool = False, simple: bool = False) -> Node:
    variables = [x, *(other for other in more if isinstance(other, ColumnStatistics))]
    if len(variables) <= len(more):
        if len(more) > 1:
            raise TypeError("name its options, as in poly(x, degree = 2, raw = TRUE)")
        degree = more[0]
    degree = check_count("degree", degree)
    _check_width(math.comb(degree + len(variables), degree) - 1)
    bases = [Call("raw poly", (v.node, degree)) if raw else _orthogonal(v, degree) for v in variables]
    return bases[0] if len(bases) == 1 else Call("polym", (degree, *bases))


@operation("raw poly")
def _powers(x: Any, degree: int) -> dict[str, np.ndarray]:
    return _numbered(itertools.accumulate([number(x)] * degree, operator.mul))


def _numbered(columns: Any, first: int = 1) -> dict[str, np.ndarray]:
    return {str(position): column for position, column in enumerate(columns, first)}


def _vandermonde(x: np.ndarray, centre: float, spread: float, degree: int) -> np.ndarray:
    return np.polynomial.polynomial.polyvander((x - centre) / spread, degree)


def _orthogonal(x: ColumnStatistics, degree: int) -> Node:
    """R's poly(): the Q of the QR decomposition of x's powers, kept as the inverse of its R."""
    state = x.moments.mean, np.sqrt(x.moments.squares / x.moments.n) or 1.0, degree
    triangle = x.fold(
        lambda values: np.linalg.qr(_vandermonde(values, *state), "r"),
        lambda *parts: np.linalg.qr(np.vstack(parts), "r"),
    )
    pivots = np.diag(triangle)
    if len(pivots) <= degree or np.any(np.abs(pivots) <= 1e-9 * np.linalg.norm(triangle, axis=0)):
        raise ValueError("its degree must be less than the number of distinct values")
    coefficients = (np.linalg.inv(triangle) * np.sign(pivots))[:, 1:]
    return Call("poly", (x.node, state, coefficients), keeps_missing=True)


@operation("poly")
def _polynomials(x: Any, state: tuple[float, float, int], coefficients: np.ndarray) -> dict[str, np.ndarray]:
    return _numbered(coefficients.T @ _vandermonde(number(x), *state).T)


@operation("polym")
def _mixed_terms(degree: int, *bases: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """poly() of several variables: the products of their columns whose degrees sum to at most `degree`."""
    columns = {}
    exponents: list[tuple[int, ...]] = [()]
    for _ in bases:  # as in R, the first variable's degree changes fastest
        exponents = [(*known, last) for last in range(degree + 1) for known in exponents if sum(known) + last <= degree]
    for powers in exponents[1:]:
        factors = (basis[str(power)] for basis, power in zip(bases, powers) if power)
        columns[".".join(map(str, powers))] = functools.reduce(operator.mul, factors)
    return columns


def _knots(x: ColumnStatistics, n_inner: int, inner: Any, boundary: Any, degree: int) -> np.ndarray:
    """The B-spline's knot vector. Inner knots that are not given are quantiles of x within the boundary."""
    _check_width(max(n_inner, 0) + degree)
    low, high = (x.moments.low, x.moments.high) if boundary is None else sorted(boundary)
    if inner is None:
        if n_inner < 0:
            raise ValueError(f"df is too small by {-n_inner}")
        inner = x.quantiles(np.linspace(0, 1, n_inner + 2)[1:-1].tolist(), *([low, high] if boundary else []))
        for end in (low, high):
            # R moves a knot that falls on a boundary an eighth of the way to the next knot.
            if 0 < np.count_nonzero(on_end := inner == end) < len(inner):
                inner[on_end] += min(inner[~on_end] - end, key=abs) / 8
    inner = np.sort(combine(inner))
    if low == high or np.any((inner <= low) | (inner >= high)):
        raise ValueError("its knots must lie inside the range of the values; lower df, or give knots=")
    if np.any(inner[degree:] == inner[:-degree]):
        raise ValueError("so many of its knots coincide that it would jump; lower df, or give knots=")
    return np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])


def _bs(
    x: ColumnStatistics,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
    *,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> Node:
    if extrapolation != "extend":
        raise ValueError("it extends beyond its boundary, as in R; to clip, write bs(pmin(pmax(x, a), b))")
    degree, intercept = check_count("degree", degree), intercept or include_intercept
    if lower_bound is not None or upper_bound is not None:
        boundary_knots = _bounds(x, lower_bound, upper_bound)
    every = _knots(x, 0 if df is None else int(df) - degree - intercept, knots, boundary_knots, degree)
    columns = np.eye(len(every) - degree - 1)[:, 0 if intercept else 1 :]
    return Call("spline", (x.node, Piecewise.of(BSpline(every, columns, degree), False)), keeps_missing=True)


def _bounds(x: ColumnStatistics, low: float | None, high: float | None) -> list[float]:
    return [x.moments.low if low is None else low, x.moments.high if high is None else high]


def _ns(
    x: ColumnStatistics, df: int | None = None, knots: Any = None, intercept: bool = False, boundary_knots: Any = None
) -> Node:
    every = _knots(x, 0 if df is None else int(df) - 1 - intercept, knots, boundary_knots, 3)
    columns = np.eye(len(every) - 4)[:, 0 if intercept else 1 :]
    second_derivatives = BSpline(every, columns, 3)(every[[0, -1]], nu=2)
    natural = np.linalg.qr(second_derivatives.T, "complete")[0][:, 2:]
    return Call("spline", (x.node, Piecewise.of(BSpline(every, columns @ natural, 3), True)), keeps_missing=True)


@record("piecewise polynomial")
@dataclass
class Piecewise:
    """A spline basis as f(x) = c + sum over pieces j and powers k of a[j, k] * clip(x - starts[j], *limits[j])^k.

    It is several times faster than SciPy's evaluation, and lets other threads run.
    """

    starts: np.ndarray  # (pieces, 1)
    limits: np.ndarray  # (2, pieces, 1): the least and the most of x - start in each piece
    coefficients: np.ndarray  # (columns, 1 + powers * pieces): c, then a by power and piece

    @classmethod
    def of(cls, spline: BSpline, linear_outside: bool) -> "Piecewise":
        knots, powers = np.unique(spline.t), np.arange(1, spline.k + 1)
        # Two more pieces extend outward from the boundary knots.
        starts = np.append(knots[0], knots)
        limits = np.array([[-np.inf, *np.zeros(len(knots))], [0, *np.diff(knots), np.inf]])
        taylor = np.array([spline(starts, nu=power) / math.factorial(power) for power in powers.tolist()])
        if linear_outside:
            taylor[1:, [0, -1]] = 0
        return cls(starts[:, None], limits[..., None], np.vstack([spline(knots[0]), *taylor]).T)

    def evaluate(self, x: Any) -> dict[str, np.ndarray]:
        values = np.empty((len(self.coefficients), len(x := number(x))))
        limits = plain(self.limits.reshape(2, len(self.starts)))
        _sum_pieces(frozen(x), plain(self.starts[:, 0]), limits, plain(self.coefficients), values)
        return _numbered(values)


@kernel
def _sum_pieces(x: Any, starts: Any, limits: Any, coefficients: Any, out: Any) -> None:
    linear, power, sums = np.empty(_RUN), np.empty(_RUN), np.empty((len(out), _RUN))
    for first in range(0, len(x), _RUN):
        own = x[first : first + _RUN]
        for column in range(len(out)):
            for i in range(len(own)):
                sums[column, i] = coefficients[column, 0] + 0 * own[i]  # so that a missing x stays missing
        for piece in range(len(starts)):
            start, low, high = starts[piece], limits[0, piece], limits[1, piece]
            for i in range(len(own)):
                linear[i], power[i] = min(max(own[i] - start, low), high), 1.0
            for term in range(1 + piece, coefficients.shape[1], len(starts)):
                for i in range(len(own)):
                    power[i] *= linear[i]
                for column in range(len(out)):
                    factor, total = coefficients[column, term], sums[column]
                    if factor != 0:
                        for i in range(len(own)):
                            total[i] += factor * power[i]
        for column in range(len(out)):
            values = out[column, first : first + _RUN]
            # A basis function must be exactly zero off its support, so that one without rows is found aliased.
            for i in range(len(own)):
                values[i] = 0.0 if abs(sums[column, i]) <= 1e-14 else sums[column, i]


@operation("spline")
def _spline(x: Any, pieces: Piecewise) -> dict[str, np.ndarray]:
    return Piecewise.evaluate(pieces, x)


def _regression_spline(
    cyclic: bool,
    x: ColumnStatistics,
    df: int | None = None,
    knots: Any = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
) -> Node:
    """formulaic's cr() and cc(). Their knots are quantiles of the distinct values, which are all held."""
    values, counts = x.fold(lambda v: np.unique(v, return_counts=True), _merge_counts)
    options = dict(zip(("lower_bound", "upper_bound"), _bounds(x, lower_bound, upper_bound)))
    transform = cyclic_cubic_spline if cyclic else natural_cubic_spline
    centred = isinstance(constraints, str) and constraints == "center"
    state: dict[str, Any] = {}
    free = transform(
        values,
        df and df + centred,
        knots,
        constraints=None if centred else constraints,
        _state=state,
        **options,
    )
    if centred:
        state["constraints"] = np.array([[column @ counts / counts.sum() for column in free.values()]])
    return Call("cubic regression spline", (x.node, cyclic, state), keeps_missing=True)


def _merge_counts(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    values, counts = map(np.concatenate, zip(*parts))
    distinct, position = np.unique(values, return_inverse=True)
    return distinct, np.bincount(position, counts, len(distinct))


@operation("cubic regression spline")
def _formulaic_spline(x: Any, cyclic: bool, state: dict[str, Any]) -> dict[str, np.ndarray]:
    transform = cyclic_cubic_spline if cyclic else natural_cubic_spline
    return _numbered(transform(np.nan_to_num(number(x)), _state=dict(state)).values())


CURVES: dict[str, Callable[..., Any]] = {
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    "cr": functools.partial(_regression_spline, False),
    "cs": functools.partial(_regression_spline, False),
    "cc": functools.partial(_regression_spline, True),
}
