"""R's ssp.glm.rF."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssppy.replay.irls import glm_fit
from ssppy.replay.stages import StageFit, lengths, stage_fit
from ssppy.replay.table import Drawn, ReplayTable
from ssppy.subsampling.rare_criteria import RareOptions
from ssppy.subsampling.rare_features import RareFeatures
from ssppy.subsampling.rare_result import RareFeatureFit, with_rare_features


def _fit(table: ReplayTable, drawn: Drawn, weighted: bool = True) -> StageFit:
    """R does not always cap a chance at 1 before inverting it, and `drawn.expected` keeps that."""
    weights = 1 / drawn.expected if weighted else np.ones(len(drawn.rows))
    sample = table.sample(drawn.rows, weights)
    coef = glm_fit(table, drawn.rows, sample, np.zeros(len(table.basis)), rescale=False).coef
    return stage_fit(table.model, sample, coef, weights, weights**2)


def _capped_once(scores: np.ndarray, size: float, over: np.ndarray | None = None) -> np.ndarray:
    """Scores scaled to average 1, after one round of R's search for the cap that keeps chances under 1."""
    over = size * scores > scores.sum() if over is None else over
    if over.any():
        scores = np.minimum(scores, scores[~over].sum() / (size - np.count_nonzero(over)))
    return scores / scores.mean()


def _one_step_chances(table: ReplayTable, balance: np.ndarray, size: int, options: RareOptions) -> np.ndarray:
    n, events = table.n, table.y == 1
    if options.balance_y_all:
        chances = size * balance / balance.sum()
        if np.any(over := chances[~events] > 1):
            chances[~events] = size / n * _capped_once(balance[~events], size, over)
        return np.where(events, 1, chances)
    if not options.balance_y_ssp:
        return size / n * _capped_once(balance, size)
    chances = np.ones(n)
    for own in (events, ~events):
        count = int(np.count_nonzero(own))
        if (target := max(size / 2, size - (n - count))) < count:
            chances[own] = target / count * _capped_once(balance[own], target)
    return chances


def _pilot_chances(table: ReplayTable, balance: np.ndarray, n_plt: int, options: RareOptions) -> np.ndarray:
    scores, events = balance if options.balance_x_plt else np.ones(table.n), table.y == 1
    totals = (
        2 * np.where(events, scores[events].sum(), scores[~events].sum()) if options.balance_y_plt else scores.sum()
    )
    return np.minimum(n_plt * scores / totals, 1 if options.balance_x_plt else np.inf)


def _second_chances(
    table: ReplayTable, scores: np.ndarray, pilot: Drawn, size: int, all_events: bool, control: Mapping[str, Any]
) -> np.ndarray:
    among = table.y == 0 if all_events else np.ones(table.n, bool)
    n, chances = np.count_nonzero(among), np.ones(table.n)
    if control["poi_method"] == "exact":
        relative = _capped_once(scores[among], size)
    else:
        seen, expected = scores[pilot.rows][among[pilot.rows]], pilot.expected[among[pilot.rows]]
        cap = np.quantile(seen, max(0, 1 - size / ((control["b"] or 2) * n)))
        relative = np.minimum(scores[among], cap) / (np.sum(np.minimum(seen, cap) / expected) / n)
    chances[among] = size / n * ((1 - control["alpha"]) * relative + control["alpha"])
    return chances


def replay_glm_rf(
    table: ReplayTable,
    call: str,
    n_plt: int,
    n_ssp: int,
    rare: RareFeatures,
    options: RareOptions,
    control: Mapping[str, Any],
) -> RareFeatureFit:
    balance = rare.balance(table.frame)
    if options.one_step:
        n_ssp += n_plt
        by = balance if options.criterion == "BL-Uni" else np.ones(table.n)
        pilot = drawn = union = table.poisson(_one_step_chances(table, by, n_ssp, options))
        first = second = both = _fit(table, drawn, options.weighted)
    else:
        pilot_chances = _pilot_chances(table, balance, n_plt, options)
        pilot = table.poisson(pilot_chances)
        first = _fit(table, pilot, options.weighted_pilot)
        information = None
        if options.criterion == "Aopt":
            information = stage_fit(
                table.model, table.sample(pilot.rows), first.coef, 1 / pilot.expected, 1
            ).information
        elif options.criterion == "R-Lopt":
            information = np.eye(len(first.coef))
            information[rare.columns, rare.columns] = rare.prevalence
        scores = np.abs(table.y - table.model.mean(table.whole.eta(first.coef)[0])) * lengths(table.whole, information)
        scores *= balance if options.criterion == "BL-Lopt" else 1
        chances = _second_chances(table, scores, pilot, n_ssp, options.balance_y_all, control)
        drawn = table.poisson(chances)
        rows = np.concatenate([pilot.rows, np.setdiff1d(drawn.rows, pilot.rows)])
        union = Drawn(rows, (pilot_chances + chances - pilot_chances * chances)[rows])
        second, both = _fit(table, drawn), _fit(table, union)
    estimate, *stages = (table.estimate(each.coef, each.cov()) for each in (both, first, second))
    fit = table.result(call, estimate, drawn, n_ssp, pilot, *stages)
    return with_rare_features(fit, rare, *(table.frame.take(each.rows) for each in (pilot, drawn, union)))
