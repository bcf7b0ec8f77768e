"""The format stays as it is, and the files of each released format open."""

import json
from dataclasses import dataclass

import pytest

import ssppy
from ssppy import records
from ssppy.results import stored
from ssppy.results.result import Result
from tests.stored import cases, kinds, schema, write

FILES = {
    f"{folder.name}/{stem}": members
    for folder in sorted(write.HERE.glob("format_*"))
    for stem, members in write.recorded(folder).items()
}


def test_nothing_stored_is_renamed_or_removed():
    pinned = json.loads(schema.PATH.read_text())
    assert pinned["version"] == stored.VERSION, "Write the new format's files: python -m tests.stored.write"
    found = schema.breaks(pinned, schema.current())
    assert not found, (
        f"Saved files would no longer open: {'; '.join(found)}. Keep the old name, give a new field a default, or "
        "add a migration to MIGRATIONS in ssppy/results/stored.py and run python -m tests.stored.write."
    )


@pytest.mark.parametrize(
    ("change", "is_break"),
    [
        ({"records": {"fit": "coef notes= more=", "new": "a"}, "operations": ["log", "exp"]}, False),
        ({"records": {"fit": "coef= notes="}}, False),
        ({"records": {"fit": "coef notes= more"}}, True),
        ({"records": {"fit": "coef notes"}}, True),
        ({"records": {"fit": "coef remarks="}}, True),
        ({"records": {"model": "coef notes="}}, True),
        ({"operations": ["ln"]}, True),
        ({"values": []}, True),
    ],
)
def test_the_schema_tells_additions_from_breaks(change, is_break):
    pinned = {"records": {"fit": "coef notes="}, "values": ["tuple"], "operations": ["log"]}
    assert bool(schema.breaks(pinned, pinned | change)) == is_break


@pytest.mark.parametrize("name", FILES)
def test_a_committed_file_gives_its_recorded_members(name):
    loaded = ssppy.load(write.HERE / f"{name}.ssppy", functions=kinds.FUNCTIONS)
    kind = name.partition("/")[2].removesuffix(".rows")
    assert not cases.differences(FILES[name], cases.members(kind, loaded, ["kept"], plots=False)["kept"], 1e-7)


def test_the_kinds_cover_every_class_of_result():
    classes = {cls for cls in records.CLASSES.values() if issubclass(cls, Result)}
    assert classes == {type(kinds.made(name)) for name in kinds.KINDS}, "Add the new one to tests/stored/kinds.py"


def test_migrations_run_from_the_files_version_on(monkeypatch):
    content, version = stored.to_bytes(ssppy.NormalPrior(0.5, 2), rows=False), stored.VERSION

    @dataclass
    class Renamed:
        centre: float
        scale: float

    def rename(document):
        for each in document["records"]:
            each["fields"]["centre"] = each["fields"].pop("mean")
        return document

    monkeypatch.setitem(records.CLASSES, "normal prior", Renamed)
    monkeypatch.setattr(stored, "MIGRATIONS", [*stored.MIGRATIONS, rename])
    monkeypatch.setattr(stored, "VERSION", version + 1)
    assert stored.from_bytes(content, "The file", {}) == Renamed(0.5, 2)
