"""A weighted draw of an exact size, by priority sampling (Duffield, Lund and Thorup 2007).

A row's priority is its score over its uniform. Given the first priority left out, each row that is in had the
chance min(1, score / that priority), and weights from those chances are unbiased.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ssppy.data.chunk import Chunk
from ssppy.formula.dataset import Dataset
from ssppy.formula.frame import Frame
from ssppy.sampling.draw import Scores
from ssppy.sampling.stage import InclusionProbability, Stage
from ssppy.sampling.top_k import top_k, union
from ssppy.sampling.uniforms import RowUniforms


def priority_draw(dataset: Dataset, scores: Scores, size: int, reserved: Chunk, uniforms: RowUniforms) -> Stage:
    """`size` rows, which must be fewer than all. Those `reserved` are among them for certain."""
    certain = reserved.positions()
    rows, (ranked,), (keys,), _ = top_k(dataset, partial(_priorities, scores, uniforms), [size + 1])
    *drawn, left_out = np.flatnonzero(~np.isin(rows.positions(ranked), certain))[: size - len(certain) + 1]
    return Stage(union(reserved, rows.take(ranked[drawn])), partial(_chances, scores, -keys[left_out], certain))


def _priorities(scores: Scores, uniforms: RowUniforms, frame: Frame) -> Iterator[tuple[np.ndarray, bool]]:
    yield uniforms.of(frame) / scores(frame, None), True


def _chances(
    scores: Scores, scale: float, reserved: np.ndarray, frame: Frame, classes: np.ndarray | None
) -> InclusionProbability:
    return InclusionProbability(scale * scores(frame, None), np.isin(frame.positions(), reserved).astype(float))
