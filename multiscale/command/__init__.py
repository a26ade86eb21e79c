"""The `multiscale` command: it reads its arguments, runs one action, and reports a mistake in one line."""

import re
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from multiscale.command.arguments import parser

_INTERRUPTED = 128 + signal.SIGINT
# How the library's messages name an argument, and how the command does.
_AS_OPTIONS = {
    r"pass overwrite=True": "pass --overwrite",
    r"(?<=pass one of them as )key|(?<=pass no )key": "--key",
    r"\bchannel_axis=": "--channel-axis ",
    r"(?<![\w/.=-])(ndim|terms|values|method|wavelet|steps)='?(\w+)'?": r"--\1 \2",
    r"(?<![\w/.=-])(values|wavelet|steps|like)=(?!\w)": r"--\1",
    r"multiscale\.compare": "`multiscale compare`",
}


def main(words: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's own."""
    words = sys.argv[1:] if words is None else list(words)
    arguments = parser().parse_args(words)
    arguments.history = shlex.join(["multiscale", *words])
    # A scheduler's request to stop then cleans up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *place, **more: _say("warning", message)
            _run(arguments)
    except KeyboardInterrupt:
        _say("stopped", "interrupted")
        sys.exit(_INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _run(arguments: Any) -> None:
    actions = import_module("multiscale.command.actions")  # This takes seconds, which --help must not.
    try:
        getattr(actions, arguments.action)(arguments)
    except actions.MISTAKES as error:
        _say("error", error)
        sys.exit(1)


def _say(kind: str, message: object) -> None:
    line = " ".join(str(message).split())
    for argument, option in _AS_OPTIONS.items():
        line = re.sub(argument, option, line)
    sys.stderr.write(f"multiscale: {kind}: {line}\n")
