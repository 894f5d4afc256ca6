"""Checks and times the GPU path, and prints one table. A part that fails does not stop the others.

Exit status: 1 if a check failed or ran out of time. A missed speed target alone leaves it at 0.
"""

import argparse
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path

import gpu_checks
import gpu_kernels
import gpu_steps
from gpu_session import PartFailed, Row, Session, ask_driver

# The most important figures come first, in case the time runs out.
PARTS = {
    "tests": gpu_checks.tests,
    "steps": gpu_steps.steps,
    "layers": gpu_kernels.layers,
    "linear": gpu_kernels.linear,
    "loss": gpu_kernels.loss,
    "counters": gpu_kernels.counters,
    "ranks": gpu_checks.ranks,
    "jobs": gpu_checks.jobs,
    "sanitizer": gpu_checks.sanitizer,
    "learning": gpu_checks.learning,
}
CHECKS = ("tests", "ranks", "jobs", "sanitizer")
TIMED_PARTS = ("steps", "layers", "linear", "loss", "counters")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-report", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--checks-first", action="store_true", help=f"begin with {', '.join(CHECKS)}")
    add("--programs", type=Path, default=Path("build"), help="a build folder or unpacked bundle")
    add("--out", type=Path, help="a new folder for logs and runs (default: under runs/)")
    add("--minutes", type=float, default=28, help="the limit for everything (default: 28)")
    add("--cifar10", type=Path, metavar="FOLDER", help="the data set of the part 'learning'")
    add("--ranks", type=int, default=2, help="to compare with one rank (default: 2)")
    add(
        "--launcher",
        default="mpirun --allow-run-as-root --oversubscribe --bind-to none -np",
        help="starts as many ranks as the number that is appended",
    )
    add("--rehearse", action="store_true", help="on the CPU with tiny sizes, to try the report")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part '{part}'; choose from {', '.join(PARTS)}")
    if not arguments.minutes > 0:
        parser.error("--minutes must be positive")
    arguments.out = arguments.out or Path("runs", time.strftime("gpu-report-%Y%m%d-%H%M%S"))
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists; give --out a new folder")
    if not arguments.rehearse and not ask_driver("name"):
        parser.error("nvidia-smi finds no GPU; --rehearse tries the report without one")
    return arguments


class Report:
    """report.txt, which is replaced after every result, so that it is whole whenever we end."""

    def __init__(self, path: Path, title: str) -> None:
        self.path, self.title = path, title
        self.rows: list[Row] = []
        self.unfinished: list[str] = []

    def text(self) -> str:
        lines = [("What", "Verdict", "Ours", "PyTorch", "Note"), *map(astuple, self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)
        rest = f"\nNot finished: {', '.join(self.unfinished)}\n" if self.unfinished else ""
        return f"{self.title}\n\n{table}{rest}"

    def save(self) -> None:
        draft = self.path.with_suffix(".tmp")
        draft.write_text(self.text())
        draft.replace(self.path)

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self.save()
        print("  ", *filter(None, astuple(row)), sep="  ", file=sys.stderr, flush=True)


def rows_of(name: str, session: Session, compilers: list[str]) -> Iterator[Row]:
    try:
        if name in TIMED_PARTS:
            yield from gpu_steps.wait_for_compilers(session, compilers)
        yield from PARTS[name](session)
    except (PartFailed, OSError, ValueError, LookupError) as failure:
        yield Row(name, "FAILED", note=str(failure))


def run_parts(parts: list[str], session: Session, report: Report) -> None:
    start = time.monotonic()
    compilers = gpu_steps.start_compiling(session) if "steps" in parts else []
    for index, name in enumerate(parts):
        report.unfinished = parts[index:]
        report.save()
        print(f"[{time.monotonic() - start:3.0f} s] {name}", file=sys.stderr, flush=True)
        for row in rows_of(name, session, compilers):
            report.add(row)
        if name == "steps":
            compilers = []
        session.stop_children(but=compilers)
    report.unfinished = []
    report.save()


def main() -> int:
    arguments = parse_arguments()
    arguments.out.mkdir(parents=True)
    start = time.monotonic()
    session = Session(
        programs=arguments.programs.resolve(),
        out=arguments.out.resolve(),
        launcher=shlex.split(arguments.launcher),
        ranks=arguments.ranks,
        rehearsal=arguments.rehearse,
        deadline=start + 60 * arguments.minutes,
        gpus=[] if arguments.rehearse else ask_driver("name"),
        is_exclusive=any("Exclusive" in mode for mode in ask_driver("compute_mode")),
        cifar10=arguments.cifar10,
    )
    title = f"Measured on {len(session.gpus)} x {''.join(session.gpus[:1])}"
    if session.rehearsal:
        title = "Rehearsal on the CPU with tiny sizes: no figure here is a GPU's"
    report = Report(session.out / "report.txt", title)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    parts = list(dict.fromkeys(arguments.parts or PARTS))
    if arguments.checks_first:
        parts.sort(key=lambda part: part not in CHECKS)
    try:
        run_parts(parts, session, report)
    finally:
        session.stop_children()
        print(
            f"\n{report.text()}\nTook {time.monotonic() - start:.0f} s. Logs are in {arguments.out}"
        )
    return 1 if any(row.verdict == "FAILED" for row in report.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
