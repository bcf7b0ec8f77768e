"""Rare features: the model's binary columns that are seldom 1, found from the survey's counts alone."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.data.columns import Coded
from ssppy.errors import SsppyError, SsppyWarning
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import Margin
from ssppy.matrix.block import as_dense
from ssppy.matrix.design import Design
from ssppy.options import check_count, suggestion
from ssppy.records import record
from ssppy.sampling.strata import Strata


@record("rare features")
@dataclass(frozen=True)
class RareFeatures:
    strata: Strata
    columns: np.ndarray  # of the model matrix
    names: list[str]
    tables: dict[Margin, np.ndarray]  # by cell of a term, the value of each feature: 0 if it is another term's

    @classmethod
    def find(cls, design: Design, strata: Strata, named: Any, threshold: float) -> "RareFeatures":
        """`named` holds names, or numbers that count from 1 after any intercept, as in R. None detects."""
        n, binary = strata.counts[()].sum(), {}
        for term, columns in zip(design.variables.terms, design.term_columns.values()):
            if term in strata.counts:
                counts = strata.counts[term].sum(axis=1)
                for column, values in zip(columns, _values_by_cell(design, strata, term).T):
                    if np.isin(values[counts > 0], (0, 1)).all() and 0 < counts @ values < n:
                        binary[column] = term, values, counts @ values / n
        if named is None:
            chosen = [column for column, (_, _, share) in binary.items() if share < threshold]
        else:
            chosen = list(dict.fromkeys(_column_of(each, design) for each in np.ravel(np.array(named, object))))
        tables: dict[Margin, np.ndarray] = {}
        for position, column in enumerate(chosen):
            if column not in binary:
                raise SsppyError(
                    f"rare_feature_index names {design.names[column]!r}, which is not a column of 0s and 1s."
                )
            term, values, share = binary[column]
            if share >= threshold:
                message = f"{design.names[column]!r} is 1 in {share:.1%} of rows, so by rare_threshold it is not rare."
                warnings.warn(message, SsppyWarning, stacklevel=2)
            tables.setdefault(term, np.zeros((len(values), len(chosen))))[:, position] = values
        return cls(strata, np.array(chosen, int), [design.names[column] for column in chosen], tables)

    @property
    def counts(self) -> np.ndarray:
        """The rows of each class in which each feature is 1."""
        counts = np.zeros((self.strata.counts[()].shape[1], len(self.columns)))
        return sum((self.strata.counts[term].T @ table for term, table in self.tables.items()), counts).astype(int)

    @property
    def prevalence(self) -> np.ndarray:
        return self.counts.sum(axis=0) / self.strata.counts[()].sum()

    @property
    def balance_slopes(self) -> np.ndarray:
        """The balance score, the sum of |z - p| / p over the features, is their number plus these times z."""
        return (1 - 2 * self.prevalence) / self.prevalence

    def times(self, frame: Frame, coef: np.ndarray) -> np.ndarray:
        """The features of each row times `coef`, a vector or a matrix."""
        total = np.zeros((len(frame), *coef.shape[1:]))
        for term, table in self.tables.items():
            cells, by_cell = self.strata.cells(frame, term), table @ coef
            rows = np.flatnonzero(cells != 0) if len(table) == 2 and not by_cell[0].any() else slice(None)
            total[rows] += by_cell[cells[rows]]
        return total

    def balance(self, frame: Frame) -> np.ndarray:
        return self.times(frame, self.balance_slopes) + max(len(self.columns), 1)


def _values_by_cell(design: Design, strata: Strata, term: Margin) -> np.ndarray:
    values = np.ones((1, 1))
    for label in term:
        own = np.array([[0.0], [1.0]])
        if label in design.levels:
            counted = strata.levels[label]
            own = as_dense(design.codings[term][label])[
                Coded(np.arange(len(counted)), counted).codes_in(design.levels[label])
            ]
        # Cells run with the last variable fastest, and columns with the first.
        values = (values[:, None, None, :] * own[None, :, :, None]).reshape(len(values) * len(own), -1)
    return values


def _column_of(feature: Any, design: Design) -> int:
    if isinstance(feature, str):
        spellings = {name.replace("[T.True]", ""): j for j, name in enumerate(design.names)}
        spellings |= {name.replace("[T.", "").replace("]", ""): j for j, name in enumerate(design.names)}
        spellings |= {name: j for j, name in enumerate(design.names)}
        if feature not in spellings:
            hint = suggestion(feature, design.names)
            raise SsppyError(f"rare_feature_index names {feature!r}, which is not a column of the model.{hint}")
        return spellings[feature]
    column = check_count("As in R, a number in rare_feature_index", feature) - 1 + design.variables.intercept
    if column >= len(design.names):
        raise SsppyError(f"rare_feature_index has {feature}, which is past the model's last column.")
    return column
