"""Run the benchmarks, each job beside its peers, and print their tables."""

import argparse
import importlib
import re
from pathlib import Path

JOBS = "synthesis", "transforms", "footprint"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--docs", type=Path, help="a page whose marked tables are replaced")
    arguments = parser.parse_args()
    for job in arguments.only:
        tables = importlib.import_module(job).run(arguments.seed)
        print(tables, flush=True)
        if arguments.docs:
            start, end = f"<!-- {job} -->\n", f"<!-- end {job} -->"
            before, _, after = re.split(f"{start}|{end}", arguments.docs.read_text(encoding="utf-8"))
            arguments.docs.write_text(before + start + tables + end + after, encoding="utf-8")


if __name__ == "__main__":
    main()
