"""What `load` refuses, and what `save` does when it fails."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import ssppy
from ssppy.results import opening_cost
from ssppy.results.stored import VERSION, to_bytes
from tests.stored import kinds


@pytest.fixture
def fit():
    return kinds.made("exact_linear")


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def document(*records, version=VERSION):
    listed = [{"type": tag, "fields": fields} for tag, fields in records]
    return {"result.json": json.dumps({"format": "ssppy", "version": version, "records": listed})}


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def refused(content, cause, **options):
    with pytest.raises(ssppy.DataError, match=cause):
        ssppy.load(io.BytesIO(content), **options)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(ssppy.DataError, match="absent.ssppy does not exist"):
        ssppy.load(tmp_path / "absent.ssppy")
    with pytest.raises(ssppy.DataError, match="cannot be read"):
        ssppy.load(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "not a result that ssppy saved"),
        (zipped({"table.csv": "x,y"}), "zip archive that ssppy did not save"),
        (zipped({"result.json": "[1]"}), "zip archive that ssppy did not save"),
        (zipped(document(version=VERSION + 1)), f"later version of ssppy, in format {VERSION + 1}"),
        (zipped(document(("spline forest", {}))), "'spline forest', which this version of ssppy does not know"),
        (zipped(document(("log link", {"base": 2}))), "'base', which this version of ssppy does not know"),
        (zipped(document(("log link", {}))), "damaged: it holds a LogLink, not a result"),
        (zipped(document(("fit", {}))), "damaged"),
        (zipped(document(version=0)), "damaged"),
        (zipped(document()), "damaged"),
        (zipped({"result.json": "[" * 100_000}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_refused(content, cause):
    refused(content, cause)


def test_damage_is_refused_or_harmless(fit):
    content = to_bytes(fit, rows=True)
    for end in range(2, len(content), 97):
        refused(content[:end], "damaged")
    for position in range(0, len(content), 23):
        flipped = bytearray(content)
        flipped[position] ^= 0x10
        try:
            loaded = ssppy.load(io.BytesIO(flipped))
        except ssppy.DataError:
            continue
        assert to_bytes(loaded, rows=True) == content  # the bit was in a date or other unread part of the zip


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_opens_only_if_allowed(fit, protocol):
    for value in (fit, [fit], {"fit": fit}):
        content = pickle.dumps(value, protocol)
        refused(content, "is a pickle.*allow_pickle=True")
        assert str(ssppy.load(io.BytesIO(content), allow_pickle=True)) == str(value)
        refused(content[:-9], "damaged", allow_pickle=True)


def test_no_code_in_a_file_runs(tmp_path):
    trap = MakesFolder(tmp_path / "made")
    refused(pickle.dumps(trap), "is a pickle")
    refused(
        zipped(document(("power link", {"power": {"array": 0}})) | {"arrays/0.npy": npy(np.array([trap]))}), "damaged"
    )
    assert not (tmp_path / "made").exists()


def design_of(n_levels):
    variables = {"formula": "", "nodes": {"dict": []}, "shapes": {"dict": [["g", "factor"]]}, "response": None}
    variables |= {"offsets": [], "intercept": True, "terms": {"tuple": [{"tuple": ["g"]}]}}
    design = {"variables": {"record": 0}, "levels": {"dict": [["g", list(range(n_levels))]]}, "ordered": []}
    return document(("variables", variables), ("design", design))


DOUBLING = [("power link", {"power": {"tuple": [{"record": at}] * 2}}) for at in range(80)]
EXPENSIVE = {
    "zeros": lambda: document(("power link", {"power": {"array": 0}})) | {"arrays/0.npy": npy(np.zeros(10**7))},
    "text": lambda: {"result.json": "[" + "[]," * 10**6 + "[]]"},
    "range": lambda: document(("hierarchical prior", {"terms": {"range": [0, 10**9, 1]}})),
    "doubling": lambda: document(("log link", {}), *DOUBLING, ("power link", {"power": {"set": [{"record": 80}]}})),
    "contrasts": lambda: design_of(4900),
}


@pytest.mark.parametrize("name", EXPENSIVE)
def test_a_small_file_cannot_take_much_memory(name):
    content = zipped(EXPENSIVE[name]())
    tracemalloc.start()
    try:
        refused(content, "MB to open, the limit for its size")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_save_never_writes_a_file_past_that_limit(fit, monkeypatch):
    monkeypatch.setattr(opening_cost, "FREE_BYTES", 0)
    padded = to_bytes(replace(fit, notes=["the same"] * 20_000), rows=False)
    assert "padding" in zipfile.ZipFile(io.BytesIO(padded)).namelist()
    assert len(ssppy.load(io.BytesIO(padded)).notes) == 20_000


def test_a_failed_save_leaves_the_earlier_file(fit, tmp_path, monkeypatch):
    (path := tmp_path / "fit.ssppy").write_bytes(b"earlier")
    with pytest.raises(ssppy.SsppyError, match="cannot be stored"):
        replace(fit, notes=[object()]).save(path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ssppy.DataError, match="fit.ssppy cannot be written: No space"):
        fit.save(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("fit.ssppy", b"earlier")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")
def test_save_follows_a_link_and_keeps_permissions(fit, tmp_path):
    (path := tmp_path / "fit.ssppy").touch(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    fit.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert str(ssppy.load(path)) == str(fit)
    for bad in (tmp_path, tmp_path / "absent" / "fit.ssppy"):
        with pytest.raises(ssppy.DataError, match="cannot be written"):
            fit.save(bad)


def test_bad_arguments_are_named(fit):
    with pytest.raises(ssppy.SsppyError, match="path must be"):
        ssppy.load(fit)
    with pytest.raises(ssppy.SsppyError, match="takes a path"):
        fit.save(None)
    with pytest.raises(ssppy.SsppyError, match="functions must be a dict"):
        ssppy.load("fit.ssppy", functions=[len])
