"""ssp_softmax."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ssppy.errors import SsppyError
from ssppy.formula.dataset import open_dataset
from ssppy.likelihoods.softmax import Softmax
from ssppy.options import check_choice, check_control, check_count, public
from ssppy.replay.softmax import replay_softmax
from ssppy.replay.table import ReplayTable
from ssppy.results.summary import call_text
from ssppy.sampling.uniforms import generator
from ssppy.subsampling.pipeline import Plan, Run, is_with_replacement
from ssppy.subsampling.sizing import Size
from ssppy.subsampling.softmax_criteria import luc, optimal
from ssppy.subsampling.softmax_result import SoftmaxFit


@public
def ssp_softmax(
    formula: str,
    data: Any,
    n_plt: int,
    n_ssp: int,
    criterion: str = "MSPE",
    sampling_method: str = "poisson",
    likelihood: str = "auto",
    constraint: str = "summation",
    *,
    subset: Any = None,
    control: Mapping[str, Any] | None = None,
    contrasts: Mapping[str, Any] | None = None,
    rng: Any = None,
    replay: Any = None,
    progress: bool | None = None,
) -> SoftmaxFit:
    """Fit a multinomial logistic model on an optimal subsample. R's ``ssp.softmax``.

    The response may be text, a factor or whole numbers. `coef` has a column for each class but the first, which
    is the baseline; `coef_sum` has one for every class, and sums to zero over them.

    Parameters
    ----------
    criterion : "MSPE" (the error of the predicted probabilities), "optA", "optL", "LUC" or "uniform".
    likelihood : "MSCLE" is the more precise if the model is true, and needs the "poisson" draw. "weighted"
        follows the full-data fit even if it is not. "auto" is the first unless a test finds that they disagree.
    constraint : "summation" or "baseline": the coefficients whose error "optA" and "optL" minimise.

    The other arguments are those of `ssp_glm`.

    Examples
    --------
    >>> import numpy as np, ssppy
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100_000)
    >>> utility = np.outer(x, [0, 1, -1]) + rng.gumbel(size=(x.size, 3))
    >>> data = {"x": x, "mode": np.array(["bus", "car", "foot"])[utility.argmax(axis=1)]}
    >>> ssppy.ssp_softmax("mode ~ x", data, 500, 2000, rng=1).coef.loc["x"].round().to_dict()
    {'car': 1.0, 'foot': -1.0}
    """
    call = call_text("ssp_softmax", locals())
    n_plt, n_ssp = check_count("n_plt", n_plt), check_count("n_ssp", n_ssp)
    check_choice("criterion", criterion, ["MSPE", "optA", "optL", "LUC", "uniform"])
    check_choice("likelihood", likelihood, ["auto", "MSCLE", "weighted"])
    sum_zero = check_choice("constraint", constraint, ["summation", "baseline"]) == "summation"
    replaced, one_draw = is_with_replacement(sampling_method), criterion == "uniform"
    if replaced and likelihood == "MSCLE" and not one_draw:
        raise SsppyError('likelihood="MSCLE" needs sampling_method="poisson". Use likelihood="weighted".')
    with open_dataset(formula, data, subset=subset, contrasts=contrasts, progress=progress) as dataset:
        if replay is not None:
            table, conditional = (
                ReplayTable(dataset, Softmax(), replay, rng),
                likelihood != "weighted" and not replaced,
            )
            control = check_control(control, alpha=0, b=2)
            return replay_softmax(table, call, n_plt, n_ssp, criterion, replaced, conditional, sum_zero, control)
        scoring: Any = partial(luc, n_ssp) if criterion == "LUC" else partial(optimal, criterion, sum_zero)
        plan = Plan(
            n_plt,
            n_plt + n_ssp if one_draw else n_ssp,
            None if one_draw else scoring,
            check_control(control, alpha=0.1, b=None),
            balanced=True,
            scores_see_gaps=criterion in ("MSPE", "optL", "optA"),
            with_replacement=replaced,
            likelihood="weighted" if replaced or one_draw else likelihood,
            conditional_name="MSCLE",
        )
        run = Run(dataset, Softmax(), plan, generator(rng)).take_usual_steps()
        return run.result(call, Size(plus=n_plt * one_draw), SoftmaxFit, classes=list(run.model.classes))
