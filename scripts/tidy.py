"""Runs clang-tidy once on each given source, with the host compiler's command for it.

Usage: tidy.py BUILD_DIR SOURCE...

A clean result is remembered in the user's cache folder, under a hash of the tool, its settings,
the command and every file that the source includes.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "simclr-ci", "tidy")
# Older versions also walk through the system headers, which takes three times as long.
TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
# Clang blames us for a call inside libstdc++ 12's stable_sort. The build still reports our own.
TIDY += ["--extra-arg=-Wno-deprecated-declarations"]


def host_commands(build: Path) -> dict[Path, dict[str, str]]:
    """A file can be built several times, and by nvcc, whose options clang does not take."""
    commands: dict[Path, dict[str, str]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if Path(entry["command"].split()[0]).name != "nvcc":
            commands.setdefault(Path(entry["file"]).resolve(), entry)
    return commands


def output_of(command: list[str], folder: str | None = None) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def fingerprint(entry: dict[str, str]) -> str:
    command = shlex.split(re.sub(r" -o \S+", "", entry["command"]))
    rule = output_of([*command, "-M"], entry["directory"])
    settings = output_of([*TIDY, "--version"]) + output_of(
        [*TIDY, "--dump-config", entry["file"], "--"]
    )
    digest = hashlib.sha256(f"{TIDY}{settings}{command}".replace(str(ROOT), "").encode())
    for name in shlex.split(rule.replace("\\\n", " "))[1:]:
        digest.update(Path(entry["directory"], name).read_bytes())
    return digest.hexdigest()


def is_clean(entry: dict[str, str], database: str) -> bool:
    stamp = CACHE / fingerprint(entry)
    if stamp.exists():
        return True
    result = subprocess.run([*TIDY, "-p", database, entry["file"]], capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, sep="", flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    commands = host_commands(Path(sys.argv[1]))
    sources = [Path(name).resolve() for name in sys.argv[2:]]
    unbuilt = [source for source in sources if source not in commands]
    for source in unbuilt:
        print(f"{source}: no host compile command in {sys.argv[1]}")
    entries = [commands[source] for source in sources if source in commands]
    with tempfile.TemporaryDirectory() as database:
        Path(database, "compile_commands.json").write_text(json.dumps(list(commands.values())))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(lambda entry: is_clean(entry, database), entries))
    return 0 if all(results) and not unbuilt else 1


if __name__ == "__main__":
    sys.exit(main())
