"""What Merge & Reduce keeps of the rows so far, and how more rows or another such summary join it."""

from dataclasses import dataclass, replace

import numpy as np

from ssppy.errors import FitError, SsppyError
from ssppy.exact.online_glm import renewed
from ssppy.formula.dataset import Dataset
from ssppy.inference.estimate import Estimate
from ssppy.inference.robust import robust_cov
from ssppy.likelihoods.glm import Glm
from ssppy.merge_reduce.block_average import Average, BlockFitter, disagreement, is_linear
from ssppy.merge_reduce.blocks import can_deal, over_consecutive, over_dealt
from ssppy.sampling.uniforms import RowUniforms
from ssppy.solvers.least_squares import exact_factor, stacked
from ssppy.solvers.reduced import Reduced, Solved
from ssppy.solvers.rows import AllRows

_USE_EXACT = 'Use approach="3", which is exact in any order.'


@dataclass(frozen=True)
class Merged:
    model: Glm
    whole: Reduced
    solved: Solved
    exact: Estimate  # the fit of all rows, with the covariance of a true model
    cov_type: str = "nonrobust"
    robust: np.ndarray | None = None
    average: Average | None = None
    obs_per_block: int | None = None
    stream: RowUniforms | None = None
    random_blocks: bool = True
    approximate: bool = False  # whether some of a GLM's rows count by their quadratic only

    @classmethod
    def of(cls, model: Glm, whole: Reduced, exact: Estimate | None = None) -> "Merged":
        solved = whole.solve()
        if exact is None:
            p = len(solved.coef)
            exact = Estimate(solved.basis, solved.coef, _dispersion(model, solved, whole.level_counts.n) * np.eye(p))
        return cls(model, whole, solved, exact)

    @property
    def estimate(self) -> Estimate:
        if self.average is not None:
            return replace(self.average.estimate(self.exact.basis), flat=self.exact.flat)
        return self.exact if self.robust is None else replace(self.exact, cov=self.robust)

    def with_covariance(self, dataset: Dataset, cov_type: str) -> "Merged":
        if cov_type == "nonrobust" or self.whole.level_counts.n <= len(self.exact.coef):
            return self
        exact, model = self.exact, self.model
        unit = _dispersion(model, self.solved, self.whole.level_counts.n)
        inverse = np.eye(len(exact.coef)) if is_linear(model) else exact.cov / unit
        cov = robust_cov(model, AllRows(dataset, exact.basis, model), exact.coef, inverse, cov_type)
        return replace(self, cov_type=cov_type, robust=cov)

    def averaged(self, dataset: Dataset, obs_per_block: int | None, cov_type: str, stream: RowUniforms) -> "Merged":
        """Random blocks are doubled until each can be fitted and their average holds, as one block does."""
        level_counts, p = self.whole.level_counts, len(self.exact.coef)
        size = asked = max(10_000, 200 * p) if obs_per_block is None else obs_per_block
        if min(size, level_counts.n) <= p:
            limit = f"obs_per_block is {size}" if size <= p else f"The data has {level_counts.n} usable rows"
            raise SsppyError(f"{limit}, but a block needs more rows than the model's {p} coefficients.")
        dataset = dataset.with_missing_only_in(level_counts.missing)
        state = replace(self, cov_type=cov_type, stream=stream, random_blocks=can_deal(dataset, level_counts.n_read))
        while size < level_counts.n and not self.exact.flat.size:
            try:
                average = state._blocks(dataset, level_counts.n, level_counts.n_read, size, stream)
                return replace(state, average=average, obs_per_block=size)._checked()
            except FitError:
                if not state.random_blocks:
                    raise
                size *= 2
        one, n = self.with_covariance(dataset, cov_type).estimate, level_counts.n
        average = Average(n * one.coef, n**2 * one.cov, n, 1, self.solved.rss)
        return replace(state, average=average, obs_per_block=max(asked, n))

    def _blocks(self, dataset: Dataset, n: int, n_read: int, size: int, stream: RowUniforms) -> Average:
        fit, count = BlockFitter(self.model, dataset.variables, self.exact, self.cov_type), -(-n // size)
        edges = np.arange(count + 1) * n_read // count
        if self.random_blocks:
            return over_dealt(dataset, edges, stream, fit, Average.merge)
        try:
            return over_consecutive(dataset, edges, fit, Average.merge)
        except FitError as error:
            raise FitError(
                f"{error} Data of this size is read in consecutive blocks. Raise obs_per_block. {_USE_EXACT}"
            ) from None

    def _checked(self) -> "Merged":
        if self.average is not None and (how := disagreement(self.average, self.exact)):
            raise FitError(f"The blocks disagree, as they do in sorted data. {how} {_USE_EXACT}")
        return self

    def _require_mergeable(self) -> None:
        if self.robust is not None:
            raise SsppyError(
                f"cov_type={self.cov_type!r} needs every row's residual from the final fit, and the "
                'earlier rows are gone. Fit all rows at once, as from a list of files, or use approach="1".'
            )
        if self.exact.flat.size:
            raise FitError("A coefficient is not estimable, so this fit cannot stand for its rows. Fit all at once.")

    def _joined(self, whole: Reduced) -> "Merged":
        joint = Merged.of(self.model, whole)
        average = self.average and self.average.rebased(self.exact.basis, joint.exact.basis)
        grown = {"whole": whole, "solved": joint.solved, "exact": joint.exact, "average": average}
        return replace(self, approximate=not is_linear(self.model), **grown)  # type: ignore[arg-type]

    def __add__(self, other: "Merged") -> "Merged":
        if (self.cov_type, _kind(self.model)) != (other.cov_type, _kind(other.model)):
            raise SsppyError("Fits merge only if their family, link, first level of the response and cov_type agree.")
        self._require_mergeable()
        other._require_mergeable()
        joint = self._joined(stacked(self.whole, other.whole))
        if joint.average is None or other.average is None:
            return joint
        average = joint.average.merge(other.average.rebased(other.exact.basis, joint.exact.basis))
        random_blocks = self.random_blocks and other.random_blocks
        return replace(joint, average=average, random_blocks=random_blocks)._checked()

    def updated(self, dataset: Dataset) -> "Merged":
        self._require_mergeable()
        old, linear = self.whole, is_linear(self.model)
        joint = self._joined(exact_factor(dataset, old) if linear else renewed(self.model, old, dataset))
        n, n_read = (
            joint.whole.level_counts.n - old.level_counts.n,
            joint.whole.level_counts.n_read - old.level_counts.n_read,
        )
        if joint.average is None or self.stream is None or self.obs_per_block is None or not n:
            return joint
        size, stream = self.obs_per_block, RowUniforms((*self.stream.seed, old.level_counts.n_read))
        dealer = replace(joint, random_blocks=can_deal(dataset, n_read))
        while True:
            try:
                average = joint.average.merge(dealer._blocks(dataset, n, n_read, size, stream))
                break
            except FitError as error:
                if size >= n or not dealer.random_blocks:
                    raise FitError(
                        f'The new rows cannot be averaged in. {error} approach="3" takes any rows.'
                    ) from None
                size *= 2
        return replace(joint, average=average, random_blocks=self.random_blocks and dealer.random_blocks)._checked()


def _dispersion(model: Glm, solved: Solved, n: int) -> float:
    df = n - len(solved.coef)
    return 1.0 if not model.has_dispersion else solved.rss / df if df else np.nan


def _kind(model: Glm) -> tuple:
    constants = [getattr(model.family, name, None) for name in ("alpha", "var_power")]
    return model.describe(), constants, getattr(model.link, "power", None), getattr(model, "failure", 0) or 0
