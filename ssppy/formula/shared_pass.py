"""Folds as values, so that several can share one pass over the data."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ssppy.formula.frame import Frame


class Fold(NamedTuple):
    """The first two arguments of `Dataset.fold`."""

    work: Callable[[Frame], Any]
    merge: Callable[[Any, Any], Any]


def together(*folds: Fold) -> Fold:
    """One fold whose result is the list of these folds' results."""
    return Fold(partial(_work_all, folds), partial(_merge_all, folds))


def _work_all(folds: Sequence[Fold], frame: Frame) -> list[Any]:
    return [fold.work(frame) for fold in folds]


def _merge_all(folds: Sequence[Fold], left: list[Any], right: list[Any]) -> list[Any]:
    return [fold.merge(*pair) for fold, *pair in zip(folds, left, right)]


NO_FOLD = together()
