import argparse
import re

import pandas as pd

from compat.calls import check_r_call
from compat.case import verdicts
from compat.cases import TOPICS
from compat.recording import record
from ssppy.data.chunk import Chunk
from ssppy.data.columns import DAY
from ssppy.data.dispatch import as_source
from ssppy.data.source import add


def main():
    parser = argparse.ArgumentParser("python -m compat", description="Compare ssppy with the R originals.")
    commands = parser.add_subparsers(dest="command")
    for name, purpose in (
        ("run", "run the cases in R and in ssppy (the default)"),
        ("record", "record R's answers"),
    ):
        command = commands.add_parser(name, help=purpose)
        command.add_argument("topics", nargs="*", metavar="topic", help=f"any of {', '.join(TOPICS)}; all by default")
    commands.choices["run"].add_argument("--only", default="", help="a pattern in the cases' names")
    own = commands.add_parser("check", help="check one call of your own")
    own.add_argument("call", help="R code, such as 'fit <- ssp.glm(y ~ x, d, n.plt = 200, n.ssp = 600)'")
    own.add_argument("data", help="a Parquet or delimited text file")
    own.add_argument("--seed", type=int, default=1, help="unless the code has a set.seed()")
    own.add_argument("--tolerance", type=float, default=1e-6)
    options = parser.parse_args()

    topics = getattr(options, "topics", None) or list(TOPICS)
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"no such topic: {', '.join(unknown)}")
    if options.command == "record":
        for topic in topics:
            record(topic, TOPICS[topic])
        return 0
    if options.command == "check":
        try:
            table = check_r_call(options.call, _read(options.data), options.seed, options.tolerance)
        except (ValueError, RuntimeError, OSError) as error:
            parser.exit(2, f"{error}\n")
    else:
        only = getattr(options, "only", "")
        table = verdicts(case for topic in topics for case in TOPICS[topic] if re.search(only, case.name))
    width = max(map(len, table["case"]), default=0)
    for case, field, difference, verdict in [table.columns, *table.itertuples(index=False)]:
        shown = difference if isinstance(difference, str) else "" if pd.isna(difference) else f"{difference:.1e}"
        print(f"{case:{width}}  {field:16}  {shown:>18}  {verdict}")
    kinds = table["verdict"].str.extract(r"(\w+)")[0].str.lower()
    print(", ".join(f"{count} {kind}" for kind, count in kinds.value_counts().items()))
    return int(kinds.isin(["different", "failed"]).any())


def _read(path):
    source = as_source(path)
    with source.reading(source.columns):
        rows = Chunk.concatenate(source.fold(source.columns, lambda chunk: [chunk], add))
    table = rows.to_pandas()
    return table.assign(**{name: table[name].dt.date for name, clock in rows.clocks.items() if clock.seconds == DAY})


raise SystemExit(main())
