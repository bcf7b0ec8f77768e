"""What a source prepares once for all the passes of a call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class CallState(threading.local, Generic[T]):
    """Holds one prepared thing until the outermost `using` ends. Each thread has its own."""

    def __init__(self) -> None:
        self._cleanup: ExitStack | None = None
        self._announced: list[str] = []
        self._kept: list[tuple[set[str], T]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return CallState, ()

    @contextmanager
    def using(self, columns: Sequence[str]) -> Iterator[None]:
        if self._cleanup is not None:
            yield
            return
        try:
            with ExitStack() as self._cleanup:
                self._announced = list(columns)
                yield
        finally:
            self._cleanup, self._announced, self._kept = None, [], []

    def kept(self, columns: Sequence[str], prepare: Callable[[list[str]], AbstractContextManager[T]]) -> T:
        """The thing prepared for `columns`. The first request prepares it for every column of the call."""
        assert self._cleanup is not None, "called outside using()"
        for covered, thing in self._kept:
            if covered.issuperset(columns):
                return thing
        wanted = list(dict.fromkeys([*self._announced, *columns]))
        thing = self._cleanup.enter_context(prepare(wanted))
        self._kept.append((set(wanted), thing))
        return thing
