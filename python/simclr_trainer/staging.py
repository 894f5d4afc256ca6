"""Puts the arrays among a call's options into files, for as long as they are needed."""

import contextlib
import itertools
import mmap
import os
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from .arrays import ArrayFile, ImageFile, LabelFile
from .errors import InputError
from .options import path_text
from .termination import removed_if_terminated

IMAGE_OPTIONS = ("data", "val_data", "train_data", "test_data")
LABEL_OPTIONS = ("labels", "val_labels", "train_labels", "test_labels")
TRAINING_OPTIONS = ("data", "train_data")
# Where eval puts the runs inside its --run-dir, from the outermost folder to the innermost.
EVAL_FOLDERS = [("", "baseline/"), ("", "repeat-*/"), ("", "fold-*/")]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Under Slurm the ranks may be on other nodes, which see the working folder but not /tmp."""
    parent = os.getcwd() if "SLURM_JOB_ID" in os.environ else None
    with (
        tempfile.TemporaryDirectory(prefix=".simclr-", dir=parent) as folder,
        removed_if_terminated(Path(folder)),
    ):
        yield Path(folder)


def arrays_among(options: Mapping[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in options.items()
        if name in IMAGE_OPTIONS + LABEL_OPTIONS and not isinstance(value, str | os.PathLike | None)
    }


@contextlib.contextmanager
def staged(options: Mapping[str, object], run: Path | None = None) -> Iterator[dict[str, object]]:
    """The options, with paths for arrays. The files are temporary, unless they belong to a `run`:
    its config.toml names them, so they stay in its folder."""
    paths = {
        name: path_text(value)
        for name, value in options.items()
        if name in IMAGE_OPTIONS + LABEL_OPTIONS and isinstance(value, str | os.PathLike)
    }
    files: dict[str, ArrayFile] = {}
    for name, value in arrays_among(options).items():
        is_images = name in IMAGE_OPTIONS
        axes = options.get("axes")
        files[name] = ImageFile(name, value, axes) if is_images else LabelFile(name, value)
        if run and name in TRAINING_OPTIONS:
            check_same_images(run, name, files[name])

    with contextlib.ExitStack() as stack:
        if files:
            names = {file.name for file in files.values()}
            place = kept_folder(run / "arrays", names) if run else scratch_folder()
            folder = stack.enter_context(place)
            paths |= {name: path_text(store(file, folder)) for name, file in files.items()}
        yield {**options, **paths}


@contextlib.contextmanager
def kept_folder(folder: Path, names: set[str]) -> Iterator[Path]:
    """For files of these names. A call that is refused takes back what it has added."""
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    new_files = [folder / name for name in names if not (folder / name).exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}") from error
    try:
        yield folder
    except InputError:
        for path in new_files:
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # not empty
            for path in new_folders:
                path.rmdir()
        raise


def store(contents: ArrayFile, folder: Path) -> Path:
    """The file appears whole or not at all, so one that exists need not be written again."""
    path = folder / contents.name
    if path.exists():
        return path
    partial = folder / f".partial-{uuid.uuid4().hex}"
    try:
        with removed_if_terminated(partial), partial.open("wb") as file:
            contents.write(file)
            file.flush()
            os.fsync(file.fileno())
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check_same_images(run: Path, name: str, images: ArrayFile) -> None:
    """The program recognises its data by a sample of images, which an edit to an array can miss.
    But a checkpoint also records the name of the data's file, and that is a hash of every pixel."""
    checkpoints = [
        path
        for folders in itertools.product(*EVAL_FOLDERS if name == "train_data" else [])
        for path in run.glob("".join(folders) + "checkpoints/step-*.h5")
    ]
    if checkpoints and not any(mentions(path, images.name) for path in checkpoints):
        raise InputError(
            f"{name} is not the array that the run in {run} was trained on. Pass the same array or "
            "path as before to continue that run, or choose another folder for a new one"
        )


def mentions(checkpoint: Path, text: str) -> bool:
    if checkpoint.stat().st_size == 0:  # damaged, and mmap would refuse it
        return False
    with checkpoint.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(text.encode()) >= 0
