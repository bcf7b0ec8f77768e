"""One random number per row, tied to its position, so that chunks, threads and sources cannot change a draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.formula.frame import Frame


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise SsppyError(
            f"rng must be a seed of 0 or more, a NumPy Generator or None, not {rng!r}."
        ) from None


@dataclass(frozen=True)
class RowUniforms:
    seed: tuple[int, ...]

    @classmethod
    def drawn_from(cls, rng: np.random.Generator) -> "RowUniforms":
        return cls(tuple(rng.integers(1 << 63, size=2).tolist()))

    def generator_at(self, row: int, draws_per_row: int = 1) -> np.random.Generator:
        """A generator that has spent `draws_per_row` 64-bit outputs on each earlier row."""
        return np.random.Generator(np.random.PCG64(self.seed).advance(row * draws_per_row))

    def of(self, frame: Frame) -> np.ndarray:
        """For a frame that a fold hands out."""
        rows = frame.chunk.rows
        assert isinstance(rows, range)
        return frame.of_kept(self.generator_at(rows.start).random(len(rows)))
