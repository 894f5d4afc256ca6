"""Runs clang-tidy on the given sources, with the host compiler's options for each.

Usage: tidy.py BUILD_DIR SOURCE...

Parsing the standard headers takes most of the time, so a target's sources are pasted into one
file and checked together. The layers of one top-level folder count as one target. If that has a
finding, or does not compile, its halves are checked in the same way, and what is printed comes
from single files.

A clean result is remembered in the user's cache folder, under a hash of the tool, its settings,
the options and every file that the sources include.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "simclr-ci", "tidy")
# Older versions also walk through the system headers, which takes three times as long.
TIDY = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
TIDY += ["--extra-arg=-Wno-unknown-warning-option"]
# Clang blames us for a call inside libstdc++ 12's stable_sort. The build still reports our own.
TIDY += ["--extra-arg=-Wno-deprecated-declarations"]
# A Highway source includes itself, and another file could hide that a using-declaration is unused.
CHECKED_ALONE = re.compile(r"HWY_TARGET_INCLUDE|^using [\w:]+;", re.M)


@dataclass(frozen=True)
class Command:
    target: str
    folder: str
    compiler: str
    options: tuple[str, ...]


def sources_of(file: Path) -> list[Path]:
    """A unity build compiles files that only include the sources."""
    if file.parent.name != "Unity":
        return [file]
    return [Path(name) for name in re.findall(r'^#include "(.*)"', file.read_text(), re.M)]


def host_commands(build: Path) -> dict[Path, Command]:
    """A file can be built several times, and by nvcc, whose options clang does not take."""
    commands: dict[Path, Command] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        line = entry["command"].replace(" -isystem ", " -isystem")  # each option is one word
        compiler, *options, _, output, _, _ = shlex.split(line)  # -o OUTPUT -c FILE
        if Path(compiler).name != "nvcc":
            target = output.partition(".dir/")[0]
            command = Command(target, entry["directory"], compiler, tuple(options))
            for source in sources_of(Path(entry["file"])):
                commands.setdefault(source.resolve(), command)
    return commands


def merge_layers(commands: dict[Path, Command], build: Path) -> dict[Path, Command]:
    """Gives all layers of a top-level folder one command, with every option that any has."""
    layers = (build / "layers.txt").read_text().split()
    sources_in: dict[str, list[Path]] = defaultdict(list)
    for source, command in commands.items():
        if Path(command.target).name in layers:
            sources_in[source.relative_to(ROOT).parts[0]].append(source)
    for top, sources in sources_in.items():
        options = dict.fromkeys(word for source in sources for word in commands[source].options)
        merged = replace(commands[sources[0]], target=top, options=tuple(options))
        commands = commands | dict.fromkeys(sources, merged)
    return commands


def output_of(command: list[str], folder: str | None = None) -> str:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def settings() -> str:
    return output_of([*TIDY, "--version"]) + output_of([*TIDY, "--dump-config"])


def fingerprint(command: Command, file: Path) -> str:
    rule = output_of([command.compiler, *command.options, "-M", str(file)], command.folder)
    digest = hashlib.sha256(f"{TIDY}{settings()}{command}".replace(str(ROOT), "").encode())
    for name in [str(file), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update(Path(command.folder, name).read_bytes())
    return digest.hexdigest()


def is_clean(command: Command, sources: list[Path]) -> bool:
    with tempfile.NamedTemporaryFile(suffix=".cpp") as pasted:
        file = sources[0] if len(sources) == 1 else Path(pasted.name)
        Path(pasted.name).write_bytes(b"\n".join(map(Path.read_bytes, sources)))
        stamp = CACHE / fingerprint(command, file)
        if stamp.exists():
            return True
        tidy = [*TIDY, str(file), "--", *command.options]
        result = subprocess.run(tidy, cwd=command.folder, capture_output=True, text=True)
    if result.returncode != 0:
        if len(sources) == 1:
            print(result.stdout, result.stderr, sep="", flush=True)
            return False
        half = len(sources) // 2
        if not is_clean(command, sources[:half]) & is_clean(command, sources[half:]):
            return False
    stamp.touch()
    return True


def main() -> int:
    CACHE.mkdir(parents=True, exist_ok=True)
    build = Path(sys.argv[1])
    commands = merge_layers(host_commands(build), build)
    groups: dict[tuple[Command, Path | None], list[Path]] = defaultdict(list)
    all_are_built = True
    for source in (Path(name).resolve() for name in sys.argv[2:]):
        if source in commands:
            alone = source if CHECKED_ALONE.search(source.read_text()) else None
            groups[commands[source], alone].append(source)
        else:
            print(f"{source}: no host compile command in {build}")
            all_are_built = False
    with ThreadPoolExecutor(int(os.environ.get("JOBS", len(os.sched_getaffinity(0))))) as pool:
        results = list(pool.map(is_clean, (command for command, _ in groups), groups.values()))
    return 0 if all(results) and all_are_built else 1


if __name__ == "__main__":
    sys.exit(main())
