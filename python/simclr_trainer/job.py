"""One start of the program: follows its output, stops it when Python is interrupted, and turns its
exit status into an exception."""

import contextlib
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from . import program
from .display import Display
from .errors import InputError, StoppedEarly, TrainerError

# As app/cli/console.cpp writes them. Any other line is from MPI or another library.
TAGGED = re.compile(r"trainer: (note|progress|warning|error|result): (.*)", re.DOTALL)
MOST_OTHER_LINES = 1000
SECONDS_BETWEEN_SIGNALS = 1
SECONDS_TO_END = 10


def run_job(
    arguments: list[str],
    ranks: int | None,
    quiet: bool = False,
    saves: bool = False,
    reword: Callable[[str], str] = str,
) -> str:
    """Runs the program to its end, and returns what it printed as its result.

    `saves` says that the command answers SIGUSR1 with a checkpoint. mpirun passes that signal on
    and waits, whereas after SIGINT or SIGTERM it kills the ranks within two seconds. `reword` is
    applied to every line but those of the result.
    """
    words = program.command_line(ranks) + arguments
    job = Job(words, Display(quiet), signal.SIGUSR1 if saves else signal.SIGTERM, reword)
    try:
        while job.follow():
            pass
    except BaseException:
        if saves:
            job.save_and_stop()
        raise
    finally:
        job.end()
    return job.result()


class Job:
    def __init__(
        self, words: list[str], display: Display, orphan_signal: int, reword: Callable[[str], str]
    ) -> None:
        self.reword = reword
        self.display = display
        self.unfinished_line = b""
        self.notes: deque[str] = deque(maxlen=2)  # those that explain a stop
        self.errors: list[str] = []
        self.results: list[str] = []
        self.others: deque[str] = deque(maxlen=MOST_OTHER_LINES)

        tether = [sys.executable, "-I", "-S", str(Path(__file__).with_name("tether.py"))]
        self.output, write_end = os.pipe()
        self.selector = selectors.PollSelector()
        self.selector.register(self.output, selectors.EVENT_READ)
        try:
            self.process = subprocess.Popen(
                [*tether, str(os.getpid()), str(int(orphan_signal)), *words],
                env=program.environment(),
                stdin=subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                # If Python dies, a broken pipe would make mpirun kill the ranks as they save.
                pass_fds=[self.output],
                # Ctrl-C and Jupyter signal Python's whole process group.
                start_new_session=True,
            )
        except BaseException:
            os.close(self.output)
            raise
        finally:
            os.close(write_end)

    def follow(self) -> bool:
        """Waits briefly for output and shows it. Returns False once the job has ended."""
        has_ended = self.process.poll() is not None
        if not self.selector.select(0 if has_ended else 0.1):
            return not has_ended
        data = os.read(self.output, 1 << 16)
        *lines, self.unfinished_line = (self.unfinished_line + (data or b"\n")).split(b"\n")
        for line in lines:
            self.take(line.decode(errors="backslashreplace"))
        if not data:
            self.process.wait()
        return bool(data)

    def take(self, line: str) -> None:
        tagged = TAGGED.search(line)
        kind, text = tagged.groups() if tagged else ("", line)
        if kind != "result":
            text, line = self.reword(text), self.reword(line)
        if kind == "note":
            self.notes.append(text)
            self.display.note(text)
        elif kind == "progress":
            self.display.progress(text)
        elif kind == "warning":
            self.display.warning(line)
        elif kind == "error":
            self.errors.append(text)
        elif kind == "result":
            self.results.append(text + "\n")
        elif line:
            self.others.append(line)

    def save_and_stop(self) -> None:
        """Waits for the checkpoint, unless the user interrupts again and means it."""
        self.process.send_signal(signal.SIGUSR1)
        first = last = time.monotonic()
        is_announced = False
        while True:
            try:
                if not is_announced:
                    is_announced = True
                    self.display.warning("Saving a checkpoint. Interrupt again to stop without it.")
                if not self.follow():
                    return
                # A signal is lost if mpirun has not started the ranks yet.
                if time.monotonic() - last > SECONDS_BETWEEN_SIGNALS:
                    self.process.send_signal(signal.SIGUSR1)
                    last = time.monotonic()
            except KeyboardInterrupt:
                # One key press or click can arrive twice.
                if time.monotonic() - first > SECONDS_BETWEEN_SIGNALS:
                    raise

    def end(self) -> None:
        """Leaves no process behind. Only mpirun knows the ranks, so it gets time to end them."""
        self.process.terminate()
        deadline = time.monotonic() + SECONDS_TO_END
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(KeyboardInterrupt, subprocess.TimeoutExpired):
                self.process.wait(0.1)
        self.process.kill()
        self.process.wait()
        os.close(self.output)
        self.display.clear()

    def result(self) -> str:
        status = self.process.returncode
        if status == 0:
            for line in self.others:
                self.display.warning(line)
            return "".join(self.results)
        # mpirun adds a banner to every status but 0, which says nothing new about these two.
        if status == InputError.status and self.errors:
            raise InputError("\n".join(self.errors))
        if status == StoppedEarly.status:
            raise StoppedEarly("\n".join(self.errors or self.notes))
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        if status == 128 + signal.SIGKILL:  # Open MPI does not always say so
            ending += ": a rank was killed by signal 9, as happens when memory runs out"
        error = TrainerError(
            "\n".join([*self.errors, f"The job ended with {ending}.", *self.others])
        )
        error.status = status
        raise error
