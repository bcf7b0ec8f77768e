"""maketables' plug-in protocol, by which `maketables.ETable` reads a fit."""

import functools
import sys
from typing import Any

import pandas as pd

from ssppy.formula.row_keys import cluster_name

_MEMBERS = {"r2": "rsquared", "adj_r2": "rsquared_adj", "rmse": "sigma", "ll": "llf"}
_SHOWN = ["N", "se_type", "n_clusters", "r2", "deviance", "ll", "aic", "bic", "theta"]


class MaketablesMembers:
    """A base of `Fit`."""

    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        table = self.tidy().set_axis(["b", "se", "t", "p", "ci95l", "ci95u"], axis=1)
        table[["ci90l", "ci90u"]] = self.conf_int(0.1).to_numpy()
        # maketables would read the colon of "class: term" as an interaction.
        names = [f"{name[1]} ({name[0]})" if isinstance(name, tuple) else name for name in table.index]
        return table.set_axis(pd.Index(names, name="Coefficient"))

    @property
    def __maketables_depvar__(self: Any) -> str:
        return self.endog_names

    def __maketables_stat__(self: Any, key: str) -> Any:
        if key == "se_type":
            ways = "+".join(map(cluster_name, self.design.variables.clusters))
            return f"by: {ways}" if self.n_clusters and ways else self.cov_type
        if key == "n_clusters":
            return " and ".join(f"{count:,}" for count in self.n_clusters) or None
        return getattr(self, _MEMBERS.get(key, key), None)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return [key for key in _SHOWN if not pd.isna(self.__maketables_stat__(key))]

    @property
    def __maketables_stat_labels__(self) -> dict[str, str]:
        return {"theta": "Theta"}


def prefer_plugin() -> None:
    """If maketables is in use, have it read fits by the protocol above.

    It takes anything with `params`, `bse` and `pvalues` for a statsmodels result, before it looks for the protocol,
    and has no public way to change that order. So `Fit.params`, which it asks for first, calls this.
    """
    if hasattr(extractors := sys.modules.get("maketables.extractors"), "_EXTRACTOR_REGISTRY"):
        _register_first(extractors)


@functools.cache
def _register_first(extractors: Any) -> None:
    extractor = extractors.PluginExtractor()
    extractor.can_handle = lambda model: isinstance(model, MaketablesMembers)
    extractors._EXTRACTOR_REGISTRY.insert(0, extractor)
