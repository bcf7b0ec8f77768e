"""Which files a path, a glob or a URL stands for, and in what order."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePosixPath

from pyarrow import fs

from ssppy.data.files import LOCAL, File, naming, stamp_of
from ssppy.data.lake_tables import MARKERS, refuse_lake_table
from ssppy.data.stores import Store, split_url
from ssppy.errors import DataError

_NOTES = re.compile(r"^(readme|licen[cs]e)\b|\.(md|json|ya?ml|crc)$", re.IGNORECASE)


def find_files(paths: Sequence[str]) -> list[File]:
    """Expand absolute paths and URLs. A list keeps its order; the files of a folder or glob come in natural order."""
    listings: dict[Store | None, _Listing] = {}
    roots, found = [], []
    for given in paths:
        store, path = split_url(given) if "://" in given else (None, Path(given).as_posix())
        listing = listings.setdefault(store, _Listing(store))
        with naming(path):
            root, infos = listing.expand(store.inner_path(path) if store else path)
        roots.append(listing.shown(root).split("/"))
        found += [(listing.shown(info.path), stamp_of(info, store is None), listing.store) for info in infos]
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*roots))))
    files = [File(path, stamp, tuple(path.split("/")[shared:-1]), store) for path, stamp, store in found]
    for file, uses in Counter(file.path for file in files).items():
        if uses > 1:
            raise DataError(f"{file} is given {uses} times, so its rows would count {uses} times.")
    if empty := next((file for file in files if not file.stamp[0]), None):
        raise DataError(f"{empty} is empty.")
    return files


class _Listing:
    """Looks at each folder of one file system at most once."""

    def __init__(self, store: Store | None) -> None:
        self.store, self._filesystem = store, store.filesystem if store else LOCAL
        self._listed: dict[str, list[fs.FileInfo]] = {}
        self._probed: set[PurePosixPath] = set()

    def shown(self, path: str) -> str:
        return self.store.url(path) if self.store else path

    def expand(self, given: str) -> tuple[str, list[fs.FileInfo]]:
        """The folder that `given` starts from, and its files."""
        path, info = PurePosixPath(given), self._filesystem.get_file_info(given)
        if info.type == fs.FileType.Unknown:
            raise DataError(f"{given} is not a regular file. Save it as one, since a fit may read it again.")
        if info.type != fs.FileType.NotFound:
            root, matches = path.parent if info.is_file else path, iter([info])
        elif glob.escape(given) == given:
            raise DataError(f"{self.shown(given)} does not exist.")
        else:
            # A folder that exists is meant as spelled, even with brackets in its name.
            folders = (self._filesystem.get_file_info(str(parent)) for parent in path.parents if str(parent) != ".")
            start = next((folder for folder in folders if folder.type == fs.FileType.Directory), None)
            if start is None:
                raise DataError(f"{self.shown(given)} does not exist.")
            root = PurePosixPath(start.path)
            matches = self._matches(start, path.relative_to(root).parts)
        self._refuse_lakes_above(root if self.store else PurePosixPath(Path(root).resolve().as_posix()))
        found = {file.path: file for match in matches for file in ([match] if match.is_file else self._walk(match))}
        if not found:
            raise DataError(f"There are no data files at {self.shown(given)}.")
        return str(root), [found[name] for name in sorted(found, key=_natural_order)]

    def _refuse_lakes_above(self, root: PurePosixPath) -> None:
        for folder in (root, *root.parents):
            if folder not in self._probed and str(folder) != ".":
                self._probed.add(folder)
                with suppress(OSError):  # a user may have no right to look above their own folder
                    markers = self._filesystem.get_file_info([str(folder / marker) for marker in MARKERS])
                    refuse_lake_table(self._filesystem, self.shown(str(folder)), markers)

    def _entries(self, folder: fs.FileInfo, pattern: str = "*") -> list[fs.FileInfo]:
        """Writers keep markers such as _SUCCESS, and unfinished work, under names that start with _ or a dot."""
        if folder.is_file:
            return []
        if folder.path not in self._listed:
            self._listed[folder.path] = self._filesystem.get_file_info(fs.FileSelector(folder.path))
            refuse_lake_table(self._filesystem, self.shown(folder.path), self._listed[folder.path])
        entries = {entry.base_name: entry for entry in self._listed[folder.path]}
        # Arrow's listing leaves out a link to nothing, which stands for missing rows.
        names = entries if self.store else os.listdir(folder.path)
        wanted = [name for name in names if fnmatchcase(name, pattern) and (name[0] not in "._" or "=" in name)]
        if lost := [name for name in wanted if name not in entries and not _NOTES.search(name)]:
            raise DataError(f"{folder.path}/{lost[0]} cannot be read: it is a link to nothing, or has just appeared.")
        return [entries[name] for name in wanted if name in entries]

    def _matches(self, folder: fs.FileInfo, parts: tuple[str, ...]) -> Iterator[fs.FileInfo]:
        if not parts:
            yield folder
        elif parts[0] == "**":
            yield from self._matches(folder, parts[1:])
            for entry in self._entries(folder):
                yield from () if entry.is_file else self._matches(entry, parts)
        else:
            for entry in self._entries(folder, parts[0]):
                yield from self._matches(entry, parts[1:])

    def _walk(self, folder: fs.FileInfo) -> Iterator[fs.FileInfo]:
        for entry in self._entries(folder):
            if not entry.is_file:
                yield from self._walk(entry)
            elif not _NOTES.search(entry.base_name):
                yield entry


def _natural_order(path: str) -> tuple[list[list[str | int]], str]:
    pieces = (re.split(r"(\d+)", part) for part in path.split("/"))
    return [[int(piece) if j % 2 else piece for j, piece in enumerate(part)] for part in pieces], path
