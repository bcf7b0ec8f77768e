"""R's expressions, rewritten so that Python's parser reads them with R's precedence."""

import ast
import functools
import re
from collections.abc import Callable, Container
from typing import NamedTuple

from ssppy.errors import FormulaError

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    | (?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | (?P<quoted>`(?:\\.|[^`\\])+`)
    | (?P<name>(?:\w+:::?)?[\w.][\w.\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u109f]*)  # \w lacks combining marks
    | (?P<operator>%(?:/|in)?%|\*\*|//|&&|\|\||[<>=!]=|\S)
    )""",
    re.VERBOSE,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
_PYTHON_WORDS = {"and", "or", "not", "in", "is", "if", "else", "for", "lambda", "True", "False", "None"}
_IN_PYTHON = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or"}
# R binds these tighter than `*`, where Python has no level. `a %% b` is parsed as `a @ name @ b`, then rebuilt.
_TIGHT = {"%%": 1, "%/%": 1, "%in%": 1, ":": 2}
_PRODUCTS = (ast.Mult, ast.Div, ast.Mod, ast.FloorDiv, ast.MatMult)
_MAX_DEPTH = 100  # compiling, evaluating and storing an expression all recurse
_LONGEST_CHAIN = 32


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def tokenize(code: str) -> list[Token]:
    return [
        Token(str(match.lastgroup), match.group().lstrip(), match.start(str(match.lastgroup)), match.end())
        for match in _TOKEN.finditer(code)
    ]


def parse_expression(code: str, columns: Container[str]) -> ast.expr:
    """Return Python's tree, in which a name may be any text and R's own operators are calls."""
    if code.isidentifier() and code not in _PYTHON_WORDS and code not in ("TRUE", "FALSE"):
        return ast.Name(code)
    try:
        tree = _parsed(code, columns)
        if _depth(tree) <= _MAX_DEPTH:
            return tree
    except (RecursionError, MemoryError):  # Python's parser raises either when its stack is full
        pass
    raise FormulaError(
        f"The expression {code[:60]!r}... is too long, or nested more than {_MAX_DEPTH} deep. "
        "Use %in% for many values, or add the result to the data as a column."
    )


def _depth(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _parsed(code: str, columns: Container[str]) -> ast.expr:
    names: list[str] = []
    try:
        tree = ast.parse(_as_python(tokenize(code), columns, names), mode="eval").body
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise RecursionError from None
        hint = " To compare, write ==." if re.search(r"^[^(]*[^=!<>]=[^=]", code) else ""
        hint = " Name the column alone, without its table and $." if "$" in code else hint
        raise FormulaError(f"Cannot read {code!r} as an expression of R or of Python.{hint}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[int(node.id[1:])]
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names[int(node.arg[1:])]
    return _RPrecedence().visit(tree)


def _as_python(tokens: list[Token], columns: Container[str], names: list[str]) -> str:
    def alias(name: str) -> str:
        names.append(name)
        return f"_{len(names) - 1}"

    out: list[str] = []
    unclosed: list[str] = []
    for kind, text, _, _ in tokens:
        if text in (*CLOSERS, ",", "&", "&&", "|", "||", "and", "or"):
            while unclosed[-1:] == ["!"]:
                unclosed.pop()
                out.append(")")
        if kind == "quoted":
            text = alias(re.sub(r"\\(.)", r"\1", text[1:-1]))
        elif kind == "number":
            text = text.removesuffix("L")
            text = str(int(text)) if text.isdigit() else text
        elif kind == "name":
            is_attribute = text.startswith(".") and bool(out) and (out[-1] in CLOSERS or out[-1][0] == "_")
            if text in ("TRUE", "FALSE"):
                text = text.title()
            elif not is_attribute and (text not in _PYTHON_WORDS or text in columns):
                text = alias(text.rpartition(":")[2])
        elif text in _TIGHT and (text != ":" or unclosed[-1:] not in (["["], ["{"])):
            text = f"@ {alias(text)} @"
        elif text == "!" or text in OPENERS:
            unclosed.append(text)
            text = "(not" if text == "!" else text
        elif text in CLOSERS and unclosed:
            unclosed.pop()
        out.append(_IN_PYTHON.get(text, text))
    return " ".join(out) + ")" * unclosed.count("!")


def _balanced(operands: list[ast.expr], join: Callable[[ast.expr, ast.expr], ast.expr]) -> ast.expr:
    half = (len(operands) + 1) // 2
    return join(_balanced(operands[:half], join), _balanced(operands[half:], join)) if operands[1:] else operands[0]


class _RPrecedence(ast.NodeTransformer):
    """Gives R's tight operators their precedence, and turns long chains of &, | and + into shallow trees."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return _balanced(list(map(self.visit, node.values)), lambda left, right: ast.BoolOp(node.op, [left, right]))

    def _visit_sum(self, node: ast.expr) -> ast.expr:
        steps = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            steps.append((node.op, self.visit(node.right)))
            node = node.left
        first = self.visit(node)
        if len(steps) <= _LONGEST_CHAIN:
            return functools.reduce(lambda left, step: ast.BinOp(left, *step), reversed(steps), first)
        signed = [term if isinstance(op, ast.Add) else ast.UnaryOp(ast.USub(), term) for op, term in reversed(steps)]
        return _balanced([first, *signed], lambda left, right: ast.BinOp(left, ast.Add(), right))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        if isinstance(node.op, ast.Add | ast.Sub):
            return self._visit_sum(node)
        if not isinstance(node.op, _PRODUCTS):
            return self.generic_visit(node)  # type: ignore[return-value]
        operands, operators = self._flatten(node)
        for strength in (2, 1, 0):
            at = 0
            while at < len(operators):
                if _TIGHT.get(str(operators[at]), 0) != strength:
                    at += 1
                    continue
                operator, left, right = operators.pop(at), operands[at], operands.pop(at + 1)
                operands[at] = (
                    ast.Call(ast.Name(operator), [left, right], [])
                    if isinstance(operator, str)
                    else ast.BinOp(left, operator, right)
                )
        return operands[0]

    def _flatten(self, node: ast.BinOp) -> tuple[list[ast.expr], list[ast.operator | str]]:
        left = node.left
        # A bracket on the left makes the whole start before its left operand does.
        if isinstance(left, ast.BinOp) and isinstance(left.op, _PRODUCTS) and left.col_offset == node.col_offset:
            operands, operators = self._flatten(left)
        else:
            operands, operators = [self.visit(left)], []
        if isinstance(node.right, ast.Name) and node.right.id in _TIGHT:
            return operands, [*operators, node.right.id]
        joined = len(operators) == len(operands)
        return [*operands, self.visit(node.right)], operators if joined else [*operators, node.op]
