"""The names that stored files hold."""

import inspect
from pathlib import Path

from ssppy import records
from ssppy.formula.nodes import OPERATIONS
from ssppy.results.stored import VERSION

PATH = Path(__file__).with_name("schema.json")


def _fields(cls):
    """Sorted, with "=" after one that has a default."""
    parameters = inspect.signature(cls).parameters
    marked = [
        name + "=" * (parameters[name].default is not inspect.Parameter.empty) for name in records.stored_fields(cls)
    ]
    return " ".join(sorted(marked))


def current():
    return {
        "version": VERSION,
        "records": {tag: _fields(cls) for tag, cls in sorted(records.CLASSES.items())},
        "values": sorted(records._VALUES),
        "operations": sorted(OPERATIONS),
    }


def breaks(pinned, now):
    """The changes that would keep a file of the `pinned` schema from opening."""
    found = [
        f"{name!r} is gone from the {group}"
        for group in ("records", "values", "operations")
        for name in pinned[group]
        if name not in now[group]
    ]
    for tag in filter(now["records"].__contains__, pinned["records"]):
        before, after = pinned["records"][tag].split(), now["records"][tag].split()
        kept = {name.rstrip("=") for name in after}
        found += [f"{tag!r} has lost its field {name.rstrip('=')!r}" for name in before if name.rstrip("=") not in kept]
        found += [f"{tag!r} has no default for {name!r}" for name in after if name[-1] != "=" and name not in before]
    return found
