"""Shows a job's lines in a notebook, on a terminal or in a log."""

import shutil
import sys
import time

SECONDS_BETWEEN_UPDATES = 0.25
SECONDS_BETWEEN_LOG_LINES = 30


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
            print(line, flush=True)

    def warning(self, line: str) -> None:
        self.clear()
        print(line, file=sys.stderr, flush=True)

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
        print("\r" + line.ljust(self.shown), end="", flush=True)
        self.shown = len(line)

    def clear(self) -> None:
        if self.shown:
            print("\r" + " " * self.shown, end="\r", flush=True)
        self.shown = 0
