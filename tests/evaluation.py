"""Labelled images, and NumPy versions of what `eval` computes."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
from driver import Trainer
from PIL import Image


def stripes(count, classes=4, side=12, seed=0, noise=60):
    """Images whose class is the spacing of their stripes, which a flip does not change."""
    random = np.random.default_rng(seed)
    labels = random.permutation(count) % classes
    y, x = np.mgrid[:side, :side]
    along = np.where((labels % 2 == 0)[:, None, None], x, y)
    rate = (0.6 + 1.8 * (labels // 2) / max((classes - 1) // 2, 1))[:, None, None]
    waves = np.sin(rate * along + random.uniform(0, 7, (count, 1, 1)))
    colours = random.uniform(80, 176, (count, 1, 1, 3))
    pixels = colours + 50 * waves[..., None] + random.normal(0, noise, (count, side, side, 3))
    return pixels.clip(0, 255).astype(np.uint8), labels


def save(path, images, labels=None, names=None):
    with h5py.File(path, "w") as file:
        file["images"] = images
        if labels is not None:
            file["labels"] = labels
        if names:
            file["class_names"] = names
    return path


def embedded(trainer, model, data, *options, **launch):
    trainer("embed", "--from", model, "--data", data, "--out", "features.h5", *options, **launch)
    with h5py.File("features.h5") as file:
        return file["features"][()]


def evaluated(trainer, model, train, test, *options, **launch):
    data = ["--train-data", train, "--test-data", test]
    return json.loads(trainer("eval", "--from", model, *data, "--json", *options, **launch).stdout)


def knn_votes(references, labels, queries, k=200, temperature=0.1):
    """Without queries, the references are each other's."""

    def unit(rows):
        return rows / np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True)

    similarities = unit(references if queries is None else queries) @ unit(references).T
    if queries is None:
        np.fill_diagonal(similarities, -np.inf)
    nearest = np.argsort(-similarities, axis=1, kind="stable")[:, :k]
    weights = np.exp(np.take_along_axis(similarities, nearest, 1) / temperature)
    return np.stack([(weights * (labels[nearest] == c)).sum(1) for c in range(labels.max() + 1)], 1)


def is_among_best(votes, labels, places=1):
    own = votes[np.arange(len(labels)), labels]
    return (own > 0) & ((votes > own[:, None]).sum(1) < places)


def predicted(trainer, classifier, data, *options, **launch):
    """The table's cells as they are written, and its probabilities."""
    trainer("predict", "--from", classifier, "--data", data, "--out", "p.csv", *options, **launch)
    with open("p.csv", newline="", errors="surrogateescape") as file:
        header, *rows = csv.reader(file)
    assert header[:2] == ["name", "label"] and all(len(row) == len(header) for row in rows)
    return SimpleNamespace(
        classes=header[2:],
        names=[row[0] for row in rows],
        labels=[row[1] for row in rows],
        scores=np.array([[float(cell or "nan") for cell in row[2:]] for row in rows]),
    )


def make_folder(folder, images, names):
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(folder, name, f"{number:03}.png"))
    return folder


def small_run(folder):
    """A barely trained model of 8 px images."""
    data = save(folder / "unlabelled.h5", stripes(60, side=8)[0])
    options = ["--width", 8, "--batch-size", 20, "--max-steps", 6, "--mean", 0.5, "--std", 0.25]
    Trainer()("--data", data, *options, "--out", folder / "run")
    return folder / "run"
