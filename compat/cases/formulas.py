"""R's model.matrix, on formulas beyond those of tests/reference."""

import numpy as np

from compat.case import Case
from compat.datasets import mixed
from ssppy.formula.dataset import open_dataset
from ssppy.matrix.basis import Basis
from ssppy.matrix.design import Design

_RIGHT_SIDES = """
    g * h * x
    x:g + g:h - 1
    g:h:x + g
    x:p + p:g + h
    (g + h)/x
    g/(h + x)
    g + (x + h) %in% g
    x * h %in% g
    -1 + x:g + h
    x - 1 + 1
    (x + p + g)^3 - x:p
    y + x
    x + xna - xna
    o * l
    o:x
    poly(x, 2):g
    g * ns(p, 2)
    words
    lna + x
    a.b + log(a.b) + lambda + I(lambda^2)
    I(-x^2) + I(2^-x) + I(p^2^0.5) + I(x/p*k)
    I(p * k %% 3) + I((p * k) %% 3) + I(-k %/% 4) + I(p / k %/% 1 * 2)
    I(!x > 0 & l) + I(x * !l) + I(!l | x > 0 & p < 3)
    I(lna & x > 0) + I(lna | x > 0)
    I(k %in% 1:2) + I(!g %in% c("a")) + I(x + k %in% c(1, 10))
    I(xna %in% NA) + is.na(lna)
    I(g == "a") + I(g != h) + I(g < "c") + I(o >= "mid") + I(k == "10")
    (k > 1) * (g == "b")
    ifelse(xna > 0, x, -p)
    ifelse(x > 0, "up", ifelse(l, "Down", g))
    ifelse(is.na(xna), 0, xna) + ifelse(l, TRUE, x > 0)
    pmin(x, p, 0.5) + pmax(xna, 0, na.rm = TRUE)
    log10(p) + log(p, base = 3) + sin(2 * pi * x) + round(p, 1) + floor(x) + ceiling(p) + sign(x) + plogis(x)
    log(x)
    signif(p * x, 2) + xor(lna, x > 0) + I(k %in% round(p)) + is.na(g == NA)
    I((x - mean(x)) / sd(x)) + I(p / max(p) - min(x)) + I(x > median(x)) + I(x / sum(p)) + I(p / IQR(x))
    I(xna - mean(xna, na.rm = TRUE)) + I(x / var(x - mean(p)))
    scale(x, center = FALSE) + scale(p, 1, 2) + scale(log(p))
    I(scale(x)^2) + scale(x):g
    factor(k, levels = c(10, 1, 2))
    factor(g, levels = c("c", "a", "b"), labels = c("x", "x", "y"))
    factor(p > 3) + factor(u) + as.factor(round(x))
    factor(o, ordered = FALSE) + ordered(k)
    factor(o) + ordered(g, levels = c("b", "a", "c"))
    relevel(factor(k), ref = "2") + relevel(u, "r") + relevel(factor(g), 3)
    as.numeric(u) + as.numeric(o) + as.numeric(factor(g)) + as.numeric(l) + as.numeric(factor(u))
    as.integer(p * x) + as.numeric(as.character(factor(k)))
    interaction(g, h)
    C(factor(g), contr.treatment, base = 2) + C(factor(u), contr.SAS)
    C(factor(g), contr.treatment(3, base = 3)) + C(o, contr.sum)
    C(factor(g), sum) * C(factor(h), helmert)
    cut(x, c(-Inf, 0, 1, Inf)) + cut(p, 4, right = FALSE)
    cut(k, c(1, 2, 10), include.lowest = TRUE)
    cut(x, quantile(x), include.lowest = TRUE, labels = FALSE)
    cut(p, breaks = seq(1, 5, by = 2), labels = c("low", "high"), ordered_result = TRUE)
    cbind(x, p^2)
    poly(p, 5) + poly(k, degree = 3)
    poly(x, p, degree = 2, raw = TRUE)
    poly(log(p), 2, raw = T)
    ns(x) + ns(p, df = 5)
    ns(x, knots = c(0.5, -0.5), Boundary.knots = c(-1, 1))
    ns(p, df = 4, intercept = TRUE) - 1
    ns(xna, 3)
    ns(ties, df = 5)
    ns(x, knots = quantile(x, c(0.2, 0.6)))
    bs(x) + bs(p, df = 4, degree = 1)
    bs(x, knots = 0, degree = 2, intercept = TRUE) - 1
    bs(x, df = 5, Boundary.knots = c(-1, 1))
    C(factor(k), contr.treatment(4)) + C(factor(g), contr.SAS(3)) + C(o, contr.helmert(n = 4))
    C(factor(k), contr.treatment(4, 2)) + C(factor(g), contr.treatment(c("a", "b", "c"), base = 3))
    C(factor(k), poly, 1) + C(factor(g), contr.sum, how.many = 1) + C(o, how.many = 2)
    C(factor(k), contr.poly(4, c(1, 2, 5, 10))) + C(o, contr.poly, scores = c(0, 1, 3, 9))
    C(factor(k), contr.poly(4, scores = c(1, 2, 5, 10)), 2) + C(factor(g), base = 3)
    C(factor(k), c(-1, 0, 0, 1)) + C(factor(g), c(1, -2, 1), 1)
    C(o, cbind(c(1, 1, -1, -1), c(1, -1, 0, 0)))
    C(factor(g), "contr.helmert") * C(o, treatment, 2) - 1
    poly(x, p, a.b, degree = 2)
    (x + p + g)^2:h + (x * p)^9
    x:(p + g) %in% h / l - x:p:h
    factor(l) + factor(lna):x - 1
"""
# Weighted sums of each column stand for the matrix.
_R_CODE = """
    x <- model.matrix(as.formula(formula), model.frame(as.formula(formula), d, drop.unused.levels = TRUE))
    rows <- as.integer(rownames(x)) - 1
    list(rows = rows, sums = crossprod(x, cbind(sin(rows + 1), cos(rows^2))) / sqrt(colSums(x^2) + 1e-9))
"""


def _case(formula):
    def ours(data):
        with open_dataset(formula, data) as dataset:
            basis = Basis.original(Design.learn(dataset))
            parts = dataset.fold(lambda frame: [(frame.positions(), basis.block(frame).matrix())], list.__add__)
        rows, x = map(np.concatenate, zip(*parts))
        sums = x.T @ np.column_stack([np.sin(rows + 1), np.cos(rows**2)])
        return {"rows": rows, "sums": sums / np.sqrt((x**2).sum(axis=0) + 1e-9)[:, None]}

    return Case(formula, _R_CODE, ours, mixed, tolerance=1e-10, r_values={"formula": formula})


CASES = [_case(f"y ~ {line.strip()}") for line in _RIGHT_SIDES.strip().splitlines()]
