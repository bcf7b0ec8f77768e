"""Whether one model is a special case of another.

It is if the larger model's columns can fit any linear predictor of the smaller one. That is tried on made-up rows,
which need no data and show what the formulas imply, as x within poly(x, 2). Failing that, it is tried on rows of
the data, which can show more, as regions within districts.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ssppy.data.chunk import Chunk
from ssppy.data.columns import Coded, Column, as_coded
from ssppy.data.source import add
from ssppy.errors import SsppyError
from ssppy.exact.variance_check import picking_rows
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.nodes import Call, Node
from ssppy.inference.wald import Hypotheses
from ssppy.matrix.basis import Basis
from ssppy.matrix.block import Block
from ssppy.matrix.design import Design
from ssppy.matrix.rank import is_well_conditioned
from ssppy.records import record
from ssppy.solvers.damped import DampedInverse

_ROWS_PER_COLUMN, _LEAST_ROWS = 20, 4000


@record("column spread")
class Spread(NamedTuple):
    """Roughly where a numeric column's values lie."""

    mean: float
    sd: float


def spreads_of(variables: Variables, rows: Chunk) -> dict[str, Spread]:
    """Those of the predictors' numeric columns, rounded so that they give away no value."""
    spreads = {}
    for name in variables.columns([*variables.predictors, *variables.offsets]):
        if isinstance(column := rows.columns[name], np.ndarray) and column.dtype != bool:
            values = column[np.isfinite(column)].astype(float)
            mean, sd = (values.mean(), values.std() or abs(values[0]) or 1.0) if len(values) else (0.0, 1.0)
            unit = 10.0 ** np.floor(np.log10(sd))
            spreads[name] = Spread(float(np.round(mean / unit) * unit), float(np.ceil(sd / unit) * unit))
    return spreads


class Nesting(NamedTuple):
    """Two models' columns on the same rows."""

    smaller: Block
    larger: Block
    offset: np.ndarray  # the smaller model's less the larger one's

    def hypotheses(self, k: int) -> Hypotheses | None:
        """What the smaller model says of the larger one's coefficients, for `k` predictors.

        It is None if these rows do not tell all the larger model's columns apart.
        """
        gram, width = self.larger.gram(), self.smaller.width
        if not is_well_conditioned(gram):
            return None
        batches = np.split(np.eye(width), range(64, width, 64), axis=1)
        cross = np.hstack([self.larger.transposed_times(self.smaller.times(columns)) for columns in batches])
        coef = linalg.solve(gram, np.column_stack([cross, self.larger.transposed_times(self.offset)]), assume_a="pos")
        matrix = linalg.qr(coef[:, :-1])[0][:, width:].T
        return Hypotheses(np.kron(np.eye(k), matrix), np.tile(matrix @ coef[:, -1], k))


def find_nesting(smaller: Basis, larger: Basis, spreads: dict[str, Spread], dataset: Dataset | None) -> Nesting | None:
    """None if the models are not nested. `dataset` is the larger model's, if it is at hand."""
    designs = smaller.design, larger.design
    n = max(_LEAST_ROWS, _ROWS_PER_COLUMN * len(larger))
    with suppress(SsppyError):  # a function may refuse a made-up value
        if nesting := _nesting_on(smaller, larger, _made_up_rows(designs, spreads, n)):
            return nesting
    own = smaller.design.variables
    labels = [*own.predictors, *own.offsets]
    if dataset is None or not set(own.columns(labels)) <= set(dataset.source.columns):
        return None
    nodes = dataset.variables.nodes | {f"(smaller) {label}": own.nodes[label] for label in labels}
    with replace(dataset, variables=replace(dataset.variables, nodes=nodes)).reading() as both:
        return _nesting_on(smaller, larger, Chunk.concatenate(both.fold(picking_rows(both, n), add)))


def _frame(design: Design, rows: Chunk) -> Frame:
    variables = design.variables
    labels = [*variables.predictors, *variables.offsets]
    nodes = {label: variables.nodes[label] for label in labels}
    # Without terms, an infinite value is no error here.
    return Frame(replace(variables, nodes=nodes, complete=frozenset(), terms=(), offsets=()), rows)


def _usable(design: Design, rows: Chunk) -> Chunk:
    frame = _frame(design, rows)
    known = np.ones(len(frame), bool)
    for label in frame.variables.nodes:
        if label in design.levels:
            known &= as_coded(frame[label]).codes_in(design.levels[label]) >= 0
        else:
            known &= np.isfinite(list(v.values()) if isinstance(v := frame[label], dict) else [v]).all(axis=0)
    return frame.take(np.flatnonzero(known))


@np.errstate(all="ignore")
def _nesting_on(smaller: Basis, larger: Basis, rows: Chunk) -> Nesting | None:
    rows = _usable(smaller.design, _usable(larger.design, rows))
    if len(rows) <= len(larger):
        return None
    frames = [_frame(basis.design, rows) for basis in (smaller, larger)]
    offsets = [sum(frame[v] for v in each.design.variables.offsets) for each, frame in zip((smaller, larger), frames)]
    own, block = smaller.block(frames[0]), larger.block(frames[1])
    sizes = np.sqrt(np.diag(own.gram()))
    combination = np.random.default_rng(0).uniform(1, 2, len(smaller)) / np.where(sizes > 0, sizes, np.inf)
    targets = np.array([own.times(combination), np.zeros(len(rows)) + offsets[0] - offsets[1]])
    inverse, residuals = DampedInverse(block.gram(), 1e-13), targets
    for _ in range(3):  # iterative refinement
        residuals = residuals - block.times(inverse.solve(block.transposed_times(residuals)))
    size = np.linalg.norm(targets, axis=1) + np.array([0, 1e-6 * np.linalg.norm(offsets[1])])
    return Nesting(own, block, targets[1]) if np.all(np.linalg.norm(residuals, axis=1) <= 1e-6 * size) else None


def _constants(value: Any) -> Iterator[Any]:
    """The numbers and text in an expression, such as its knots and what it compares with."""
    if isinstance(value, Call):
        yield from _constants([value.args, list(value.keywords.values())])
    elif isinstance(value, list | tuple | np.ndarray) and np.ndim(value if isinstance(value, np.ndarray) else [0]):
        for each in value:
            yield from _constants(each)
    elif isinstance(value, str | Real):
        yield value


def _made_up_rows(designs: tuple[Design, Design], spreads: dict[str, Spread], n: int) -> Chunk:
    """Each column is drawn on its own: from its factor's levels, or about its mean and from the formulas' constants."""
    random, columns, clocks = np.random.default_rng(0), dict[str, Column](), {}
    uses: dict[str, list[tuple[Node, list[Any]]]] = {}
    for design in designs:
        for label in (*design.variables.predictors, *design.variables.offsets):
            for name in (node := design.variables.nodes[label]).columns():
                uses.setdefault(name, []).append((node, design.levels.get(label, [])))
    types = designs[0].variables.types | designs[1].variables.types
    for name, each in uses.items():
        levels = [level for _, levels in each for level in levels]
        constants = [constant for node, _ in each for constant in _constants(node)]
        kind = types.get(name)
        if kind and kind.clock:
            clocks[name] = kind.clock
        if kind and kind.kind == "logical":
            columns[name] = random.random(n) < 0.5
        elif name in spreads:
            mean, sd = spreads[name]
            values = mean + sd * random.uniform(-2.5, 2.5, n)
            named: list[Any] = [v for v in (*levels, *constants) if isinstance(v, Real) and not isinstance(v, bool)]
            named = [v for v in named if v in levels or abs(v - mean) < 10 * sd]
            choices = [values, np.round(values) if sd >= 1 else values, random.choice(named or values, n)]
            columns[name] = np.choose(random.integers(0, 3, n), choices)
        else:
            declared = kind.declared if kind else None
            named = [*levels, *(v for v in constants if isinstance(v, str)), "(another)"]
            known = declared.levels if declared else tuple(dict.fromkeys(named))
            columns[name] = Coded(random.integers(0, len(known), n), known, declared.kind if declared else "text")
    return Chunk(columns, range(n), clocks)
