"""From an expression's tree to frozen nodes: names are resolved, and means, knots and levels are learned."""

import ast
import builtins
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms.patsy_compat import PATSY_COMPAT_TRANSFORMS

from ssppy.data.chunk import Chunk
from ssppy.data.extended import Extended
from ssppy.data.time_units import as_instant
from ssppy.errors import FormulaError
from ssppy.formula.column_statistics import ColumnStatistics
from ssppy.formula.contrasts import BY_R_NAME, contrast_call
from ssppy.formula.curves import CURVES
from ssppy.formula.errors import ADD_A_COLUMN, errors_naming
from ssppy.formula.factors import FACTORS, labelled
from ssppy.formula.functions import OF_CONSTANTS, ROW_WISE
from ssppy.formula.nodes import Call, Named, Node, TimeConstant
from ssppy.formula.python_objects import PythonObject, known_prefix, look_up, plain
from ssppy.formula.summaries import METHODS, NUMPY_FUNCTIONS, SUMMARIES
from ssppy.formula.survival import MISPLACED
from ssppy.formula.times import clock_of_result, in_one_unit
from ssppy.formula.user_functions import pandas_method, python_call
from ssppy.options import suggestion

_OF_CONSTANTS = OF_CONSTANTS | {"as.Date": as_instant, "as.POSIXct": as_instant}
_LEARNED = SUMMARIES | CURVES | FACTORS
_CONSTANTS: dict[str, Any] = (
    {"T": True, "F": False, "pi": np.pi, "Inf": np.inf, "NULL": None, "np": np}
    | dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_", "NaN"], np.nan)
    | {name: getattr(builtins, name) for name in ("float", "int", "str", "bool")}
    | {name: PATSY_COMPAT_TRANSFORMS[name] for name in ("Treatment", "Poly", "Sum", "Helmert", "Diff")}
    | {name: name for name in BY_R_NAME}
)
_OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^", ast.Mod: "%%", ast.FloorDiv: "%/%",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.In: "%in%",
    ast.And: "&", ast.Or: "|", ast.Not: "!", ast.Invert: "!", ast.USub: "negate", ast.UAdd: "I",
}  # fmt: skip
_STAR_IMPORTED = ("math", "builtins", "statistics", "numpy", "formulaic", "patsy")


class Compiler:
    """A name is a column first, then the caller's, then one of R's or formulaic's."""

    def __init__(self, source: Extended, head: Chunk, scope: Mapping[str, Any], progress: bool | None) -> None:
        self.source, self.scope, self.progress = source, scope, progress
        self._head, self._columns = head, set(source.columns)
        self._statistics: dict[str, ColumnStatistics] = {}

    def variable(self, label: str, tree: ast.expr) -> Node:
        if isinstance(tree, ast.Name) and tree.id in self._columns:
            return self._column(tree.id)
        with errors_naming(label):
            node = self._per_row(self._compile(tree), tree)
        if not isinstance(node, Node):
            size = f"has {len(node)} values" if np.ndim(node) else "is not a column"
            raise FormulaError(f"{label} {size}, but a variable needs one value for each row of the data.")
        return node

    def _per_row(self, value: Any, tree: ast.expr) -> Any:
        """A vector from the caller's scope that is as long as the data joins it as a column."""
        is_named = isinstance(tree, ast.Name | ast.Subscript | ast.Attribute)
        if is_named and not isinstance(value, Node) and np.ndim(value) == 1 and len(value) == self.source.count_rows():
            return self._column(self.source.attach(ast.unparse(tree), value))
        return value

    def _compile(self, tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._look_up(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return [self._constant(item) for item in items]
            case ast.Dict(keys, values):
                return {self._constant(key): self._constant(value) for key, value in zip(keys, values) if key}
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value))):
                return -value
            case ast.UnaryOp(op, operand):
                return self._operate(op, self._operand(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._operate(op, self._operand(left), self._operand(right))
            case ast.BoolOp(op, values):
                return functools.reduce(partial(self._operate, op), map(self._operand, values))
            case ast.Compare(left, [ast.NotIn()], [right]):
                return self._operate(ast.Not(), self._compile(ast.Compare(left, [ast.In()], [right])))
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                sides = [self._operand(side) for side in (left, *rights)]
                return functools.reduce(partial(self._operate, ast.And()), map(self._operate, ops, sides, sides[1:]))
            case ast.Attribute(value, name):
                return _attribute(self._compile(value), name)
            case ast.Subscript(ast.Call(ast.Name(name))) if name in _OF_CONSTANTS or name in _LEARNED:
                raise ValueError(f"R indexes {name}() from 1 and Python from 0, so write the element itself")
            case ast.Subscript(value, key):
                return self._constant(value)[self._constant(key)]
            case ast.Call() if _is_quoted_name(tree):
                return self._look_up(tree.args[0].value)  # type: ignore[attr-defined]
            case ast.Call():
                return self._call(tree)
        raise ValueError(f"{ast.unparse(tree)} is not supported in a formula. {ADD_A_COLUMN}")

    def _operand(self, tree: ast.expr) -> Any:
        return self._per_row(self._compile(tree), tree)

    def _constant(self, tree: ast.expr) -> Any:
        if isinstance(value := self._compile(tree), Node):
            raise TypeError(f"{ast.unparse(tree)} is a column, where a constant is needed. {ADD_A_COLUMN}")
        return value

    def _operate(self, op: ast.AST, *operands: Any) -> Any:
        return self._row_wise(_OPERATORS[type(op)], operands, {})

    def _row_wise(self, name: str, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        given, keywords = list(map(plain, operands)), {key: plain(value) for key, value in keywords.items()}
        if name == "as.character":
            given = list(map(labelled, given))
        operands, clock = in_one_unit(given) if name != "ifelse" else (given, None)
        clock = clock_of_result(name, given, clock)
        if name == "%in%" and isinstance(operands[1], Node):
            operands = [operands[0], ColumnStatistics(operands[1], self.source, self.progress).distinct()]
        if not any(isinstance(value, Node) for value in (*operands, *keywords.values())):
            return TimeConstant.of(ROW_WISE[name](*operands, **keywords), clock)
        if name != "%in%":
            operands, keywords = list(map(_one_value, operands)), {key: _one_value(v) for key, v in keywords.items()}
        return Call(name, tuple(operands), keywords, clock=clock)

    def _column(self, name: str) -> Node:
        return Named(name, self.source.with_vectors(self._head).clocks.get(name))

    def _look_up(self, name: str) -> Any:
        if column := known_prefix(name, self._columns):
            return functools.reduce(_attribute, name[len(column) :].split(".")[1:], self._column(column))
        for known in (self.scope, _CONSTANTS):
            with suppress(AttributeError):
                return look_up(name, known)
        raise FormulaError(f"{name!r} is not a column of the data.{suggestion(name, self.source.columns)}")

    def _call(self, tree: ast.Call) -> Any:
        function = tree.func
        if isinstance(function, ast.Name) and (function.id in BY_R_NAME or function.id in _OF_CONSTANTS):
            build = _OF_CONSTANTS.get(function.id) or partial(contrast_call, function.id)
            return build(*map(self._constant, tree.args), **self._keywords(tree, r_style=True))
        name = function.id if isinstance(function, ast.Name) and not self._is_callers(function.id) else None
        if name in ROW_WISE:
            return self._row_wise(name, list(map(self._operand, tree.args)), self._keywords(tree, r_style=True))
        if name not in _LEARNED:
            return self._python_call(tree)
        arguments = list(tree.args)
        if name == "C" and len(arguments) > 1 and (short := f"contr.{getattr(arguments[1], 'id', '')}") in BY_R_NAME:
            arguments[1] = ast.Constant(short)  # R's C(g, helmert)
        return self._learn(_LEARNED[name], arguments, self._keywords(tree, r_style=True))

    def _python_call(self, tree: ast.Call) -> Any:
        """A function from the caller's scope, or a method of a column, which is then its first argument."""
        function, arguments, args = tree.func, tree.args, []
        if isinstance(function, ast.Name) and (column := known_prefix(function.id.rpartition(".")[0], self._columns)):
            function = ast.Attribute(ast.Name(column), function.id[len(column) + 1 :])
        if isinstance(function, ast.Attribute) and isinstance(owner := self._compile(function.value), Node):
            arguments, args = [function.value, *arguments], [owner]
            target, learned = pandas_method(function.attr), METHODS.get(function.attr)
        else:
            target = PythonObject.of(_text(function), self._callable(function))
            learned = next((ours for theirs, ours in NUMPY_FUNCTIONS.items() if theirs is target.value), None)
        args += map(self._operand, tree.args)
        keywords = self._keywords(tree, r_style=False)
        if learned and isinstance(args[0], Node):
            return self._learn(learned, arguments, keywords)
        given: dict[Any, Any] = dict[Any, Any](enumerate(args)) | keywords
        if not any(isinstance(value, Node) for value in given.values()):
            return target.value(*args, **keywords)
        trees = dict[Any, Any](enumerate(arguments)) | {keyword.arg: keyword.value for keyword in tree.keywords}
        return python_call(target, given, {key: _text(trees[key]) for key in given})

    def _is_callers(self, name: str) -> bool:
        """Whether the caller's function replaces R's. One from `from math import log` or the like does not."""
        function = self.scope.get(name)
        library = str(getattr(function, "__module__", "numpy")).partition(".")[0]
        return callable(function) and library not in _STAR_IMPORTED

    def _callable(self, tree: ast.expr) -> Callable[..., Any]:
        if not isinstance(tree, ast.Name):
            return self._constant(tree)
        if known_prefix(tree.id, self.scope) is None and known_prefix(tree.id, _CONSTANTS) is None:
            if tree.id in MISPLACED:
                raise FormulaError(MISPLACED[tree.id])
            hint = suggestion(tree.id, [*ROW_WISE, *_LEARNED])
            raise ValueError(f"there is no function {tree.id}().{hint} Define it in Python, or add a column")
        return self.scope[tree.id] if tree.id in self.scope else self._look_up(tree.id)

    def _keywords(self, tree: ast.Call, r_style: bool) -> dict[str, Any]:
        named = {str(keyword.arg): self._compile(keyword.value) for keyword in tree.keywords}
        return {key.replace(".", "_").lower() if r_style else key: value for key, value in named.items()}

    def _learn(self, function: Callable[..., Any], arguments: list[ast.expr], keywords: dict[str, Any]) -> Any:
        """Call a function that needs all rows. Each column is passed as its statistics, which terms share."""
        args = [self._operand(tree) if tree is arguments[0] else self._compile(tree) for tree in arguments]
        if not args or not isinstance(args[0], Node):
            raise TypeError("its first argument must be a column")
        for position, tree in enumerate(arguments):
            if isinstance(args[position], Node):
                statistics = ColumnStatistics(args[position], self.source, self.progress)
                args[position] = self._statistics.setdefault(ast.dump(tree), statistics)
        return function(*map(plain, args), **{key: plain(value) for key, value in keywords.items()})


def columns_in(tree: ast.expr, columns: Container[str]) -> list[str]:
    """The columns that an expression may read, found without reading any."""
    if isinstance(tree, ast.Name) and tree.id in columns:
        return [tree.id]
    words = [
        node.id if isinstance(node, ast.Name) else node.args[0].value  # type: ignore[attr-defined]
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) or _is_quoted_name(node)
    ]
    called = [n.func.id for n in ast.walk(tree) if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)]
    for function in called:
        words.remove(function)
    words += [function.rpartition(".")[0] for function in called]
    return [root for word in words if (root := known_prefix(word, columns)) is not None]


def _one_value(operand: Any) -> Any:
    if not isinstance(operand, list):
        return operand
    if len(operand) != 1:
        raise TypeError(f"it meets a column with {len(operand)} values, which R would recycle; to match any, use %in%")
    return operand[0]


def _text(tree: ast.expr) -> str:
    return tree.id if isinstance(tree, ast.Name) else ast.unparse(tree)


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Node):
        raise AttributeError(f"a column has no attribute {name!r} here. {ADD_A_COLUMN}")
    return getattr(owner, name)


def _is_quoted_name(tree: ast.AST) -> bool:
    match tree:
        case ast.Call(ast.Name("Q"), [ast.Constant(str())]):
            return True
    return False
