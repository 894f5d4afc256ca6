#!/usr/bin/env python3
"""eval's k-NN beside PyTorch's, and its linear probe beside scikit-learn's, in one run.

Both sides start from features in memory, and end with the accuracy on a tenth as many test images.
Everything runs on all training features, and on a tenth of them.

PyTorch multiplies and takes the top 200 in fp32, with its BLAS or with oneDNN, and with several
numbers of queries at a time. scikit-learn standardises and fits with L-BFGS, in fp32 or fp64, with
our penalty and its default tolerance. Each peer's fastest settings on the tenth take turns with us.

The features are random, with a ResNet's falling spectrum, unless --features names files that
`trainer embed` wrote. Each file then has classes of its own. Run this on a quiet machine.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import SOURCE, keep_freed_memory, run
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.nn.functional import linear, normalize

NEIGHBOURS = 200
TEMPERATURE = 0.1

Labelled = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass
class Result:
    seconds: float
    top1: float
    objective: float = 0


Peer = Callable[[Labelled, Labelled], Result]


def random_features(count: int, width: int, classes: int) -> Labelled:
    """Rectified mixtures of factors whose variances fall as 1 / rank."""
    torch.manual_seed(0)
    factors = width // 4
    labels = torch.randint(classes, (count,))
    hidden = torch.randn(count, factors) + 0.2 * torch.randn(classes, factors)[labels]
    mixing = torch.randn(factors, width) / torch.arange(1, factors + 1).sqrt()[:, None]
    features = (hidden @ mixing).add_(torch.randn(count, width)).relu_()
    return features.numpy(), labels.numpy()


def embedded_features(paths: list[Path]) -> Labelled:
    labels: list[NDArray[np.int64]] = []
    for path in paths:
        labels.append(np.load(path.with_suffix(".labels.npy")))
        labels[-1] += labels[-2].max() + 1 if len(labels) > 1 else 0
    order = np.random.default_rng(0).permutation(sum(map(len, labels)))
    return np.concatenate([np.load(path) for path in paths])[order], np.concatenate(labels)[order]


def torch_knn(train: Labelled, test: Labelled, at_once: int, one_dnn: bool) -> Result:
    start = time.perf_counter()
    references, queries = (normalize(torch.from_numpy(rows)) for rows in (train[0], test[0]))
    labels = torch.from_numpy(train[1])
    if one_dnn:
        references = references.to_mkldnn()
    answers = []
    for tile in torch.split(queries, at_once):
        similarities = linear(tile.to_mkldnn() if one_dnn else tile, references).to_dense()
        nearest, places = similarities.topk(NEIGHBOURS, sorted=False)
        votes = torch.zeros(len(tile), int(labels.max()) + 1)
        answers.append(
            votes.scatter_add_(1, labels[places], (nearest / TEMPERATURE).exp()).argmax(1)
        )
    top1 = float((torch.cat(answers).numpy() == test[1]).mean())
    return Result(time.perf_counter() - start, top1)


def sklearn_probe(train: Labelled, test: Labelled, l2: float, precision: str) -> Result:
    rows = train[0].astype(precision)
    start = time.perf_counter()
    scaler = StandardScaler(copy=False)
    rows = scaler.fit_transform(rows)
    probe = LogisticRegression(C=1 / (l2 * len(rows)), max_iter=1000).fit(rows, train[1])
    top1 = probe.score(scaler.transform(test[0].astype(precision)), test[1])
    seconds = time.perf_counter() - start
    own = probe.predict_proba(rows)[np.arange(len(rows)), np.searchsorted(probe.classes_, train[1])]
    return Result(seconds, top1, l2 / 2 * (probe.coef_**2).sum() - np.log(own).mean())


def ours(options: argparse.Namespace, method: object, train: Labelled, test: Labelled) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        for name, (rows, labels) in (("train", train), ("test", test)):
            rows.tofile(Path(folder, name + ".f32"))
            labels.astype(np.int32).tofile(Path(folder, name + ".i32"))
        sizes = [train[0].shape[1], max(train[1].max(), test[1].max()) + 1, options.threads]
        program = options.build / "benchmarks/evaluation_benchmark"
        return Result(**json.loads(run([program, folder, *sizes, options.device, method]).output))


def compare(
    title: str, own: Peer, peers: dict[str, Peer], train: Labelled, test: Labelled, rounds: int
) -> None:
    count = len(train[1])
    tenth = (train[0][: count // 10], train[1][: count // 10])
    fastest = min(peers, key=lambda name: peers[name](tenth, test).seconds)
    medians = []
    for part in (tenth, train):
        turns = [(own(part, test), peers[fastest](part, test)) for _ in range(rounds)]
        mine, theirs = turns[-1]
        if not abs(mine.top1 - theirs.top1) <= 0.005:
            sys.exit(f"{title}: our top-1 is {mine.top1:.2%}, and the peer's {theirs.top1:.2%}")
        ratios = sorted(other.seconds / result.seconds for result, other in turns)
        times = [statistics.median(turn[side].seconds for turn in turns) for side in (0, 1)]
        medians.append(times)
        objectives = f", objective {mine.objective:.5f} and {theirs.objective:.5f}"
        print(
            f"{title}, {len(part[1])} images: ours {times[0]:.2f} s, {fastest} {times[1]:.2f} s: "
            f"{statistics.median(ratios):.2f}x, from {ratios[0]:.2f}x to {ratios[-1]:.2f}x; "
            f"top-1 {mine.top1:.2%} and {theirs.top1:.2%}{objectives if mine.objective else ''}",
            flush=True,
        )
    growth = [large / small for small, large in zip(*medians, strict=True)]
    print(f"{title}: ten times the images take us {growth[0]:.1f}x, and the peer {growth[1]:.1f}x")


def main() -> None:
    keep_freed_memory()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--features", nargs="+", type=Path, metavar="F.npy")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--width", type=int, default=2048, help="of random features")
    parser.add_argument("--classes", type=int, default=100, help="of random features")
    parser.add_argument(
        "--methods", nargs="+", choices=["knn", "linear"], default=["knn", "linear"]
    )
    parser.add_argument("--l2", nargs="+", type=float, default=[1e-2, 1e-3])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="of our side only")
    parser.add_argument("--build", type=Path, default=SOURCE / "build")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    count = options.images
    wanted = count + count // 10
    if options.features:
        rows, labels = embedded_features(options.features)
    else:
        rows, labels = random_features(wanted, options.width, options.classes)
    if len(rows) < wanted:
        sys.exit(f"--images {count} needs {wanted} features, but there are {len(rows)}")
    data = (rows[:count], labels[:count]), (rows[count:wanted], labels[count:wanted])

    peers: dict[str, Peer]
    if "knn" in options.methods:
        peers = {
            f"PyTorch ({library}, {at_once} at once)": partial(
                torch_knn, at_once=at_once, one_dnn=library == "oneDNN"
            )
            for library in ("BLAS", "oneDNN")
            for at_once in (256, 1024, 4096)
        }
        compare("k-NN", partial(ours, options, "knn"), peers, *data, options.rounds)
    for l2 in options.l2 if "linear" in options.methods else []:
        peers = {
            f"scikit-learn ({precision})": partial(sklearn_probe, l2=l2, precision=precision)
            for precision in ("float32", "float64")
        }
        compare(f"Probe, l2 {l2:g}", partial(ours, options, l2), peers, *data, options.rounds)


if __name__ == "__main__":
    main()
