"""R's answers as recorded, with the versions that gave them, so that the ordinary tests need no R."""

import functools
import json
from pathlib import Path

from compat import r

_FOLDER = Path(__file__).parent / "recorded"


@functools.cache
def recorded(topic):
    return json.loads((_FOLDER / f"{topic}.json").read_text(encoding="utf-8"))["answers"]


def record(topic, cases):
    packages = sorted({case.package for case in cases if case.package})
    if reason := next(filter(None, map(r.why_not, [None, *packages])), None):
        raise SystemExit(f"Cannot record {topic}: {reason}.")
    versions = {"R": r.version(None)} | {package: r.version(package) for package in packages}
    lines = [f"{json.dumps(case.name)}: {json.dumps(case.answer_in_r(), separators=(',', ':'))}" for case in cases]
    answers = ",\n".join(lines)
    text = f'{{"versions": {json.dumps(versions)}, "answers": {{\n{answers}\n}}}}\n'
    (_FOLDER / f"{topic}.json").write_text(text, encoding="utf-8")
