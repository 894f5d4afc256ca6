"""What the parts of the GPU report share: the machine, the clock, and running programs."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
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


@dataclass
class Finished:
    status: int
    output: str
    log: Path

    def checked(self) -> "Finished":
        if self.status != 0:
            last_line = (self.output.strip().splitlines() or [""])[-1]
            raise PartFailed(f"status {self.status}, see {self.log}: {last_line[:100]}")
        return self

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]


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

    @property
    def device(self) -> str:
        return "cpu" if self.rehearsal else "cuda"

    @property
    def is_h100(self) -> bool:
        return not self.rehearsal and any("H100" in name for name in self.gpus[:1])

    def program(self, name: str) -> str:
        for folder in (".", "bin", "tests", "benchmarks"):
            if (self.programs / folder / name).is_file():
                return str(self.programs / folder / name)
        raise PartFailed(f"{name} is not in {self.programs}")

    def with_libraries(self, command: Sequence[str]) -> list[str]:
        """A bundle's programs start through its `run`, which finds their libraries."""
        wrapper = self.programs / "run"
        return [str(wrapper), *command] if wrapper.is_file() else list(command)

    def run_peer(self, name: str, *arguments: str, given: str = "", limit: float) -> Finished:
        script = str(Path(__file__).with_name("gpu_peer.py"))
        command = [sys.executable, "-B", script, self.device, *arguments]
        return self.run(name, command, given=given, limit=limit)

    def run(
        self,
        name: str,
        command: Sequence[str],
        *,
        limit: float,
        given: str = "",
        environment: dict[str, str] | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Finished:
        """Keeps the output in NAME.log. Ends the command, with its children, after `limit` s."""
        end = min(time.monotonic() + limit, self.deadline)
        if time.monotonic() >= end:
            raise PartFailed("out of time; run this part alone, or raise --minutes")
        log = self.out / f"{name}.log"
        with log.open("w") as file:
            print("$", shlex.join(command), file=file, flush=True)
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=subprocess.STDOUT,
                env={**os.environ, **(environment or {})},
                text=True,
                start_new_session=True,
            )
        try:
            pending: str | None = given
            while time.monotonic() < end:
                try:
                    process.communicate(pending, timeout=0.25)
                    return Finished(process.returncode, log.read_text(errors="replace"), log)
                except subprocess.TimeoutExpired:
                    pending = None
                    meanwhile()
            raise PartFailed(f"out of time, see {log}")
        finally:
            stop(process)


def stop(process: "subprocess.Popen[str]") -> None:
    """A launcher needs a moment after SIGTERM to take its ranks with it."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is not None:
            return
        os.killpg(process.pid, number)
        try:
            process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            continue
