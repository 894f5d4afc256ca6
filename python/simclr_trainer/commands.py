"""A function for each command of the program.

All take the command's options as keywords, and raise the exceptions of errors.py. `ranks` is the
number of MPI ranks, one per GPU, and `quiet` hides everything but warnings.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .job import run_job
from .messages import in_keywords
from .options import PathLike, arguments, checked_ranks, path_text
from .predictions import Predictions, read_predictions
from .run import Run
from .staging import arrays_among, scratch_folder, staged


class Array(Protocol):
    """A NumPy array, or what converts to one, such as a tensor or a pandas column."""

    def __array__(self) -> NDArray[Any]: ...


Images = PathLike | Array
Labels = PathLike | Array | Sequence[int | str | None]


def train(
    data: Images | None = None,
    *,
    out: PathLike,
    labels: Labels | None = None,
    val_data: Images | None = None,
    val_labels: Labels | None = None,
    ranks: int = 1,
    quiet: bool = False,
    **options: object,
) -> Run:
    """Pre-trains an encoder in the folder `out`, or resumes the run that is there.

    `data` is a path, a "PATH:PART" string or an array of images. Arrays are copied into the run
    folder. An interrupt saves a checkpoint before it is raised, and the same call then continues.
    """
    folder = output_path("out", out)
    options |= {"data": data, "labels": labels, "val_data": val_data, "val_labels": val_labels}
    run = None if options.get("dry_run") else folder
    print(launch(["train"], options | {"out": folder}, ranks, quiet, run), end="")
    return Run(folder)


def evaluate(
    model: PathLike,
    train_data: Images,
    test_data: Images,
    *,
    train_labels: Labels | None = None,
    test_labels: Labels | None = None,
    run_dir: PathLike | None = None,
    ranks: int = 1,
    quiet: bool = False,
    **options: object,
) -> dict[str, Any]:
    """Fits a classifier to `train_data` and returns its results on `test_data`, as `trainer eval
    --json` prints them.

    With method="linear" or "finetune", out="F.safetensors" keeps the classifier for `predict`.
    """
    run = None if run_dir is None else output_path("run_dir", run_dir)
    options |= {"from": path_text(model), "json": True, "run_dir": run}
    options |= {"train_data": train_data, "train_labels": train_labels}
    options |= {"test_data": test_data, "test_labels": test_labels}
    results: dict[str, Any] = json.loads(launch(["eval"], options, ranks, quiet, run))
    return results


def embed(
    model: PathLike,
    data: Images,
    *,
    out: PathLike | None = None,
    ranks: int = 1,
    quiet: bool = False,
    **options: object,
) -> NDArray[np.float32]:
    """Returns the encoder's features, a row for each image. An unreadable image's row is NaN.

    out="F.npy" also keeps them, with the data's labels and file names in files beside it.
    """
    with scratch_folder() as scratch:
        path = scratch / "features.npy" if out is None else output_path("out", out)
        if path.suffix != ".npy":
            raise InputError(f"out must end in .npy, unlike {path}")
        launch(
            ["embed"], options | {"from": path_text(model), "data": data, "out": path}, ranks, quiet
        )
        features: NDArray[np.float32] = np.load(path)
    return features


def predict(
    classifier: PathLike,
    data: Images,
    *,
    out: PathLike | None = None,
    ranks: int = 1,
    quiet: bool = False,
    **options: object,
) -> Predictions:
    """Labels images with a classifier that `evaluate` kept. out="F.csv" also keeps the table."""
    with scratch_folder() as scratch:
        path = scratch / "predictions.csv" if out is None else output_path("out", out)
        options |= {"from": path_text(classifier), "data": data, "out": path}
        launch(["predict"], options, ranks, quiet)
        return read_predictions(path)


def export(model: PathLike, out: PathLike, *, quiet: bool = False, **options: object) -> Path:
    """Writes the weights to a .safetensors or .onnx file, and returns its path."""
    path = output_path("out", out)
    run_job(["export", *arguments(options | {"from": path_text(model), "out": path})], None, quiet)
    return path


def compare(
    *runs: PathLike, ranks: int = 1, quiet: bool = False, **options: object
) -> dict[str, Any]:
    """Returns the options that differ and each run's results, as `trainer compare --json` prints
    them. out="F.html" also writes the page."""
    # With a folder in front, no name is an option, or the ":" at which mpirun starts a new program.
    folders = [os.path.join(".", os.path.expanduser(run)) for run in runs]
    printed = launch(["compare", *folders], options | {"json": True}, ranks, quiet)
    comparison: dict[str, Any] = json.loads(printed)
    return comparison


def output_path(name: str, path: PathLike) -> Path:
    # Path("") is the working folder.
    if not path_text(path):
        raise InputError(f"{name} is empty")
    return Path(path).expanduser()


def launch(
    command: list[str], options: dict[str, object], ranks: int, quiet: bool, run: Path | None = None
) -> str:
    """A job with a `run` folder saves a checkpoint when it is interrupted."""
    count = checked_ranks(ranks)
    with staged(options, run) as with_files:
        files = {name: str(with_files[name]) for name in arrays_among(options)}
        return run_job(
            command + arguments(with_files),
            count,
            quiet,
            saves=run is not None,
            reword=lambda line: in_keywords(line, files),
        )
