"""Steps of each objective against PyTorch in float64, for a program on either back end."""

import math

import h5py
import numpy as np
import pytest
import torch
from driver import ONE_RAW_STEP, assert_close, gradients, losses, pictures, rows
from evaluation import save
from pytorch import peer

# A quarter of the images have no label.
LABELS = np.arange(47) % 4 - 1
SMALL = ["--width", 8, "--batch-size", 10, "--proj-dim", 16, "--image-size", 8, "--log-every", 1]

# The objective, its default temperature, the ranks and the micro-batch.
CASES = [
    (objective, 0.1, ranks, micro_batch)
    for objective in ("dcl", "supcon")
    for ranks, micro_batch in ((None, 0), (3, 0), (3, 4))
]


def check_first_step(trainer, run, objective, temperature, ranks, micro_batch):
    """`run` takes the step, and `trainer` writes out what it starts from."""
    data = save("images.h5", pictures(47, 16), LABELS)
    options = ["--data", data, *SMALL, "--objective", objective, "--micro-batch", micro_batch]
    if micro_batch:  # batch norm over four values puts even PyTorch's fp32 outside the tolerance
        options += ["--image-size", 16]
    model, views = peer.starting_point(trainer, options)
    with h5py.File("views.h5") as file:
        labels = LABELS[file["indices"][()]]
    assert (labels < 0).sum() >= 2 and np.bincount(labels[labels >= 0]).max() >= 3
    loss = peer.loss_of(objective, labels)
    want = peer.step(model, views, temperature, torch.float64, micro_batch, loss)
    run(*options, *ONE_RAW_STEP, "--out", "run", ranks=ranks)
    assert losses("run") == pytest.approx([want["loss"]], abs=1e-4)
    assert rows("run")[0]["top1"] == pytest.approx(want["top1"])
    assert_close(gradients("run"), want["gradients"], 1e-4)


def check_two_view_groups(trainer, record, ranks, micro_batch):
    """The recorder's own objective: NT-Xent on large views, plus NT-Xent on small ones."""
    options = ["--data", save("images.h5", pictures(47, 16)), *SMALL, "--micro-batch", micro_batch]
    model, _ = peer.starting_point(trainer, options)
    record(*options, "--two-groups", "--max-steps", 1, "--out", "step.h5", ranks=ranks)
    with h5py.File("step.h5") as file:
        views = [torch.from_numpy(file[f"views/{i}"][()]).permute(0, 1, 4, 2, 3) for i in (0, 1)]
        got = {name: value[()] for name, value in file["gradients/1"].items()}
        loss = file["loss/1"][0]
    assert [each.shape[-1] for each in views] == [8, 4]
    large, small = (peer.step(model, each, 0.2, torch.float64, micro_batch) for each in views)
    assert loss == pytest.approx(small["loss"], abs=1e-4)
    both = {name: value + small["gradients"][name] for name, value in large["gradients"].items()}
    assert_close(got, both, 1e-4)


def check_scheduled_temperature(trainer, record):
    """The weights and views never change, so only the temperature moves the loss."""
    half = pictures(10, 4, 2)
    data = save(
        "images.h5", np.concatenate([half, half[:, :, ::-1]], axis=2).repeat(2, 1).repeat(2, 2)
    )
    plain = ["--crop-min-scale", 1, "--jitter-prob", 0, "--gray-prob", 0, "--lr", 0]
    options = ["--data", data, *SMALL, *plain, "--epochs", 6]
    model, _ = peer.starting_point(trainer, options)
    record(*options, "--two-groups", "--max-steps", 6, "--out", "steps.h5")
    with h5py.File("steps.h5") as file:
        views = torch.from_numpy(file["views/1"][()]).permute(0, 1, 4, 2, 3)
        got = [file[f"loss/{step}"][0] for step in range(1, 7)]
    temperatures = [0.2 * (1 + 9 * step / 6) for step in range(6)]
    want = [peer.step(model, views, each, torch.float64)["loss"] for each in temperatures]
    assert got == pytest.approx(want, abs=1e-4)
    assert not math.isclose(want[-2], want[-1], abs_tol=1e-2)
