"""What the parts of the GPU report share: the machine, the clock, and running programs."""

import contextlib
import ctypes
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Row:
    name: str
    verdict: str  # ok, FAILED, skipped, MISSED (a speed target), or empty for a plain figure
    ours: str = ""
    peer: str = ""
    note: str = ""


class PartFailed(Exception):
    pass


def end_with_parent() -> None:
    """A report that gets SIGKILL must not leave programs on the GPU."""
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGTERM)


class Child:
    """A running command, whose output goes to a log."""

    def __init__(self, command: Sequence[str], log: Path, environment: dict[str, str]) -> None:
        self.log = log
        with log.open("w") as file:
            print("$", shlex.join(command), file=file, flush=True)
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env={**os.environ, **environment},
                bufsize=0,
                start_new_session=True,
                preexec_fn=end_with_parent,
            )

    @property
    def status(self) -> int | None:
        return self.process.poll()

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def tell(self, line: str) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its status will say why
            self.process.stdin.write(f"{line}\n".encode())

    def finish(self, end: float) -> None:
        """For a program that runs until its input ends."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        for _ in self.polls(end):
            pass
        self.checked()

    def polls(self, end: float) -> Iterator[None]:
        """Yields while it runs, and once after. At the time `end` it stops it, and fails."""
        while self.status is None:
            yield
            if time.monotonic() >= end:
                self.stop()
                raise PartFailed(f"out of time, see {self.log}")
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout=0.1)
        yield

    def records(self, end: float) -> Iterator[dict[str, Any]]:
        """Each line of JSON, as soon as it is written."""
        seen = 0
        for _ in self.polls(end):
            lines = [line for line in self.output.split("\n")[:-1] if line.startswith("{")]
            yield from map(json.loads, lines[seen:])
            seen = len(lines)
        self.checked()

    def checked(self) -> "Child":
        if self.status != 0:
            last_line = self.output.strip().splitlines()[-1]
            raise PartFailed(f"status {self.status}, see {self.log}: {last_line[:100]}")
        return self

    def stop(self) -> None:
        """A launcher needs a moment after SIGTERM to take its ranks with it."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.status is None:
                os.killpg(self.process.pid, number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(timeout=5)


def cuda_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(f"/usr/local/cuda/bin/{name}")


def ask_driver(field_name: str) -> list[str]:
    """One answer for each GPU."""
    command = ["nvidia-smi", f"--query-gpu={field_name}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.strip().splitlines()


@dataclass
class Session:
    programs: Path  # a build folder, or an unpacked bundle
    out: Path
    launcher: list[str]  # the number of ranks is appended
    ranks: int
    rehearsal: bool
    deadline: float
    gpus: list[str] = field(default_factory=list)
    is_exclusive: bool = False  # a GPU admits one process at a time
    cifar10: Path | None = None
    children: dict[str, Child] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def is_h100(self) -> bool:
        return not self.rehearsal and any("H100" in name for name in self.gpus[:1])

    def target(self, is_met: bool) -> str:
        """The verdict on a speed or memory target. They are stated for an H100."""
        return ("ok" if is_met else "MISSED") if self.is_h100 else ""

    def program(self, name: str) -> str:
        for folder in (".", "bin", "tests", "benchmarks"):
            if (self.programs / folder / name).is_file():
                return str(self.programs / folder / name)
        raise PartFailed(f"{name} is not in {self.programs}")

    def with_libraries(self, command: Sequence[str]) -> list[str]:
        """A bundle's programs start through its `run`, which finds their libraries."""
        wrapper = self.programs / "run"
        return [str(wrapper), *command] if wrapper.is_file() else list(command)

    def peer(self, *arguments: object) -> list[str]:
        script = str(Path(__file__).with_name("gpu_peer.py"))
        return [sys.executable, "-B", script, self.device, *map(str, arguments)]

    def after(self, seconds: float) -> float:
        """The time that a command gets. A rehearsal may share a few slow cores with others."""
        return self.deadline if self.rehearsal else min(time.monotonic() + seconds, self.deadline)

    def start(
        self, name: str, command: Sequence[str], environment: dict[str, str] | None = None
    ) -> Child:
        """Keeps the output in NAME.log."""
        if time.monotonic() >= self.deadline:
            raise PartFailed("out of time; run this part alone, or raise --minutes")
        self.children[name] = Child(command, self.out / f"{name}.log", environment or {})
        return self.children[name]

    def run(
        self,
        name: str,
        command: Sequence[str],
        *,
        limit: float,
        environment: dict[str, str] | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Child:
        """Waits for the command, and ends it, with its children, after `limit` seconds."""
        child = self.start(name, command, environment)
        for _ in child.polls(self.after(limit)):
            meanwhile()
        return child

    def stop_children(self, but: Sequence[str] = ()) -> None:
        for name, child in self.children.items():
            if name not in but:
                child.stop()
