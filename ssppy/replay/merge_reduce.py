"""mrfrequentist and mrbayes as R computes them: consecutive blocks, a short last one dropped, and X'X."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ssppy.bayes.posterior import QUANTILES
from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.errors import DataError, FitError, SsppyError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.level_counts import LevelCounts
from ssppy.inference.estimate import Estimate
from ssppy.likelihoods.families import glm_for
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design, count_levels
from ssppy.matrix.rank import triangle
from ssppy.merge_reduce.blocks import over_consecutive
from ssppy.merge_reduce.result import BlockFit
from ssppy.solvers.least_squares import response_less_offset

_SINGULAR = 1e-7  # the tolerance of R's qr()


def replay_merge_reduce(dataset: Dataset, approach: str, size: int | None, call: str, head: pd.DataFrame) -> BlockFit:
    """Under approach "2" each block's posterior is exact here, where R samples it with Stan."""
    if size is None:
        raise SsppyError("replay=True needs obs_per_block, as R does.")
    level_counts = dataset.fold(count_levels, LevelCounts.merge, "Counting rows")
    if level_counts.n_incomplete:
        raise DataError(f"{', '.join(sorted(level_counts.missing))} has missing values, at which R stops.")
    design = Design.from_counts(dataset.variables, level_counts)
    basis, names, p = Basis.original(design), design.names, len(design.names)
    if min(size, level_counts.n) <= p:
        raise SsppyError(f"obs_per_block and the data must have more rows than the model's {p} coefficients.")
    edges = np.append(np.arange(0, level_counts.n, size), level_counts.n)
    total, n, blocks = over_consecutive(dataset, edges, partial(_block, basis, approach), add)
    fields: dict[str, Any] = {}
    if approach == "3":
        xtx, ytx, yty = total[:-1, :-1], total[-1, :-1], total[-1, -1]
        _require_regular(xtx, "X'X")
        coef = np.linalg.solve(xtx, ytx)
        variance = (yty + coef @ xtx @ coef - 2 * ytx @ coef) / (n - p)
        cov = variance * np.linalg.inv(xtx)
        fields["replayed_products"] = total
    elif approach == "1":
        coef, cov = total[:, 0] / n, np.diag((total[:, 1] / n) ** 2 / blocks)
    else:
        table = pd.DataFrame(total / n, [*names, "sigma"], ["mean", *QUANTILES])
        for name in set(QUANTILES) - {"50%"}:
            table[name] = table["mean"] + (table[name] - table["mean"]) / np.sqrt(blocks)
        spread = (table["97.5%"] - table["2.5%"]).to_numpy()[:p] / (2 * stats.norm.isf(0.025))
        coef, cov = table["mean"].to_numpy()[:p], np.diag(spread**2)
        fields["replayed_table"] = table
    dropped = [f"As in R, the last {level_counts.n - n} rows were left out."] if n < level_counts.n else []
    return BlockFit(
        estimate=Estimate(basis, coef, cov),
        model=glm_for("gaussian"),
        dataset=dataset,
        model_call=call,
        cov_type="nonrobust",
        approach=approach,
        n_blocks=blocks,
        obs_per_block=size,
        data_head=head,
        nobs=n,
        df_resid=n - p,
        notes=["This replays R, defects included.", *dropped],
        **fields,
    )


def _require_regular(matrix: np.ndarray, what: str) -> None:
    if np.any(np.abs(np.diag(triangle(matrix))) <= _SINGULAR * np.linalg.norm(matrix, axis=0)):
        raise FitError(f"R finds {what} singular here, and stops. Leave out replay to get the fit.")


def _block(basis: Basis, approach: str, rows: Chunk) -> tuple[Any, int, int]:
    n, p = len(rows), len(basis)
    if n <= p:
        return 0.0, 0, 0
    frame = Frame(basis.design.variables, rows)
    columns = np.column_stack([basis.block(frame).matrix(), response_less_offset(frame)[0]])
    factor = triangle(columns)
    _require_regular(factor[:-1, :-1], "a block")
    if approach == "3":
        return columns.T @ columns, n, 1
    root = np.linalg.inv(factor[:-1, :-1])
    coef, rss, lengths = root @ factor[:-1, -1], factor[-1, -1] ** 2, np.linalg.norm(root, axis=1)
    if approach == "1":
        return n * np.column_stack([coef, lengths * np.sqrt(rss / (n - p))]), n, 1
    # Flat priors make the coefficients Student's t and sigma an inverse chi, on one degree of freedom fewer.
    if (df := n - p - 1) < 2:
        raise FitError(f"A block of {n} rows gives {p} coefficients no posterior mean.")
    levels = np.array(list(QUANTILES.values()))
    quantiles = coef[:, None] + np.outer(lengths * np.sqrt(rss / df), stats.t.ppf(levels, df))
    sigma = np.sqrt(rss) * np.append(stats.chi.mean(df) / (df - 1), 1 / stats.chi.isf(levels, df))
    return n * np.vstack([np.column_stack([coef, quantiles]), sigma]), n, 1
