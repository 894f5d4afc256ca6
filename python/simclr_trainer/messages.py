"""Rewords what the program says about the files that stand for arrays."""

import os
import re
from collections.abc import Mapping


def in_keywords(line: str, files: Mapping[str, str]) -> str:
    """`files` has the path of each keyword that was given an array. The user has never seen such a
    file, and it may be gone before the line is read."""
    for path in dict.fromkeys(files.values()):
        keywords = [keyword for keyword, own in files.items() if own == path]
        spellings = {path, os.path.abspath(path), os.path.realpath(path), os.path.basename(path)}
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        line, count = re.subn(
            f"(?:{pattern})(?::labels|:class_names)?", " or ".join(keywords), line
        )
        if count:  # the first axis of an array always counts the images
            line = line.replace(
                "For one colour image, give --axes CHW.",
                f"One colour image is {keywords[0]}[None], and axes='NHW' confirms three.",
            )
    return line
