"""From a formula's text to its variables and terms, by R's grammar."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from formulaic.parser.algos.sanitize_tokens import sanitize_python_code

from ssppy.errors import FormulaError
from ssppy.formula import term_algebra as algebra
from ssppy.formula.row_keys import ABSORBED, crossed
from ssppy.formula.syntax import CLOSERS, OPENERS, Token, parse_expression, tokenize
from ssppy.formula.term_algebra import MAX_COLUMNS, TermSet, too_many_terms

# Between + and ^, from the loosest binding to the tightest.
_PRODUCTS = ({"*": algebra.cross, "/": algebra.nest}, {"%in%": algebra.within}, {":": algebra.interact})
_TERM_OPERATORS = {"+", "-", "*", "/", ":", "^", "**", "%in%", "(", ")"}
_COMPARISONS = {"<", ">", "<=", ">=", "==", "!=", "!"}


@dataclass(frozen=True)
class Terms:
    """Every variable is known by its label, which is also its column's name."""

    expressions: dict[str, ast.expr]  # with removed variables, whose missing values drop rows as in R
    response: str | None
    offsets: tuple[str, ...]
    intercept: bool
    terms: tuple[tuple[str, ...], ...]
    absorbed: tuple[dict[str, ast.expr], ...] = ()  # for each effect after a |, its variables


def parse_formula(formula: str, columns: Sequence[str], absorbs: bool = False) -> Terms:
    if not isinstance(formula, str):
        raise FormulaError(f"formula must be text such as 'y ~ x + z', not a {type(formula).__name__}.")
    tokens = tokenize(formula)
    tildes = [at for at in _top_level(tokens) if tokens[at].text == "~"]
    bars = [at for at in _top_level(tokens) if tokens[at].text == "|" and tildes and at > tildes[0]]
    if bars and len(tildes) > 1:
        raise FormulaError("Instrumental variables, as in y ~ x | firm | price ~ cost, are not supported.")
    if bars and not absorbs:
        raise FormulaError(
            "Only ssppy.glm() absorbs fixed effects, as in glm('y ~ x | firm', data). Here, write an effect that has "
            "few levels as + factor(firm). For the logical or, write I(x > 0 | z > 0)."
        )
    if len(bars) > 1:
        raise FormulaError(f"The formula {formula!r} has more than one |. Join effects with +, as in y ~ x | a + b.")
    absorbed = _absorbed(formula, tokens[bars[0] + 1 :], columns) if bars else ()
    tokens = tokens[: bars[0]] if bars else tokens
    if len(tildes) != 1 or tildes[0] == len(tokens) - 1:
        raise FormulaError(f"The formula {formula!r} needs one ~ with terms after it, as in 'y ~ x + z'.")
    parser = _Parser(formula, columns)
    response = parser.read_response(tokens[: tildes[0]])
    parser.not_in_dot |= {name for effect in absorbed for tree in effect.values() for name in _names_in(tree)}
    numbered = parser.read_terms(tokens[tildes[0] + 1 :])

    labels = list(parser.expressions)
    terms = [tuple(labels[number] for number in sorted(term)) for term in sorted(numbered, key=len)]
    offsets = tuple(label for label in labels if _calls(parser.expressions[label], "offset"))
    for term in terms:
        if len(term) > 1 and set(term) & set(offsets):
            raise FormulaError(f"An offset cannot interact, as in {':'.join(term)}. Add it with + alone.")
    terms = [term for term in terms if term != (response,) and term[0] not in offsets]
    if len(terms) + parser.intercept > MAX_COLUMNS:
        raise too_many_terms()
    return Terms(parser.expressions, response, offsets, parser.intercept and not absorbed, tuple(terms), absorbed)


def _absorbed(formula: str, tokens: list[Token], columns: Sequence[str]) -> tuple[dict[str, ast.expr], ...]:
    """The effects after the |. + joins them, and ^ or : crosses their variables."""
    effects: list[list[list[Token]]] = [[[]]]
    top = _top_level(tokens)
    for at, stop in zip(top, [*top[1:], len(tokens)]):
        if (text := tokens[at].text) == "[":
            raise FormulaError(
                "Varying slopes, as in | firm[x], are not supported. For few levels, use x:factor(firm)."
            )
        if text == "+":
            effects.append([[]])
        elif text in ("^", ":"):
            effects[-1].append([])
        else:
            effects[-1][-1] += tokens[at:stop]
    found = {}
    for effect in effects:
        if not all(v and v[0].kind in ("name", "quoted") and _end_of_variable(v, 0) == len(v) - 1 for v in effect):
            raise FormulaError(
                f"Cannot read the absorbed effects in {formula!r}. Write them as in y ~ x | worker + firm^year. "
                "For the logical or, write I(x > 0 | z > 0)."
            )
        trees = [tree for v in effect for tree in crossed(parse_expression(formula[v[0].start : v[-1].end], columns))]
        variables = {f"{ABSORBED} {ast.unparse(tree)})": tree for tree in trees}
        found[frozenset(variables)] = variables
    return tuple(found.values())


class _Parser:
    """Recursive descent over the operators between terms. Variables are numbered as they first appear."""

    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        self.formula, self.columns = formula, dict.fromkeys(columns)
        self.expressions: dict[str, ast.expr] = {}
        self.intercept = True
        self._numbers: dict[tuple[bool, str], int] = {}
        self.not_in_dot: set[str] = set()
        self._tokens: list[Token] = []
        self._at = 0

    def read_response(self, tokens: list[Token]) -> str | None:
        if not tokens:
            return None
        self._variable(tokens)
        ((label, tree),) = self.expressions.items()
        self.not_in_dot = _names_in(tree)
        return label

    def read_terms(self, tokens: list[Token]) -> TermSet:
        self._tokens = tokens
        try:
            terms = self._sum(outermost=True)
        except RecursionError:
            raise FormulaError("The formula's brackets are nested too deeply.") from None
        if self._peek():
            raise self._unexpected()
        return terms

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead].text if self._at + ahead < len(self._tokens) else ""

    def _take(self) -> str:
        self._at += 1
        return self._peek(-1)

    def _sum(self, outermost: bool) -> TermSet:
        terms: TermSet = {}
        while True:
            adding = True
            while self._peek() in ("+", "-"):
                adding ^= self._take() == "-"
            if outermost and self._peek() in ("0", "1") and self._peek(1) in ("+", "-", ""):
                self.intercept = (self._take() == "1") == adding
            elif adding:
                terms |= self._product()
            else:
                for term in self._product():
                    terms.pop(term, None)
            if self._peek() not in ("+", "-"):
                return terms

    def _product(self, level: int = 0) -> TermSet:
        if level == len(_PRODUCTS):
            return self._power()
        terms = self._product(level + 1)
        while self._peek() in _PRODUCTS[level]:
            terms = _PRODUCTS[level][self._take()](terms, self._product(level + 1))
        return terms

    def _power(self) -> TermSet:
        terms = self._operand()
        if self._peek() not in ("^", "**"):
            return terms
        self._take()
        order = self._peek().removesuffix("L")
        if not (order.isdecimal() and int(order)):
            raise self._unexpected()
        self._take()
        return algebra.power(terms, int(order))

    def _operand(self) -> TermSet:
        tokens, at, text = self._tokens, self._at, self._peek()
        if text == ".":
            self._take()
            if not (others := [name for name in self.columns if name not in self.not_in_dot]):
                raise FormulaError("The formula's . stands for the other columns, but there are none.")
            return {frozenset([self._number(ast.Name(name), name)]): None for name in others}
        if text == "(" and not _is_condition(tokens, at):
            self._take()
            terms = self._sum(outermost=False)
            if self._peek() != ")":
                raise self._unexpected()
            self._take()
            return terms
        if not (text in ("(", "{") or (text and tokens[at].kind in ("name", "quoted"))):
            raise self._unexpected()
        self._at = _end_of_variable(tokens, at) + 1
        return {frozenset([self._variable(tokens[at : self._at])]): None}

    def _unexpected(self) -> FormulaError:
        if not (text := self._peek()):
            return FormulaError(f"Cannot read the formula {self.formula!r}: a term is missing at its end.")
        kind, _, start, _ = self._tokens[self._at]
        if kind == "number":
            return FormulaError(
                f"The number {text} is misplaced in {self.formula!r}. Wrap arithmetic in I(), as "
                "in I(2 * x), and put + 0 or - 1 outside any brackets."
            )
        if kind in ("name", "quoted") or text in _TERM_OPERATORS:
            return FormulaError(
                f"Cannot read the formula {self.formula!r}: {text} is misplaced at character {start + 1}."
            )
        return FormulaError(
            f"{text!r} cannot join terms in {self.formula!r}. Wrap arithmetic and conditions in I(), "
            "as in I(x > 0 | z > 0)."
        )

    def _variable(self, tokens: list[Token]) -> int:
        while tokens[0].text in ("(", "{") and _closing(tokens, 0) == len(tokens) - 1 and len(tokens) > 2:
            tokens = tokens[1:-1]
        code = self.formula[tokens[0].start : tokens[-1].end]
        tree = parse_expression(code, self.columns)
        return self._number(tree, tree.id if isinstance(tree, ast.Name) else self._label(code, tree))

    def _label(self, code: str, tree: ast.expr) -> str:
        """formulaic's spelling of an expression, unless R would read that differently."""
        try:
            tidy = sanitize_python_code(code)
            return tidy if tidy == code or ast.dump(parse_expression(tidy, self.columns)) == ast.dump(tree) else code
        except (SyntaxError, RecursionError, FormulaError):
            return code

    def _number(self, tree: ast.expr, label: str) -> int:
        key = (True, tree.id) if isinstance(tree, ast.Name) else (False, ast.dump(tree))
        if key not in self._numbers:
            while label in self.expressions or label == "Intercept":
                label = f"`{label}`"
            self._numbers[key], self.expressions[label] = len(self._numbers), tree
        return self._numbers[key]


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
