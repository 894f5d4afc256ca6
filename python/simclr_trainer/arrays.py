"""Checks arrays of images and labels, and writes them as files that the program reads."""

import abc
import hashlib
import io
import math
import re
import sys
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

BYTES_PER_PIECE = 1 << 24
ONE_EACH = "give one label per image"


class ArrayFile(abc.ABC):
    """The contents of a file, and a name that only these contents have.

    The name has no word such as "test", from which the program would infer a split.
    """

    def __init__(self, pattern: str, described: list[NDArray[Any]]) -> None:
        digest = hashlib.sha256()
        for array in described:
            for piece in npy_pieces(array):
                digest.update(piece)
        self.name = pattern.format(digest.hexdigest()[:24])

    @abc.abstractmethod
    def write(self, file: io.BufferedWriter) -> None: ...


class ImageFile(ArrayFile):
    def __init__(self, name: str, value: object, axes: object) -> None:
        self.images = as_array(name, value)
        check_images(name, self.images, axes)
        super().__init__("images-{}.npy", [self.images])

    def write(self, file: io.BufferedWriter) -> None:
        file.writelines(npy_pieces(self.images))


class LabelFile(ArrayFile):
    def __init__(self, name: str, value: object) -> None:
        if isinstance(value, list | tuple | range):
            # NumPy would spell the numbers and NaNs among strings as strings.
            has_text = any(isinstance(item, str | bytes) for item in value)
            try:
                value = np.array(value, object if has_text else None)
            except ValueError as error:
                raise InputError(f"{name} has rows of several lengths; {ONE_EACH}") from error
        labels = as_array(name, value)
        if labels.ndim == 0 or labels.size == 0:
            raise InputError(f"{name} has the shape {labels.shape}; {ONE_EACH}")
        self.arrays = label_arrays(name, labels)
        super().__init__("labels-{}.npz", list(self.arrays.values()))

    def write(self, file: io.BufferedWriter) -> None:
        np.savez(file, **self.arrays)  # type: ignore[arg-type]


def npy_pieces(array: NDArray[Any]) -> Iterator[bytes]:
    """A .npy file in C order, whatever the strides are. A memory-mapped array is never loaded as a
    whole."""
    header = io.BytesIO()
    about = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(header, about)
    yield header.getvalue()
    rows = max(BYTES_PER_PIECE // max(array[:1].nbytes, 1), 1)
    for first in range(0, len(array), rows):
        yield array[first : first + rows].tobytes()


def as_array(name: str, value: object) -> NDArray[Any]:
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked values. Say what they stand for with its filled()")
    if not hasattr(value, "__array__"):
        raise InputError(
            f"{name} must be a path or an array, not {type(value).__name__}. numpy.stack joins "
            "images of one size, and a folder or a table of paths may hold any sizes"
        )
    return np.asarray(value)


def check_images(name: str, images: NDArray[Any], axes: object) -> None:
    """The first axis counts the images. The program would read some shapes as a single image."""
    if images.dtype.kind not in "biuf" or images.dtype.itemsize > 8:
        raise InputError(
            f"{name} has the type {images.dtype}, but pixels must be integers, floating-point "
            "numbers of up to 64 bits, or bools"
        )
    shape = f"{name} has the shape {images.shape}"
    if images.size == 0 or images.ndim < 2:
        raise InputError(f"{shape}, and so has no images")
    if axes is not None:
        if not str(axes).startswith("N"):
            raise InputError(f"axes must start with N for an array. One image is {name}[None]")
    elif images.ndim not in (3, 4) or (images.ndim == 3 and images.shape[2] <= 4):
        raise InputError(
            f"{shape}, but images are [N, H, W], [N, H, W, C] or [N, C, H, W]. One image is "
            f"{name}[None], and axes='N(HW)' or the like describes other layouts"
        )


def label_arrays(name: str, labels: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Strings become numbers and class names, which the program takes as they are. In a list of
    strings it would read "007" as 7, and "none" among numbers as no class."""
    if labels.dtype.kind in "biuf":
        return {"labels": labels}
    if labels.size != len(labels):
        raise InputError(f"{name} has the shape {labels.shape}; {ONE_EACH}")
    items = labels.ravel().tolist()
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in items]
    except UnicodeDecodeError as error:
        raise InputError(f"{name} contains {error.object!r}, which is not UTF-8") from error
    present = [item for item in items if not is_missing(item)]
    if all(isinstance(item, int | float | np.integer | np.floating | np.bool_) for item in present):
        return {"labels": np.array([math.nan if is_missing(item) else item for item in items])}
    for item in present:
        if not isinstance(item, str):
            raise InputError(f"{name} must be all strings or all numbers, but contains {item!r}")
    classes = {text: number for number, text in enumerate(sorted(set(present)))}
    check_spellings(name, list(classes))
    return {
        "labels": np.array([classes.get(item, -1) for item in items]),
        "class_names": np.array([text.encode() for text in classes]),
    }


def check_spellings(name: str, classes: list[str]) -> None:
    """The program matches the classes of two data sets by any spelling of a whole number, and by
    either form of an accent."""
    seen: dict[object, str] = {}
    for text in classes:
        is_number = re.fullmatch(r"\s*[-+]?[0-9]+([.,]0*)?([eE]\+?[0-9])?\s*", text)
        key = Decimal(text.replace(",", ".")) if is_number else unicodedata.normalize("NFC", text)
        if seen.setdefault(key, text) != text:
            raise InputError(
                f"{name} has {seen[key]!a} and {text!a}, which are two spellings of one class. "
                "Spell them alike, or rename one"
            )


def is_missing(label: object) -> bool:
    if isinstance(label, float | np.floating):
        return math.isnan(label)
    pandas_missing = getattr(sys.modules.get("pandas"), "NA", None)
    return label is None or label is pandas_missing or (isinstance(label, str) and not label)
