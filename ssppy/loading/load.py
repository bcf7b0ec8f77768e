"""`load`, which opens what `save` wrote and, on request, a pickle."""

import os
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ssppy.errors import DataError, SsppyError
from ssppy.loading.unpickler import load_pickle
from ssppy.options import check_flag, public
from ssppy.results.result import Result
from ssppy.results.stored import from_bytes

_ZIP_START = b"PK"
# From protocol 2 on; and how protocols 0 and 1 start a result, a list, a tuple or a dict.
_PICKLE_STARTS = (pickle.PROTO, b"ccopy_reg\n", b"cssppy.", b"(lp", b"(dp", b"(cc", b"(cssppy.", b"]q", b"}q")


@public
def load(
    path: str | os.PathLike[str] | BinaryIO,
    *,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    allow_pickle: bool = False,
) -> Any:
    """Open a result that its `save` method wrote. No code in the file is run.

    Parameters
    ----------
    path : str, path or binary file
        The file.
    functions : dict, optional
        Your own functions that the formula calls, by their names in it. A file holds only the names. Without them
        the result gives its estimates and tests, but cannot read new rows.
    allow_pickle : bool
        Whether to open a pickle, including one made by ssppy 0.1.0. A pickle can run any code, so allow only
        those that you trust.

    Returns
    -------
    Fit, Sketch, Coreset, Selection, Posterior or OptimalDesign
        The result that was saved. A pickle gives whatever was pickled, such as a list of results.

    Raises
    ------
    DataError
        If the file is missing, damaged, not ssppy's, from a later version, or a pickle that is not allowed.

    Examples
    --------
    >>> import tempfile
    >>> import ssppy
    >>> fit = ssppy.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1.0, 3.1, 4.9, 7.0]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.ssppy")
    ...     ssppy.load(f"{folder}/fit.ssppy").coef.round(2).tolist()
    [1.03, 1.98]
    """
    allow_pickle = check_flag("allow_pickle", allow_pickle)
    if not isinstance(functions := {} if functions is None else functions, Mapping):
        raise SsppyError(f"functions must be a dict such as {{'f': f}}, not a {type(functions).__name__}.")
    if isinstance(path, str | os.PathLike):
        try:
            with Path(path).expanduser().open("rb") as file:
                return _load(file, os.fspath(path), functions, allow_pickle)
        except FileNotFoundError:
            raise DataError(f"{path} does not exist.") from None
        except OSError as error:
            raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    if not hasattr(path, "read"):
        raise SsppyError(f"path must be a path or an open binary file, not a {type(path).__name__}.")
    return _load(path, "The file", functions, allow_pickle)


def _load(file: BinaryIO, origin: str, functions: Mapping[str, Callable[..., Any]], allow_pickle: bool) -> Any:
    start = file.read(16)
    if not isinstance(start, bytes):
        raise SsppyError("The file must be open in binary mode, 'rb'.")
    if start.startswith(_ZIP_START):
        if not isinstance(result := from_bytes(start + file.read(), origin, functions), Result):
            raise DataError(f"{origin} is damaged: it holds a {type(result).__name__}, not a result.")
        return result
    if not start:
        raise DataError(f"{origin} is empty.")
    if allow_pickle:
        return load_pickle(start + file.read(), origin, functions)
    if start.startswith(_PICKLE_STARTS):
        raise DataError(
            f"{origin} is a pickle, which can run any code as it opens. If you trust it, pass allow_pickle=True, "
            "and then save() the result."
        )
    raise DataError(f"{origin} is damaged, or is not a result that ssppy saved.")
