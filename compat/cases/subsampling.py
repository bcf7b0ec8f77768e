"""replay= against the package subsampling, in every combination of options that it accepts."""

import itertools

from compat.calls import call_case
from compat.datasets import regression

CASES = []
_DRAWS = ["poisson", "withReplacement"]
_RESPONSES = {"binomial": "binary", "quasibinomial": "binary", "poisson": "count", "quasipoisson": "count"}
_RESPONSES |= {"Gamma": "positive", "gaussian": "normal"}


def _add(function, formula, sizes=(200, 600), tolerance=1e-6, fixed=None, **choices):
    for values in itertools.product(*choices.values()):
        options = dict(zip(choices, values)) | (fixed or {})
        words = [value if isinstance(value, str) else f"{key}={value}" for key, value in options.items()]
        name = f"{function}({', '.join([formula, *words])})"
        # The seed follows from the name, so that adding a case changes no other.
        seed, (n_plt, n_ssp) = sum(name.encode()), sizes
        CASES.append(
            call_case(name, function, formula, regression, seed, tolerance, n_plt=n_plt, n_ssp=n_ssp, **options)
        )


_CRITERIA = ["optL", "optA", "LCC", "uniform"]
_TUNED = {"control": {"alpha": 0.2, "b": 1}}
for family, response in _RESPONSES.items():
    _add("ssp_glm", f"{response} ~ a + c", family=[family], criterion=_CRITERIA, sampling_method=_DRAWS)
_add(
    "ssp_glm",
    "binary ~ a + c",
    family=["binomial", "quasibinomial"],
    criterion=_CRITERIA,
    likelihood=["logOddsCorrection"],
)
_add("ssp_glm", "binary ~ a + c", fixed=_TUNED, likelihood=["weighted", "logOddsCorrection"])
_add("ssp_glm", "binary ~ gappy + g", fixed={"subset": "a > -1", "contrasts": {"g": "contr.sum"}})
_add("ssp_glm", "binary ~ a + b - 1", (500, 4000), sampling_method=_DRAWS)

_add("ssp_relogit", "rare ~ a + c", criterion=_CRITERIA, likelihood=["logOddsCorrection", "weighted"])
_add("ssp_relogit", "rare ~ a + g", (601, 600), fixed=_TUNED, criterion=["optL", "optA"])
_add("ssp_relogit", "rare ~ a + gappy - 1", (101, 300), criterion=["optA", "uniform"])

_SOFTMAX = {"criterion": ["MSPE", "optA", "optL"], "constraint": ["summation", "baseline"]}
_add("ssp_softmax", "kind ~ a", likelihood=["MSCLE", "weighted"], **_SOFTMAX)
_add("ssp_softmax", "kind ~ a", likelihood=["weighted"], sampling_method=["withReplacement"], **_SOFTMAX)
_add("ssp_softmax", "kind ~ a + b - 1", criterion=["LUC"], likelihood=["MSCLE", "weighted"])
_add("ssp_softmax", "kind ~ a", criterion=["uniform"], sampling_method=_DRAWS)
_add("ssp_softmax", "kind ~ a", (300, 4000), fixed=_TUNED, criterion=["MSPE", "LUC"])

_add(
    "ssp_quantreg",
    "normal ~ a + c",
    (200, 100),
    criterion=["optL", "uniform"],
    sampling_method=_DRAWS,
    boot=[True, False],
)
_add("ssp_quantreg", "normal ~ a + c", (200, 100), fixed=_TUNED | {"B": 3}, sampling_method=_DRAWS)
# At other quantiles rounding decides the side of the pilot's own rows, and so the draw. Without a pilot it cannot.
_add(
    "ssp_quantreg",
    "normal ~ a + c",
    (200, 100),
    fixed={"tau": 0.75},
    criterion=["uniform"],
    sampling_method=_DRAWS,
)

_RARE, _ONE, _TWO = "binary ~ a + z1 + z2", ["BL-Uni", "Uni"], ["Lopt", "Aopt", "R-Lopt", "BL-Lopt"]
_SIZES, _QUASI = (1200, 900), {"family": "quasibinomial"}
_add("ssp_glm_rf", _RARE, _SIZES, fixed=_QUASI, criterion=_ONE, objective_weight=["weighted", "unweighted"])
_add("ssp_glm_rf", _RARE, _SIZES, fixed=_QUASI, criterion=_ONE + _TWO, balance_y_all=[True])
_add("ssp_glm_rf", _RARE, _SIZES, fixed=_QUASI, criterion=_ONE, balance_y_ssp=[True])
_add("ssp_glm_rf", "rare ~ a + z1", _SIZES, fixed=_QUASI, criterion=_ONE, balance_y_ssp=[True])
_add(
    "ssp_glm_rf",
    _RARE,
    _SIZES,
    fixed=_QUASI,
    criterion=_TWO,
    balance_x_plt=[False, True],
    balance_y_plt=[False, True],
)
_add(
    "ssp_glm_rf",
    _RARE,
    _SIZES,
    fixed=_QUASI | {"objective_weight_plt": "unweighted"},
    criterion=["Aopt"],
    balance_x_plt=[True],
)
_add(
    "ssp_glm_rf",
    _RARE,
    _SIZES,
    fixed=_QUASI | {"control": {"poi_method": "estimated", "alpha": 0.1}},
    criterion=["R-Lopt"],
    balance_y_all=[False, True],
)
_add("ssp_glm_rf", _RARE, _SIZES, rare_feature_index=[[2], ["z2"]])
_add("ssp_glm_rf", _RARE, _SIZES, fixed={"rare_threshold": 0.02})
for family in ("gaussian", "poisson"):
    _add(
        "ssp_glm_rf",
        f"{_RESPONSES[family]} ~ a + z1 + z2",
        _SIZES,
        family=[family],
        criterion=["BL-Uni", "BL-Lopt"],
    )
