"""One random number per row, tied to its position, so that chunks, threads and sources cannot change a draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.frame import Frame
from ssppy.records import record

_STEPS = 1 << 16
_SMALL = 0.005  # a chance that few rows of large data pass


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise SsppyError(f"rng must be a seed of 0 or more, a NumPy Generator or None, not {rng!r}.") from None


@record("row uniforms")
@dataclass(frozen=True)
class RowUniforms:
    seed: tuple[int, ...]

    @classmethod
    def drawn_from(cls, rng: np.random.Generator) -> "RowUniforms":
        return cls(tuple(rng.integers(1 << 63, size=2).tolist()))

    def generator_at(self, row: int, draws_per_row: int = 1) -> np.random.Generator:
        """A generator that has spent `draws_per_row` 64-bit outputs on each earlier row."""
        return np.random.Generator(np.random.PCG64(self.seed).advance(row * draws_per_row))

    def lazily(self, frame: Frame) -> "LazyUniforms":
        """For a frame that a fold hands out."""
        rows = frame.chunk.rows
        assert isinstance(rows, range)
        word, skipped = divmod(rows.start, 4)
        words = self.generator_at(word).bit_generator.random_raw((skipped + len(rows) + 3) // 4)
        leading = words.astype("<u8", copy=False).view("<u2")[skipped : skipped + len(rows)]
        return LazyUniforms(frame, frame.of_kept(leading), self.seed[0])

    def of(self, frame: Frame) -> np.ndarray:
        return self.lazily(frame)[np.arange(len(frame))]


@dataclass(frozen=True)
class LazyUniforms:
    """Sixteen leading bits rule out most rows at a quarter of the cost. The rest are made only when asked for."""

    frame: Frame
    leading: np.ndarray
    key: int

    def may_be_under(self, chance: float) -> np.ndarray:
        return self.leading <= int(min(chance * _STEPS, _STEPS - 1))

    def may_be_under_own(self, chances: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """For each row, by the chance of its cell."""
        limits = np.minimum(chances * _STEPS, _STEPS - 1).astype(np.uint16)
        return self.leading <= limits.take(cells, mode="clip")

    def under(self, values: np.ndarray, rows: np.ndarray | None = None, scale: float = 1.0) -> np.ndarray:
        """Those of `rows`, or of all, whose uniform is under `scale` times their value."""
        if rows is None:  # two quick comparisons rule out most rows
            rows = np.flatnonzero(self.may_be_under(_SMALL) | (values > _SMALL / scale))
            values = values[rows]
        near = np.flatnonzero(self.leading[rows] < values * (scale * _STEPS))
        picked = rows[near]
        return picked[self[picked] < scale * values[near]]

    def may_be_over(self, level: Any, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.leading[rows] >= np.minimum(level * _STEPS, _STEPS - 1).astype(np.uint16)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        trailing = scrambled(self.frame.positions(rows), self.key) >> np.uint64(28)
        return (self.leading[rows] + (trailing + 0.5) * 2.0**-36) / _STEPS


def scrambled(positions: np.ndarray, key: int) -> np.ndarray:
    """Sixty-four bits that look random for each position, by SplitMix64's mixing."""
    bits = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits
