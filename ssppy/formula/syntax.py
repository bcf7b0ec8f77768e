"""R's expressions, respelled so that Python's parser reads them with R's precedence."""

import ast
import re
from collections.abc import Container
from typing import NamedTuple

from ssppy.errors import FormulaError

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
    | (?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
    | (?P<quoted>`(?:\\.|[^`\\])+`)
    | (?P<name>(?:\w+:::?)?[\w.]+)
    | (?P<operator>%(?:/|in)?%|\*\*|//|&&|\|\||[<>=!]=|\S)
    )""",
    re.VERBOSE,
)
OPENERS, CLOSERS = ("(", "[", "{"), (")", "]", "}")
_PYTHON_WORDS = {"and", "or", "not", "in", "is", "if", "else", "for", "lambda", "True", "False", "None"}
_RESPELLED = {"^": "**", "&": "and", "&&": "and", "|": "or", "||": "or"}
# R binds these tighter than `*`, where Python has no level. They ride on `@`, and are regrouped afterwards.
_TIGHT = {"%%": 1, "%/%": 1, "%in%": 1, ":": 2}
_PRODUCTS = (ast.Mult, ast.Div, ast.Mod, ast.FloorDiv, ast.MatMult)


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
    names: list[str] = []
    try:
        tree = ast.parse(_respell(tokenize(code), columns, names), mode="eval").body
    except SyntaxError:
        hint = " To compare, write ==." if re.search(r"^[^(]*[^=!<>]=[^=]", code) else ""
        hint = " Name the column alone, without its table and $." if "$" in code else hint
        raise FormulaError(f"Cannot read {code!r} as an expression of R or of Python.{hint}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[int(node.id[1:])]
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = names[int(node.arg[1:])]
    return _Regroup().visit(tree)


def _respell(tokens: list[Token], columns: Container[str], names: list[str]) -> str:
    def alias(name: str) -> str:
        names.append(name)
        return f"_{len(names) - 1}"

    out: list[str] = []
    open_groups: list[str] = []
    for kind, text, _, _ in tokens:
        if text in (*CLOSERS, ",", "&", "&&", "|", "||", "and", "or"):
            while open_groups[-1:] == ["!"]:
                open_groups.pop()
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
        elif text in _TIGHT and (text != ":" or open_groups[-1:] not in (["["], ["{"])):
            text = f"@ {alias(text)} @"
        elif text == "!" or text in OPENERS:
            open_groups.append(text)
            text = "(not" if text == "!" else text
        elif text in CLOSERS and open_groups:
            open_groups.pop()
        out.append(_RESPELLED.get(text, text))
    return " ".join(out) + ")" * open_groups.count("!")


class _Regroup(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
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
