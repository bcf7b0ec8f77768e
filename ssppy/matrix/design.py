"""The frozen design: which columns the model matrix X has, and how a frame's rows fill them.

X is never built in a pass. It is held as X = Z E. Z has a column of ones, the numeric columns, and for each
term with factors an indicator per cell, kept as codes. The small matrix E holds the contrasts.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ssppy.data.columns import as_coded
from ssppy.errors import DataError, FormulaError
from ssppy.formula.coercion import as_text, level_text
from ssppy.formula.contrasts import Coding, coding
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame, Variables
from ssppy.formula.level_counts import MAX_COLUMNS, LevelCounts, cell_codes, discrete_columns, too_wide
from ssppy.records import record

Product = tuple[tuple[str, str | None], ...]  # numeric variables to multiply; a key picks one of poly()'s columns


@dataclass(frozen=True)
class Lookup:
    """Columns of Z that are an indicator per cell of `factors`, times a product of numbers."""

    factors: tuple[str, ...]
    product: Product
    size: int


@record("design")
@dataclass(eq=False)
class Design:
    variables: Variables
    levels: dict[str, list[Hashable]]
    ordered: set[str]  # the factors whose default contrasts are polynomial

    def __post_init__(self) -> None:
        variables = self.variables
        self.names: list[str] = ["Intercept"] if variables.intercept else []
        self.term_columns: dict[str, range] = {}
        self.codings: dict[tuple[str, ...], dict[str, Any]] = {}  # by term: its factors' contrasts
        self.numeric: list[Product] = []
        self.lookups: list[Lookup] = []
        self.numeric_columns: list[int] = []  # where each of those stands in X
        self._tables: list[tuple[sparse.coo_array, np.ndarray]] = []
        for term, reduced in zip(variables.terms, _reduced_factors(variables)):
            self._add_term(term, reduced)
        if not (self.names or variables.absorbed):
            raise FormulaError(f"The formula {variables.formula!r} leaves the model with no columns.")
        ends = list(itertools.accumulate((lookup.size for lookup in self.lookups), initial=1 + len(self.numeric)))
        self.spans = list(map(slice, ends, ends[1:]))  # the columns of Z that each lookup fills
        self.z_width = ends[-1]

    @classmethod
    def from_counts(cls, variables: Variables, level_counts: LevelCounts) -> "Design":
        level_counts.require_rows()
        levels = {label: level_counts.used_levels(label) for label in variables.factors}
        # As in R, a logical keeps both its levels, so that a constant one is aliased rather than refused.
        levels |= {label: [False, True] for label in levels if level_counts.axes[label].kind == "logical"}
        return cls(variables, levels, {label for label in levels if level_counts.axes[label].kind == "ordered"})

    @classmethod
    def learn(cls, dataset: Dataset) -> "Design":
        """Costs a pass only if the formula has factors."""
        if not dataset.variables.factors:
            return cls(dataset.variables, {}, set())
        return cls.from_counts(dataset.variables, dataset.fold(count_levels, LevelCounts.merge, "Finding levels"))

    def _add_term(self, term: tuple[str, ...], reduced: set[str]) -> None:
        if len(term) == 1 and self.variables.shapes[term[0]] == "number" and len(self.names) < MAX_COLUMNS:
            return self._add_number(term[0])
        factors = tuple(label for label in term if label in self.levels)
        keys = {label: self._keys(label) for label in term if label not in factors}
        widths = [len(keys[v]) if v in keys else len(self.levels[v]) - (v in reduced) for v in term]
        if len(self.names) + math.prod(widths) > MAX_COLUMNS:
            raise too_wide(f"The term {':'.join(term)!r}")
        codings = {label: self._coding(label, label in reduced) for label in factors}
        names = [
            codings[v][1] if v in codings else [v if key is None else f"{v}[{key}]" for key in keys[v]] for v in term
        ]
        self.codings[term] = {label: matrix for label, (matrix, _) in codings.items()}
        first = len(self.names)
        # As in R, the first variable of a term changes fastest.
        self.names += [":".join(reversed(parts)) for parts in itertools.product(*reversed(names))]
        self.term_columns[":".join(term)] = range(first, len(self.names))
        columns = np.arange(first, len(self.names)).reshape([len(each) for each in names], order="F")
        matrices = list(self.codings[term].values())
        table = functools.reduce(sparse.kron, map(sparse.coo_array, matrices)).tocoo() if factors else None
        for chosen in itertools.product(*(enumerate(each) for each in keys.values())):
            product = tuple((label, key) for label, (_, key) in zip(keys, chosen))
            at = {label: position for label, (position, _) in zip(keys, chosen)}
            targets = columns[tuple(at.get(label, slice(None)) for label in term)]
            if table is not None:
                self.lookups.append(Lookup(factors, product, table.shape[0]))
                self._tables.append((table, targets.ravel()))
            else:
                self.numeric.append(product)
                self.numeric_columns.append(int(targets))

    def _add_number(self, label: str) -> None:
        """The usual term, without the general case's tables, which are slow for hundreds of columns."""
        self.codings[(label,)], self.term_columns[label] = {}, range(len(self.names), len(self.names) + 1)
        self.numeric.append(((label, None),))
        self.numeric_columns.append(len(self.names))
        self.names.append(label)

    def _keys(self, label: str) -> tuple[str | None, ...]:
        shape = self.variables.shapes[label]
        return shape if isinstance(shape, tuple) else (None,)

    def _coding(self, label: str, reduced: bool) -> Coding:
        if len(levels := self.levels[label]) < 2:
            raise DataError(f"The factor {label!r} has the one level {levels[0]!r} in the rows used. Leave it out.")
        default = "contr.poly" if label in self.ordered else "contr.treatment"
        contrast = self.variables.contrasts.get(label, self.variables.nodes[label].contrast)
        return coding(label, levels, default if contrast is None else contrast, reduced)

    def _entries(self) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        first = int(not self.variables.intercept)
        rows, columns = np.arange(first, 1 + len(self.numeric)), np.array([0, *self.numeric_columns][first:], int)
        parts = [(np.ones(len(rows)), rows, columns)]
        parts += [(t.data, span.start + t.row, targets[t.col]) for (t, targets), span in zip(self._tables, self.spans)]
        values, rows, columns = map(np.concatenate, zip(*parts))
        return values, (rows, columns)

    def expansion(self) -> np.ndarray:
        """E, with a row for each column of Z and a column for each of X."""
        matrix, (values, places) = np.zeros((self.z_width, len(self.names))), self._entries()
        matrix[places] = values
        return matrix

    def sparse_expansion(self) -> sparse.csr_array:
        return sparse.csr_array(self._entries(), (self.z_width, len(self.names)))

    def codes(self, frame: Frame, label: str, refuse_unseen: bool = True) -> np.ndarray:
        """Each row's position in the factor's levels; -1 for a new level, unless that is refused."""
        coded = as_coded(frame[label])
        codes = coded.codes_in(self.levels[label])
        if codes is not coded.codes and codes.min(initial=0) < 0:
            codes = as_text(coded).codes_in(list(map(level_text, self.levels[label])))  # as in R, "2" is the level 2
        if refuse_unseen and codes is not coded.codes and codes.min(initial=0) < 0:
            level = coded.levels[coded.codes[codes.argmin()]]
            raise DataError(f"{label} has the level {level!r}, which the fit has not seen.")
        if refuse_unseen and codes.min(initial=0) < 0:  # the kernels index by the codes unchecked
            raise DataError(f"{label} has a missing value that an earlier pass did not see, so the data has changed.")
        return codes

    def evaluate(self, frame: Frame) -> tuple[list[np.ndarray], list[tuple[np.ndarray, np.ndarray | None]]]:
        """Z's numeric columns, and each lookup's cells and multiplier."""
        return [_multiply(frame, product) for product in self.numeric], self.cells(frame)

    def cells(self, frame: Frame) -> list[tuple[np.ndarray, np.ndarray | None]]:
        codes = {label: self.codes(frame, label) for label in self.levels}
        cells = {
            factors: cell_codes([codes[v] for v in factors], [len(self.levels[v]) for v in factors])
            for factors in {lookup.factors for lookup in self.lookups}
        }
        return [(cells[lookup.factors], _multiply(frame, lookup.product)) for lookup in self.lookups]


def count_levels(frame: Frame) -> LevelCounts:
    return LevelCounts.of(frame, discrete_columns(frame, binary=False))


def _multiply(frame: Frame, product: Product) -> Any:
    total = None
    for label, key in product:
        column = frame[label] if key is None else frame[label][key]
        total = column if total is None else np.multiply(total, column, dtype=float)
    return total


def _reduced_factors(variables: Variables) -> Iterator[set[str]]:
    """R's rule: a factor takes contrasts where an earlier term holds the rest of its term."""
    constant_spanned = variables.intercept or bool(variables.absorbed) or variables.has_baseline
    for position, term in enumerate(variables.terms):
        reduced = set()
        for label in filter(variables.factors.__contains__, term):
            rest = set(term) - {label}
            if constant_spanned and (not rest or any(rest <= set(other) for other in variables.terms[:position])):
                reduced.add(label)
            constant_spanned = True
        yield reduced
