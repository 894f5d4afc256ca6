"""--fuse-bn on emulated GPUs, where it is the default."""

from driver import require

require("torch", "safetensors")

import functools

import pytest
from driver import assert_same_run
from emulator import machine
from pytorch import fused_checks


@pytest.mark.parametrize(
    ("precision", "ranks", "mean", "bound"),
    [("fp32", 3, 30, 1e-3), ("bf16", None, 6, 0.5), ("fp16", 3, 30, 0.2)],
)
def test_gradients_are_as_close_as_the_plain_paths(
    trainer, gpu, tiny, precision, ranks, mean, bound
):
    run = functools.partial(gpu, "--precision", precision, env=machine())
    fused_checks.check_as_close_as_plain(trainer, run, tiny, mean, ranks, bound)


def test_the_default_in_a_graph_gives_the_bits_of_a_resumed_and_recomputing_run(gpu, tiny):
    options = [*tiny, *fused_checks.BOTTLENECKS, "--stem", "imagenet", "--batch-size", 4]
    gpu(*options, "--max-steps", 3, "--out", "graph", env=machine())
    options += ["--fuse-bn", "on", "--eager", "--recompute", "--out", "parts"]
    for steps in (1, 3):
        gpu(*options, "--max-steps", steps, env=machine())
    assert_same_run("parts", "graph")
