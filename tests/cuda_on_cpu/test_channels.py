"""Other than three channels on emulated GPUs, against PyTorch and the CPU back end."""

from driver import require

require("torch", "torchvision", "safetensors")

import functools
from pathlib import Path

import pytest
import torch
from driver import ONE_RAW_STEP, assert_same_run, gradients, losses, relative_error
from emulator import machine
from evaluation import embedded
from pytorch import channel_checks, peer


def in_fp32(gpu):
    return lambda *words, **job: gpu(*words, "--precision", "fp32", env=machine(), **job)


@pytest.mark.parametrize("case", channel_checks.STEPS, ids=str)
def test_loss_and_raw_gradients(trainer, gpu, case):
    channel_checks.check_first_step(trainer, in_fp32(gpu), *case)


@pytest.mark.parametrize(("channels", "size"), [(3, 22), (13, 10)])
def test_rotation_is_torchvisions(gpu, channels, size):
    channel_checks.check_rotation(in_fp32(gpu), channels, size)


@pytest.mark.parametrize(("stem", "size"), [("cifar", 8), ("imagenet", 24)])
def test_tensor_cores_are_as_accurate_as_autocast(trainer, gpu, stem, size):
    options = channel_checks.step_options(13, stem, size)
    model, views = peer.starting_point(trainer, options)
    exact, rounded = (
        peer.step(model, views, 0.2, type) for type in (torch.float64, torch.bfloat16)
    )
    run = functools.partial(gpu, env=machine())
    run(*options, *ONE_RAW_STEP, "--precision", "bf16", "--out", "run")
    assert losses("run") == pytest.approx([exact["loss"]], abs=0.05)
    wanted = exact["gradients"]["conv1.weight"]
    theirs = relative_error(rounded["gradients"]["conv1.weight"], wanted)
    assert relative_error(gradients("run")["conv1.weight"], wanted) < 1.5 * theirs
    features = embedded(trainer, "start", "images.h5")
    # Each of the encoder's 18 layers rounds to 11 bits.
    assert (
        relative_error(embedded(run, "start", "images.h5", "--precision", "fp16"), features) < 2**-9
    )


def test_a_graph_gives_the_bits_of_a_resumed_eager_run(gpu):
    options = [*channel_checks.step_options(5, "imagenet", 8), "--blur-prob", 0.5]
    job = {"ranks": 2, "env": machine()}
    gpu(*options, "--max-steps", 4, "--out", "graph", **job)
    for steps in (1, 4):
        gpu(*options, "--max-steps", steps, "--eager", "--out", "eager", **job)
    assert_same_run("graph", "eager")


def test_both_passes_of_a_wide_stem_are_tuned(gpu):
    options = [*channel_checks.step_options(5, "imagenet", 8), "--batch-size", 2]
    env = machine(built_for_90a=0)
    gpu("tune", *options, "--out", "table", env=env)
    rows = [line.split() for line in Path("table").read_text().splitlines()]
    stem = {row[0]: row[8] for row in rows if row[4:8] == ["8", "8", "7", "2"]}
    assert stem.keys() == {"forward", "wgrad"} and stem["forward"] == "window"
    gpu(*options, "--tuning", "table", "--max-steps", 1, "--out", "run", env=env)
