"""Variables that group rows but are not in the model, such as clusters.

A group is known by a 64-bit key that follows from its value alone. So chunks, files and processes agree on it
without any table of levels. A number is its own key. Text and combinations are hashed: among ten million groups,
the chance that any two share a key is 3 in a million.
"""

import ast
import functools
from collections.abc import Container, Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.columns import Coded, Column
from ssppy.errors import DataError, SsppyError
from ssppy.formula.comparisons import EXACT_IN_DOUBLES
from ssppy.formula.syntax import parse_expression

CLUSTER = "(cluster"  # how the label of each cluster variable starts
ABSORBED = "(absorbed"  # and that of each variable of an absorbed effect
_CROSSING, _AS_FACTOR = ("interaction", ":"), ("factor", "as.factor", "C", "ordered", "as.character")


def cluster_variables(cluster: Any, columns: Container[str]) -> list[dict[str, Any]]:
    """For each way of clustering, the variables whose combinations are its groups: a tree or a vector, by label."""
    ways = _ways(cluster, columns)
    if len(ways) > 2 or (cluster is not None and not ways):
        raise SsppyError(f"cluster takes one variable, or two for two-way clustering, not {len(ways)}.")
    return [
        {f"{CLUSTER} {ast.unparse(tree)})": tree for tree in crossed(way)}
        if isinstance(way, ast.expr)
        else {f"{CLUSTER} array {position + 1})": way}
        for position, way in enumerate(ways)
    ]


def cluster_name(labels: Sequence[str]) -> str:
    """One way of clustering, as a summary names it."""
    return ":".join(label[len(CLUSTER) + 1 : -1] for label in labels)


def effect_variables(labels: Sequence[str]) -> list[str]:
    """The variables of one absorbed effect, as the formula names them."""
    return [label[len(ABSORBED) + 1 : -1] for label in labels]


def _ways(cluster: Any, columns: Container[str]) -> list[Any]:
    if cluster is None:
        return []
    if isinstance(cluster, str):
        text = cluster.strip().removeprefix("~").strip()
        return [ast.Name(cluster)] if cluster in columns else _added(parse_expression(text, columns))
    if isinstance(cluster, list | tuple):
        is_text_for_each_row = len(cluster) > 2 and not all(isinstance(v, str) and v in columns for v in cluster)
        if all(np.ndim(way) == 1 or (isinstance(way, str) and not is_text_for_each_row) for way in cluster):
            return [way for each in cluster for way in _ways(each, columns)]
    elif isinstance(cluster, pd.DataFrame):
        return [column for _, column in cluster.items()]
    elif np.ndim(cluster) == 2:
        return list(np.asarray(cluster).T)
    return [cluster]


def _added(tree: ast.expr) -> list[ast.expr]:
    """As in a formula, `a + b` is two variables. Arithmetic such as `100 * a + b` is one."""
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        terms = [*_added(tree.left), *_added(tree.right)]
        if all(isinstance(part, ast.Name | ast.Call) for term in terms for part in crossed(term)):
            return terms
    return [tree]


def crossed(tree: ast.expr) -> list[ast.expr]:
    """The variables of `interaction(a, b)`, `a:b` or `a^b`. None is made a factor, which would list its levels."""
    match tree:
        case ast.Call(ast.Name(name), [_, *_] as arguments) if name in _CROSSING:
            return [part for argument in arguments for part in crossed(argument)]
        case ast.Call(ast.Name(name), [argument], []) if name in _AS_FACTOR:
            return crossed(argument)
        case ast.BinOp(ast.Name() as left, ast.Pow(), right) if not isinstance(right, ast.Constant):
            return [left, *crossed(right)]
    return [tree]


def keys_of(column: Column, label: str) -> np.ndarray:
    """An int64 for each row, the same wherever the value is. No value may be missing."""
    if not isinstance(column, Coded):
        return _number_keys(column, label)
    if len(column.levels) <= len(column):
        return _level_keys(column.levels, label).take(column.codes)
    codes, used = pd.factorize(column.codes)
    return _level_keys([column.levels[code] for code in used.tolist()], label).take(codes)


def combined(keys: Any) -> np.ndarray:
    """A key for each row's combination of several arrays of keys."""
    return functools.reduce(lambda left, right: _scrambled(_scrambled(left) + right), keys)


def _scrambled(keys: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(keys + 1).view(np.int64)


def _number_keys(values: np.ndarray, label: str) -> np.ndarray:
    """A whole number has one key, whether a chunk stores it as an integer or as a float."""
    if values.dtype.kind != "f":
        return values.astype(np.int64, copy=False)
    values = values.astype(float, copy=False)
    if np.isinf(largest := np.abs(values).max(initial=0)):
        raise DataError(f"{label} has an infinite value, which names no group.")
    if largest > EXACT_IN_DOUBLES:
        raise DataError(
            f"{label} has values above 2^53, stored as floats (as whole numbers are where some are missing), so "
            "their last digits are lost. Store it as text, or without missing values."
        )
    whole = values.astype(np.int64)
    return np.where(whole == values, whole, values.view(np.int64))


def _level_keys(levels: Sequence[Hashable], label: str) -> np.ndarray:
    values = np.fromiter(levels, object, len(levels))
    kind = pd.api.types.infer_dtype(values, skipna=False)
    if kind == "string":
        return pd.util.hash_array(values, categorize=False).view(np.int64)
    if kind in ("integer", "floating", "boolean"):
        return _number_keys(np.array(levels), label)
    each = (_level_keys([level if isinstance(level, Real) else str(level)], label)[0] for level in levels)
    return np.fromiter(each, np.int64, len(levels))
