"""One file, on disk or in an object store, and whether it is still as first seen."""

import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyarrow import fs

from ssppy.data.source import Source
from ssppy.data.stores import Store, without_credentials
from ssppy.errors import DataError
from ssppy.records import record

LOCAL = fs.LocalFileSystem()
_READ_ERRORS = (OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


@record("file")
@dataclass(frozen=True)
class File:
    path: str  # absolute, or a URL without credentials
    stamp: tuple[int, int]  # its size in bytes, and its modification time in nanoseconds
    folders: tuple[str, ...] = ()  # those between the path that the user gave and the file
    store: Store | None = None

    def __str__(self) -> str:
        return self.path

    def _location(self) -> tuple[fs.FileSystem, str]:
        return (self.store.filesystem, self.store.inner_path(self.path)) if self.store else (LOCAL, self.path)

    def check_unchanged(self) -> None:
        filesystem, path = self._location()
        with naming(self.path):
            info = filesystem.get_file_info(path)
        if not info.is_file:
            raise DataError(f"{self} cannot be read: it is no longer there.")
        if stamp_of(info, is_local=self.store is None) != self.stamp:
            raise DataError(f"{self} has changed since it was first read. Fit again once it is complete.")

    @contextmanager
    def opened(self) -> Iterator[pa.NativeFile]:
        """The bytes as stored. Refuse a file that has changed, and name the file in a library's error."""
        filesystem, path = self._location()
        self.check_unchanged()
        try:
            with filesystem.open_input_file(path) as stream:
                yield stream
        except _READ_ERRORS as error:
            self.check_unchanged()
            cause = "" if isinstance(error, PermissionError) or self.store else ", and may be cut off or corrupt"
            raise DataError(f"{self} cannot be read{cause}: {without_credentials(str(error))}") from None
        self.check_unchanged()

    @contextmanager
    def decompressed(self) -> Iterator[Any]:
        """The file's suffix says how it is compressed."""
        suffix = self.path.rpartition(".")[2].lower()
        with self.opened() as stream:
            if suffix == "zip":
                yield self._only_member(zipfile.ZipFile(stream))
            elif suffix == "xz":
                yield lzma.LZMAFile(stream)  # noqa: SIM115
            else:
                codec = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}.get(suffix)
                yield pa.input_stream(stream, codec, 1 << 20 if self.store else None)

    def _only_member(self, archive: zipfile.ZipFile) -> Any:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise DataError(f"{self} holds {len(names)} files, {names[:5]}, but must hold one. Unpack it.")
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or an unknown method of compression
            raise DataError(f"{self} cannot be read: {error}. Unpack it.") from None


def stamp_of(info: fs.FileInfo, is_local: bool) -> tuple[int, int]:
    # A store's listing gives milliseconds, but its answer about one file gives seconds.
    time = info.mtime_ns or 0
    return info.size, time if is_local else time - time % 10**9


@contextmanager
def naming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read: {without_credentials(str(error))}") from None


class FileSource(Source):
    """Files with the same columns, read one after another."""

    def __init__(self, files: Sequence[File], names: Sequence[Sequence[str]]) -> None:
        self.files, self.columns = list(files), list(names[0])
        first = set(self.columns)
        for file, own in zip(files, names):
            if lone := first.symmetric_difference(own):
                having, lacking = (files[0], file) if min(lone) in first else (file, files[0])
                raise DataError(f"The files' columns differ: {having} has {min(lone)!r}, but {lacking} has not.")


def check_distinct(owner: object, names: Sequence[str], used: Sequence[str]) -> None:
    uses = Counter(names)
    for name in used:
        if uses[name] > 1:
            raise DataError(f"{owner} has {uses[name]} columns named {name!r}. Rename all but one.")
