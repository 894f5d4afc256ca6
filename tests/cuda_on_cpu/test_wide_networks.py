"""Networks wide enough for Hopper's own kernels: on a real GPU, at their usual widths."""

from driver import require

require("torch", "safetensors")

import functools

import pytest
import torch
from driver import ONE_RAW_STEP, assert_same_run, gradients, losses, pictures, relative_error
from emulator import ON_REAL_GPU, machine
from evaluation import embedded, save
from pytorch import fused_checks, peer

# The options, the side of the images and the batch size.
if ON_REAL_GPU:
    NETWORKS = {
        "resnet18": (["--arch", "resnet18"], 32, 125),
        "resnet50": (["--arch", "resnet50"], 96, 125),
        "vit": (["--arch", "vit_small", "--depth", 3], 224, 15),
    }
    PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}
else:
    NETWORKS = {
        "resnet18": (["--arch", "resnet18", "--width", 16], 8, 5),
        "vit": (["--arch", "vit_small", "--depth", 2, "--width", 128, "--patch-size", 4], 12, 5),
    }
    PRECISIONS = {"fp16": torch.float16}  # bf16 leaves little of so small a batch's gradient


@pytest.fixture(params=NETWORKS)
def options(request, trainer):
    network, side, batch = NETWORKS[request.param]
    data = save("images.h5", pictures(batch, side))
    options = ["--data", data, *network, "--batch-size", batch, "--image-size", side]
    options += ["--head", "linear", "--temperature", 1, "--log-every", 1]
    if request.param == "vit":
        return [*options, "--drop-path", 0]
    # Over a handful of pixels, these weights' large means would magnify rounding instead.
    if not ON_REAL_GPU:
        return options
    return options + fused_checks.write_weights(trainer, options, 6)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_gradient_errs_about_as_pytorchs_autocast_does(trainer, gpu, options, precision):
    model, views = peer.starting_point(trainer, options)
    views = views.to("cuda" if ON_REAL_GPU else "cpu")
    exact = peer.step(model, views, 1, torch.float64)
    rounded = peer.step(model, views, 1, PRECISIONS[precision], loss_scale=2**14)
    run = functools.partial(gpu, env=machine())
    run(*options, *ONE_RAW_STEP, "--precision", precision, "--out", "run")
    rounding = torch.finfo(PRECISIONS[precision]).eps
    assert losses("run") == pytest.approx([exact["loss"]], rel=rounding)

    ours = gradients("run")
    errors = {
        name: [relative_error(each[name], want) for each in (ours, rounded["gradients"])]
        for name, want in exact["gradients"].items()
        if want.ndim > 1
    }
    print(errors)
    assert not {name: pair for name, pair in errors.items() if not pair[0] <= 2 * pair[1] < 1}

    features = embedded(run, "start", "images.h5", "--precision", precision)
    assert relative_error(features, embedded(trainer, "start", "images.h5")) < 4 * rounding


def test_a_graph_gives_the_bits_of_a_resumed_eager_run(gpu, options):
    job = functools.partial(gpu, *options, ranks=2 if ON_REAL_GPU else None, env=machine())
    steps = 6 if ON_REAL_GPU else 3
    job("--max-steps", steps, "--out", "graph")
    for stop in (1, steps):
        job("--max-steps", stop, "--eager", "--out", "eager")
    assert_same_run("graph", "eager")
