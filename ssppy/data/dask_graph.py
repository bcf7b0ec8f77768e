"""Map over partitions and merge in a tree, on the user's cluster or else on threads."""

import copy
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any
from uuid import uuid4

from ssppy.data.threads import thread_count

_FAN_IN = 8


class _Job:
    """One node of the graph, so that the functions reach each worker once, not once per partition."""

    def __init__(self, work: Callable[..., Any], merge: Callable[[Any, Any], Any]) -> None:
        self.work, self.merge = work, merge


def _ssppy_work(job: _Job, *arguments: Any) -> Any:
    return job.work(*arguments)


def _ssppy_merge(job: _Job, *results: Any) -> Any:
    # A merge may change its arguments, and Dask runs it again on the same ones if a worker is lost.
    return reduce(job.merge, map(copy.deepcopy, results))


def _ssppy_done(_: Any) -> None:
    """Tells the client that a partition is finished, without holding on to its result."""


def map_and_merge(
    work: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    arguments: Sequence[tuple[Any, ...]],
    finished: Callable[[int], None],
) -> Any:
    """Merge `work(*a)` over `arguments` in their order, calling `finished` with the position of each."""
    from dask import delayed

    job = delayed(_Job(work, merge), name=f"ssppy-job-{uuid4().hex}", traverse=False)
    level = leaves = [delayed(_ssppy_work, pure=False)(job, *own) for own in arguments]
    while len(level) > 1:
        groups = (level[j : j + _FAN_IN] for j in range(0, len(level), _FAN_IN))
        level = [delayed(_ssppy_merge, pure=False)(job, *group) for group in groups]
    if client := _client():
        signals = [delayed(_ssppy_done, pure=False)(leaf) for leaf in leaves]
        return _on_cluster(client, level[0], signals, finished)
    return _on_threads(level[0], leaves, finished)


def _client() -> Any:
    distributed = sys.modules.get("distributed")
    try:
        return distributed.get_client() if distributed else None
    except ValueError:
        return None


def _on_cluster(client: Any, root: Any, signals: list[Any], finished: Callable[[int], None]) -> Any:
    from distributed import as_completed

    *futures, total = client.compute([*signals, root])
    position = {future.key: j for j, future in enumerate(futures)}
    try:
        for future in as_completed(futures):
            if future.status == "error":
                future.result()
            finished(position[future.key])
        return total.result()
    finally:
        # After Ctrl-C or an error, the cluster would otherwise finish the pass.
        client.cancel([*futures, total])


def _on_threads(root: Any, leaves: list[Any], finished: Callable[[int], None]) -> Any:
    position = {leaf.key: j for j, leaf in enumerate(leaves)}

    def after_task(key: Any, *_: Any) -> None:
        if key in position:
            finished(position[key])

    # Dask's own pool would outlive the call.
    pool = ThreadPoolExecutor(thread_count(), thread_name_prefix="ssppy")
    try:
        return root.compute(scheduler="threads", pool=pool, callbacks=[(None, None, None, after_task, None)])
    finally:
        pool.shutdown(cancel_futures=True)
