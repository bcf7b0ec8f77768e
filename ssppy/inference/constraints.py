"""Reads linear hypotheses R b = r about the coefficients, in the forms that statsmodels takes."""

import ast
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ssppy.errors import SsppyError
from ssppy.options import suggestion

_NUMBER = r"[\d.]+(?:[eE][-+]?\d+)?"


def read_constraints(hypotheses: Any, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """R and r, from text, a list of texts, a dict from text to its value, a matrix, or a tuple (matrix, values)."""
    try:
        if isinstance(hypotheses, Mapping):
            hypotheses = [f"{left} = {float(right)!r}" for left, right in hypotheses.items()]
        if isinstance(hypotheses, list | tuple | np.ndarray) and all(isinstance(each, str) for each in hypotheses):
            hypotheses = ", ".join(hypotheses)
        if isinstance(hypotheses, str):
            rows = _parsed(hypotheses, names)
            hypotheses = rows[:, :-1], -rows[:, -1]
        matrix, values = hypotheses if isinstance(hypotheses, tuple) else (hypotheses, 0.0)
        matrix = np.atleast_2d(np.asarray(matrix, float))
        if matrix.shape[1:] != (len(names),):
            raise ValueError(f"the matrix has the shape {matrix.shape}, but there are {len(names)} coefficients.")
        values = np.broadcast_to(np.asarray(values, float).ravel(), len(matrix))
        if not (np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()):
            raise ValueError("each needs a coefficient, and finite numbers.")
    except (SyntaxError, RecursionError, TypeError, ValueError) as error:
        cause = f"{hypotheses!r:.200} is not like 'x = 0, 2 * z - w = 1'." if isinstance(error, SyntaxError) else error
        raise SsppyError(f"Cannot read the hypotheses: {cause}") from None
    return matrix, values


def _parsed(text: str, names: list[str]) -> np.ndarray:
    """A row for each equation: the multipliers of the coefficients and last a constant, whose sum is to be 0."""
    code = re.sub(r"=+", "==", _with_plain_names(text, names))
    tree, rows = ast.parse(f"({code}\n)", mode="eval").body, []
    for equation in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
        is_equation = isinstance(equation, ast.Compare) and all(isinstance(op, ast.Eq) for op in equation.ops)
        sides = [equation.left, *equation.comparators] if is_equation else [equation, ast.Constant(0)]  # type: ignore[attr-defined]
        rows += [left - right for left, right in itertools.pairwise(_linear(side, len(names)) for side in sides)]
    if not rows:
        raise SyntaxError
    return np.array(rows)


def _linear(tree: ast.expr, n_names: int) -> np.ndarray:
    match tree:
        case ast.Name(name):
            return np.eye(1, n_names + 1, int(name[1:]))[0]
        case ast.Constant(int(value) | float(value)):
            return np.append(np.zeros(n_names), value)
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return _linear(operand, n_names) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() as operator, second):
            left, right = _linear(first, n_names), _linear(second, n_names)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * right[-1] if left[:-1].any() else right * left[-1]
            if isinstance(operator, ast.Div) and right[-1] and not right[:-1].any():
                return left / right[-1]
    raise ValueError("they must be equations that are linear in the coefficients.")


def _with_plain_names(text: str, names: list[str]) -> str:
    """Coefficients' names may hold any operator, so they are replaced by c0, c1, ..., the longest first."""
    plain = {name: f"c{position}" for position, name in enumerate(names)}
    plain = {name.replace(" ", ""): swapped for name, swapped in plain.items()} | plain  # I(x^2) for I(x ^ 2)
    known = "|".join(map(re.escape, sorted(plain, key=len, reverse=True)))

    def swap(match: re.Match[str]) -> str:
        if match["unknown"]:
            raise ValueError(f"{match['unknown']!r} is not a coefficient.{suggestion(match['unknown'], names)}")
        return plain.get(match["name"], match.group())

    return re.sub(rf"`?(?P<name>{known})(?![\w.])`?|{_NUMBER}|(?P<unknown>[^\W\d][\w.]*(?:\[.*?\])?)", swap, text)
