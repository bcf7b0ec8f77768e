"""A formula joined to its data. Every method reads its rows through a `Dataset`."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.data.column_types import ColumnType
from ssppy.data.converted import Converted
from ssppy.data.dispatch import as_source
from ssppy.data.extended import Extended
from ssppy.data.source import Source, Wrapper
from ssppy.data.tables import Table
from ssppy.data.threads import single_threaded_blas
from ssppy.errors import DataError, FormulaError, SsppyError
from ssppy.formula.compiler import Compiler, columns_in
from ssppy.formula.contrasts import as_contrast
from ssppy.formula.errors import errors_naming
from ssppy.formula.frame import SUBSET, WEIGHTS, Frame, Variables, shape_of
from ssppy.formula.nodes import Named
from ssppy.formula.python_objects import caller_scope
from ssppy.formula.row_keys import CLUSTER, cluster_variables
from ssppy.formula.survival import without_strata
from ssppy.formula.syntax import parse_expression
from ssppy.formula.terms import parse_formula
from ssppy.options import check_choice, suggestion
from ssppy.records import record

T = TypeVar("T")


@record("dataset")
@dataclass(frozen=True)
class Dataset:
    source: Source
    variables: Variables
    progress: bool | None = None

    def _stored(self, rows: bool) -> "Dataset | None":
        source = self.source.as_record()
        return None if source is None else Dataset(source, self.variables, self.progress)

    @property
    def is_in_memory(self) -> bool:
        source = self.source
        while isinstance(source, Wrapper):
            source = source.source
        return isinstance(source, Table)

    def fold(self, work: Callable[[Frame], T], merge: Callable[[T, T], T], label: str = "Reading") -> T:
        """One pass over the usable rows. `Source.fold` says what `work` and `merge` must be."""
        on_chunk = partial(_on_frame, self.variables, work)
        return self.source.fold(self.variables.columns(), on_chunk, merge, label, self.progress)

    def frame(self, picked: Chunk) -> Frame:
        """Evaluate rows that a pass picked, and so found usable."""
        return Frame(self.variables, picked, checked=())

    def with_missing_only_in(self, labels: set[str]) -> "Dataset":
        return replace(self, variables=replace(self.variables, complete=frozenset(self.variables.nodes) - labels))

    def needing(self, labels: Collection[str | None]) -> "Dataset":
        """The same usable rows, reading only `labels` and whatever can drop a row."""
        skipped = self.variables.complete - {*labels, SUBSET, WEIGHTS, *self.variables.offsets}
        nodes = {label: node for label, node in self.variables.nodes.items() if label not in skipped}
        return replace(self, variables=replace(self.variables, nodes=nodes))

    def without_clusters(self) -> "Dataset":
        """The same usable rows, reading a cluster variable only if it can drop a row."""
        if not self.variables.clusters:
            return self
        dataset = self.needing([label for label in self.variables.nodes if not label.startswith(CLUSTER)])
        return replace(dataset, variables=replace(dataset.variables, clusters=()))

    @contextmanager
    def reading(self) -> Iterator["Dataset"]:
        with single_threaded_blas(), self.source.reading(self.variables.columns()):
            yield self


def _on_frame(variables: Variables, work: Callable[[Frame], T], chunk: Chunk) -> T:
    return work(Frame(variables, chunk))


@contextmanager
def open_dataset(
    formula: str,
    data: Any,
    *,
    subset: Any = None,
    weights: Any = None,
    cluster: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    needs_response: bool = True,
    absorbs: bool = False,
    is_survival: bool = False,
) -> Iterator[Dataset]:
    """Parse the formula and learn its transforms. All the passes of one call belong inside the block."""
    source = Extended(as_source(data))
    parsed, strata = without_strata(parse_formula(formula, source.columns, absorbs), is_survival)
    if needs_response and parsed.response is None:
        raise FormulaError(f"The formula {formula!r} needs a response to the left of ~.")
    trees = parsed.expressions | {label: tree for effect in parsed.absorbed for label, tree in effect.items()}
    ways = cluster_variables(cluster, source.columns)
    given = {SUBSET: subset, WEIGHTS: weights} | {label: value for way in ways for label, value in way.items()}
    for label, value in given.items():
        if isinstance(value, ast.expr):
            trees[label] = value
        elif isinstance(value, str):
            trees[label] = ast.Name(value) if value in source.columns else parse_expression(value, source.columns)
    known = set(source.columns)
    used = list(dict.fromkeys(name for tree in trees.values() for name in columns_in(tree, known)))

    with single_threaded_blas(), source.reading(used):
        head = source.head(used)
        compiler = Compiler(source, head, caller_scope(), progress)
        nodes = {label: compiler.variable(label, tree) for label, tree in trees.items()}
        for label, value in given.items():
            if value is not None and label not in nodes:
                nodes[label] = Named(source.attach(label, value))
        head, shapes = source.with_vectors(head), {}
        for label, node in nodes.items():
            with errors_naming(label):
                shapes[label] = shape_of(node.evaluate(head))
        if shapes.get(WEIGHTS, "number") != "number":
            raise DataError("weights must be numbers: an array, or the name of a numeric column.")
        groupings = *ways, *parsed.absorbed, strata
        if wide := [label for way in groupings for label in way if isinstance(shapes[label], tuple)]:
            raise DataError(f"{wide[0]} has several columns, but a variable that groups rows has one.")
        variables = Variables(formula, nodes, shapes, parsed.response, parsed.offsets, parsed.intercept, parsed.terms)
        variables = replace(variables, absorbed=tuple(map(tuple, parsed.absorbed)))
        variables = replace(variables, contrasts=_checked(contrasts, variables), types=_types(variables, head))
        yield Dataset(source, replace(variables, clusters=tuple(map(tuple, ways)), strata=strata), progress)


def _types(variables: Variables, head: Chunk) -> dict[str, ColumnType]:
    """An unordered column keeps its levels only as a factor of the model, since others may be people's names."""
    coded = [
        label for label in (variables.response, *variables.predictors) if label and variables.shapes[label] == "factor"
    ]
    with np.errstate(all="ignore"):
        factors = [label for label in coded if getattr(variables.nodes[label].evaluate(head), "kind", "") == "factor"]
    with_levels = set(variables.columns(factors))
    types = {name: ColumnType.of(head, name, name in with_levels) for name in head.columns}
    # A cluster variable, or one removed with -, needs no levels even if it is ordered.
    computed = [label for label, node in variables.nodes.items() if not isinstance(node, Named)]
    in_use = set(variables.columns(coded + computed))
    return {name: own if name in in_use else replace(own, declared=None) for name, own in types.items()}


def _checked(contrasts: Mapping[str, Any] | None, variables: Variables) -> dict[str, Any]:
    if contrasts is not None and not isinstance(contrasts, Mapping):
        raise SsppyError("contrasts must be a dict such as {'g': 'contr.sum'}.")
    if contrasts and not variables.factors:
        raise SsppyError("contrasts were given, but the formula has no factor.")
    return {
        check_choice("A key of contrasts", key, variables.factors): as_contrast(v)
        for key, v in (contrasts or {}).items()
    }


def other_data(variables: Variables, data: Any, progress: bool | None = None) -> Dataset:
    """The same frozen variables on other rows. Read them inside `with dataset.reading()`."""
    source = Converted(as_source(data).expecting(variables.types), variables.types)
    for name in variables.columns():
        if name in (SUBSET, WEIGHTS) or name.startswith(CLUSTER):
            argument = name[1:-1].split()[0]
            raise DataError(f"The fit took {argument} as an array. To use other data, give it as a column's name.")
        if name not in source.columns:
            raise DataError(f"The data has no column {name!r}.{suggestion(name, source.columns)}")
    return Dataset(source, replace(variables, complete=frozenset()), progress)
