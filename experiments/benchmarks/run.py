"""Run the benchmarks, each job beside its peers, and print their tables."""

import argparse
import importlib
import re
from pathlib import Path

JOBS = (
    "synthesis",
    "learned",
    "posteriors",
    "transforms",
    "files",
    "footprint",
    "denoising",
    "real_noise",
    "chains",
    "intervals",
    "spins",
    "fitting",
    "calls",
    "large",
    "known_answers",
)
DATA = {"denoising": "images", "real_noise": "images", "spins": "ising"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--docs", type=Path, help="a folder of pages, whose marked tables are replaced")
    parser.add_argument(
        "--images", type=Path, help="for denoising and real_noise: a folder of 8-bit grey PNG images, such as Set12"
    )
    parser.add_argument("--ising", type=Path, help="for spins: a .npz file with `temperatures` and `configs`")
    arguments = parser.parse_args()
    for job in arguments.only:
        data = [getattr(arguments, DATA[job])] if job in DATA else []
        if None in data:
            print(f"{job} is left out: it needs --{DATA[job]}")
            continue
        tables = importlib.import_module(job).run(arguments.seed, *data)
        print(tables, flush=True)
        start, end = f"<!-- {job} -->\n", f"<!-- end {job} -->"
        for page in arguments.docs.glob("*.md") if arguments.docs else ():
            if start in (text := page.read_text(encoding="utf-8")):
                before, _, after = re.split(f"{start}|{end}", text)
                page.write_text(before + start + tables + end + after, encoding="utf-8")


if __name__ == "__main__":
    main()
