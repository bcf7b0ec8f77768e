"""What every result does: it shows its summary, saves itself, and pickles."""

import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ssppy.errors import DataError, SsppyError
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
            The file to write. The usual suffix is ``.ssppy``. If saving fails, an earlier file stays as it was.
        rows : bool
            Whether to keep the sampled rows, in the model's columns, and the paths of the data's files. By default
            the file holds neither.
        """
        if not isinstance(path, str | os.PathLike):
            raise SsppyError(f"save() takes a path, not a {type(path).__name__}. For bytes, use pickle.dumps(result).")
        content = to_bytes(self, check_flag("rows", rows))
        try:
            _replace_file(Path(path).expanduser(), content)
        except OSError as error:
            raise DataError(f"{path} cannot be written: {error.strerror}.") from error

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


def _replace_file(path: Path, content: bytes) -> None:
    """Write beside `path`, then rename. Links are followed, and an existing file's permissions are kept."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        path.write_bytes(content)  # a pipe or device takes it; a folder or read-only file gives the right error
        return
    path = path.resolve()
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
