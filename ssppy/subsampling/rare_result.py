"""What a fit with rare features reports: R's counts of them in each sample, and its coverage tables."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ssppy.data.chunk import Chunk
from ssppy.data.source import add
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.likelihoods.glm import Binomial, Glm
from ssppy.replay.result import ReplayFit
from ssppy.results.old_fit import Fit
from ssppy.results.summary import Section, percent
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.result import SubsampleFit

_SAMPLES = {"plt": "Pilot", "ssp": "Subsample", "cmb_union": "Combined union"}


def _with_rare(rare: RareFeatures, frame: Frame) -> np.ndarray:
    return rare.times(frame, np.ones(len(rare.columns))) > 0


def _needed(rare: RareFeatures, dataset: Dataset) -> Dataset:
    return dataset.needing([dataset.variables.response, *(label for term in rare.tables for label in term)])


def _totals(rare: RareFeatures, model: Glm, frame: Frame) -> tuple[int, float]:
    return int(np.count_nonzero(_with_rare(rare, frame))), model.observe(frame).y.sum()


def rare_report(dataset: Dataset, model: Any, rare: RareFeatures, expected: int, *samples: Chunk) -> dict[str, Any]:
    """R's fields and the summary's sections, for the pilot, the second draw and their union. It takes a pass."""
    by_class = rare.strata.counts[()][0]
    n, counts = int(by_class.sum()), pd.Series(rare.counts.sum(axis=0), rare.names)
    n_rare, y_sum = _needed(rare, dataset).fold(partial(_totals, rare, model), add, "Counting rare rows")
    binary = isinstance(model, Binomial)
    fields: dict[str, Any] = {
        "_rare": rare,
        "family_name": model.name,
        "rare_feature_index": rare.columns,
        "rare_features": rare.names,
        "subsample_size_actual": len(samples[1]),
        "full_rare_count": counts,
        "full_y_count": y_sum if binary else None,
        "full_y_sum": y_sum,
        "full_y_mean": y_sum / n,
        "y_subgroup_prev": pd.DataFrame(rare.counts / np.maximum(by_class, 1)[:, None], columns=rare.names)
        if binary
        else None,
    }
    composition = {}
    for (key, title), rows in zip(_SAMPLES.items(), samples):
        frame = dataset.frame(rows)
        features, y = rare.times(frame, np.eye(len(rare.columns))).astype(int), model.observe(frame).y
        ones = features.sum(axis=1)
        patterns = np.bincount(ones, minlength=len(counts) + 1)
        fields |= {
            f"y_count_{key}": y.sum(),
            f"y_proportion_{key}": y.mean(),
            f"rare_count_{key}": pd.Series(features.sum(axis=0), rare.names),
            f"rare_counts_{key}": pd.Series(patterns, [f"{k}_ones" for k in range(len(patterns))]),
            f"rare_proportion_{key}": np.mean(ones > 0),
            f"rows_with_rare_{key}": rows.positions()[ones > 0],
        }
        composition[title] = len(rows), y.sum(), int(np.count_nonzero(ones))
    composition["Full data"] = n, y_sum, n_rare
    fields["index_plt"] = samples[0].positions()
    fields["index_cmb"] = fields["index_cmb_union"] = samples[2].positions()
    sections = [_design_section(n, expected, *map(len, samples)), _composition_section(composition, binary)]
    return fields | {"sections": sections + (_coverage_sections(fields, n) if rare.names else [])}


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


def _coverage_sections(fields: dict[str, Any], n: int) -> list[Section]:
    drawn, full, size = fields["rare_count_ssp"], fields["full_rare_count"], fields["subsample_size_actual"]
    coverage = {
        "Subsample_count": drawn,
        "Subsample_rate": drawn.map(partial(percent, whole=size)),
        "Full_count": full,
        "Full_rate": full.map(partial(percent, whole=n)),
        "Coverage_of_full": list(map(percent, drawn, full)),
    }
    patterns = fields["rare_counts_ssp"].iloc[: np.flatnonzero(fields["rare_counts_ssp"])[-1] + 1]
    by_pattern = pd.DataFrame({"Count": patterns, "Rate": patterns.map(partial(percent, whole=size))})
    return [
        ("Subsample Rare-Feature Summary", pd.DataFrame(coverage).rename_axis("Feature")),
        ("Subsample Rare-Pattern Distribution", by_pattern.rename_axis("Rare features in row")),
    ]


class WithRareFeatures(Fit):
    """R calls the final fit "cmb" and "cmb.union"."""

    _rare: RareFeatures
    coef_cmb = coef_cmb_union = Fit.coef
    cov_cmb = cov_cmb_union = Fit.cov

    @property
    def rows_with_rare_full(self) -> np.ndarray:
        """Positions of all rows that have a rare feature. It takes a pass, so that results stay small."""
        rare = self._rare
        with _needed(rare, self._data()).reading() as dataset:
            return np.concatenate(dataset.fold(lambda frame: [frame.positions()[_with_rare(rare, frame)]], add))


class RareFeatureFit(WithRareFeatures, SubsampleFit):
    pass


class RareFeatureReplay(WithRareFeatures, ReplayFit):
    pass
