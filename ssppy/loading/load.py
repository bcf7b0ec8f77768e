"""`load`, which opens what `save` wrote."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ssppy.options import public
from ssppy.results.stored import from_bytes


@public
def load(
    path: str | os.PathLike[str],
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Open a result that `save` wrote."""
    return from_bytes(Path(path).expanduser().read_bytes(), str(path), functions or {})
