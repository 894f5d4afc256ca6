"""Runs the program with tests/io/fault_injector.cpp preloaded, and reads what that logs."""

import errno
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from driver import BUILD, skip_under_address_sanitizer

INJECTOR = Path(os.environ.get("SIMCLR_INJECTOR", BUILD / "tests/libfault_injector.so"))
FOR_EVER = 10**9


class Fault(NamedTuple):
    """Of the calls of one kind on paths that contain `where`, `count` fail, from the `first`."""

    kind: str
    first: int = 1
    count: int = 1
    where: str = "/"
    error: int = errno.EIO

    def rule(self):
        return f"{self.kind} {self.first} {self.first + self.count - 1} {self.error} {self.where}"


def lasting(kind, where, first=1, error=errno.EIO):
    return Fault(kind, first, FOR_EVER, where, error)


class Call(NamedTuple):
    rank: int
    kind: str
    number: int
    error: int
    path: str


def run_with_faults(trainer, faults, *arguments, rank=0, env=None, **options):
    """Only files under the working folder count. The result also has the `calls` on them."""
    skip_under_address_sanitizer("no other library may be preloaded")
    log, note = Path("calls.log").absolute(), Path("outcome")
    for path in (log, note):
        path.unlink(missing_ok=True)
    settings = {
        "LD_PRELOAD": str(INJECTOR),
        "FAULT_FOLDER": f"{Path.cwd()}/",
        "FAULT_RULES": "\n".join(fault.rule() for fault in faults),
        "FAULT_RANK": str(rank),
        "FAULT_LOG": str(log),
        "TRAINER_OUTCOME_FILE": str(note),
    }
    result = trainer(*arguments, env=settings | (env or {}), **options)
    fields = (line.split(" ", 4) for line in log.read_text().splitlines())
    result.calls = [Call(int(r), kind, int(n), int(e), path) for r, kind, n, e, path in fields]
    result.failed = [call for call in result.calls if call.error]
    result.counts = Counter(call.kind for call in result.calls if call.rank == rank)
    result.outcome = note.read_text().strip() if note.exists() else None
    return result


def survives(trainer, faults, *arguments, **options):
    """Expects status 0, no talk of damage, and that each of these single faults has fired."""
    result = run_with_faults(trainer, faults, *arguments, **options)
    assert Counter(call.kind for call in result.failed) == Counter(fault.kind for fault in faults)
    assert "trainer: error" not in result.stderr
    assert not any(word in result.stderr for word in ("damaged", "stands in", "not written"))
    return result
