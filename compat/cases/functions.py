"""Each operator and function of docs/formulas.md against R, row by row, on awkward values."""

import datetime
import functools

import numpy as np
import pandas as pd

from compat.case import Case
from ssppy import RStream, settings
from ssppy.data.chunk import Chunk
from ssppy.formula.coercion import is_text, level_text, number
from ssppy.formula.dataset import open_dataset

# These must agree to the last bit, or the last letter and the order of the levels.
_EXACT = """
    x + z; x - z; x * z; x / z; -x; k^2; 2^k; k %% 3; k %% -3; k %/% 3; k %/% -2; k %% j; k %/% j; r %/% 0.1; x %/% 2
    r %% 0.25; x %% 2; k %% 0; k %/% 0; k %% Inf; k %/% Inf; j %% 2; j %/% 2; l + l; -l; -k^2
    x < z; x <= r; x > 0.1; r >= 0.15; r == 0.3; x != z; k == 2.0; k < 2.5; l == TRUE; l == 1; l > 0; k == "2"
    l == "TRUE"; x == NA; x == Inf; r == "0.3"; x == "1e-04"; w < "b"; w >= "Z"; w == "é"; w != g; o > "lo"; o <= o
    !x; !l; x & l; x | l; l & NA; l | NA; xor(l, x); !k %in% 1:3; !l == FALSE; l & !k > 0 | r > 0
    k %in% c(1, NA); k %in% -2:2; k %in% c("1", "2"); r %in% seq(0, 0.3, 0.1); r %in% seq(1, -1, by = -0.05)
    r %in% seq(from = 0, to = 1, length.out = 21); r %in% seq(0, by = 0.25, length.out = 5); r %in% 0.5:3
    x %in% z; p %in% p; g %in% w; w %in% c("nan", "NA"); w %in% c(NA, "a"); l %in% TRUE; l %in% c("FALSE", NA)
    abs(x); sign(x); sqrt(x); floor(x); ceiling(x); trunc(x); floor(log(x, 10)); floor(log10(x)); floor(log(x, 2))
    floor(log2(x)); round(x); round(r); round(r, 1); round(x, 1); round(x, 2); round(x, 3); round(x, digits = 7)
    round(x, 14); round(x, -1); round(x, -2); round(x, -3); round(r, 0.6); round(l)
    signif(r, 1); signif(r, 2); signif(r); signif(r * 1000, 2); signif(r / 1000, 1); signif(r, 0); signif(x, 30)
    ifelse(x, z, k); ifelse(l, x, NA); ifelse(l, TRUE, NA); ifelse(l, "a", k); ifelse(l, w, NA); ifelse(x > 0, l, 2)
    pmin(x, z); pmax(x, z, 0); pmin(x, k, na.rm = TRUE); pmax(l, 0.5)
    is.na(x); is.na(w); is.na(l); is.na(o); is.na(d); is.finite(x); is.finite(l); is.infinite(x)
    as.numeric(l); as.numeric(o); as.numeric(digits); as.numeric(d); as.numeric(t); as.integer(r); as.integer(digits)
    as.integer(l); as.integer(factor(l)); as.integer(factor(k > 99)); as.numeric(factor(r)); as.numeric(factor(w))
    as.numeric(factor(d)); as.numeric(as.character(k)); as.numeric(factor(k, levels = c(3, NA, 1)))
    as.numeric(interaction(g, o)); as.numeric(interaction(g, w, drop = TRUE)); as.numeric(droplevels(o))
    as.logical(x); as.logical(w); as.logical(factor(w)); as.logical(factor(k)); as.logical(l)
    as.character(r); as.character(r / 1000); as.character(r / 3); as.character(k); as.character(l); as.character(o)
    as.character(d); as.character(t); as.character(d + 1); as.character(d - as.Date("2024-01-01"))
    k > mean(k, na.rm = TRUE); j == mean(j); sum(j) + k; min(r) + k; max(r) + k; r >= median(r); r <= quantile(r, 0.3)
    factor(r); factor(l); factor(w); factor(d); factor(t); factor(o); as.factor(k); ordered(d); droplevels(o)
    factor(k, 3:1); factor(k, c(1, 2), c("a", "a")); factor(g, labels = "L"); factor(l, c(TRUE, FALSE))
    factor(d, levels = c("2024-01-03", "2024-01-01")); relevel(factor(d), "2024-01-02"); relevel(factor(l), "TRUE")
    interaction(g, l); interaction(g, d, sep = "_"); interaction(k, o, drop = TRUE)
    cut(r, 3); cut(r, 7, dig.lab = 2); cut(j, 4); cut(x, c(-1e9, 0, 0.1, 1000, 1e5, Inf)); cut(r, seq(-1, 1, 0.1))
    cut(r, c(0.3, 0, 0.15), right = FALSE, include.lowest = TRUE); cut(x, c(0, 1, Inf), include.lowest = TRUE)
    cut(r, quantile(r), labels = FALSE); cut(x, c(1000, 1000.5, 1001))
    cut(d, c(as.Date("2023-12-30"), as.Date("2024-01-02"), as.Date("2024-03-01")))
    d > "2024-01-02"; d == as.Date("2024-01-02"); d - min(d, na.rm = TRUE)
    t >= as.POSIXct("2024-01-02 01:00:00", tz = "Europe/Berlin")
    d > median(d, na.rm = TRUE); d >= max(d, na.rm = TRUE) - 2; pmin(d, as.Date("2024-01-02")) == d
"""
_ROUNDED = """
    x^r; x^0.5; r %% 0.1; log(x); log(x, 3); log(p, base = p + 1); log2(x); log10(x); log1p(x); exp(r); expm1(r)
    sin(r); cos(r); tan(r); asin(x); acos(x); atan(x); atan2(x, z); sinh(r); cosh(r); tanh(x); asinh(x); acosh(x)
    atanh(x); gamma(r); gamma(k); lgamma(r); lgamma(k); digamma(r); digamma(k); signif(x, 2); signif(x)
    plogis(r); plogis(r, 1, 2); plogis(r, lower.tail = FALSE); qlogis(x); qlogis(p, scale = 2, lower.tail = FALSE)
    pnorm(r); pnorm(r, 1, sd = 2); pnorm(r, lower.tail = FALSE); qnorm(x); qnorm(p, mean = 3, sd = 2)
    r - mean(r); r / sd(r); r / var(r); r / sum(p); r / IQR(r); k - quantile(p, 0.37); k * mean(l, na.rm = TRUE)
    scale(r); scale(k); scale(r, FALSE); scale(r, 1, FALSE); scale(k, center = 2); scale(l)
"""
_EXACT_IN_R = """
    v <- eval(str2lang(expression), d)
    if (is.character(v) || is.factor(v)) {
        text <- c(ifelse(is.na(v), "<NA>", as.character(v)), if (is.factor(v)) levels(droplevels(v)))
        list(rows = utf8ToInt(paste(text, collapse = "|")))
    } else {
        bytes <- writeBin(ifelse(is.na(v), pi, as.numeric(v) + 0), raw(), endian = "little")
        list(rows = as.integer(bytes))
    }
"""
# A sum of logarithms counts a relative error alike in large and small values.
_ROUNDED_IN_R = """
    v <- as.numeric(eval(str2lang(expression), d))
    size <- ifelse(is.finite(v) & v != 0, log(abs(v)), 0)
    list(rows = ifelse(is.na(v), 3, sign(v) * (1 + is.infinite(v))), sums = c(1, sum(size * sin(seq_along(v)))))
"""


@functools.cache
def awkward(n=400):
    """Halves, powers of ten and two, zeros, infinities and missing values, beside seeded decimals of every size."""
    stream = RStream(13)

    def some(*values):
        return np.array(values, object)[stream.sample(list(range(len(values))), n, True)].tolist()

    special = [0, 1, -1, 0.5, 1.5, 2.5, -2.5, 0.15, 0.25, 0.35, 2.675, 1.005, 1e-4, 1000, 1000.5, 1250, 8, 2**29, 0.3]
    special += [1e15, 1e22, 1e-300, 1e300, 2**53, np.inf, -np.inf, np.nan, *(float(f"1e{e}") for e in range(-9, 15))]
    digits, exponents = stream.runif(n, -2000, 2000).astype(int) * 5, stream.runif(n, -8, 3).astype(int)
    x = np.array([*special, *(float(f"{m}e{e}") for m, e in zip(digits, exponents))][:n], float)
    days = [datetime.date(2023, 12, 29) + datetime.timedelta(day) for day in range(9)]
    times = pd.to_datetime(some("2024-01-02 00:00:00", "2024-01-02 01:00:00", "2024-07-01 23:59:59", None))
    return pd.DataFrame(
        {
            "x": x,
            "z": np.array(some(*special), float),
            "r": stream.runif(n, -60, 61).astype(int) / 20,
            "p": stream.runif(n),
            "k": np.array(some(-7, -3, -1, 0, 1, 2, 3, 10, np.nan), float),
            "j": np.resize([-3, 0, 1, 2, 5], n),
            "l": pd.array(some(True, False, None), "boolean"),
            "g": some("a", "b", "c"),
            "w": some("a", "B", "b", "Z", "é", "", "T", "F", "true", "False", "yes", "1", "nan", "NA", None),
            "digits": some("1", " 2 ", "-3.7", "1e3", ".5", "+4", None),
            "o": pd.Categorical(some("lo", "hi", "top", None), ["lo", "mid", "hi", "top"], ordered=True),
            "d": some(*days, None),
            "t": times.tz_localize("Europe/Berlin"),
        }
    )


def evaluated(expression, data):
    """Its value on every row, and the levels that it uses if it is a factor."""
    with settings(chunk_rows=150), open_dataset(f"~ I({expression})", data, needs_response=False) as dataset:
        (node,) = dataset.variables.nodes.values()
        parts = dataset.source.fold(node.columns(), lambda chunk: [chunk], list.__add__)
    with np.errstate(all="ignore"):
        value = node.evaluate(Chunk.concatenate(parts))
    if not is_text(value):
        return number(value), []
    used = [value.levels[code] for code in value.level_order() if code in value.codes and value.kind != "text"]
    return value.look_up(list(map(level_text, value.levels)), "<NA>"), list(map(level_text, used))


def _exact(expression, data):
    values, levels = evaluated(expression, data)
    if values.dtype.kind == "U":
        return {"rows": list(map(ord, "|".join([*values, *levels])))}
    return {"rows": np.where(np.isnan(values), np.pi, values + 0).astype("<f8").view(np.uint8)}


def _rounded(expression, data):
    v, _ = evaluated(expression, data)
    size = np.log(np.where(np.isfinite(v) & (v != 0), np.abs(v), 1))
    kinds = np.where(np.isnan(v), 3, np.sign(v) * (1 + np.isinf(v)))
    return {"rows": kinds, "sums": [1, size @ np.sin(np.arange(len(v)) + 1)]}


def _cases(listed, r_code, ours):
    for expression in map(str.strip, listed.strip().replace("\n", ";").split(";")):
        ours_of_data = functools.partial(ours, expression)
        yield Case(expression, r_code, ours_of_data, awkward, tolerance=1e-10, r_values={"expression": expression})


CASES = [*_cases(_EXACT, _EXACT_IN_R, _exact), *_cases(_ROUNDED, _ROUNDED_IN_R, _rounded)]
