"""The public function `raproj`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ssppy.data.columns import Coded
from ssppy.errors import DataError, SsppyError, SsppyWarning
from ssppy.formula.coercion import is_logical
from ssppy.formula.dataset import Dataset, open_dataset
from ssppy.formula.nodes import Call
from ssppy.options import check_choice, check_count, check_flag, check_range, public
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import RowUniforms, generator
from ssppy.sketches.result import Sketch
from ssppy.sketches.sketching import METHODS, MISSES, size_by_r, size_for_epsilon, sketch_of


@public
def raproj(
    data: Any,
    epsilon: float | None = None,
    obs_sketch: int | None = None,
    affine: bool = True,
    method: str = "R",
    *,
    formula: str | None = None,
    weights: Any = None,
    subset: Any = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Sketch:
    """Project the rows onto a few random sums that stand for them in linear regression. R's ``sketch``.

    Parameters
    ----------
    data : table, matrix or path
        A pandas, polars or Arrow table, a matrix, a path or glob, ``ssppy.scan(...)``, or a Dask frame.
    epsilon : float, optional
        Up to 0.5. Take enough rows for a residual sum of squares within 1 + epsilon of the best.
    obs_sketch : int, optional
        The number of rows, in place of `epsilon`.
    affine : bool
        Whether the table starts with x0, the sketch of the intercept's column of ones.
    method : {"R", "S", "C", "sparse"}
        Rademacher; subsampled Hadamard; CountSketch, the fastest; or sparse signs, which is fast too and keeps
        columns that rest on few rows.
    formula : str, optional
        Sketch this model's columns, with factors and transforms, rather than the data's own.
    weights : str or array_like, optional
        Prior weights, as a column's name or an array.
    subset : str or array_like, optional
        A boolean mask, or a condition such as ``"origin == 'JFK'"``.
    contrasts : dict, optional
        Such as ``{"g": "contr.sum"}``.
    rng : int or numpy.random.Generator, optional
        Whatever ``numpy.random.default_rng`` takes.
    progress : bool, optional
        Whether to show a progress bar. By default one appears on long work.

    Returns
    -------
    Sketch
        Its `data` is the small table, and `fit` and `posterior` model it.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100_000)
    >>> data = {"x": x, "y": 1 + 2 * x + rng.normal(size=100_000)}
    >>> sketch = ssppy.raproj(data, obs_sketch=4000, method="C", rng=1)
    >>> sketch.data.shape, list(sketch.data.columns)
    ((4000, 3), ['x0', 'x', 'y'])
    >>> sketch.fit("y ~ x").coef.round(1).to_dict()
    {'Intercept': 1.0, 'x': 2.0}
    """
    call = call_text("raproj", locals())
    method, affine = check_choice("method", method, METHODS), check_flag("affine", affine)
    if epsilon is None and obs_sketch is None:
        raise SsppyError("Give epsilon, such as 0.1, or obs_sketch, the number of rows of the sketch.")
    if epsilon is not None and obs_sketch is not None:
        warnings.warn("Both epsilon and obs_sketch were given. As in R, epsilon is used.", SsppyWarning, 3)
    accuracy = None if epsilon is None else check_range("epsilon", epsilon, 0, 0.5, "(]")
    rows, notes = 0 if accuracy else check_count("obs_sketch", obs_sketch), []

    def size(n_model_columns: int) -> int:
        if accuracy is None:
            return rows
        d = n_model_columns + (affine - 1 if formula is None else 1)
        by_r, enough = size_by_r(method, accuracy, d), size_for_epsilon(method, accuracy, d)
        if enough > by_r:
            notes.append(f"R's rule gives {by_r:,} rows, which miss 1 + epsilon in over {MISSES:.0%} of seeds.")
        return enough

    stream = RowUniforms.drawn_from(generator(rng))
    given = {"subset": subset, "weights": weights, "contrasts": contrasts, "progress": progress}
    with open_dataset(
        "~ ." if formula is None else formula, data, needs_response=formula is not None, **given
    ) as dataset:
        if formula is None:
            dataset = _as_numbers(dataset)
        elif dataset.variables.intercept and not affine:
            raise SsppyError("affine=False, but the formula has an intercept. Add - 1 to the formula.")
        return Sketch(
            sketched=sketch_of(dataset, method, size, stream),
            dataset=dataset,
            model_call=call,
            affine=affine,
            notes=tuple(notes),
        )


def _as_numbers(dataset: Dataset) -> Dataset:
    """Without a formula every column is sketched as it is, and a logical as 0 and 1."""
    variables = dataset.variables
    nodes, head = dict(variables.nodes), dataset.source.head(variables.columns())
    for label in variables.factors:
        if isinstance(values := nodes[label].evaluate(head), Coded) and not is_logical(values):
            raise DataError(
                f"Column {label!r} holds text or a factor, which cannot be summed. Leave it out, or have it "
                "coded by giving a formula, such as formula='y ~ .'."
            )
        nodes[label] = Call("number", (nodes[label],))
    shapes = variables.shapes | dict.fromkeys(variables.factors, "number")
    return replace(dataset, variables=replace(variables, nodes=nodes, shapes=shapes))  # type: ignore[arg-type]
