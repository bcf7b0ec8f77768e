"""Which files a path stands for, in what order, and whether they are still as first seen."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from ssppy.data.source import Source
from ssppy.errors import DataError
from ssppy.records import record

_NOTES = re.compile(r"^(readme|licen[cs]e)\b|\.(md|json|ya?ml|crc)$", re.IGNORECASE)


@record("file")
@dataclass(frozen=True)
class File:
    path: str
    stamp: tuple[int, int]  # its size in bytes, and its modification time in nanoseconds
    folders: tuple[str, ...] = ()  # those between the path that the user gave and the file

    def __str__(self) -> str:
        return self.path

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise DataError(f"{self} has changed since it was first read. Fit again once it is complete.")

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Bracket a read: refuse a file that has changed, and name the file in a library's error."""
        self.check_unchanged()
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            self.check_unchanged()
            cause = "" if isinstance(error, PermissionError) else ", and may be cut off or corrupt"
            raise DataError(f"{self} cannot be read{cause}: {error}") from None
        self.check_unchanged()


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


def find_files(paths: Sequence[str]) -> list[File]:
    """Expand absolute paths. A list keeps its order; the files of a folder or glob come in natural order."""
    roots, found = zip(*map(_expand, paths))
    listed = [path for group in found for path in group]
    for path, uses in Counter(listed).items():
        if uses > 1:
            raise DataError(f"{path} is given {uses} times, so its rows would count {uses} times.")
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*(root.parts for root in roots)))))
    files = [File(str(path), _stamp(path), path.parts[shared:-1]) for path in listed]
    for file in files:
        if not file.stamp[0]:
            raise DataError(f"{file} is empty.")
    return files


def _expand(given: str) -> tuple[Path, list[Path]]:
    """The folder that `given` starts from, and its files."""
    if "://" in given:
        raise DataError(f"{given} is not a local path. Download it, or open it as a Dask frame.")
    path = Path(given)
    if os.path.isfile(path):
        return path.parent, [path]
    if os.path.isdir(path):
        root, matches = path, [path]
    elif os.path.exists(path):
        raise DataError(f"{path} is not a regular file. Save it as one, since a fit may read it again.")
    else:
        # A folder that exists is meant as spelled, even with brackets in its name.
        root = next(parent for parent in path.parents if os.path.isdir(parent))
        pattern = str(path.relative_to(root))
        if glob.escape(pattern) == pattern:
            raise DataError(f"{path} does not exist.")
        matches = [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]
        matches = [match for match in matches if not _is_bookkeeping(match, root)]
    found = {file for match in matches for file in (_walk(match) if match.is_dir() else [match])}
    if not found:
        raise DataError(f"There are no data files at {path}.")
    return root, sorted(found, key=_natural_order)


def _is_bookkeeping(match: Path, root: Path) -> bool:
    """Writers keep markers such as _SUCCESS, and unfinished work, under such names."""
    return any(part[0] in "._" and "=" not in part for part in match.relative_to(root).parts)


def _walk(folder: Path) -> Iterator[Path]:
    try:
        entries = list(folder.iterdir())
    except OSError as error:
        raise DataError(f"{folder} cannot be read: {error.strerror}.") from None
    if folder / "_delta_log" in entries:
        raise DataError(f"{folder} is a Delta table, whose files may hold deleted rows. Export it first.")
    for entry in entries:
        if _is_bookkeeping(entry, folder):
            continue
        if entry.is_dir():
            yield from _walk(entry)
        elif not _NOTES.search(entry.name):
            yield entry


def _natural_order(path: Path) -> tuple[list[list[str | int]], str]:
    pieces = (re.split(r"(\d+)", part) for part in path.parts)
    return [[int(piece) if j % 2 else piece for j, piece in enumerate(part)] for part in pieces], str(path)


def _stamp(path: str | Path) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from None
    return status.st_size, status.st_mtime_ns
