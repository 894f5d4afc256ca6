"""Runs clang-tidy once on each given source, with the host compiler's command for it.

Usage: tidy.py BUILD_DIR SOURCE...
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def host_commands(build: Path) -> dict[Path, dict[str, str]]:
    """A file can be built several times, and by nvcc, whose options clang does not take."""
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if Path(entry["command"].split()[0]).name != "nvcc":
            commands.setdefault(Path(entry["file"]).resolve(), entry)
    return commands


def is_clean(source: Path, database: str) -> bool:
    options = ["--quiet", "-p", database, "--extra-arg=-Wno-unknown-warning-option"]
    result = subprocess.run(["clang-tidy", *options, source], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, sep="", flush=True)
    return result.returncode == 0


def main() -> int:
    commands = host_commands(Path(sys.argv[1]))
    sources = [Path(name).resolve() for name in sys.argv[2:]]
    unbuilt = [source for source in sources if source not in commands]
    for source in unbuilt:
        print(f"{source}: no host compile command in {sys.argv[1]}")
    built = [source for source in sources if source in commands]
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(lambda source: is_clean(source, database), built))
    return 0 if all(results) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
