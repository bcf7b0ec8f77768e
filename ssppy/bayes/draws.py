"""A sampler's draws as plain arrays, which can be stored and read without PyMC or ArviZ."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ssppy.records import record


@record("draws")
@dataclass(frozen=True, eq=False)
class Draws:
    groups: dict[str, dict[str, Any]]  # ArviZ's "posterior" and "sample_stats", as xarray's `to_dict` gives them
    diagnostics: np.ndarray  # effective size and R-hat, with a row for each coefficient and last for any sigma

    @classmethod
    def of(cls, trace: Any) -> "Draws":
        import arviz

        names = [name for name in ("coef", "sigma") if name in trace.posterior]
        measures = arviz.ess(trace, var_names=names), arviz.rhat(trace, var_names=names)
        groups = {name: trace[name].to_dict(data="array") for name in ("posterior", "sample_stats") if name in trace}
        return cls(groups, np.column_stack([np.hstack([measure[name] for name in names]) for measure in measures]))

    @cached_property
    def trace(self) -> Any:
        """ArviZ's object."""
        import arviz
        import xarray

        groups: dict[str, Any] = {name: xarray.Dataset.from_dict(group) for name, group in self.groups.items()}
        return arviz.InferenceData(**groups)

    def of_variable(self, name: str) -> np.ndarray:
        """The draws of all chains, along the first axis."""
        return np.concatenate(self.groups["posterior"]["data_vars"][name]["data"])

    def coef_quantile(self, probability: float) -> np.ndarray:
        return np.quantile(self.of_variable("coef"), probability, axis=0)

    def sigma_quantile(self, probability: np.ndarray) -> np.ndarray:
        return np.quantile(self.of_variable("sigma"), probability)
