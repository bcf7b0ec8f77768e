"""Surv() and strata(), the parts of a formula that only `coxph` takes."""

import ast
from dataclasses import replace
from typing import Any

import numpy as np

from ssppy.errors import FormulaError
from ssppy.formula.coercion import is_text, number
from ssppy.formula.row_keys import crossed
from ssppy.formula.terms import Terms

STRATUM = "(stratum"  # how the label of each stratum variable starts
# What to say of a function of R's survival package where it has no meaning, unless the caller has defined it.
MISPLACED = {
    "Surv": "Surv() is a time to an event. It belongs alone to the left of ~, and only ssppy.coxph() fits it.",
    "strata": "strata() gives each group a baseline hazard, as a term of its own in ssppy.coxph(). Elsewhere, write "
    "factor(g), or absorb the groups as in glm('y ~ x | g', ...).",
    "tt": "tt() is not supported. For an effect that changes with time, split each row at some times, add a column "
    "for the period, and fit Surv(start, stop, status) ~ x:factor(period). test_ph() tests for such a change.",
    "cluster": 'Give the clusters as an argument, as in cluster="id", and not in the formula.',
    "frailty": 'frailty() is not supported. Use cluster="id" for errors that allow for the groups, or strata(id).',
    "pspline": "pspline() is not supported, since there are no penalties. Use a spline such as ns(x, 4).",
}


def surv(time: Any, time2: Any = None, event: Any = None, type: str | None = None) -> dict[str, np.ndarray]:
    """R's Surv(time, status) or Surv(start, stop, status). With a time alone, every row is an event."""
    *times, status = [time, *([part for part in (time2, event) if part is not None] or [1.0])]
    if type not in (None, "right" if len(times) == 1 else "counting"):
        raise ValueError("only Surv(time, status) and Surv(start, stop, status) are supported, without type=")
    if is_text(status):
        raise TypeError("the status must be 0 and 1, logical, or 1 and 2. For text, write status == 'dead'")
    return dict(
        zip(["start", "stop", "status"][-1 - len(times) :], np.broadcast_arrays(*map(number, [*times, status])))
    )


def _called(tree: ast.AST) -> str:
    return tree.func.id if isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) else ""


def without_strata(parsed: Terms, is_survival: bool) -> tuple[Terms, tuple[str, ...]]:
    """The terms without strata(), and the labels of the variables in it, which join the `expressions`."""
    calls = {label: _called(tree) for label, tree in parsed.expressions.items()}
    if not is_survival:
        if any(_called(part) == "Surv" for tree in parsed.expressions.values() for part in ast.walk(tree)):
            raise FormulaError(MISPLACED["Surv"])
        return parsed, ()
    if calls.get(str(parsed.response)) != "Surv":
        raise FormulaError("coxph() needs Surv(time, status) or Surv(start, stop, status) to the left of ~.")
    if any(calls[label] == "Surv" for term in parsed.terms for label in term):
        raise FormulaError("Surv() belongs to the left of ~, and cannot be a covariate.")
    if "cluster" in calls.values():
        raise FormulaError(MISPLACED["cluster"])
    expressions = {label: tree for label, tree in parsed.expressions.items() if calls[label] != "strata"}
    strata, terms = dict[str, ast.expr](), []
    for term in parsed.terms:
        if all(label in expressions for label in term):
            terms.append(term)
            continue
        call: Any = parsed.expressions[term[0]]
        if len(term) > 1:
            raise FormulaError(
                f"strata() cannot interact, as in {':'.join(term)}. For a slope in each stratum, write "
                "x:factor(g) + strata(g)."
            )
        if call.keywords or not call.args:
            raise FormulaError(f"{term[0]} must list one or more variables, and no options.")
        strata |= {f"{STRATUM} {ast.unparse(tree)})": tree for each in call.args for tree in crossed(each)}
    if not terms:
        raise FormulaError("coxph() needs at least one covariate, apart from strata() and offset().")
    return replace(parsed, expressions=expressions | strata, terms=tuple(terms), intercept=True), tuple(strata)


def stratum_name(label: str) -> str:
    return label[len(STRATUM) + 1 : -1]
