"""R's operators on sets of terms. A term is a set of variables' numbers; a dict keeps terms in order of appearance."""

from ssppy.errors import FormulaError

MAX_COLUMNS = 5000
_MAX_TERMS_ON_THE_WAY = 4 * MAX_COLUMNS  # a later `-` may still bring them under the limit
_MAX_PAIRS = 1_000_000

TermSet = dict[frozenset[int], None]


def too_many_terms() -> FormulaError:
    return FormulaError(
        f"The formula expands to more terms than the {MAX_COLUMNS:,} columns that a model may have. "
        "Cross fewer variables, or lower the order, as in (a + b + c)^2."
    )


def interact(left: TermSet, right: TermSet) -> TermSet:
    """`left:right`. It stops as soon as the result is too large."""
    if len(left) * len(right) > _MAX_PAIRS:
        raise too_many_terms()
    terms: TermSet = {}
    for term in left:
        terms |= dict.fromkeys(term | other for other in right)
        if len(terms) > _MAX_TERMS_ON_THE_WAY:
            raise too_many_terms()
    return terms


def cross(left: TermSet, right: TermSet) -> TermSet:
    """`left * right`."""
    return left | right | interact(left, right)


def within(nested: TermSet, parents: TermSet) -> TermSet:
    """`nested %in% parents`: each nested term, times all the parents' variables."""
    return interact(nested, {frozenset().union(*parents): None})


def nest(parents: TermSet, nested: TermSet) -> TermSet:
    """`parents / nested`."""
    return parents | within(nested, parents)


def power(terms: TermSet, order: int) -> TermSet:
    """`terms^order`: the interactions of up to `order` of the terms."""
    result = terms
    for _ in range(min(order, len(terms)) - 1):
        result = interact(terms, result)
    return result
