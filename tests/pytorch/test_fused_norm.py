"""--fuse-bn on the CPU back end, against PyTorch."""

from driver import require

require("torch", "safetensors")

import fused_checks
import pytest


@pytest.mark.parametrize(
    ("mean", "ranks", "extra", "slices"),
    [
        (6, None, ["--width", 40], None),  # fused and plain layers meet in one block
        (30, 3, ["--stem", "imagenet", "--recompute"], None),
        (6, 3, ["--sync-bn", "rank"], [4, 3, 3]),
        (6, 3, ["--micro-batch", 8], 8),  # a rank is idle in the second pass
    ],
)
def test_gradients_are_as_close_as_the_plain_paths(trainer, tiny, mean, ranks, extra, slices):
    options = [*tiny, *extra]
    fused_checks.check_as_close_as_plain(trainer, trainer, options, mean, ranks, 1e-3, slices)
