"""The sampled rows that a result shows to the user."""

from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.records import NEVER_STORED, record
from ssppy.sampling.pool import Pool

T = TypeVar("T")


@record("sampled rows")
@dataclass(frozen=True, eq=False)
class SampledRows:
    rows: Chunk  # in the model's columns
    weights: np.ndarray
    table: pd.DataFrame | None = field(default=None, metadata=NEVER_STORED)  # with the user's columns and labels

    @classmethod
    def of(cls, dataset: Dataset, rows: Chunk, weights: np.ndarray) -> "SampledRows":
        return cls(rows, weights, with_weights(dataset.source.to_frame(rows), weights))

    @classmethod
    def of_last_draw(cls, dataset: Dataset, pool: Pool) -> "SampledRows":
        """Each row as often as it was drawn, with the weight of each appearance."""
        last = pool.only(slice(-1, None))
        repeated = np.repeat(np.arange(len(last.rows)), last.draws[0].times)
        return cls.of(dataset, last.rows.take(repeated), (last.weights / last.draws[0].times)[repeated])

    def to_frame(self) -> pd.DataFrame:
        return with_weights(self.rows.to_pandas(), self.weights) if self.table is None else self.table


def with_weights(table: pd.DataFrame, weights: np.ndarray) -> pd.DataFrame:
    """Add a column of weights, under a name that the data does not use."""
    name = "weight"
    while name in table.columns:
        name = f"_{name}"
    return pd.concat([table, pd.Series(weights, table.index, name=name)], axis=1)


def require_rows(held: T | None, member: str) -> T:
    """`held` is a field that is stored only with the rows."""
    if held is None:
        raise DataError(
            f"{member} needs the sampled rows, which this result was saved without. Save it with rows=True."
        )
    return held
