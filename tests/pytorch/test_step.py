"""Loss, gradients and updates against PyTorch, from the same weights and views."""

from driver import require

require("torch", "safetensors")

import math
import shutil

import h5py
import peer
import pytest
import torch
from driver import (
    BUILD,
    ONE_RAW_STEP,
    Trainer,
    assert_close,
    gradients,
    losses,
    pictures,
    relative_error,
    rows,
    tensors,
)


def running(run):
    return {name: value for name, value in tensors(run).items() if "running" in name}


@pytest.mark.parametrize(
    ("extra", "temperature", "slices", "ranks"),
    [
        ([], 0.2, None, None),
        (["--stem", "imagenet", "--image-size", 33, "--head", "linear"], 0.5, None, 3),
        (["--head", "linear-relu", "--mean", "0.4,0.5,0.6", "--std", 0.25], 0.05, None, 2),
        (["--proj-dim", 13, "--proj-hidden", 21], 0.01, None, None),
        (["--micro-batch", 4], 0.2, 4, 3),
        (["--head-layers", 4, "--proj-hidden", 21], 0.2, None, 2),
    ],
)
def test_tiny_networks_match_on_every_tensor(trainer, tiny, extra, temperature, slices, ranks):
    options = [*tiny, *extra, "--temperature", temperature]
    want = peer.step(*peer.starting_point(trainer, options), temperature, torch.float64, slices)
    trainer(*options, *ONE_RAW_STEP, "--out", "run", ranks=ranks)
    assert losses("run")[0] == pytest.approx(want["loss"], abs=1e-4)
    assert rows("run")[0]["top1"] == pytest.approx(want["top1"])
    assert_close(gradients("run"), want["gradients"], 1e-4)
    assert_close(running("run"), want["running"], 1e-4)


def test_batch_norm_of_each_rank_alone(trainer, tiny):
    tiny += ["--seed", 1]  # under seed 0 a ReLU is so near zero that PyTorch's own fp32 flips it
    want = peer.step(*peer.starting_point(trainer, tiny), 0.2, torch.float64, [4, 3, 3])
    trainer(*tiny, *ONE_RAW_STEP, "--sync-bn", "rank", "--out", "run", ranks=3)
    assert losses("run")[0] == pytest.approx(want["loss"], abs=1e-4)
    assert_close(gradients("run"), want["gradients"], 1e-4)


@pytest.mark.parametrize(("arch", "size", "batch"), [("resnet18", 32, 6), ("resnet50", 96, 3)])
def test_full_networks_are_as_close_to_double_as_pytorch_is(trainer, arch, size, batch):
    """A few ReLUs flip under any rounding, so the bound is thrice PyTorch's own worst error."""
    with h5py.File("images.h5", "w") as file:
        file["images"] = pictures(8, size)
    ours, theirs = [], []
    for seed in range(3):
        options = ["--data", "images.h5", "--arch", arch, "--batch-size", batch, "--seed", seed]
        model, views = peer.starting_point(trainer, options)
        want = peer.step(model, views, 0.2, torch.float64)
        single = peer.step(model, views, 0.2, torch.float32)
        trainer(*options, *ONE_RAW_STEP, "--out", "run", ranks=2)
        assert losses("run")[0] == pytest.approx(want["loss"], abs=1e-4)
        for errors, got in ((ours, gradients("run")), (theirs, single["gradients"])):
            errors += [relative_error(got[name], g) for name, g in want["gradients"].items()]
        print(f"seed {seed}: loss off by {abs(losses('run')[0] - want['loss']):.1e}")
        shutil.rmtree("run")
        shutil.rmtree("start")
    print(f"worst gradient error: ours {max(ours):.2e}, PyTorch's {max(theirs):.2e}")
    assert all(error <= 3 * max(theirs) + 1e-4 for error in ours)


class Lars(torch.optim.Optimizer):
    """The rule of google-research/simclr, which PyTorch does not ship."""

    def __init__(self, groups, lr, momentum):
        super().__init__(groups, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                gradient = weight.grad + group["weight_decay"] * weight
                trust = 0.001 * weight.norm() / gradient.norm() if weight.ndim > 1 else 1
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                weight -= velocity.mul_(group["momentum"]).add_(group["lr"] * trust * gradient)


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize(
    ("name", "make", "rate"),
    [
        ("adamw", torch.optim.AdamW, 0.01),
        ("adam", torch.optim.Adam, 0.01),
        ("sgd", lambda groups, lr: torch.optim.SGD(groups, lr, momentum=0.8), 0.5),
        ("lars", lambda groups, lr: Lars(groups, lr, momentum=0.8), 20),
    ],
)
def test_ten_updates_on_identical_gradients(tmp_path, tiny, name, make, rate, clips):
    limit = 2 if clips else 0
    recorder = Trainer(BUILD / "tests" / "record_updates")
    recorder(
        *tiny,
        *["--optimizer", name, "--lr", rate, "--momentum", 0.8, "--weight-decay", 0.05],
        *["--epochs", 3, "--warmup-epochs", 1, "--lr-scaling", "sqrt", "--max-steps", 10],
        *["--clip-grad", limit, "--out", tmp_path / "updates.h5"],
    )
    with h5py.File(tmp_path / "updates.h5") as file:
        weights = {k: torch.tensor(v[()]) for k, v in file["weights/0"].items()}
        groups = [
            {"params": [w for w in weights.values() if w.ndim > 1], "weight_decay": 0.05},
            {"params": [w for w in weights.values() if w.ndim == 1], "weight_decay": 0},
        ]
        optimizer = make(groups, lr=rate * math.sqrt(10 / 256))
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda i: (i + 1) / 4 if i < 4 else (1 + math.cos(math.pi * (i - 4) / 8)) / 2
        )
        norms = []
        for step in range(1, 11):
            for key, weight in weights.items():
                weight.grad = torch.tensor(file[f"gradients/{step}/{key}"][()])
            if clips:
                norms.append(torch.nn.utils.clip_grad_norm_(weights.values(), limit))
            optimizer.step()
            schedule.step()
            ours = {k: v[()] for k, v in file[f"weights/{step}"].items()}
            assert_close(ours, {k: w.numpy() for k, w in weights.items()}, 1e-5)
        assert relative_error(ours["conv1.weight"], file["weights/0/conv1.weight"][()]) > 1e-3
        assert not clips or max(norms) > 2 * limit
