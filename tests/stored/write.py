"""Write the files that every later release must open, with the members that they give.

``python -m tests.stored.write`` writes the current format's folder, and schema.json. Run it just before the first
release of a format, and to add kinds. Never rewrite the files of a format that is released: name the new kinds
instead, as in ``python -m tests.stored.write exact_linear``.

``python -m tests.stored.write --pickles [NAME ...]``, with release 0.1.0 installed, wrote v0_1_0. That needs the
oldest dependencies, since old NumPy cannot open the pickles of a newer one, and the right to create `cases.FILES`.
"""

import gzip
import json
import pickle
import shutil
import sys
from pathlib import Path

import ssppy
from tests.stored import cases

HERE = Path(__file__).parent
# A result with its rows fits these on demand, so a later release may improve them.
_FROM_ROWS = ("cov_plt", "coef_ssp", "cov_ssp", "complexity", "posterior")


def recorded(folder):
    path = folder / "members.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _record(folder, members):
    """One line for each result."""
    lines = [f'"{k}":' + json.dumps(v, separators=(",", ":"), allow_nan=False) for k, v in members.items()]
    (folder / "members.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_pickles(names):
    folder, pickles = HERE / "v0_1_0", {}
    names = names or list(cases.RESULTS)
    if needs_files := any(name.startswith("file_") for name in names):
        cases.FILES.mkdir(parents=True)
    try:
        for name in names:
            pickles[name] = pickle.dumps(cases.RESULTS[name](), protocol=4)
            (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickles[name], mtime=0))
    finally:
        if needs_files:
            shutil.rmtree(cases.FILES)
    _record(folder, recorded(folder) | {name: cases.members(name, pickle.loads(p)) for name, p in pickles.items()})


def write_files(names):
    from ssppy.results.stored import VERSION
    from tests.stored import kinds, schema

    folder = HERE / f"format_{VERSION}"
    if not names:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    members = recorded(folder)
    for name in names or kinds.KINDS:
        for stem, rows in ((name, False), (f"{name}.rows", True)):
            kinds.made(name).save(path := folder / f"{stem}.ssppy", rows=rows)
            if rows and path.read_bytes() == (folder / f"{name}.ssppy").read_bytes():
                path.unlink()
                continue
            loaded = ssppy.load(path, functions=kinds.FUNCTIONS)
            kept = cases.members(name, loaded, ["kept"], plots=False)["kept"]
            members[stem] = {key: value for key, value in kept.items() if not (rows and key.startswith(_FROM_ROWS))}
    _record(folder, members)
    schema.PATH.write_text(json.dumps(schema.current(), indent=1) + "\n")


if __name__ == "__main__":
    (write_pickles if "--pickles" in sys.argv else write_files)([name for name in sys.argv[1:] if name != "--pickles"])
