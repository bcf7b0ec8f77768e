"""From a formula's text to its terms. formulaic does the algebra; this is where R's dialect is added."""

import ast
import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.sanitize_tokens import sanitize_python_code
from formulaic.parser.types import Operator, OrderedSet

from ssppy.errors import FormulaError
from ssppy.formula.syntax import CLOSERS, OPENERS, Token, parse_expression, tokenize

_TERM_OPERATORS = {"+", "-", "*", "/", ":", "^", "**", "%in%", "(", ")"}
_COMPARISONS = {"<", ">", "<=", ">=", "==", "!=", "!"}


@dataclass(frozen=True)
class Terms:
    """Every variable is known by its label, which is also its column's name."""

    expressions: dict[str, ast.expr]  # includes removed variables: as in R, their gaps still drop rows
    response: str | None
    offsets: tuple[str, ...]
    intercept: bool
    terms: tuple[tuple[str, ...], ...]


def _product(terms: Any) -> Any:
    return functools.reduce(operator.mul, terms)


def _nested_in(nested: Any, parents: Any) -> Any:
    return OrderedSet(_product([term, *parents]) for term in nested)


class _ROperators(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        # formulaic's `a %in% b` also adds b, and binds no tighter than `*`.
        r_in = Operator("in", arity=2, precedence=250, associativity="left", to_terms=_nested_in)
        return [r_in if known.symbol == "in" else known for known in super().operators]


_PARSER = DefaultFormulaParser(operator_resolver=_ROperators())


def parse_formula(formula: str, columns: Sequence[str]) -> Terms:
    if not isinstance(formula, str):
        raise FormulaError(f"formula must be text such as 'y ~ x + z', not a {type(formula).__name__}.")
    tokens = tokenize(formula)
    tildes = [at for at in _top_level(tokens) if tokens[at].text == "~"]
    if len(tildes) != 1 or tildes[0] == len(tokens) - 1:
        raise FormulaError(f"The formula {formula!r} needs one ~ with terms after it, as in 'y ~ x + z'.")
    reader = _Reader(formula, columns)
    left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
    response = reader.variable(left) if left else None
    taken = _names_in(reader.expressions[response]) if response else set()
    skeleton = reader.skeleton(right, dot=[name for name in columns if name not in taken])
    try:
        parsed = _PARSER.get_terms(skeleton).root
    except FormulaicError as error:
        reason = str(error).partition("\n")[0]
        raise FormulaError(f"Cannot read the formula {formula!r}: {reason}") from None

    labels = list(reader.expressions)
    numbered = [sorted(int(factor.expr[1:]) for factor in term.factors) for term in parsed if term != "1"]
    terms = [tuple(labels[number] for number in term) for term in sorted(numbered, key=len)]
    offsets = tuple(label for label in labels if _calls(reader.expressions[label], "offset"))
    for term in terms:
        if len(term) > 1 and set(term) & set(offsets):
            raise FormulaError(f"An offset cannot interact, as in {':'.join(term)}. Add it with + alone.")
    terms = [term for term in terms if term != (response,) and term[0] not in offsets]
    return Terms(reader.expressions, response, offsets, any(term == "1" for term in parsed), tuple(terms))


class _Reader:
    """Swaps each variable for a numbered name, so that formulaic sees the operators between terms alone."""

    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        self.formula, self.columns = formula, set(columns)
        self.expressions: dict[str, ast.expr] = {}
        self._labels: dict[str, str] = {}

    def variable(self, tokens: list[Token]) -> str:
        while tokens[0].text in ("(", "{") and _closing(tokens, 0) == len(tokens) - 1 and len(tokens) > 2:
            tokens = tokens[1:-1]
        code = self.formula[tokens[0].start : tokens[-1].end]
        tree = parse_expression(code, self.columns)
        return self._register(tree, tree.id if isinstance(tree, ast.Name) else self._tidy(code, tree))

    def _tidy(self, code: str, tree: ast.expr) -> str:
        """formulaic's spelling of an expression, unless R would read that differently."""
        try:
            tidy = sanitize_python_code(code)
            return tidy if ast.dump(parse_expression(tidy, self.columns)) == ast.dump(tree) else code
        except (SyntaxError, FormulaError):
            return code

    def _register(self, tree: ast.expr, label: str) -> str:
        key = ast.dump(tree)
        if key not in self._labels:
            while label in self.expressions or label == "Intercept":
                label = f"`{label}`"
            self._labels[key], self.expressions[label] = label, tree
        return self._labels[key]

    def _number(self, label: str) -> str:
        return f"v{list(self.expressions).index(label)}"

    def skeleton(self, tokens: list[Token], dot: list[str]) -> str:
        out: list[str] = []
        at = 0
        while at < len(tokens):
            kind, text, _, _ = tokens[at]
            end = at
            if text == ".":
                if not dot:
                    raise FormulaError("The formula's . stands for the other columns, but there are none.")
                labels = [self._register(ast.Name(name, ast.Load()), name) for name in dot]
                text = f"({' + '.join(map(self._number, labels))})"
            elif kind in ("name", "quoted") or text == "{" or (text == "(" and _is_condition(tokens, at)):
                end = _end_of_variable(tokens, at)
                text = self._number(self.variable(tokens[at : end + 1]))
            elif kind == "number":
                self._check_number(tokens, at, depth=out.count("(") - out.count(")"))
                text = text.removesuffix("L")
            elif text not in _TERM_OPERATORS:
                raise FormulaError(
                    f"{text!r} cannot join terms in {self.formula!r}. Wrap arithmetic and conditions in I(), "
                    "as in I(x > 0 | z > 0)."
                )
            out.append(text)
            at = end + 1
        return " ".join(out)

    def _check_number(self, tokens: list[Token], at: int, depth: int) -> None:
        before = tokens[at - 1].text if at else "+"
        after = tokens[at + 1].text if at + 1 < len(tokens) else "+"
        if before in ("^", "**") and tokens[at].text.removesuffix("L").isdigit() and tokens[at].text != "0":
            return
        if tokens[at].text not in ("0", "1") or depth or not {before, after} <= {"+", "-"}:
            raise FormulaError(
                f"The number {tokens[at].text} is misplaced in {self.formula!r}. Wrap arithmetic in I(), as "
                "in I(2 * x), and put + 0 or - 1 outside any brackets."
            )


def _top_level(tokens: list[Token]) -> list[int]:
    found, at = [], 0
    while at < len(tokens):
        found.append(at)
        at = (_closing(tokens, at) if tokens[at].text in OPENERS else at) + 1
    return found


def _closing(tokens: list[Token], opener: int) -> int:
    depth = 0
    for at in range(opener, len(tokens)):
        depth += (tokens[at].text in OPENERS) - (tokens[at].text in CLOSERS)
        if not depth:
            return at
    raise FormulaError(f"The {tokens[opener].text} at character {tokens[opener].start + 1} is never closed.")


def _is_condition(tokens: list[Token], opener: int) -> bool:
    """Whether a bracket holds one variable, like (x > 0), rather than terms, like (x + z)."""
    inside = tokens[opener + 1 : _closing(tokens, opener)]
    top = {inside[at].text for at in _top_level(inside)}
    if "|" in top and inside[0].text in ("0", "1"):
        raise FormulaError("There are no random effects such as (1 | g). For a fixed effect, write factor(g).")
    return bool(top & (_COMPARISONS | {"&", "|", "%%", "%/%"}))


def _end_of_variable(tokens: list[Token], at: int) -> int:
    end = _closing(tokens, at) if tokens[at].text in OPENERS else at
    while end + 1 < len(tokens):
        following = tokens[end + 1]
        if following.text in ("(", "["):
            end = _closing(tokens, end + 1)
        elif following.kind == "name" and following.text.startswith("."):
            end += 1
        else:
            break
    return end


def _calls(tree: ast.AST, function: str) -> bool:
    return isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name) and tree.func.id == function


def _names_in(tree: ast.expr) -> set[str]:
    nodes = list(ast.walk(tree))
    functions = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = {node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in functions}
    methods = {node.id.rpartition(".")[0] for node in nodes if isinstance(node, ast.Name) and id(node) in functions}
    quoted = {ast.literal_eval(node.args[0]) for node in nodes if _calls(node, "Q")}  # type: ignore[attr-defined]
    return names | methods | quoted
