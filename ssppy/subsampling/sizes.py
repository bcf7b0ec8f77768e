"""The sizes that a call asks for, their defaults, and the size of the last draw that follows from them."""

import math
from typing import Any, NamedTuple

from ssppy.errors import SsppyError
from ssppy.options import check_count
from ssppy.records import record


def default_n_plt(n_coefficients: int) -> int:
    return max(1000, 20 * n_coefficients)


def default_n_ssp(n_coefficients: int) -> int:
    return max(5000, 100 * n_coefficients)


@record("draw size")
class DrawSize(NamedTuple):
    """The last draw expects `drawn` = min(n_ssp * times + plus, candidates) rows, and keeps `events` more."""

    drawn: int
    candidates: int
    events: int = 0
    times: int = 1
    plus: int = 0

    @property
    def takes_all(self) -> bool:
        return self.drawn >= self.candidates

    @property
    def expected(self) -> int:
        return self.drawn + self.events


class Sizes(NamedTuple):
    """`n_plt` and `n_ssp`, with None for the default. The last draw has n_ssp * `times` rows."""

    n_plt: int | None
    n_ssp: int | None
    times: int = 1
    adds_n_plt: bool = False  # R's rule for a single draw, which takes the pilot's rows too

    @classmethod
    def checked(cls, n_plt: Any, n_ssp: Any, times: int = 1, adds_n_plt: bool = False) -> "Sizes":
        n_plt = None if n_plt is None else check_count("n_plt", n_plt)
        return cls(n_plt, None if n_ssp is None else check_count("n_ssp", n_ssp), times, adds_n_plt)

    def for_replay(self) -> tuple[int, int]:
        if self.n_plt is None or self.n_ssp is None:
            raise SsppyError("R has no default sizes, so replay needs both n_plt and n_ssp.")
        return self.n_plt, self.n_ssp

    def resolved(self, n_coefficients: int, n_rows: int, candidates: int) -> tuple[int, DrawSize]:
        """The sizes of the pilot and of the last draw, which keeps every row that is not among the `candidates`."""
        n_plt = self.n_plt or default_n_plt(n_coefficients)
        n_ssp, plus = self.n_ssp or math.ceil(default_n_ssp(n_coefficients) / self.times), n_plt * self.adds_n_plt
        drawn = min(n_ssp * self.times + plus, candidates)
        return n_plt, DrawSize(drawn, candidates, n_rows - candidates, self.times, plus)
