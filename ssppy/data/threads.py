"""How many threads a fold uses, and on how many rows at a time."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from ssppy.options import check_count

T = TypeVar("T")

_CHUNK_CELLS = 6_000_000
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_chunk_rows: ContextVar[int | None] = ContextVar("chunk_rows", default=None)


@contextmanager
def settings(threads: int | None = None, chunk_rows: int | None = None) -> Iterator[None]:
    """Set the number of threads, and of rows that each reads at a time, inside a ``with`` block.

    Neither changes which rows are drawn. The default is one thread per core, up to 16.

    >>> import ssppy
    >>> data = {"x": [1, 2, 3, 4], "y": [2.0, 4.0, 6.0, 8.0]}
    >>> with ssppy.settings(threads=1, chunk_rows=2):
    ...     print(ssppy.mr_regression("y ~ x", data).coef["x"].round(6))
    2.0
    """
    with ExitStack() as restore:
        for variable, value in ((_threads, threads), (_chunk_rows, chunk_rows)):
            if value is not None:
                restore.callback(variable.reset, variable.set(check_count(variable.name, value)))
        yield


def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _threads.get() or min(cores or 1, 16)


def chunk_rows(n_columns: int) -> int:
    """Enough rows to hide Python's overhead, and few enough to keep memory flat."""
    return _chunk_rows.get() or min(
        1 << (17 if n_columns < 16 else 18), max(n_columns, _CHUNK_CELLS // max(n_columns, 1))
    )


def in_order(tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
    """Run tasks on threads, a few ahead of the consumer, and yield their results in order."""
    tasks, threads = iter(tasks), thread_count()
    first = list(islice(tasks, 2))
    if threads == 1 or len(first) < 2:
        yield from (task() for task in chain(first, tasks))
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="ssppy")
    try:
        pending: deque[Future[T]] = deque(pool.submit(first.pop(0)) for _ in range(2))
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


_controller = functools.cache(ThreadpoolController)
_blas_lock = threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads off the fold's cores.

    The limit is process-wide, and threadpoolctl lets only the thread that set it lift it. So one caller at a time
    holds it, and the others leave it alone.
    """
    with ExitStack() as held:
        if _blas_lock.acquire(blocking=False):
            held.callback(_blas_lock.release)
            held.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
