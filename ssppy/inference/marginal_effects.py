"""Average marginal effects: slopes and level contrasts on the response's scale, with delta-method errors."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ssppy.data.columns import Coded, as_coded, merged_levels
from ssppy.data.source import add
from ssppy.errors import DataError, SsppyError
from ssppy.formula.coercion import date_text
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.formula.nodes import Named
from ssppy.inference.averages import Averager, Sums, delta_method
from ssppy.inference.estimate import Estimate
from ssppy.inference.focal_variables import Focal, focal_variables
from ssppy.likelihoods.model import Model
from ssppy.likelihoods.softmax import Softmax
from ssppy.matrix.design import Design
from ssppy.options import suggestion

_PIECE_CELLS = 1_000_000
_MOST_GROUPS = 5000


class Groups(NamedTuple):
    """By combination of the `by` variables: the total weight, then the fields of `Sums`."""

    sums: dict[tuple[Hashable, ...], tuple]
    axes: list[Coded]  # the levels of each `by` variable

    def merge(self, other: "Groups") -> "Groups":
        for key, sums in other.sums.items():
            self.sums[key] = add(self.sums[key], sums) if key in self.sums else sums
        _check_groups(len(self.sums))
        return Groups(self.sums, list(map(merged_levels, zip(self.axes, other.axes))))

    def in_order(self) -> list[tuple[Hashable, ...]]:
        ranks = [{axis.levels[code]: rank for rank, code in enumerate(axis.level_order())} for axis in self.axes]
        return sorted(self.sums, key=lambda key: [rank[level] for rank, level in zip(ranks, key)])


def marginal_effects(
    estimate: Estimate, model: Model, dataset: Dataset, variables: Any, by: Any
) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """The effects, their standard errors and their labels, from one pass, or two if some columns are aliased."""
    averager, by = Averager.of(estimate, model), _names("by", by)
    with with_columns(dataset, by).reading() as dataset:
        focals = chosen_variables(averager.design, dataset, variables)
        plain = [averager.plain_column(focal) for focal in focals]
        groups = dataset.fold(partial(_of_frame, averager, focals, plain, by), Groups.merge, "Averaging effects")
        gram = dataset.fold(averager.gram, add, "Checking aliased columns") if estimate.has_aliased else None
    if not groups.sums:
        raise DataError("The data has no usable row to average over.")
    terms = [name for focal in focals for name in _row_names(focal)]
    outputs, keys = outputs_of(model), groups.in_order()
    found = [delta_method(estimate, Sums(*groups.sums[key][1:]), groups.sums[key][0], gram) for key in keys]
    effects, se = (np.concatenate([part.T.ravel() for part in parts]) for parts in zip(*found))
    if not by and outputs is None:
        return effects, se, pd.Index(terms)
    inner = [(term,) for term in terms] if outputs is None else [(each, term) for each in outputs for term in terms]
    names = [*by, *[model.output_name] * (outputs is not None), "term"]
    return effects, se, pd.MultiIndex.from_tuples([(*key, *rest) for key in keys for rest in inner], names=names)


def outputs_of(model: Model) -> Sequence[Hashable] | None:
    """The labels of a row's predictions, if it has several."""
    return model.classes if isinstance(model, Softmax) else model.outputs


def _names(argument: str, given: Any) -> list[str]:
    names = [] if given is None else list(given) if pd.api.types.is_list_like(given) else [given]
    if not all(isinstance(name, str) for name in names):
        raise SsppyError(f"{argument} must be a variable's name, or a list of names.")
    return list(dict.fromkeys(names))


def chosen_variables(design: Design, dataset: Dataset, variables: Any) -> list[Focal]:
    """A name is a column's or a factor's. By default, all but those that are in an offset alone."""
    model, focals = design.variables, list(focal_variables(design, dataset))
    chosen = [focal for focal in focals if variables is None and set(focal.affected(design)) - set(model.offsets)]
    for name in _names("variables", variables):
        found = [focal for focal in focals if name in (focal.name, focal.column)]
        found = found or [focal for focal in focals if not focal.column and name in model.columns([focal.name])]
        if not found:
            known = [focal.column or focal.name for focal in focals]
            raise SsppyError(f"The model has no variable {name!r}.{suggestion(name, known)} It has {known!s:.300}.")
        chosen += [focal for focal in found if focal not in chosen]
    if not chosen:
        raise SsppyError("There is no variable to give an effect for.")
    return chosen


def with_columns(dataset: Dataset, names: list[str]) -> Dataset:
    """Make each name a variable, if the formula does not. Rows that lack a value are then left out."""
    variables, columns = dataset.variables, dataset.source.columns
    new = {name: Named(name) for name in names if name not in variables.nodes}
    for name in new:
        if name not in columns:
            raise DataError(f"The data has no column {name!r}.{suggestion(name, columns)}")
    return replace(dataset, variables=replace(variables, nodes=variables.nodes | new))


def values_of(frame: Frame, name: str) -> Any:
    """The values of a variable of `with_columns`, on the usable rows."""
    with np.errstate(all="ignore"):
        values = frame.variables.nodes[name].evaluate(frame.chunk)
    if isinstance(values, dict):
        raise DataError(f"{name} has several columns. Name one column of the data.")
    return frame.of_kept(values)


def _row_names(focal: Focal) -> list[str]:
    return [focal.name] if focal.levels is None else [f"{focal.name}[T.{level}]" for level in focal.levels[1:]]


def _check_groups(count: int) -> None:
    if count > _MOST_GROUPS:
        raise DataError(f"by gives more than {_MOST_GROUPS:,} groups. Group by a factor, or by a rounded number.")


def _of_frame(averager: Averager, focals: list[Focal], plain: list[int | None], by: list[str], frame: Frame) -> Groups:
    clocks, keys = frame.chunk.clocks, [values_of(frame, name) for name in by]
    coded = [
        date_text(v, clocks[n]) if n in clocks and not clocks[n].is_span else as_coded(v) for n, v in zip(by, keys)
    ]
    members: dict[Any, Any] = {(): None} if len(frame) else {}
    if by and len(frame):
        codes = pd.DataFrame(dict(enumerate(each.codes for each in coded)))
        members = {
            tuple(each.levels[each.codes[rows[0]]] for each in coded): rows
            for rows in codes.groupby(list(codes.columns)).indices.values()
        }
        _check_groups(len(members))
    with np.errstate(all="ignore"):
        sums = {
            key: functools.reduce(
                add, (_sums(averager, focals, plain, each) for each in _pieces(averager, plain, frame, rows))
            )
            for key, rows in members.items()
        }
    return Groups(sums, [replace(each, codes=np.empty(0, int)) for each in coded])


def _pieces(averager: Averager, plain: list[int | None], frame: Frame, rows: np.ndarray | None) -> Iterator[Frame]:
    """Copies of a few rows each, whose columns can be changed. Plain columns need none."""
    if rows is None and None not in plain:
        yield frame
        return
    rows = np.arange(len(frame)) if rows is None else rows
    size = max(_PIECE_CELLS // (len(averager.design.numeric) + 16 * len(averager.coef)), 256)
    for start in range(0, len(rows), size):
        yield Frame(frame.variables, frame.take(rows[start : start + size]), checked=())


def _sums(averager: Averager, focals: list[Focal], plain: list[int | None], frame: Frame) -> tuple:
    total, columns = len(frame) if frame.weights is None else frame.weights.sum(), list(filter(None, plain))
    shared = averager.plain_slopes(columns, frame) if columns else None
    if None not in plain:
        return total, *shared  # type: ignore[misc]
    block, parts = averager.basis.block(frame), []
    weights = np.ones(len(frame)) if frame.weights is None else frame.weights
    for focal, column in zip(focals, plain):
        if shared and column:
            parts.append(Sums(*(each[[columns.index(column)]] for each in shared)))
        elif focal.levels is None:
            parts.append(averager.slopes(focal, frame, block, weights))
        else:
            parts.append(Sums(*(each[1:] - each[0] for each in averager.levels(focal, frame, block, weights))))
    return total, *Sums.joined(parts)
