"""The subsampling functions on pandas frames, beside the read floor and R."""

import re
from functools import partial

import numpy as np
import pandas as pd

import ssppy
from benchmarks import datasets
from benchmarks.measure import extra_bytes, r_seconds, read_floor, seconds


def _frame(kind, n, d):
    rng = np.random.default_rng(n + d)
    frame = datasets.covariates(rng, n, d)
    if kind == "rare features":
        for j, share in enumerate((0.001, 0.005, 0.01, 0.02, 0.04), 1):
            frame[f"x{j}"] = (rng.random(n) < max(share, 200 / n)).astype(float)
    eta = datasets.linear(frame, np.full(d + 1, -1.2 / np.sqrt(d)))
    responses = {
        "events": lambda: datasets.bernoulli(rng, eta - (8 if n > 1e5 else 5.5)),
        "classes": lambda: datasets.classes(rng, [eta, -eta / 2, frame.x1.to_numpy()]),
        "numbers": lambda: eta + rng.standard_normal(n),
    }
    return frame.assign(y=responses.get(kind, lambda: datasets.bernoulli(rng, eta))()).copy()


def _cases(n_plt, n_ssp):
    """Kind of data, our call, and R's."""
    sizes, r_sizes = {"n_plt": n_plt, "n_ssp": n_ssp}, f"y ~ ., d, n.plt = {n_plt}, n.ssp = {n_ssp}"
    quasi = "family = 'quasibinomial'"
    for criterion in ("optL", "optA"):
        yield (
            "binary",
            partial(ssppy.ssp_glm, criterion=criterion, **sizes),
            f"ssp.glm({r_sizes}, {quasi}, criterion = '{criterion}')",
        )
    yield "events", partial(ssppy.ssp_relogit, **sizes), f"ssp.relogit({r_sizes})"
    yield "classes", partial(ssppy.ssp_softmax, **sizes), f"ssp.softmax({r_sizes})"
    yield (
        "numbers",
        partial(ssppy.ssp_quantreg, n_plt=n_plt, n_ssp=n_ssp // 5),
        f"ssp.quantreg({r_sizes} / 5)",
    )
    for criterion in ("BL-Uni", "R-Lopt"):
        yield (
            "rare features",
            partial(ssppy.ssp_glm_rf, criterion=criterion, **sizes),
            f"ssp.glm.rF({r_sizes}, {quasi}, criterion = '{criterion}')",
        )


def _row(options, name, call, formula, frame, r_call):
    fit = partial(call, formula, frame, rng=1)
    small = len(frame) < 1e5
    ours, floor = seconds(fit, 30 if small else 7), read_floor(frame)
    in_r = r_seconds(options, "subsampling", r_call, frame, 10 if small else 1)
    memory = np.nan if small else 100 * extra_bytes(fit) / frame.memory_usage().sum()
    times = {"seconds": ours, "x floor": ours / floor, "R seconds": in_r, "R / ours": in_r / ours}
    return {"case": name, "rows": f"{len(frame):,}", **times, "extra memory %": memory}


def _numeric(options, n, d, n_plt, n_ssp, kinds=""):
    frames = {}
    for kind, call, r_call in _cases(n_plt, n_ssp):
        name = f"{call.func.__name__} {call.keywords.get('criterion', '')}".strip()
        if re.search(options.only, f"{name} {n}") and re.search(kinds, kind):
            frames = frames if kind in frames else {kind: _frame(kind, n, d)}
            yield _row(options, name, call, "y ~ .", frames[kind], r_call)


def _flights(options):
    table = datasets.flights()[["late", "origin", "month", "hour", "distance"]]
    table = table.assign(month=pd.Categorical(table.month))
    frame = pd.concat([table] * max(1, round(30 * options.scale)), ignore_index=True)
    frame["log_distance"] = np.log(frame.distance)
    sizes = {"n_plt": 1000, "n_ssp": 5000}
    # R pastes its column names into a formula, so it cannot fit log(); it gets the logarithm ready made.
    r_call = "ssp.glm(late ~ origin + month + hour + log_distance, d, NULL, 1000, 5000, 'quasibinomial')"
    formula = "late ~ origin * hour + month + log(distance)"
    yield _row(options, "ssp_glm, flights", partial(ssppy.ssp_glm, **sizes), formula, frame, r_call)


def run(options):
    large = int(1e7 * options.scale)
    rows = [
        *_numeric(options, large, 20, 1000, 5000, "^(?!classes)"),
        *_numeric(options, large // 10, 20, 1000, 5000, "classes"),
        *(_flights(options) if re.search(options.only, "flights") else ()),
    ]
    yield "20 columns, sizes 1000 / 5000", pd.DataFrame(rows)
    yield "6 columns, sizes 200 / 600", pd.DataFrame(_numeric(options, 20_000, 6, 200, 600))
