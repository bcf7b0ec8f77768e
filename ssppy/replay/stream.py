"""R's default random stream: Mersenne Twister, normals by inversion, and sampling by rejection."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from ssppy.errors import SsppyError
from ssppy.options import check_count
from ssppy.replay.weighted import alias_table, descending

_DEFAULT_KINDS = 10403
_WORDS = 624


class RStream:
    """The random numbers that R gives after ``set.seed(seed)``. Pass one as `replay=` to continue it.

    >>> import ssppy
    >>> stream = ssppy.RStream(42)
    >>> stream.runif(3).round(4).tolist(), stream.sample(100000, 4).tolist()
    ([0.9148, 0.9371, 0.2861], [42058, 95535, 95833, 64110])
    """

    def __init__(self, seed: int) -> None:
        if isinstance(seed, bool) or not isinstance(seed, numbers.Real) or not abs(seed) < 2**31:
            raise SsppyError(f"A seed of R's is a whole number of size under 2**31, not {seed!r}.")
        words = [int(seed) % 2**32]
        for _ in range(51 + _WORDS):
            words.append((69069 * words[-1] + 1) % 2**32)
        self._load(words[-_WORDS:], _WORDS)

    def _load(self, words: Any, position: int) -> None:
        self._bits = np.random.MT19937(0)
        self._bits.state = {
            "bit_generator": "MT19937",
            "state": {"key": np.array(words, np.uint32), "pos": position},
        }

    @classmethod
    def from_random_seed(cls, random_seed: Sequence[int]) -> "RStream":
        """Start from a saved ``.Random.seed``, all 626 numbers of it."""
        saved = np.asarray(random_seed, np.int64)
        if saved.shape != (_WORDS + 2,) or saved[0] != _DEFAULT_KINDS or not 0 <= saved[1] <= _WORDS:
            raise SsppyError(
                f".Random.seed must have {_WORDS + 2} numbers and start with {_DEFAULT_KINDS}, "
                "as it does under the default RNGkind() of R 3.6 and later."
            )
        stream = cls(0)
        stream._load(saved[2:] % 2**32, int(saved[1]))
        return stream

    @property
    def random_seed(self) -> np.ndarray:
        """What ``.Random.seed`` holds in R at this point."""
        state = self._bits.state["state"]
        return np.concatenate([[_DEFAULT_KINDS, state["pos"]], state["key"].view(np.int32)])

    def runif(self, n: int, min: Any = 0.0, max: Any = 1.0) -> np.ndarray:
        """R's ``runif``."""
        n = check_count("n", n, 0)
        low, high = _recycled(min, n), _recycled(max, n)
        if np.any(low > high):
            raise SsppyError("runif() needs min <= max.")
        return low + (high - low) * self._spent_where(low != high, n, self._uniforms)

    def _uniforms(self, n: int) -> np.ndarray:
        return np.maximum(self._bits.random_raw(n) * 2.0**-32, 0.5 / (2**32 - 1))

    def _spent_where(self, random: Any, n: int, draw: Any) -> np.ndarray:
        """R spends no random number on a value that is certain."""
        if np.all(random):
            return draw(n)
        values, random = np.zeros(n), np.broadcast_to(random, n)
        values[random] = draw(np.count_nonzero(random))
        return values

    def rnorm(self, n: int, mean: Any = 0.0, sd: Any = 1.0) -> np.ndarray:
        """R's ``rnorm``."""

        def standard(count: int) -> np.ndarray:
            coarse, fine = self._uniforms(2 * count).reshape(count, 2).T
            return special.ndtri((np.floor(2**27 * coarse) + fine) / 2**27)

        n = check_count("n", n, 0)
        sd = _recycled(sd, n)
        if np.any(sd < 0):
            raise SsppyError("rnorm() needs sd >= 0.")
        return _recycled(mean, n) + sd * self._spent_where(sd != 0, n, standard)

    def rbinom(self, n: int, size: int, prob: Any) -> np.ndarray:
        """R's ``rbinom``, for a size of 1."""
        n = check_count("n", n, 0)
        prob = _recycled(prob, n)
        if np.any(np.not_equal(size, 1)) or not np.all((prob >= 0) & (prob <= 1)):
            raise SsppyError("rbinom() is replayed for size=1 only, with prob between 0 and 1.")
        rarer = np.minimum(prob, 1 - prob)
        return ((self._spent_where(rarer > 0, n, self._uniforms) >= 1 - rarer) ^ (prob > 0.5)).astype(int)

    def sample(self, x: Any, size: int | None = None, replace: bool = False, prob: Any = None) -> np.ndarray:
        """R's ``sample``. As there, a single number n stands for 1, ..., n."""
        items = None if np.ndim(x) == 0 else np.asarray(x)
        if items is not None and len(items) == 1 and items.dtype.kind in "iuf" and items[0] >= 1:
            x, items = items[0], None
        n = check_count("x", x, 0) if items is None else len(items)
        picked = self.positions(n, n if size is None else check_count("size", size, 0), replace, prob)
        return picked + 1 if items is None else items[picked]

    def positions(self, n: int, size: int, replace: bool = False, prob: Any = None) -> np.ndarray:
        """``sample.int``, counting from 0."""
        if size > n and not (replace and n):
            raise SsppyError(f"Cannot take {size} of {n} items{'' if replace else ' without replacement'}.")
        if prob is not None:
            return self._weighted(_normalised(prob, n, 1 if replace else size), size, replace)
        picked = []
        if replace or size < 2:
            picked = [self._index(n) for _ in range(size)]
        elif n > 1e7 and size <= n / 2:  # R then draws again on meeting a repeat
            seen: dict[int, None] = {}
            while len(seen) < size:
                seen[self._index(n)] = None
            picked = list(seen)
        else:
            moved: dict[int, int] = {}
            for last in range(n - 1, n - 1 - size, -1):
                gap = self._index(last + 1)
                picked.append(moved.get(gap, gap))
                moved[gap] = moved.get(last, last)
        return np.array(picked, np.int64)

    def _index(self, n: int) -> int:
        bits = math.ceil(math.log2(n))
        while True:
            value = 0
            for _ in range(bits // 16 + 1):
                value = value << 16 | self._bits.random_raw() >> 16
            if (value := value & (1 << bits) - 1) < n:
                return value

    def _weighted(self, p: np.ndarray, size: int, replace: bool) -> np.ndarray:
        n = len(p)
        if replace and np.count_nonzero(n * p > 0.1) > 200:
            keep, alias = alias_table(p)
            pairs = [(self._index(n), self._bits.random_raw() * 2.0**-32) for _ in range(size)]
            return np.array([slot if u < keep[slot] else alias[slot] for slot, u in pairs], np.int64)
        order = descending(p)
        if replace:
            return order[np.searchsorted(np.cumsum(p[order])[:-1], self._uniforms(size))]
        picked, mass = [], 1.0
        for u in self._uniforms(size):
            place = np.searchsorted(np.cumsum(p[order])[:-1], mass * u)
            picked.append(order[place])
            mass, order = mass - p[order[place]], np.delete(order, place)
        return np.array(picked, np.int64)


def _recycled(values: Any, n: int) -> Any:
    return np.resize(np.asarray(values, float).ravel("F"), n) if np.ndim(values) else float(values)


def _normalised(prob: Any, n: int, least_positive: int) -> np.ndarray:
    p = np.asarray(prob, float).ravel()
    if len(p) != n or not np.all(np.isfinite(p) & (p >= 0)) or np.count_nonzero(p) < max(least_positive, 1):
        raise SsppyError(f"prob must be {n} finite numbers of 0 or more, at least {least_positive} of them positive.")
    return p / np.cumsum(p)[-1]  # summed in order, as R does, since ties and rounding decide the draw
