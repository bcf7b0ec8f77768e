"""Results to pickle, and their documented members as JSON values. Only 0.1.0's public API is used."""

import copy
import math
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import stats
from statsmodels.genmod import families

import ssppy

FILES = Path("/data/ssppy")  # pickles remember this folder, which exists only while they are written
BYTECODE = {"function_by_value"}  # these open only on the minor version of Python that wrote them
MOST_CELLS = 15  # a larger table is recorded as its labels and a checksum of each column


@cache
def _table():
    frame = pd.read_csv(Path(__file__).with_name("table.csv"))
    frame = frame.astype(dict.fromkeys(["g", "h", "note", "answer", "mode"], object))
    levels = pd.Index(["low", "mid", "high"], dtype=object)
    return frame.assign(
        o=pd.Categorical(frame["o"], levels, ordered=True), day=pd.to_datetime(frame["day"]).astype("datetime64[ns]")
    )


def table():
    """The data. `u` and `h` have gaps, no formula uses `note`, and `rare` is never 1 where `g` is "c"."""
    return _table().copy()


def head():
    return table().iloc[:900]


def tail():
    return table().iloc[900:]


def new_rows():
    """Four labelled rows to predict. The last lacks `u`."""
    rows = table().dropna().iloc[[3, 40, 500, 1000]].set_axis(list("pqrs"))
    return rows.assign(x=[-1.234, 0.055, 0.618, 1.901], z=[0.777, 3.141, 1.5, 2.718], u=[0.25, -1.5, 1.125, np.nan])


def softened(values):
    """A user's function. Pickles name it, so it must stay in this module."""
    return values / (1 + abs(values))


def _by_value():
    cubed = eval(compile("lambda values: values**3", "<user>", "eval"), {"__name__": "__main__"})  # noqa: F841
    return ssppy.ssp_glm("hit ~ cubed(x) + z", table(), 80, 120, rng=1)


def _from_parquet():
    table().to_parquet(FILES / "table.parquet")
    return ssppy.ssp_glm("hit ~ x + g + o + I(day > '2024-06-30')", FILES / "table.parquet", 80, 120, rng=1)


def _from_csv():
    table().to_csv(FILES / "table.csv", sep=";", decimal=",", na_rep="?", index=False)
    source = ssppy.scan(FILES / "table.csv", sep=";", dec=",", header=True, na_strings=["?"], as_text=["note"])
    return ssppy.ssp_glm("hit ~ u + g + flag + I(day > '2024-06-30')", source, 80, 120, rng=1)


def _sampled(function, formula, **options):
    seed = {} if "replay" in options else {"rng": 1}
    return function(formula, table(), 80, 120, **seed, **options)


def _glm(formula, **options):
    return partial(_sampled, ssppy.ssp_glm, formula, **options)


def _relogit(formula, **options):
    return partial(_sampled, ssppy.ssp_relogit, formula, **options)


def _softmax(formula, **options):
    return partial(_sampled, ssppy.ssp_softmax, formula, **options)


def _rf(formula, **options):
    return partial(_sampled, ssppy.ssp_glm_rf, formula, **options)


def _quantreg(formula, **options):
    return lambda: ssppy.ssp_quantreg(formula, table(), 80, 40, B=3, **options)


def _lm(formula, **options):
    return lambda: ssppy.ssp_lm(formula, table(), 60, n_plt=100, rng=1, **options)


def _mr(formula, *arguments, rows=table, **options):
    return lambda: ssppy.mr_regression(formula, rows(), *arguments, **options)


def _coreset(formula, model, **options):
    return lambda: ssppy.coreset(formula, table(), 80, model, rng=1, **options)


def _sketch(name, rows, rng):
    columns, options = _SKETCHES[name]
    return ssppy.raproj(rows[columns], obs_sketch=32, rng=rng, **options)


def _then(name, method, *arguments, **options):
    return lambda: getattr(RESULTS[name](), method)(*arguments, **options)


def _used(name):
    """A result whose lazy members have been computed."""
    result = RESULTS[name]()
    members(name, result)
    return result


def _stream():
    stream = ssppy.RStream(2)
    stream.rnorm(5)
    return stream


_SKETCHES = {
    "sketch_columns": (["x", "z", "flag", "y"], {"method": "R"}),
    "sketch_formula": (slice(None), {"method": "S", "formula": "y ~ x + scale(z) + g", "weights": "w"}),
    "sketch_count": (["x", "u", "y"], {"method": "C", "affine": False}),
    "sketch_summed": (slice(None), {"method": "sparse", "formula": "y ~ x + g + offset(z)"}),
}
_NORMAL = ssppy.NormalPrior(0.1, 0.5)
_SAMPLER = {"draws": 40, "tune": 40, "chains": 2, "cores": 1, "progressbar": False}
_MATRIX = np.array([[1.0, 0.0], [-1.0, 1.0], [0.0, -1.0]])

RESULTS = {
    "glm_weighted": _glm("hit ~ x + u + g + flag"),
    "glm_conditional": _glm("hit ~ poly(x, 2) + o", likelihood="logOddsCorrection", criterion="optA"),
    "glm_replacement": _glm("count ~ x + h + offset(log(z))", family="poisson", sampling_method="withReplacement"),
    "glm_uniform": _glm("cost ~ ns(x, 3)", family=families.Gamma(families.links.Log()), criterion="uniform"),
    "glm_prior_weights": _glm("y ~ bs(z, df = 4)", family="gaussian", weights="w", subset="x > -1.5 & g != 'c'"),
    "glm_probit": _glm("hit ~ scale(x) + C(g, contr.sum)", family=families.Binomial(families.links.Probit())),
    "glm_negative_binomial": _glm("count ~ cut(z, 3) + pmin(x, 1)", family=families.NegativeBinomial(alpha=0.3)),
    "glm_tweedie": _glm("count ~ np.log(z) + x.clip(0, 1)", family=families.Tweedie(var_power=1.4)),
    "glm_text_response": _glm("answer ~ x + relevel(factor(g), 'b')", family="quasibinomial"),
    "glm_cbind": _glm("cbind(wins, 5 - wins) ~ x + C(g, Treatment('b'))"),
    "glm_missing_coefficients": _glm("rare ~ x + I(2 * x) + g"),
    "glm_used": partial(_used, "glm_weighted"),
    "glm_refined": _then("glm_weighted", "refine"),
    "glm_one_step": _then("glm_probit", "refine", steps=1),
    "function_by_name": _glm("hit ~ softened(x) + np.where(z > 2, 1, 0)"),
    "function_by_value": _by_value,
    "file_parquet": _from_parquet,
    "file_csv": _from_csv,
    "relogit": _relogit("rare ~ x + ifelse(z > 2, z, 0)"),
    "softmax": _softmax("mode ~ x + z"),
    "softmax_refined": _then("softmax", "refine"),
    "softmax_one_step": _then("softmax", "refine", steps=1),
    "softmax_part": _then("softmax", "part", "car"),
    "quantreg": _quantreg("y ~ x + I(g %in% c('a', 'c'))", rng=1),
    "quantreg_several": _quantreg("y ~ x + z", tau=[0.25, 0.75], rng=1),
    "quantreg_refined": _then("quantreg", "refine"),
    "quantreg_one_step": _then("quantreg_several", "refine", steps=1),
    "quantreg_part": _then("quantreg_several", "part", 0.75),
    "rf": _rf("hit ~ x + r1 + r2"),
    "rf_gaussian": _rf("y ~ x + r1", family="gaussian", record_stage_time=True),
    "lm_unweighted": _lm("y ~ poly(x, 2, raw = TRUE) + g", likelihood="unweighted", contrasts={"g": "contr.helmert"}),
    "lm_weighted": _lm("y ~ x + g", likelihood="weighted", contrasts={"g": _MATRIX}),
    "lm_iboss": _lm("y ~ x + log(z)", criterion="iboss"),
    "lm_leverage": _lm("y ~ x + as.numeric(o)", criterion="leverage"),
    "lm_no_response": _lm("~ x + I(x^2) + g"),
    "lm_refined": _then("lm_unweighted", "refine"),
    "lm_one_step": _then("lm_leverage", "refine", steps=1),
    "mr_1": _mr("y ~ x + factor(w, levels = c(3, 1, 2), labels = c('many', 'one', 'two'))", 500, "1", rng=1),
    "mr_1_glm": _mr("hit ~ x + z", 500, "1", family="binomial", rng=1),
    "mr_2": _mr("y ~ x + g", 500, "2", rng=1),
    "mr_2_normal": _mr("y ~ x + z", 500, "2", prior=_NORMAL, rng=1),
    "mr_3": _mr("y ~ poly(x, z, degree = 2) + h", weights="w"),
    "mr_3_splines": _mr("y ~ cr(x, df = 3, constraints = 'center') + cc(z, df = 3, constraints = 'center')"),
    "mr_3_aliased": _mr("y ~ x + I(2 * x) + interaction(h, flag)"),
    "mr_3_glm": _mr("count ~ x * flag + I(day >= as.Date('2024-07-01'))", family="poisson"),
    "mr_3_robust": _mr("y ~ u + o", cov_type="HC3"),
    "mr_3_updated": lambda: _mr("y ~ scale(x) + g", rows=head)().update(tail()),
    "mr_3_glm_updated": lambda: _mr("hit ~ x + g", rows=head, family="binomial")().update(tail()),
    "mr_3_summed": lambda: _mr("y ~ x + g", rows=head)() + _mr("y ~ x + g", rows=tail)(),
    "mr_replay_1": _mr("y ~ x + z", 400, "1", replay=True),
    "mr_replay_2": _mr("y ~ x + z", 400, "2", replay=True),
    "mr_replay_3": _mr("y ~ x + z", 400, "3", replay=True),
    "sketch_columns": lambda: _sketch("sketch_columns", table(), 1),
    "sketch_formula": lambda: _sketch("sketch_formula", table(), 1),
    "sketch_count": lambda: _sketch("sketch_count", table(), 1),
    "sketch_summed": lambda: _sketch("sketch_summed", head(), 1) + _sketch("sketch_summed", tail(), 2),
    "sketch_columns_fit": _then("sketch_columns", "fit", "y ~ x + z"),
    "sketch_formula_fit": _then("sketch_formula", "fit"),
    "sketch_summed_fit": _then("sketch_summed", "fit"),
    "coreset_identity": _coreset("count ~ x + z", "poisson-identity"),
    "coreset_sqrt": _coreset("count ~ x + z", "poisson-sqrt"),
    "coreset_logistic": _coreset("hit ~ x + flag", "logistic"),
    "coreset_linear": _coreset("y ~ x + g", "linear"),
    "coreset_lq": _coreset("y ~ x + z", "lq", q=1.5),
    "coreset_used": partial(_used, "coreset_logistic"),
    "coreset_identity_fit": _then("coreset_identity", "fit"),
    "coreset_sqrt_fit": _then("coreset_sqrt", "fit"),
    "coreset_logistic_fit": _then("coreset_logistic", "fit"),
    "coreset_linear_fit": _then("coreset_linear", "fit"),
    "coreset_lq_fit": _then("coreset_lq", "fit"),
    "posterior_flat": _then("mr_3_summed", "posterior"),
    "posterior_normal": _then("sketch_formula", "posterior", _NORMAL),
    "posterior_glm": _then("mr_3_glm", "posterior", ssppy.NormalPrior(scale={"x": 0.05})),
    "design_frozen": lambda: ssppy.d_optimal_design(stats.t(5), 0.05, 2),
    "design_normal": lambda: ssppy.d_optimal_design(stats.Normal(), 0.1, 1),
    "replay_glm": _glm("hit ~ x + g", replay=2),
    "replay_relogit": _relogit("rare ~ x + z", replay=2),
    "replay_softmax": _softmax("mode ~ x + z", replay=2),
    "replay_quantreg": _quantreg("y ~ x + z", replay=2),
    "replay_rf": _rf("hit ~ x + r1 + r2", replay=2),
    "stream": _stream,
    "mr_2_mcmc": _mr("y ~ x", 700, "2", prior=ssppy.QNormalPrior(1, 0.5), rng=1, sampler=_SAMPLER),
    "formula_operators": _mr(
        "y ~ round(x, 1) + I(-abs(x) %% 2 / 3) + pmax(z, 1) + I(!flag | is.na(u)) + as.integer(z) + np.cbrt(z)"
        " + plogis(x) + C(g, contr.treatment, base = 2) + as.logical(wins)"
        " + signif(cost + 0.001, 1) + offset(z / 2)"
    ),
    "lm_mahalanobis": _lm("y ~ x + z", criterion="mahalanobis"),
    "glm_proportion": _glm("I(wins / 5) ~ x"),
    "prior_normal": lambda: ssppy.NormalPrior({"x": 0.5}, {"x": 0.2, "Intercept": 10}),
    "prior_q_normal": lambda: ssppy.QNormalPrior(1.5, 0.3, 0.1),
    "prior_hierarchical": lambda: ssppy.HierarchicalPrior(["g"]),
    "summary": _then("glm_weighted", "summary"),
}

_NAMES = """
    coef params bse tvalues pvalues cov aliased not_estimable N nobs formula terms model_call df_resid
    index index_ssp subsample index_plt pooled coef_plt cov_plt coef_ssp cov_ssp cov_sampling
    subsample_size_expect comp_time likelihood hausman_p N1 N0 tau efficiency_bound
    classes coef_sum cov_sum coef_plt_sum cov_plt_sum coef_ssp_sum cov_ssp_sum
    rare_features rare_feature_index coef_cmb cov_cmb index_cmb coef_cmb_union cov_cmb_union index_cmb_union
    full_y_count full_y_sum full_y_mean full_rare_count rows_with_rare_full y_subgroup_prev
    subsample_size_actual family_name stage_time
    summary_stats approach number_obs n_incomplete obs_per_block n_blocks level sigma rsquared rsquared_adj
    xtx ytx yty scale data_head diagnostics trace cov_type prior
    data method obs_sketch x0 affine weights size eta complexity
    llf deviance null_deviance aic bic theta n_clusters
    intervals masses threshold information alpha degree mean q random_seed
"""
_FIELDS = _NAMES.split() + [
    f"{field}_{sample}"
    for field in ("y_count", "y_proportion", "rare_count", "rare_counts", "rare_proportion", "rows_with_rare")
    for sample in ("plt", "ssp", "cmb_union")
]


def _checksum(values):
    """It depends on the order. For numbers it is a float, so that it can be compared with a tolerance."""
    if values.dtype.kind not in "iuf":
        return f"{zlib.crc32(repr([plain(value) for value in values]).encode()):08x}"
    numbers, places = values.to_numpy(float), np.linspace(1, 2, len(values))
    return plain(np.where(np.isfinite(numbers), numbers, np.pi) @ places)


def _labelled(frame):
    labels = {"index": plain(frame.index), "columns": plain(frame.columns)}
    if names := [name for name in (*frame.index.names, *frame.columns.names) if name is not None]:
        labels["names"] = names
    if levels := {key: plain(v.cat.categories) for key, v in frame.items() if v.dtype == "category"}:
        labels["levels"] = levels
    if frame.size > MOST_CELLS:
        return labels | {"checksums": [_checksum(column) for _, column in frame.items()]}
    return labels | {"values": plain(frame.to_numpy(object).tolist())}


def plain(value):
    """`value` in JSON's types. A float keeps 10 digits, a missing value is None, and an infinite one is text."""
    if isinstance(value, pd.DataFrame):
        return _labelled(value)
    if isinstance(value, pd.Series):
        return {"index": plain(value.index), "values": plain(value.to_numpy())}
    if isinstance(value, np.ndarray | pd.Index) and value.size > MOST_CELLS:
        return {"length": len(value), "first": plain(value[:3]), "checksum": _checksum(pd.Series(np.ravel(value)))}
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if pd.isna(value):
        return None
    if isinstance(value, float):
        return float(f"{value:.10g}") if math.isfinite(value) else str(value)
    return value if isinstance(value, int | str) else str(value)


def _pick(result, *names):
    return {name: getattr(result, name) for name in names}


def _estimates(result):
    return _pick(result, "coef", "bse")


def _field(result, name):
    value = getattr(result, name)
    if name == "complexity":
        return _pick(value, "name", "value", "kind")
    return value() if name == "random_seed" and callable(value) else value


def _fit_calls(fit):
    rows, tidy = new_rows(), fit.tidy()
    known = np.flatnonzero(tidy["estimate"].notna())
    last_two = np.eye(len(tidy))[known[-2:]]
    label = tidy.index[known[0]]
    text = "{}: {} = 0.1".format(*label) if isinstance(label, tuple) else f"{label} = 0.1"
    calls = {
        "cov_params()": fit.cov_params,
        "predict(rows)": lambda: fit.predict(rows),
        "predict(rows, link)": lambda: fit.predict(rows, type="link"),
        "predict(rows, confidence)": lambda: fit.predict(rows, interval="confidence", alpha=0.1),
        "t_test(text)": lambda: _pick(fit.t_test(text), "effect", "sd", "tvalue", "pvalue"),
        "wald_test(matrix)": lambda: _pick(fit.wald_test(last_two), "statistic", "pvalue"),
    }
    if getattr(fit, "sigma", None) is not None:
        calls["predict(rows, prediction)"] = lambda: fit.predict(rows, interval="prediction")
    if isinstance(fit.coef, pd.DataFrame):
        calls["part(last)"] = lambda: _estimates(fit.part(fit.coef.columns[-1]))
    return calls


def _posterior_calls(result, **options):
    return {
        "posterior(flat)": lambda: _pick(result.posterior("flat", **options), "coef", "bse", "sigma"),
        "posterior(normal)": lambda: _pick(result.posterior(_NORMAL, **options), "coef", "bse", "sigma"),
    }


def _panels(result):
    figure = result.plot()
    pyplot.close(figure)
    return len(figure.axes)


def _draws(stream):
    stream = copy.deepcopy(stream)
    return [stream.runif(3), stream.rnorm(3), stream.rbinom(5, 1, 0.4), stream.sample(10, 4)]


def _kept(name, result):
    present = set(dir(result)) - ({"xtx", "ytx", "yty"} if "_glm" in name else set())
    calls = {field: partial(_field, result, field) for field in _FIELDS if field in present}
    if "tidy" in present:
        calls |= {"tidy(0.1)": lambda: result.tidy(0.1), "conf_int()": result.conf_int}
    if "predict" in present:
        calls |= _fit_calls(result)
    if "plot" in present:
        calls["plot()"] = lambda: _panels(result)
    if "posterior" in present and not name.startswith("sketch") and name != "coreset_lq":  # lq needs PyMC
        calls |= _posterior_calls(result)
    if "loss" in present:
        coef = np.linspace(2.5, 0.1, len(result.fit().coef)) ** 2 / 2
        coef[1:] /= 10
        calls["loss(coef)"] = lambda: result.loss(coef)
        calls["loss(coef, data)"] = lambda: result.loss(coef, data=tail())
    if name.startswith("posterior"):
        calls |= {"quantile(0.3)": lambda: result.quantile(0.3), "sample(3, rng)": lambda: result.sample(3, rng=1)}
    if name.startswith("design"):
        x = np.array([-4, -1, 0, 0.01, 0.5, 2, 5])
        calls |= {"accept(x)": lambda: result.accept(x), "sensitivity(x)": lambda: result.sensitivity(x)}
        calls |= {f"efficiency({other})": partial(result.efficiency, other) for other in ("uniform", "iboss")}
    if name.startswith("prior"):
        calls["repr"] = lambda: repr(result)
    if name == "stream":
        calls["draws"] = lambda: _draws(result)
    return calls


def _size_for(name, fit):
    """The size for a standard error a tenth below the largest."""
    picks_again = name in ("lm_unweighted", "lm_iboss")
    return fit.size_for(0.9 * fit.tidy()["std_error"].max(), **({"data": table()} if picks_again else {}))


def _computed(name, result):
    calls = {}
    if hasattr(result, "refine"):
        calls["refine()"] = lambda: _estimates(result.refine(data=table(), robust=False))
        calls["refine(robust=True)"] = lambda: _pick(result.refine(data=table(), robust=True), "bse")
        calls["refine(steps=1)"] = lambda: _pick(result.refine(steps=1, data=table()), "coef")
    if hasattr(result, "size_for"):
        calls["size_for(se)"] = lambda: _size_for(name, result)
    if name in _SKETCHES:
        columns, options = _SKETCHES[name]
        formula = None if "formula" in options else "y ~ ."
        calls["fit()"] = lambda: _estimates(result.fit(formula))
        calls["update(rows)"] = lambda: _pick(result.update(tail()[columns]), "N", "data")
        calls["+ new"] = lambda: _pick(result + _sketch(name, table(), 9), "N", "data")
        calls |= _posterior_calls(result, formula=formula)
    elif name.startswith("sketch"):
        calls |= _posterior_calls(result)
    elif hasattr(result, "update"):
        calls["update(rows)"] = lambda: _pick(result.update(tail()), "N", "coef", "bse")
        calls["+ new"] = lambda: _pick(result + RESULTS.get(name, lambda: result)(), "N", "coef", "bse")
    if hasattr(result, "loss"):
        calls |= {"fit()": lambda: _estimates(result.fit()), "loss()": result.loss}
    return calls


def members(name, result, groups=("kept", "computed"), plots=True):
    """The documented members of `result`, which `RESULTS[name]` made.

    "kept" is what is read back, "computed" what is worked out anew from the stored state, and "summary" the text.
    "refused" gives the error's class for each member that this result declines.
    """
    found = {"kept": {}, "computed": {}, "refused": {}}
    for group in groups:
        for key, call in {"kept": _kept, "computed": _computed}[group](name, result).items():
            if key == "plot()" and not plots:
                continue
            try:
                found[group][key] = plain(call())
            except ssppy.SsppyError as error:
                found["refused"][key] = type(error).__name__
            except AttributeError:  # a property that only some results of its class have, such as `classes`
                if key not in _FIELDS:
                    raise
    if name == "summary" or hasattr(result, "summary"):
        found["summary"] = str(result if name == "summary" else result.summary())
    return found


def differences(expected, found, tolerance=2e-9, path=""):
    """The places where `found` lacks or differs from `expected`. Keys that only `found` has do not count."""
    if isinstance(expected, dict) and isinstance(found, dict):
        pairs = [(value, found.get(key, "(absent)"), f"{path}/{key}") for key, value in expected.items()]
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        pairs = [(*pair, path) for pair in zip(expected, found)]
    elif isinstance(expected, float) and isinstance(found, int | float):
        return [] if abs(expected - found) <= tolerance * (abs(expected) + 0.1) else [f"{path}: {expected}, {found}"]
    else:
        return [] if expected == found else [f"{path}: {expected!r:.80}, {found!r:.80}"]
    return [line for left, right, where in pairs for line in differences(left, right, tolerance, where)]
