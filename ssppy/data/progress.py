"""A progress bar that appears only once a pass has proved long."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_PATIENCE_SECONDS = 2.0


@contextmanager
def progress_bar(
    show: bool | None, label: str, total: int | None, unit: str = "rows"
) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each chunk's number of rows."""
    started, done, bar = time.monotonic(), 0, None

    def advance(rows: int) -> None:
        nonlocal done, bar
        done += rows
        if bar is not None:
            bar.update(rows)
        elif show or (show is None and time.monotonic() - started > _PATIENCE_SECONDS):
            bar = _open_bar(desc=label, total=total, unit=f" {unit}", initial=done, leave=bool(show))

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def _open_bar(**options: Any) -> Any:
    from tqdm.auto import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's monitor thread would outlive the call

    return Bar(unit_scale=options["unit"] == " rows", **options)
