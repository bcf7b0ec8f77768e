"""The average of block fits, with the fit of all rows that checks it, and how more rows or another average join it."""

from dataclasses import dataclass, replace

from ssppy.errors import FitError, SsppyError
from ssppy.exact.fitting import fit_all_rows
from ssppy.exact.result import ExactFit
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.merge_reduce.block_average import Average, BlockFitter, disagreement
from ssppy.merge_reduce.blocks import can_deal, even_edges, over_consecutive, over_dealt
from ssppy.records import record
from ssppy.sampling.uniforms import RowUniforms

_USE_EXACT = 'Use approach="3", which is exact in any order.'


@record("averaging")
@dataclass(frozen=True)
class Averaging:
    whole: ExactFit  # with model-based errors
    average: Average
    cov_type: str
    obs_per_block: int
    stream: RowUniforms
    random_blocks: bool

    @classmethod
    def of(cls, whole: ExactFit, obs_per_block: int | None, cov_type: str, stream: RowUniforms) -> "Averaging":
        """Random blocks are doubled until each can be fitted and their average holds, as one block does."""
        dataset, n, p = whole._data(), whole.nobs, len(whole.estimate.coef)
        size = asked = max(10_000, 200 * p) if obs_per_block is None else obs_per_block
        if min(size, n) <= p:
            limit = f"obs_per_block is {size}" if size <= p else f"The data has {n} usable rows"
            raise SsppyError(f"{limit}, but a block needs more rows than the model's {p} coefficients.")
        at_random = can_deal(dataset, whole.counts.n_read)
        while size < n and not whole.estimate.flat.size:
            try:
                average = _blocks(whole, dataset, cov_type, -(-n // size), stream if at_random else None)
                return cls(whole, average, cov_type, size, stream, at_random)._checked()
            except FitError:
                if not at_random:
                    raise
                size *= 2
        one = whole if cov_type == "nonrobust" else fit_all_rows(dataset, whole.solver, cov_type, whole.model_call)
        average = Average(n * one.estimate.coef, n**2 * one.estimate.cov, n, 1, whole.scale * (n - p))
        return cls(whole, average, cov_type, max(asked, n), stream, at_random)

    @property
    def estimate(self) -> Estimate:
        return replace(self.average.estimate(self.whole.estimate.basis), flat=self.whole.estimate.flat)

    def _checked(self) -> "Averaging":
        if how := disagreement(self.average, self.whole.estimate):
            raise FitError(f"The blocks disagree, as they do in sorted data. {how} {_USE_EXACT}")
        return self

    def _rebased(self, joint: ExactFit) -> Average:
        return self.average.rebased(self.whole.estimate.basis, joint.estimate.basis)

    def __add__(self, other: "Averaging") -> "Averaging":
        joint, at_random = self.whole + other.whole, self.random_blocks and other.random_blocks
        average = self._rebased(joint).merge(other._rebased(joint))
        return replace(self, whole=joint, average=average, random_blocks=at_random)._checked()

    def updated(self, dataset: Dataset) -> "Averaging":
        joint, old = self.whole._with_rows(dataset), self.whole.counts
        average, n, size = self._rebased(joint), joint.nobs - old.n, self.obs_per_block
        at_random = can_deal(dataset, joint.counts.n_read - old.n_read)
        stream = RowUniforms((*self.stream.seed, old.n_read)) if at_random else None
        while n:
            try:
                average = average.merge(_blocks(joint, dataset, self.cov_type, -(-n // size), stream))
                break
            except FitError as error:
                if size >= n or not at_random:
                    message = f'The new rows cannot be averaged in. {error} approach="3" takes any rows.'
                    raise FitError(message) from None
                size *= 2
        return replace(self, whole=joint, average=average, random_blocks=self.random_blocks and at_random)._checked()


def _blocks(whole: ExactFit, dataset: Dataset, cov_type: str, count: int, stream: RowUniforms | None) -> Average:
    """The average of `count` blocks: dealt by `stream`, or without one consecutive."""
    start = replace(whole.estimate, basis=whole.estimate.basis.premixed())
    fit = BlockFitter(whole.model, dataset.variables, start, cov_type)
    edges = even_edges(dataset.source.count_rows(), count)
    if stream is not None:
        return over_dealt(dataset, edges, stream, fit, Average.merge)
    try:
        return over_consecutive(dataset, edges, fit, Average.merge)
    except FitError as error:
        raise FitError(
            f"{error} Data of this size is read in consecutive blocks. Raise obs_per_block. {_USE_EXACT}"
        ) from None
