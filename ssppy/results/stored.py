"""The file that `save` writes and a pickle wraps: a zip of one JSON document and its arrays."""

import io
import json
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ssppy.errors import DataError
from ssppy.formula.user_functions import bind_functions
from ssppy.records import Encoder, decode

VERSION = 1
_DOCUMENT = "result.json"


def to_bytes(result: Any, rows: bool) -> bytes:
    encoder, buffer = Encoder(rows), io.BytesIO()
    encoder.encode(result)
    document = {"format": "ssppy", "version": VERSION, "records": encoder.records}
    with zipfile.ZipFile(buffer, "w") as archive:
        # A ZipInfo has a fixed date, so that equal results give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False), zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{number}.npy"), "w", force_zip64=array.nbytes > 1 << 30) as file:
                np.save(file, array, allow_pickle=False)
    return buffer.getvalue()


def from_bytes(content: bytes, origin: str, functions: Mapping[str, Callable[..., Any]] | None) -> Any:
    """`origin` names the file in errors. `bind_functions` says what `functions` means."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            if not (is_later := document["version"] > VERSION):
                objects = decode(
                    document["records"],
                    lambda number: np.load(io.BytesIO(archive.read(f"arrays/{number}.npy")), allow_pickle=False),
                )
    except Exception as error:  # damage can show as any error of zipfile, json, NumPy or a constructor
        raise DataError(f"{origin} is damaged, or is not a result that ssppy saved: {error!r:.200}") from error
    if is_later:
        raise DataError(
            f"{origin} was saved by a later ssppy, in format {document['version']}. "
            f"This one reads formats up to {VERSION}, so upgrade it."
        )
    bind_functions(objects, functions)
    return objects[-1]


def unpickle(content: bytes) -> Any:
    """Every pickle names this function, so its module and name are part of the format."""
    return from_bytes(content, "The pickle", None)
