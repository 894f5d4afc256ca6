#!/usr/bin/env python3
"""Prints docs/options.md from the program's --help.

scripts/options_page.py build/trainer > docs/options.md
"""

import re
import subprocess
import sys
from dataclasses import dataclass

INTRODUCTION = """\
# Options

Every command's options, as its `--help` gives them. For `train`, `preview` and `tune`, each is
also a key of a [config file](training.md#config-files). `trainer --version` names the build.
`scripts/options_page.py` writes this page.
"""


@dataclass(frozen=True)
class Option:
    usage: str
    meaning: str
    default: str

    def row(self) -> str:
        return f"| `{self.usage}` | {self.default} | {self.meaning} |"


def help_of(program: str, command: str) -> str:
    return subprocess.run(
        [program, command, "--help"], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def parse_option(entry: str) -> Option:
    usage, text = re.split(r"\s{2,}", entry.strip(), maxsplit=1)
    text = " ".join(text.split()).replace("|", r"\|")
    if text.endswith(" (required)"):
        return Option(usage, text.removesuffix(" (required)"), "required")
    meaning, _, default = text.partition(" [")
    return Option(usage, meaning, default.removesuffix("]"))


def groups_of(text: str) -> dict[str, list[Option]]:
    return {
        title: [parse_option(entry) for entry in re.split(r"\n(?= {6}--)", body)]
        for title, body in re.findall(r"^ (\S.*) options:\n((?:.+\n)+)", text, re.MULTILINE)
    }


def page(program: str) -> str:
    overview = help_of(program, "train")
    of_train = groups_of(overview)
    lines = [INTRODUCTION]
    for command, summary in re.findall(r"^  ([a-z]+) +([A-Z].*)$", overview, re.MULTILINE):
        groups = groups_of(help_of(program, command))
        shared = [title for title in groups if groups[title] == of_train.get(title)]
        if command == "train":
            shared = []
        lines += [f"## `trainer {command}`\n", f"{summary}.\n"]
        if shared:
            lines.append(f"These groups are as for `train`: {', '.join(shared)}.\n")
        for title in groups:
            if title not in shared:
                lines += [f"| {title} | Default | Meaning |", "|---|---|---|"]
                lines += [*(option.row() for option in groups[title]), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(sys.argv[1]), end="")
