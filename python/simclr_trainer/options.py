"""Turns keywords into the program's arguments."""

import numbers
import os
import re
from collections.abc import Mapping

import numpy as np

from .errors import InputError

PathLike = str | os.PathLike[str]


def path_text(path: PathLike) -> str:
    """The same path, spelt so that it cannot be taken for an option."""
    text = os.fspath(path)
    return "./" + text if text.startswith("-") else text


def value_text(name: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return path_text(value)
    if isinstance(value, str | numbers.Real):
        return str(value)
    if isinstance(value, np.ndarray):
        value = list(value.flat)
    if isinstance(value, list | tuple | range):
        return ",".join(value_text(name, item) for item in value)
    raise InputError(
        f"{name} must be a number, a string, a path, a bool or a list of numbers, "
        f"not {type(value).__name__}"
    )


def arguments(options: Mapping[str, object]) -> list[str]:
    """Each option is one word, so no value can pass for an option of ours or of mpirun. None leaves
    an option at its default."""
    words = []
    for name, value in options.items():
        if not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
            raise InputError(f"{name!r} is not the name of an option")
        if value is None:
            continue
        text = value_text(name, value)
        if "\0" in text:
            raise InputError(f"{name} contains a null character")
        words.append(f"--{name.replace('_', '-')}={text}")
    return words


def checked_ranks(ranks: object) -> int:
    # To mpirun, 0 means as many as there are cores.
    if isinstance(ranks, bool) or not isinstance(ranks, int | np.integer) or ranks < 1:
        raise InputError(f"ranks needs a whole number of at least 1, not {ranks!r}")
    return int(ranks)
