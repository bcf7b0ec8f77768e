"""Spares the survey a read of every numeric column, by hoping that none has a gap.

The draw reads them anyway, and a gap spoils a score that has a norm of x in it. The run then starts afresh with the
same random numbers, so the answer is the same either way.
"""

import math

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.tables import Table
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.nodes import Named
from ssppy.likelihoods.model import Response
from ssppy.matrix.block import Block
from ssppy.subsampling.scores import Measure

LEAST_ROWS = 200_000


def hopefully_complete(dataset: Dataset) -> Dataset | None:
    """None where the hope gains little, as for files, or the first rows already dash it."""
    variables, source = dataset.variables, dataset.source
    if not isinstance(getattr(source, "source", source), Table) or source.count_rows() < LEAST_ROWS:
        return None
    numeric = {
        v for v in variables.predictors if variables.shapes[v] == "number" and isinstance(variables.nodes[v], Named)
    }
    numeric -= Frame(variables, source.head(variables.columns())).missing
    return dataset.with_missing_only_in(set(variables.nodes) - numeric) if numeric else None


def require_complete(unhoped: Dataset, rows: Chunk) -> None:
    if Frame(unhoped.variables, rows).n_incomplete:
        raise DataError("A column has a gap after all.")


def watched(measure: Measure, block: Block, observed: Response) -> np.ndarray:
    values = measure(block, observed)
    if not math.isfinite(values.sum()):
        raise DataError("A column may have a gap after all.")
    return values
