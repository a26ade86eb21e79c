"""The progress bar of long work."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm.auto import tqdm

_open_bars: list[Any] = []


@contextmanager
def progress_bar(total: int | None, description: str, progress: bool | None, **style: Any) -> Iterator[Any]:
    """A `tqdm` bar. With `progress=None`, it shows in a terminal or notebook once a second has passed."""
    shown = progress if progress is not None else "ipykernel" in sys.modules or sys.stderr.isatty()
    style = {"delay": 0 if progress else 1, "leave": False} | style
    with tqdm(total=total, desc=description, disable=not shown, **style) as bar:
        _open_bars.append(bar)
        try:
            yield bar
        finally:
            _open_bars[:] = [other for other in _open_bars if other is not bar]  # Bars are equal if on one line.


@contextmanager
def announced(activity: str) -> Iterator[None]:
    """Name a pause on the innermost bar, or on a line of its own if no bar is open."""
    with ExitStack() as stack:
        bar = (_open_bars or [stack.enter_context(progress_bar(None, "", None, bar_format="waiting{postfix}"))])[-1]
        if not bar.disable:
            bar.delay = 0
            stack.callback(bar.set_postfix_str, bar.postfix or "")
            bar.set_postfix_str(activity)
        yield
