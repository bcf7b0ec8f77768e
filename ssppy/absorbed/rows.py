"""The rows of a model with absorbed effects, to fold over: each with the codes of its levels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ssppy.data.source import add
from ssppy.errors import DataError
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.inference.key_index import KeyIndex
from ssppy.likelihoods.glm import Glm
from ssppy.likelihoods.model import Response
from ssppy.matrix.basis import Basis

T = TypeVar("T")
_CACHE_BYTES = 128_000_000
_PIECE_CELLS = 200_000


class Piece(NamedTuple):
    """A cache-sized run of rows."""

    x: np.ndarray  # rows by columns: ones, the model's columns, and a spare one of zeros. It may be overwritten.
    response: Response
    codes: np.ndarray  # effects by rows
    frame: Frame
    rows: slice  # in the frame

    def predictor(self, coef: np.ndarray) -> np.ndarray:
        """Without the offset. `coef` has the columns' coefficients, and then the levels'."""
        p = self.x.shape[1] - 2
        eta = self.x @ np.concatenate([[0], coef[:p], [0]])
        for own in self.codes:
            eta += coef[p:].take(own)
        return eta

    def eta(self, coef: np.ndarray) -> np.ndarray:
        """1 by rows, with the offset."""
        eta = self.predictor(coef)
        return (eta if self.response.offset is None else eta + self.response.offset)[None]


class ChunkCache:
    """An array for each of the first chunks, up to a fixed size. A copy in another process starts empty."""

    def __init__(self) -> None:
        self._arrays: dict[Any, np.ndarray] = {}
        self._bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkCache, ()

    def get(self, frame: Frame) -> np.ndarray | None:
        return self._arrays.get(frame.chunk.rows)

    def put(self, frame: Frame, array: np.ndarray) -> None:
        held = self.get(frame)
        if (total := self._bytes + array.nbytes - (0 if held is None else held.nbytes)) <= _CACHE_BYTES:
            self._arrays[frame.chunk.rows], self._bytes = array, total


def keys_of_effects(frame: Frame) -> np.ndarray:
    return np.array(list(map(frame.keys, frame.variables.absorbed)))


@dataclass(frozen=True)
class AbsorbedRows:
    """The usable rows, less those that are `separated` or have a level that is not `used`.

    The used levels are numbered in one sequence, effect after effect in `order`, which has the largest first.
    """

    dataset: Dataset
    model: Glm
    basis: Basis  # its columns are those of `Piece.x`
    indexes: list[KeyIndex]  # in the formula's order
    order: list[int]
    used: np.ndarray  # a mask over all levels, in `order`
    cache: ChunkCache  # of the survey's keys, until codes among all levels replace them
    separated: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # sorted positions in the data

    @functools.cached_property
    def all_starts(self) -> np.ndarray:
        """Where each effect starts among all levels, and last their number."""
        return np.cumsum([0, *(len(self.indexes[effect]) for effect in self.order)])

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The same among the used levels."""
        return np.append(0, np.cumsum(self.used))[self.all_starts]

    @property
    def n_levels(self) -> int:
        return int(self.starts[-1])

    @property
    def n_columns(self) -> int:
        return self.basis.mix.shape[1] - 2

    @functools.cached_property
    def _renumbered(self) -> np.ndarray | None:
        return None if self.used.all() else np.where(self.used, np.cumsum(self.used) - 1, -1).astype(np.int32)

    def keeping_columns(self, kept: np.ndarray) -> "AbsorbedRows":
        return replace(self, basis=replace(self.basis, mix=self.basis.mix[:, [0, *(kept + 1), -1]]))

    def fold_frames(self, work: Callable[[Frame, np.ndarray], T], label: str) -> T:
        """Sum `work(frame, codes)`. The frame lacks the predictors and the clusters."""
        variables = self.dataset.variables
        labels = [variables.response, *(label for effect in variables.absorbed for label in effect)]
        return self.dataset.without_clusters().needing(labels).fold(functools.partial(self._on_frame, work), add, label)

    def fold(self, work: Callable[[Piece], T], merge: Callable[[T, T], T] = add, clusters: bool = False) -> T:
        dataset = self.dataset if clusters else self.dataset.without_clusters()
        on_frame = functools.partial(self._on_frame, functools.partial(self._on_pieces, work, merge))
        return dataset.fold(on_frame, merge, "Fitting all rows")

    def _on_frame(self, work: Callable[[Frame, np.ndarray], T], frame: Frame) -> T:
        codes = self._codes(frame)
        if self._renumbered is not None or self.separated.size:
            codes = codes if self._renumbered is None else self._renumbered.take(codes)
            is_kept = codes.min(axis=0) >= 0
            if self.separated.size:
                positions = frame.positions()
                is_kept &= self.separated.take(np.searchsorted(self.separated, positions), mode="clip") != positions
            if not is_kept.all():
                kept = np.flatnonzero(is_kept)
                frame, codes = frame.keeping(kept), codes.take(kept, axis=1)
        with np.errstate(all="ignore"):
            return work(frame, codes)

    def _codes(self, frame: Frame) -> np.ndarray:
        held = self.cache.get(frame)
        if held is not None and held.dtype == np.int32:
            return held
        keys = keys_of_effects(frame) if held is None else held
        codes = np.array([self.indexes[effect].find(keys[effect]) for effect in self.order])
        if codes.min(initial=0) < 0:
            raise DataError("The data changed while it was being read: an absorbed effect has a new level.")
        codes += self.all_starts[:-1, None].astype(np.int32)
        self.cache.put(frame, codes)
        return codes

    def _on_pieces(self, work: Callable[[Piece], T], merge: Callable[[T, T], T], frame: Frame, codes: np.ndarray) -> T:
        observed = self.model.observe(frame)._replace(clusters=frame.clusters)
        pieces = (
            Piece(
                block.matrix(), observed.at(block.rows), np.ascontiguousarray(codes[:, block.rows]), frame, block.rows
            )
            for block in self.basis.blocks(frame, max(_PIECE_CELLS // (self.n_columns + 2), 2048))
        )
        return functools.reduce(merge, map(work, pieces))
