"""Checks and times the GPU path, and prints one table. A part that fails does not stop the others.

Exit status: 1 if a check failed or ran out of time. A missed speed target alone leaves it at 0.
"""

import argparse
import shlex
import sys
import time
from dataclasses import astuple
from pathlib import Path

import gpu_checks
import gpu_timings
from gpu_session import PartFailed, Row, Session, ask_driver

PARTS = {
    "tests": gpu_checks.tests,
    "sanitizer": gpu_checks.sanitizer,
    "ranks": gpu_checks.ranks,
    "layers": gpu_timings.layers,
    "loss": gpu_timings.loss,
    "steps": gpu_timings.steps,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="gpu-report", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    add("--programs", type=Path, default=Path("build"), help="a build folder or unpacked bundle")
    add("--out", type=Path, help="a new folder for logs and runs (default: under runs/)")
    add("--minutes", type=float, default=7.75, help="the limit for everything (default: 7.75)")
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
    arguments.out = arguments.out or Path("runs", time.strftime("gpu-report-%Y%m%d-%H%M%S"))
    if arguments.out.exists():
        parser.error(f"{arguments.out} exists; give --out a new folder")
    if not arguments.rehearse and not ask_driver("name"):
        parser.error("nvidia-smi finds no GPU; --rehearse tries the report without one")
    return arguments


def run_part(name: str, session: Session) -> list[Row]:
    rows = []
    try:
        for row in PARTS[name](session):
            rows.append(row)
    except (PartFailed, OSError, ValueError, LookupError) as failure:
        rows.append(Row(name, "FAILED", note=str(failure)))
    return rows


def as_table(rows: list[Row]) -> str:
    lines = [("What", "Verdict", "Ours", "PyTorch", "Note"), *map(astuple, rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(lines[0]))]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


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
    )
    rows = []
    for name in arguments.parts or PARTS:
        print(f"[{time.monotonic() - start:3.0f} s] {name}", file=sys.stderr, flush=True)
        rows += run_part(name, session)
    title = f"Measured on {len(session.gpus)} x {''.join(session.gpus[:1])}"
    if session.rehearsal:
        title = "Rehearsal on the CPU with tiny sizes: no figure here is a GPU's"
    report = f"{title}\n\n{as_table(rows)}\n"
    (session.out / "report.txt").write_text(report)
    print(f"\n{report}\nTook {time.monotonic() - start:.0f} s. Logs are in {arguments.out}")
    return 1 if any(row.verdict == "FAILED" for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
