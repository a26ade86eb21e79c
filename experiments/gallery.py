"""Run the scripts on the gallery page of the manual, which draw its pictures."""

import re
from contextlib import chdir
from pathlib import Path

import runs

PAGE = Path(__file__).resolve().parents[1] / "docs" / "gallery.md"


def main() -> None:
    arguments = runs.parse(runs.options("gallery", __doc__))
    with chdir(arguments.out):
        for script in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
            exec(script, {})


if __name__ == "__main__":
    main()
