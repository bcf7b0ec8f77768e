"""Errors of evaluation, restated for the term that caused them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ssppy.errors import DataError, FormulaError

ADD_A_COLUMN = "Compute it beforehand, and add it to the data as a column."
# Python's messages about wrong arguments start with the function's own name, which is not the formula's.
_WRONG_ARGUMENTS = re.compile(r"^\w+\(\) ((?:got|takes|missing) .*)")


@contextmanager
def errors_naming(label: str) -> Iterator[None]:
    """Raise any error as a FormulaError that names `label`. NumPy does not warn: log(-1) is just missing."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (DataError, FormulaError):
        raise
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError) as error:
        reason = _WRONG_ARGUMENTS.sub(rf"as ssppy has it, the function \1. {ADD_A_COLUMN}", str(error))
        raise FormulaError(f"Cannot evaluate {label}: {reason.rstrip('.')}.") from error
