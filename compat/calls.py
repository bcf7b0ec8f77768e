"""One call of a function, made in R and in ssppy."""

import re
from functools import partial

import ssppy
from compat.case import Case, verdicts
from compat.known_differences import with_causes
from compat.pasted import read_call

_R_FUNCTIONS = {
    "ssp_glm": "ssp.glm",
    "ssp_relogit": "ssp.relogit",
    "ssp_softmax": "ssp.softmax",
    "ssp_quantreg": "ssp.quantreg",
    "ssp_glm_rf": "ssp.glm.rF",
}
_R_ARGUMENTS = [
    "balance.X.plt",
    "balance.Y.plt",
    "balance.Y.ssp",
    "balance.Y.all",
    "rareFeature.index",
    "rareThreshold",
]
_CALL = """
    arguments$formula <- as.formula(formula)
    if (is.character(arguments$subset)) arguments$subset <- eval(str2lang(arguments$subset), d)
    set.seed(seed)
    fit <- do.call(name, c(list(data = d), arguments))
    # R counts rows among those that it kept, and ssppy in the data as passed.
    frame <- list(arguments$formula, `rownames<-`(d, NULL), subset = arguments$subset)
    kept <- as.integer(rownames(do.call(model.frame, frame)))
    rows <- grepl("^(index|rows)", names(fit))
    fit[rows] <- lapply(fit[rows], function(index) kept[unlist(index)] - 1)
    if (length(fit$rareFeature.index)) fit$rareFeature.index <- fit$rareFeature.index - 1
    fit[grepl("^(coef|cov|index|rows|N|Y|full|rare)", names(fit))]
"""
_MERGE_REDUCE = """
    used <- all.vars(as.formula(formula))
    if (!"." %in% used) d <- d[intersect(names(d), used)]  # R stops at a missing value in any column
    fit <- do.call(name, c(list(as.formula(formula), dataMr = d), arguments))
    list(number_obs = fit$numberObs, coef = fit$summaryStats[, 1], se = fit$summaryStats[, 2])
"""
_FULL_FIT = """
    code <- names(arguments) %in% c("subset", "weights")
    arguments[code] <- lapply(arguments[code], str2lang)
    fit_from <- function(...) do.call(name, c(list(as.formula(formula), data = quote(d), ...), arguments))
    fit <- fit_from()
    # glm() stops early, and a smaller epsilon would also change which columns it calls aliased.
    if (name == "glm") for (again in 1:5) fit <- fit_from(etastart = fit$linear.predictors[rownames(d)])
    list(n = nobs(fit), coef = coef(fit), se = sqrt(diag(vcov(fit))))
"""


def our_name(r_name):
    return r_name if re.fullmatch(r"[NB]\d?", r_name) else re.sub(r"\.|(?<=[a-z])(?=[A-Z])", "_", r_name).lower()


def _r_name(name):
    return next((each for each in _R_ARGUMENTS if our_name(each) == name), name.replace("_", "."))


def _fields(fit):
    names = [name for name in dir(fit) if re.match("coef|cov(?!_params)|index|rows|N|y_|full|rare_", name)]
    fields = {name: getattr(fit, name, None) for name in names}
    return fields | {"index_ssp": fit.index}  # for quantile regression, R's list of replicates joined


def call_case(name, function, formula, data, seed, tolerance=1e-6, **arguments):
    """`data` is a function that gives the frame."""
    for_r = {
        _r_name(key): {_r_name(k): v for k, v in value.items()} if key == "control" else value
        for key, value in arguments.items()
        if not (key == "likelihood" and value == "auto")
    }
    if function == "ssp_softmax":
        for_r |= {"reltol": 1e-15, "maxit": 5000}  # by default nnet stops about 1e-4 short of the optimum
    return Case(
        name,
        _CALL,
        lambda frame: _fields(getattr(ssppy, function)(formula, frame, replay=seed, **arguments)),
        data,
        "subsampling",
        tolerance,
        {"name": _R_FUNCTIONS[function], "formula": formula, "seed": seed, "arguments": for_r},
        rename=our_name,
    )


def check(function, formula, data, seed=1, tolerance=1e-6, **arguments):
    """Run a call of ssppy's under `replay=seed`, and the same call in R after `set.seed(seed)`.

    For example, ``check(ssppy.ssp_glm, "y ~ x", frame, n_plt=200, n_ssp=600)``. Returns a table of one row.
    """
    name = getattr(function, "__name__", function)
    if name not in _R_FUNCTIONS:
        raise ValueError(f"The harness checks calls of {', '.join(_R_FUNCTIONS)}, not of {name}.")
    case = call_case(f"{name}: {formula}", name, formula, lambda: data, seed, tolerance, **arguments)
    return with_causes(verdicts([case]), _R_FUNCTIONS[name], formula, arguments)


def check_r_call(call, data, seed=1, tolerance=1e-6):
    """The same for R code as pasted from a script or a console. `data` stands for whatever the call names as its data.

    A ``set.seed()`` before the call replaces `seed`.
    """
    packages = dict.fromkeys(_R_FUNCTIONS.values(), "subsampling") | {"mrfrequentist": "mrregression"}
    name, given, pasted_seed = read_call(call, data, packages | {"lm": "stats", "glm": "stats"})
    formula = given.pop("formula")
    if name in _R_FUNCTIONS.values():
        function = next(ours for ours, theirs in _R_FUNCTIONS.items() if theirs == name)
        seed = seed if pasted_seed is None else pasted_seed
        return check(function, formula, data, seed, tolerance, **{our_name(k): v for k, v in given.items()})
    r_code, ours = (_MERGE_REDUCE, _merge_reduce) if name == "mrfrequentist" else (_FULL_FIT, _full_fit)
    values = {"name": name, "formula": formula, "arguments": given}
    ours = partial(ours, formula, **{our_name(key): value for key, value in given.items()})
    case = Case(f"{name}: {formula}", r_code, ours, lambda: data, packages.get(name), tolerance, values)
    return with_causes(verdicts([case]), name, formula, given)


def _merge_reduce(formula, data, obs_per_block, approach="1"):
    fit = ssppy.mr_regression(formula, data, obs_per_block, approach, replay=True)
    table = fit.summary_stats
    return {"number_obs": fit.number_obs, "coef": table.iloc[:, 0], "se": table.iloc[:, 1]}


def _full_fit(formula, data, **options):
    fit = ssppy.glm(formula, data, **options)
    return {"n": fit.nobs, "coef": fit.coef, "se": fit.bse}
