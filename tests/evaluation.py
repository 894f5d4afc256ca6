"""Labelled images, and NumPy versions of what `eval` computes."""

import json

import h5py
import numpy as np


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
