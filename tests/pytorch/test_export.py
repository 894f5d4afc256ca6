"""Exported weights in torchvision, and their initial distribution."""

from driver import require

require("torch", "torchvision", "safetensors")

import json

import peer
import pytest
import simclr_model
import torch
import torchvision
from safetensors import safe_open
from safetensors.torch import load_file

STANDARD = ["--stem", "imagenet", "--image-size", 32, "--batch-size", 4, "--optimizer", "sgd"]


@pytest.mark.parametrize("arch", list(simclr_model.STAGES))
def test_loads_strictly_into_torchvision(trainer, arch):
    trainer("--arch", arch, *STANDARD, "--lr", 0, "--max-steps", 2, "--mean", 0.5, "--out", "run")
    trainer("export", "--from", "run", "--out", "encoder.safetensors")
    model = getattr(torchvision.models, arch)()
    model.fc = torch.nn.Identity()
    state = load_file("encoder.safetensors")
    assert state.keys() == model.state_dict().keys()
    model.load_state_dict(state, strict=True)
    assert model.layer4[0].bn1.num_batches_tracked == 2

    torch.manual_seed(0)
    images = torch.rand(3, 3, 32, 32)
    ours = simclr_model.load("encoder.safetensors")
    torch.testing.assert_close(ours.train()(images), model.train()(images))
    with safe_open("encoder.safetensors", "pt") as file:
        metadata = file.metadata()
        assert json.loads(metadata.pop("dataset"))["shards"] == []
        assert metadata == {
            "format": "pt",
            "arch": arch,
            "width": "64",
            "stem": "imagenet",
            "image_size": "32",
            "mean": "0.5,0.5,0.5",
            "std": "1,1,1",
        }


def test_weights_start_as_torchvision_draws_them(trainer):
    trainer("--arch", "resnet50", *STANDARD, "--max-steps", 0, "--out", "run")
    torch.manual_seed(0)
    model = torchvision.models.resnet50()
    model.fc = torch.nn.Identity()
    model.head = simclr_model.make_head("mlp", 2048, 2048, 128)
    ours = peer.exported(trainer, "run").state_dict()
    for name, theirs in model.state_dict().items():
        if theirs.unique().numel() == 1:
            assert torch.equal(ours[name], theirs), name
            continue
        # Two samples' Kolmogorov-Smirnov distance, at a chance of about 1e-7 of a false alarm.
        a, b = (t.flatten()[:20000].sort().values for t in (ours[name], theirs))
        distance = (torch.searchsorted(b, a) - torch.arange(len(a))).abs().max() / len(a)
        assert distance < 2.9 * (2 / len(a)) ** 0.5, name
    assert not torch.equal(ours["layer1.1.conv2.weight"], ours["layer1.2.conv2.weight"])
