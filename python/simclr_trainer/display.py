"""Shows a job's lines in a notebook, on a terminal or in a log."""

import contextlib
import shutil
import sys
import time
from typing import TextIO

SECONDS_BETWEEN_UPDATES = 0.25
SECONDS_BETWEEN_LOG_LINES = 30


def show(text: str, stream: TextIO) -> None:
    """No failure to display may end a job. Ctrl-C on `python x.py | tee log` closes the pipe just
    when there is a checkpoint to wait for."""
    with contextlib.suppress(Exception):
        print(text, end="", file=stream, flush=True)


class Display:
    """A progress line replaces the one before it, except in a log. With `quiet`, only warnings
    appear."""

    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self.is_terminal = sys.stdout.isatty()
        self.overwrites = self.is_terminal or "ipykernel" in sys.modules
        self.shown = 0  # characters of the progress line
        self.next_progress = 0 if self.overwrites else time.monotonic() + SECONDS_BETWEEN_LOG_LINES

    def note(self, line: str) -> None:
        if not self.quiet:
            self.clear()
            show(line + "\n", sys.stdout)

    def warning(self, line: str) -> None:
        self.clear()
        show(line + "\n", sys.stderr)

    def progress(self, line: str) -> None:
        now = time.monotonic()
        if self.quiet or now < self.next_progress:
            return
        if not self.overwrites:
            self.next_progress = now + SECONDS_BETWEEN_LOG_LINES
            self.note(line)
            return
        self.next_progress = now + SECONDS_BETWEEN_UPDATES
        if self.is_terminal:  # a line that wraps cannot be replaced
            line = line[: shutil.get_terminal_size().columns - 1]
        # Notebooks know the carriage return, but not the escape sequence that erases a line.
        show("\r" + line.ljust(self.shown), sys.stdout)
        self.shown = len(line)

    def clear(self) -> None:
        if self.shown:
            show("\r" + " " * self.shown + "\r", sys.stdout)
        self.shown = 0
