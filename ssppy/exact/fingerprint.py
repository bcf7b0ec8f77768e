"""A hash of the usable rows' responses and weights, by which two fits are known to be of the same rows."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ssppy.compiled import frozen, kernel
from ssppy.records import record

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64
_RUN = 2**10  # rows hashed at a time


@record("fingerprint")
@dataclass(frozen=True)
class Fingerprint:
    """The sum of value_i · BASE^i over the `n` rows, modulo 2^64. It does not depend on how they are split up."""

    n: int = 0
    response: int = 0
    weights: int = 0

    @classmethod
    def of(cls, response: np.ndarray, weights: np.ndarray | None) -> "Fingerprint":
        """`response` holds doubles, or the int64 keys of classes. No weights are the same as weights of 1."""
        return cls(len(response), _hash(response), 0 if weights is None else _hash(weights - 1.0))

    def __add__(self, later: "Fingerprint") -> "Fingerprint":
        shift = pow(_BASE, self.n, _MODULUS)
        response, weights = self.response + shift * later.response, self.weights + shift * later.weights
        return Fingerprint(self.n + later.n, response % _MODULUS, weights % _MODULUS)


@functools.cache
def _powers() -> np.ndarray:
    return np.cumprod(np.full(_RUN, _BASE, np.uint64))


def _hash(values: np.ndarray) -> int:
    return int(_sum_by_powers(frozen(values.view(np.uint64), np.uint64), _powers()))


@kernel
def _sum_by_powers(bits: Any, powers: Any) -> Any:
    total, factor = np.uint64(0), np.uint64(1)
    for start in range(0, len(bits), len(powers)):
        run, own = bits[start : start + len(powers)], np.uint64(0)
        for i in range(len(run)):
            own += (run[i] ^ run[i] >> np.uint64(32)) * powers[i]  # the low bits of a whole number's double are all 0
        total, factor = total + factor * own, factor * powers[-1]
    return total
