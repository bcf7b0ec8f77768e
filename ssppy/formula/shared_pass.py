"""Lets further folds share a pass that is going to be made anyway."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame

T = TypeVar("T")


@dataclass
class Rider:
    work: Callable[[Frame], Any]
    merge: Callable[[Any, Any], Any]
    result: Any = None


@dataclass(frozen=True)
class Carrying(Dataset):
    """A dataset whose next pass also gives each rider its `result`."""

    waiting: list[Rider] = field(default_factory=list)

    @classmethod
    def of(cls, dataset: Dataset, riders: Iterable[Rider]) -> "Carrying":
        return cls(dataset.source, dataset.variables, dataset.progress, list(riders))

    def fold(self, work: Callable[[Frame], T], merge: Callable[[T, T], T], label: str = "Reading") -> T:
        folds = [Rider(work, merge), *self.waiting]
        self.waiting.clear()
        works, merges = [each.work for each in folds], [each.merge for each in folds]
        results = super().fold(partial(_work_all, works), partial(_merge_all, merges), label)
        for each, result in zip(folds, results):
            each.result = result
        return results[0]


def _work_all(works: list[Callable], frame: Frame) -> list:
    return [work(frame) for work in works]


def _merge_all(merges: list[Callable], left: list, right: list) -> list:
    return [merge(*pair) for merge, *pair in zip(merges, left, right)]
