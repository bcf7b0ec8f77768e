"""Delta, Iceberg and Hudi tables. Their folders keep the files of deleted and replaced rows, so none is read."""

from collections.abc import Iterable

from pyarrow import fs

from ssppy.errors import DataError

# By the folder that marks a table: its format, and the line that reads it.
MARKERS = {
    "_delta_log": ("a Delta", "deltalake.DeltaTable({!r}).to_pyarrow_dataset()"),
    "metadata": ("an Iceberg", "polars.scan_iceberg({!r})"),
    ".hoodie": ("a Hudi", "hudi.HudiTableBuilder.from_base_uri({!r}).build().read_snapshot()"),
}


def refuse_lake_table(filesystem: fs.FileSystem, folder: str, entries: Iterable[fs.FileInfo]) -> None:
    """Refuse `folder` if one of its `entries` marks it as a table."""
    for entry in entries:
        if entry.type != fs.FileType.Directory or entry.base_name not in MARKERS:
            continue
        (kind, line), table = MARKERS[entry.base_name], folder
        if entry.base_name == "metadata":
            versions = [v for v in filesystem.get_file_info(fs.FileSelector(entry.path)) if ".metadata.json" in v.path]
            if not versions:
                continue
            table = f"{folder}/metadata/{max(versions, key=lambda v: (v.mtime_ns, v.path)).base_name}"
        raise DataError(
            f"{folder} is {kind} table, whose files may hold deleted rows. Read it with: data = {line.format(table)}"
        )
