"""The file that `save` writes and a pickle wraps: a zip of one JSON document and its arrays. See docs/storing.md."""

import functools
import io
import json
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ssppy.errors import DataError
from ssppy.formula.user_functions import bind_functions
from ssppy.records import CLASSES, Encoder, decode, stored_fields
from ssppy.results.opening_cost import BYTES_PER_FILE_BYTE, BYTES_PER_JSON_BYTE, allowance, opening_cost

Document = dict[str, Any]
Functions = Mapping[str, Callable[..., Any]]

# To rename or remove anything that is stored, append a function that rewrites a document of the latest version.
MIGRATIONS: list[Callable[[Document], Document]] = []
VERSION = 1 + len(MIGRATIONS)
_DOCUMENT = "result.json"


def to_bytes(result: Any, rows: bool) -> bytes:
    encoder, buffer = Encoder(rows), io.BytesIO()
    encoder.encode(result)
    document = {"format": "ssppy", "version": VERSION, "records": encoder.records}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    with zipfile.ZipFile(buffer, "w") as archive:
        # A ZipInfo has a fixed date, so that equal results give equal files.
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(encoder.arrays):
            np.save(file := io.BytesIO(), array, allow_pickle=False)
            # Arbitrary doubles hardly compress, and trying is slow.
            compresses = array.dtype.kind != "f" or np.count_nonzero(array) <= 0.75 * array.size
            method = zipfile.ZIP_DEFLATED if compresses else zipfile.ZIP_STORED
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}.npy"), file.getbuffer(), method, compresslevel=1)
        if (excess := _cost(archive, encoder.records) - allowance(buffer.tell())) > 0:
            archive.writestr(zipfile.ZipInfo("padding"), bytes(excess // BYTES_PER_FILE_BYTE + 1))
    return buffer.getvalue()


def _cost(archive: zipfile.ZipFile, records: list[Document]) -> int:
    sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    arrays = [sizes.get(f"arrays/{number}.npy", 0) for number in range(len(sizes))]
    return BYTES_PER_JSON_BYTE * sizes[_DOCUMENT] + opening_cost(records, arrays)


class _Refusal(Exception):
    """Its text follows the file's name."""


def from_bytes(content: bytes, origin: str, functions: Functions | None, is_pickle: bool = False) -> Any:
    """`origin` names the file in errors. Only a pickle may look for a user's function that `functions` lacks."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            records = _records(archive, len(content))
            objects = decode(records, functools.cache(functools.partial(_array, archive)))
        result = objects[-1]
    except _Refusal as refusal:
        raise DataError(f"{origin} {refusal}") from None
    except Exception as error:  # damage can show as any error of zipfile, json, NumPy or a constructor
        raise DataError(f"{origin} is damaged or cut off: {error!r:.200}") from error
    bind_functions(objects, functions or {})
    if is_pickle:
        bind_functions(objects, None)
    return result


def _records(archive: zipfile.ZipFile, file_size: int) -> list[Document]:
    """The document's records in today's format, once it is clear that they are safe to build."""

    def require_affordable(records: list[Document]) -> None:
        if _cost(archive, records) > (limit := allowance(file_size)):
            raise _Refusal(f"is damaged: it would take over {limit // 10**6:,} MB to open, the limit for its size.")

    if _DOCUMENT not in archive.namelist():
        raise _Refusal(f"is damaged, or is a zip archive that ssppy did not save: it has no {_DOCUMENT}.")
    require_affordable([])
    document = json.loads(_read(archive, _DOCUMENT))
    if not isinstance(document, dict) or document.get("format") != "ssppy":
        raise _Refusal(f"is damaged, or is a zip archive that ssppy did not save: its {_DOCUMENT} is not ssppy's.")
    if (version := document["version"]) > VERSION:
        raise _Refusal(
            f"was saved by a later version of ssppy, in format {version}. This one reads up to {VERSION}: upgrade it."
        )
    for migration in MIGRATIONS[range(1, VERSION + 1).index(version) :]:
        document = migration(document)
    for each in document["records"]:
        tag = each["type"]
        if unknown := set(each["fields"]).difference(stored_fields(CLASSES[tag])) if tag in CLASSES else {tag}:
            raise _Refusal(
                f"holds {min(unknown)!r:.80}, which this version of ssppy does not know. Either it is damaged, "
                "or a later version saved it and you need to upgrade."
            )
    require_affordable(document["records"])
    return document["records"]


def _read(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the entry's declared size is unpacked. zipfile keeps to that only for these two methods."""
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has an unknown compression")
    with archive.open(entry) as file:
        return file.read(entry.file_size)


def _array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    array = np.lib.format.read_array(io.BytesIO(_read(archive, f"arrays/{number}.npy")), allow_pickle=False)
    if array.dtype.kind not in "biuf" or max(array.shape, default=0) > max(array.size, 100_000):
        raise ValueError(f"array {number} has the type {array.dtype} and the shape {array.shape}")
    return array


def unpickle(content: bytes) -> Any:
    """Every pickle names this function, so its module and name are part of the format."""
    return from_bytes(content, "The pickle", None, is_pickle=True)
