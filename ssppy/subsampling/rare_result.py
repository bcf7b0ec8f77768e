"""What a fit with rare features reports: R's counts of them in each sample, and its coverage tables."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.likelihoods.binomial import Binomial
from ssppy.likelihoods.model import Model
from ssppy.records import record
from ssppy.results.summary import Section, percent
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.result import SubsampleFit


@record("rare feature counts")
class RareCounts(NamedTuple):
    """The response and the rare features in one sample."""

    positions: np.ndarray
    y_count: float
    rare_count: pd.Series  # by feature, the rows in which it is 1
    rare_counts: pd.Series  # the rows with 0, 1, 2, ... rare features
    rows_with_rare: np.ndarray

    @classmethod
    def of(cls, rare: RareFeatures, model: Model, frame: Frame) -> "RareCounts":
        features = rare.times(frame, np.eye(len(rare.columns))).astype(int)
        ones = features.sum(axis=1)
        patterns = np.bincount(ones, minlength=len(rare.names) + 1)
        return cls(
            frame.positions(),
            model.observe(frame).y.sum(),
            pd.Series(features.sum(axis=0), rare.names),
            pd.Series(patterns, [f"{k}_ones" for k in range(len(patterns))]),
            frame.positions()[ones > 0],
        )

    @property
    def y_proportion(self) -> float:
        return self.y_count / len(self.positions)

    @property
    def rare_proportion(self) -> float:
        return len(self.rows_with_rare) / len(self.positions)


def _alias(path: str) -> property:
    return property(attrgetter(path))


@record("rare feature fit")
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RareFeatureFit(SubsampleFit):
    """The result of `ssp_glm_rf`. R's names end in plt, ssp or cmb_union: the pilot, the second draw, or their union.

    Attributes
    ----------
    full_y_sum : float
        The sum of the response over all rows.
    stage_time : dict or None
        The seconds of each step, if they were asked for.
    """

    rare: RareFeatures
    in_pilot: RareCounts
    in_second: RareCounts
    in_union: RareCounts
    full_y_sum: float
    stage_time: dict[str, float] | None = None

    family_name = _alias("model.name")
    rare_features, rare_feature_index = _alias("rare.names"), _alias("rare.columns")
    coef_cmb = coef_cmb_union = _alias("coef")
    cov_cmb = cov_cmb_union = _alias("cov")
    index_cmb = index_cmb_union = _alias("in_union.positions")

    y_count_plt = _alias("in_pilot.y_count")
    y_proportion_plt = _alias("in_pilot.y_proportion")
    rare_count_plt = _alias("in_pilot.rare_count")
    rare_counts_plt = _alias("in_pilot.rare_counts")
    rare_proportion_plt = _alias("in_pilot.rare_proportion")
    rows_with_rare_plt = _alias("in_pilot.rows_with_rare")

    y_proportion_ssp = _alias("in_second.y_proportion")
    rare_count_ssp = _alias("in_second.rare_count")
    rare_counts_ssp = _alias("in_second.rare_counts")
    rare_proportion_ssp = _alias("in_second.rare_proportion")
    rows_with_rare_ssp = _alias("in_second.rows_with_rare")

    y_count_cmb_union = _alias("in_union.y_count")
    y_proportion_cmb_union = _alias("in_union.y_proportion")
    rare_count_cmb_union = _alias("in_union.rare_count")
    rare_counts_cmb_union = _alias("in_union.rare_counts")
    rare_proportion_cmb_union = _alias("in_union.rare_proportion")
    rows_with_rare_cmb_union = _alias("in_union.rows_with_rare")

    @property
    def subsample_size_actual(self) -> int:
        return len(self.index)

    @property
    def full_rare_count(self) -> pd.Series:
        return pd.Series(self.rare.counts.sum(axis=0), self.rare.names)

    @property
    def full_y_count(self) -> float | None:
        return self.full_y_sum if isinstance(self.model, Binomial) else None

    @property
    def full_y_mean(self) -> float:
        return self.full_y_sum / self.nobs

    @property
    def y_subgroup_prev(self) -> pd.DataFrame | None:
        """For a binomial response, each feature's share of 1s within each class."""
        if not isinstance(self.model, Binomial):
            return None
        by_class = np.maximum(self.rare.strata.counts[()][0], 1)
        return pd.DataFrame(self.rare.counts / by_class[:, None], columns=self.rare.names)

    @property
    def rows_with_rare_full(self) -> np.ndarray:
        """Positions of all rows that have a rare feature. It takes a pass, so that results stay small."""
        rare = self.rare
        with _needed(rare, self._data()).reading() as dataset:
            return np.concatenate(dataset.fold(lambda frame: [frame.positions()[_with_rare(rare, frame)]], add))


def _with_rare(rare: RareFeatures, frame: Frame) -> np.ndarray:
    return rare.times(frame, np.ones(len(rare.columns))) > 0


def _needed(rare: RareFeatures, dataset: Dataset) -> Dataset:
    return dataset.needing([dataset.variables.response, *(label for term in rare.tables for label in term)])


def _totals(rare: RareFeatures, model: Model, frame: Frame) -> tuple[int, float]:
    return int(np.count_nonzero(_with_rare(rare, frame))), model.observe(frame).y.sum()


def with_rare_features(fit: SubsampleFit, rare: RareFeatures, *samples: Chunk) -> RareFeatureFit:
    """Add R's counts and tables for three `samples`: the pilot, the second draw and their union. It takes a pass."""
    dataset, n = fit._data(), fit.nobs
    n_rare, y_sum = _needed(rare, dataset).fold(partial(_totals, rare, fit.model), add, "Counting rare rows")
    pilot, second, union = (RareCounts.of(rare, fit.model, dataset.frame(rows)) for rows in samples)
    composition = {
        title: (len(counts.positions), counts.y_count, len(counts.rows_with_rare))
        for title, counts in [("Pilot", pilot), ("Subsample", second), ("Combined union", union)]
    }
    sections = [
        _design_section(n, fit.subsample_size_expect, *map(len, samples)),
        _composition_section(composition | {"Full data": (n, y_sum, n_rare)}, isinstance(fit.model, Binomial)),
        *(_coverage_sections(second, pd.Series(rare.counts.sum(axis=0), rare.names), n) if rare.names else []),
    ]
    fit = replace(fit, sections=sections, index_plt=pilot.positions, y_count_ssp=second.y_count)
    return RareFeatureFit(
        **fit._fields(), rare=rare, in_pilot=pilot, in_second=second, in_union=union, full_y_sum=y_sum
    )


def _design_section(n: int, expected: int, pilot: int, second: int, union: int) -> Section:
    overlap = pilot + second - union
    return "Design Summary", {
        "Total Sample Size": n,
        "Pilot Sample Size": pilot,
        "Expected Subsample Size": expected,
        "Actual Subsample Size": second,
        "Combined Union Size": union,
        "Overlap Count": overlap,
        "Overlap Rate in Pilot": percent(overlap, pilot),
        "Overlap Rate in Subsample": percent(overlap, second),
        "Expected Subsample Rate": percent(expected, n),
        "Actual Subsample Rate": percent(second, n),
    }


def _composition_section(samples: dict[str, tuple[int, float, int]], binary: bool) -> Section:
    rows = [(n, round(events), percent(events, n), percent(rare, n)) for n, events, rare in samples.values()]
    table = pd.DataFrame(rows, list(samples), ["Size", "Y_count", "Y_rate", "Rare_row_rate"])
    return "Sample Composition", table if binary else table[["Size", "Rare_row_rate"]]


def _coverage_sections(second: RareCounts, full: pd.Series, n: int) -> list[Section]:
    drawn, size = second.rare_count, len(second.positions)
    coverage = {
        "Subsample_count": drawn,
        "Subsample_rate": drawn.map(partial(percent, whole=size)),
        "Full_count": full,
        "Full_rate": full.map(partial(percent, whole=n)),
        "Coverage_of_full": list(map(percent, drawn, full)),
    }
    patterns = second.rare_counts.iloc[: np.flatnonzero(second.rare_counts)[-1] + 1]
    by_pattern = pd.DataFrame({"Count": patterns, "Rate": patterns.map(partial(percent, whole=size))})
    return [
        ("Subsample Rare-Feature Summary", pd.DataFrame(coverage).rename_axis("Feature")),
        ("Subsample Rare-Pattern Distribution", by_pattern.rename_axis("Rare features in row")),
    ]
