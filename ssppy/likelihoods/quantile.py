"""The check loss of quantile regression, at one quantile or at several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ssppy.likelihoods.model import Model, Response
from ssppy.records import record


@record("quantile")
@dataclass(frozen=True)
class Quantile(Model):
    tau: float | Sequence[float]

    output_name = "tau"
    has_dispersion = True

    @property
    def taus(self) -> np.ndarray:
        return np.atleast_1d(np.asarray(self.tau, float))

    @property
    def outputs(self) -> Sequence[float] | None:
        return self.taus.round(12).tolist() if np.ndim(self.tau) else None

    def describe(self) -> str:
        return f"quantile regression at tau = {', '.join(f'{tau:g}' for tau in self.taus)}"

    def score(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.taus[:, None] - (y < eta)

    def unit_deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return 2 * (y - eta) * self.score(eta, y)

    def loss(self, eta: np.ndarray, response: Response) -> float:
        """The loss less that of predicting 0, to which an outlier's size adds nothing."""
        y = np.clip(response.y, np.minimum(eta, 0), np.maximum(eta, 0))
        return response.weighted((y - eta) * self.score(eta, y) - y * (self.taus[:, None] - (y < 0))).sum()
