"""What every result does: it shows its summary, saves itself, and pickles."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssppy.options import check_flag, public, suggestion
from ssppy.results.stored import to_bytes, unpickle
from ssppy.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The base of every result. A subclass is a frozen dataclass, marked with `ssppy.records.record`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    @public
    def save(self, path: str | os.PathLike[str], *, rows: bool = False) -> None:
        """Write a file that `ssppy.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path
            The file to write. The usual suffix is ``.ssppy``.
        rows : bool
            Whether to keep the sampled rows, in the model's columns, and the paths of the data's files. By default
            the file holds neither.
        """
        Path(path).expanduser().write_bytes(to_bytes(self, check_flag("rows", rows)))

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (to_bytes(self, rows=True),)

    def __copy__(self) -> "Result":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Result":
        return self

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)  # a property failed: let its own error through
        hint = "" if name.startswith("_") else suggestion(name, (n for n in dir(self) if not n.startswith("_")))
        raise AttributeError(f"This result has no {name!r}.{hint}")

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().as_html()
