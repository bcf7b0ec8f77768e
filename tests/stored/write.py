"""Store the installed version's results: ``python -m tests.stored.write FOLDER``.

Run it on the oldest dependencies, since old NumPy cannot open the pickles of a newer one.
It needs to create the folder `cases.FILES`, and removes it again.
"""

import gzip
import json
import pickle
import platform
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.stored import cases

LIBRARIES = ["cloudpickle", "formulaic", "numpy", "pandas", "pyarrow", "scipy", "statsmodels"]


def load(folder, name):
    return pickle.loads(gzip.decompress((folder / f"{name}.pickle.gz").read_bytes()))


def write_pickles(folder):
    folder.mkdir(parents=True, exist_ok=True)
    cases.FILES.mkdir(parents=True)
    try:
        for name, make in cases.RESULTS.items():
            (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(make(), protocol=4), mtime=0))
    finally:
        shutil.rmtree(cases.FILES)
    versions = {"python": platform.python_version()} | {library: version(library) for library in LIBRARIES}
    (folder / "versions.json").write_text(json.dumps(versions, indent=2) + "\n")


def write_members(folder):
    """One line for each result."""
    lines = [
        f'"{name}":' + json.dumps(cases.members(name, load(folder, name)), separators=(",", ":"), allow_nan=False)
        for name in cases.RESULTS
    ]
    (folder / "members.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if "--members" in sys.argv[2:]:
        write_members(Path(sys.argv[1]))
    else:
        write_pickles(Path(sys.argv[1]))
        subprocess.run([sys.executable, "-m", "tests.stored.write", sys.argv[1], "--members"], check=True)
