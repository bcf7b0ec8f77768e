"""One call of a subsampling function, spelled for R and for ssppy."""

import re

import ssppy
from compat import r
from compat.case import Case, verdicts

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
    return verdicts([call_case(f"{name}: {formula}", name, formula, lambda: data, seed, tolerance, **arguments)])


def check_r_call(call, data, seed=1, tolerance=1e-6):
    """The same for a call as an R script has it. `data` stands for whatever the call names as its data."""
    if reason := r.why_not("subsampling"):
        raise RuntimeError(f"The call cannot be run: {reason}.")
    parts = r.run(
        """
        call <- str2lang(text)
        name <- sub(".*::", "", deparse(call[[1]]))
        given <- as.list(match.call(getExportedValue("subsampling", name), call))[-1]
        code <- names(given) %in% c("formula", "subset")
        given[code] <- lapply(given[code], deparse1)
        given$data <- NULL
        c(list(name = name), lapply(given, eval))
        """,
        text=call,
    )

    def scalar(value):
        if isinstance(value, dict):
            return {key: scalar(each) for key, each in value.items()}
        return value[0] if value and len(value) == 1 else value

    arguments = {our_name(key): scalar(value) for key, value in parts.items() if value is not None}
    function = next(ours for ours, theirs in _R_FUNCTIONS.items() if theirs == arguments["name"])
    del arguments["name"]
    return check(function, arguments.pop("formula"), data, seed, tolerance, **arguments)
