"""A ViT's features, loss and gradients against timm in float64, on either back end."""

import h5py
import numpy as np
import pytest
import torch
from driver import ONE_RAW_STEP, assert_close, gradients, losses, pictures
from evaluation import embedded, save
from pytorch import peer, vit_peer

SMALL = [*vit_peer.TINY_VIT, "--batch-size", 7, "--head", "linear", "--proj-dim", 16]
OWN_SIZE = ["--position-grid", 4]

# The options, the channels and the ranks.
CASES = {
    "own size": ([*OWN_SIZE, "--image-size", 16], 3, None),
    "smaller": ([*OWN_SIZE, "--image-size", 12, "--layer-scale", 0.5, "--micro-batch", 4], 3, 3),
    "larger": ([*OWN_SIZE, "--image-size", 28, "--registers", 2, "--recompute"], 3, 2),
    "mean of patches": (
        ["--pool", "avg", "--positions", "patches", "--patch-size", 3, "--mlp-dim", 40],
        5,
        None,
    ),
    "drop path": (
        ["--drop-path", 0.6, "--depth", 3, "--layer-scale", 0.5, "--recompute", "--micro-batch", 4],
        3,
        3,
    ),
}


def drop_path_scales(rate, branch):
    """Of the first step's views, by the generators' published definitions."""
    with h5py.File("views.h5") as file:
        images = file["indices"][()]
    scales = np.zeros((2, len(images)))
    for (view, place), _ in np.ndenumerate(scales):
        # NumPy's Philox counts up before it draws.
        counter = np.array([2**64 - 2, 0, int(images[place]), view], np.uint64)
        bits = int(np.random.Philox(counter=counter, key=[0, 2]).random_raw())
        bits = (bits + 0x9E3779B97F4A7C15 * (branch + 1)) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        scales[view, place] = (bits / 2**64 >= rate) / (1 - rate)
    return torch.from_numpy(scales.reshape(-1, 1, 1))


def add_drop_path(model, last_rate):
    rates = np.linspace(0, last_rate, len(model.blocks))
    for number, (block, rate) in enumerate(zip(model.blocks, rates, strict=True)):
        for branch, module in enumerate((block.drop_path1, block.drop_path2)):
            scales = drop_path_scales(rate, 2 * number + branch)
            assert number == 0 or 0 < (scales == 0).sum() < len(scales)
            module.register_forward_hook(lambda _, __, out, scales=scales: out * scales)


def check_features_and_first_step(trainer, run, extra, channels, ranks):
    """`run` computes, and `trainer` writes out what it starts from."""
    data = save("images.h5", pictures(9, 16, channels=channels))
    options = ["--data", data, *SMALL, *extra, "--log-every", 1, *ONE_RAW_STEP]
    (views,) = vit_peer.starting_point(trainer, options, "run")
    network = vit_peer.Network("run")

    images = pictures(3, views.shape[-1], channels=channels)
    got = embedded(run, "run", save("whole.h5", images))
    want = network.encoder(torch.from_numpy(images).permute(0, 3, 1, 2).double() / 255).detach()
    assert want.std(0).mean() > 0.01
    np.testing.assert_allclose(got, want, atol=1e-4, rtol=0, equal_nan=False)

    if rate := vit_peer.recorded("run")["drop-path"]:
        add_drop_path(network.encoder, rate)
    loss, _ = peer.nt_xent(network(views), 0.2)
    loss.backward()
    run(*options, "--out", "run", ranks=ranks)
    assert losses("run") == pytest.approx([loss.item()], abs=1e-4)
    assert_close(gradients("run"), network.gradients(), 1e-4)
