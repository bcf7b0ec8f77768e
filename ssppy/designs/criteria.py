"""The criteria of `ssp_lm`, and the size of the uniform draw that goes with a rule."""

from ssppy.designs.d_optimal_rows import DOptimal
from ssppy.designs.extremes import Iboss, IbossQuantile, Mahalanobis, Simplified
from ssppy.designs.rules import Rule

RULES: dict[str, type[Rule]] = {
    "D": DOptimal,
    "mahalanobis": Mahalanobis,
    "simplified": Simplified,
    "iboss": Iboss,
    "iboss-quantile": IbossQuantile,
}
RANDOM_CRITERIA = ["leverage", "uniform"]


def uniform_size(n_plt: int | None, n_ssp: int, n_rows: int) -> int:
    """By default it is large enough to be more precise than the picked rows. It leaves half the rows out."""
    return min(n_plt or max(2000, min(10 * n_ssp, n_ssp + 200_000)), -(-n_rows // 2))
