"""Reads the table that `trainer predict` writes."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

UNREADABLE = "(unreadable)"


@dataclass(frozen=True, eq=False)
class Predictions:
    """A row for each image, in the data's order.

    `classes` and `labels` are integers if every class is named by one, and otherwise strings. An
    unreadable image has NaN for its probabilities, and a label that is no class: a negative number
    or the empty string.
    """

    names: NDArray[np.str_]  # [N]: file names, or row numbers from 0
    labels: NDArray[Any]  # [N]: the most probable class
    probabilities: NDArray[np.float64]  # [N, K]
    classes: NDArray[Any]  # [K]: the class of each column


def unescaped(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from taking a name for a formula."""
    return cell.removeprefix("'")


def read_predictions(path: Path) -> Predictions:
    # File names need not be UTF-8, and os.listdir spells them in the same way.
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        rows = csv.reader(file, strict=True)
        classes = [unescaped(cell) for cell in next(rows)[2:]]
        column_of = {name: column for column, name in enumerate(classes)}
        names, columns, probabilities = [], [], []
        for name, label, *cells in rows:
            names.append(unescaped(name))
            columns.append(len(classes) if label == UNREADABLE else column_of[unescaped(label)])
            probabilities.append(np.array([float(cell or "nan") for cell in cells]))

    choices = np.array([*classes, ""])
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes):
        numbers = [int(name) for name in classes]
        choices = np.array([*numbers, min(0, *numbers) - 1])
    return Predictions(np.array(names), choices[columns], np.stack(probabilities), choices[:-1])
