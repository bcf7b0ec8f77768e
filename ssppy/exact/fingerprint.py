"""A hash of the usable rows' responses and weights, by which two fits are known to be of the same rows."""

import functools
from dataclasses import dataclass

import numpy as np

from ssppy.records import record

_BASE, _MODULUS = 0x9E3779B97F4A7C15, 2**64
_RUN = 2**15  # rows hashed at a time, in a core's cache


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
    total = 0
    for start in reversed(range(0, len(values), _RUN)):
        bits = values[start : start + _RUN].view(np.uint64)
        folded = bits >> np.uint64(32)  # the low bits of a whole number's double are all 0
        folded ^= bits
        total = (total * int(_powers()[-1]) + int(folded @ _powers()[: len(bits)])) % _MODULUS
    return total
