"""Runs a package of studies. Each module's `run(options)` yields (title, table) pairs, printed as Markdown."""

import argparse
import importlib
import pkgutil


def markdown(table):
    def cell(value):
        if isinstance(value, float):
            return "" if value != value else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return str(value)

    rows = [list(table.columns), ["---"] * table.shape[1], *table.astype(object).itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in rows)


def main(package, parser: argparse.ArgumentParser):
    found = pkgutil.iter_modules(importlib.import_module(package).__path__)
    names = [module.name for module in found if not module.name.startswith("_")]
    parser.add_argument("studies", nargs="*", metavar="study", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--only", default="", help="run just the cases whose name matches this pattern")
    parser.add_argument("--no-r", action="store_true", help="leave out the R originals")
    options = parser.parse_args()
    if unknown := set(options.studies) - set(names):
        parser.error(f"no such study: {', '.join(unknown)}")
    for name in options.studies or names:
        for title, table in importlib.import_module(f"{package}.{name}").run(options):
            if len(table):
                print(f"\n## {title}\n\n{markdown(table)}", flush=True)
