"""The equivalence theorem, iterated on the rows themselves.

For any information matrix M, no `size` rows have a log determinant above log det M + p log(s / p), where s
sums the `size` highest sensitivities x' M⁻¹ x of all rows. So a pass that finds those rows both bounds the
optimum and supplies the candidates that improve M.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.designs.exchange import Candidates, log_det
from ssppy.designs.relaxation import relaxed_design, simplified, top_sum
from ssppy.designs.rules import FirstPass, Picked, Rule, squared_lengths
from ssppy.errors import FitError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.shared_pass import NO_FOLD, Fold
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design
from ssppy.matrix.quadratic import Quadratic
from ssppy.matrix.rank import independent_columns
from ssppy.sampling.top_k import shuffled, top_k, union
from ssppy.solvers.damped import inverse_of

_MOST_PASSES = 30
_SOLVED = 2e-4  # the gap in efficiency at which to stop
_ROUNDING = 1e-6  # covers rankings made in single precision


class DOptimal(Rule):
    spread_rows = 8000

    def pick(self, dataset: Dataset, design: Design, first_pass: FirstPass, shared: Fold = NO_FOLD) -> Picked:
        size, depth = self.size, 2 * self.size + 4000
        rows, basis, shared_result = _spanning(dataset, design, self.spread(dataset, first_pass.survey), depth, shared)
        p, ceiling, settled = len(basis), np.inf, False
        shares = np.full(len(rows), size / len(rows))
        for passes in range(_MOST_PASSES + 1):
            candidates = Candidates(basis, basis.block(dataset.frame(rows)))
            shares = relaxed_design(simplified(candidates), size, shares, _SOLVED / 2)
            information = candidates.information(shares)
            if settled or ceiling - log_det(information) < p * _SOLVED or passes == _MOST_PASSES:
                break
            length = basis.quadratic(inverse_of(information))
            held = length(candidates.block)
            threshold = np.partition(held, -size)[-size]
            found = top_k(dataset, partial(_rank, basis, length, threshold), [depth, depth]).rows
            total = top_sum(length(basis.block(dataset.frame(found))), size) * (1 + _ROUNDING)
            ceiling = min(ceiling, log_det(information) + p * np.log(total / p))
            # Another pass is pointless once the new rows add less than the last solve left undone.
            own = top_sum(held, size)
            settled = total - own < max(p * _SOLVED, own - p)
            kept = np.flatnonzero((shares > 0) | (held >= np.sort(held)[-min(depth, len(held))]))
            before, rows = rows.positions()[kept], union(rows.take(kept), found)
            shares, earlier = np.zeros(len(rows)), shares[kept]
            shares[np.searchsorted(rows.positions(), before)] = earlier
        chosen = candidates.exchanged(candidates.rounded(shares, size), information)
        reached = log_det(candidates.information(chosen.astype(float)))
        return Picked(
            rows.take(np.flatnonzero(chosen)), shared_result, min(1.0, float(np.exp((reached - ceiling) / p)))
        )


def _spanning(dataset: Dataset, design: Design, rows: Chunk, depth: int, shared: Fold) -> tuple[Chunk, Basis, Any]:
    """`rows` and those of highest leverage, which together span what all rows span; and the result of `shared`."""
    rank, shared_results = -1, list[Any]()
    while True:
        frame = dataset.frame(rows)
        basis = Basis.standardised(design, frame)
        gram = basis.block(frame).gram()
        kept = independent_columns(gram)
        if len(kept) <= rank or (rank >= 0 and len(kept) == len(basis)):
            break
        # Under a small ridge, a row outside the span so far outranks all others.
        length = basis.quadratic(inverse_of(gram + 1e-9 * len(rows) * np.eye(len(gram))))
        found = top_k(dataset, partial(_rank, basis, length, None), [depth], shared=shared if rank < 0 else NO_FOLD)
        rows, rank = union(rows, found.rows), len(kept)
        shared_results.append(found.shared)
    if not len(kept):
        raise FitError("Every column of the model is zero in the rows used.")
    return rows, basis.keeping(kept), shared_results[0]


def _rank(basis: Basis, length: Quadratic, threshold: float | None, frame: Frame) -> Iterator[tuple[np.ndarray, bool]]:
    sensitivity = squared_lengths(basis, length, frame)
    yield sensitivity, False
    if threshold is not None:
        # The highest rows are often all of one kind, so a spread of others over the threshold joins them.
        passing, keys = (
            np.flatnonzero(sensitivity > threshold * (1 + _ROUNDING)),
            np.full(len(frame), -np.inf),
        )
        keys[passing] = shuffled(frame.positions(passing))
        yield keys, False
