"""Weights from other code give PyTorch's features, or are refused with the tensor's name."""

from driver import require

require("torch", "torchvision", "safetensors")

from pathlib import Path

import numpy as np
import pytest
import simclr_model
import torch
import torchvision
from driver import pictures, tensors
from evaluation import embedded, save
from safetensors.torch import save_file
from torch import nn

IMAGES = pictures(3, 40)
PLAIN = ["--mean", 0, "--std", 1]


def varied(model):
    """With batch norms that do something."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
    return model.eval()


def assert_loads_as(trainer, state, model):
    save_file(state, "theirs.safetensors")
    got = embedded(trainer, "theirs.safetensors", save("images.h5", IMAGES), *PLAIN)
    with torch.no_grad():
        wanted = model(torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255).flatten(1).numpy()
    assert wanted.std() > 0.01
    np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=1e-4, equal_nan=False)


def refusal(trainer, state):
    save_file(state, "theirs.safetensors")
    return trainer.refuses("inspect", "theirs.safetensors")


@pytest.fixture
def small():
    torch.manual_seed(1)
    return varied(simclr_model.ResNet("resnet18", 8, "imagenet"))


@pytest.mark.parametrize(
    ("arch", "prefix", "pool"),
    [("resnet18", "", True), ("resnet34", "model.0.", True), ("resnet50", "f.f.", False)],
)
def test_a_sequential_of_torchvisions_children(trainer, arch, prefix, pool):
    torch.manual_seed(2)
    resnet = getattr(torchvision.models, arch)()
    if not pool:
        resnet.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    children = [c for c in resnet.children() if pool or not isinstance(c, nn.MaxPool2d)][:-1]
    head = [nn.Flatten(), resnet.fc, nn.BatchNorm1d(1000), nn.ReLU(), nn.Linear(1000, 4)]
    whole = varied(nn.Sequential(*children, *head))
    assert_loads_as(trainer, whole.state_dict(prefix=prefix), nn.Sequential(*children))


def test_a_sequential_that_is_not_our_resnet_is_refused(trainer, small):
    stem = [small.conv1, small.bn1, nn.ReLU()]
    body = [nn.MaxPool2d(3, 2, 1), small.layer1, small.layer2, small.layer3, small.layer4]
    gate = nn.Sequential(nn.Linear(64, 4), nn.ReLU(), nn.Linear(4, 64))
    for children, cause in [
        ([*stem, *body[1:]], "max pool"),
        ([*stem[:2], nn.PReLU(), *body], "net.2.weight is unexpected"),
        ([*stem, *body, nn.BatchNorm2d(64)], "net.8.bias is unexpected"),
        ([*stem, *body, gate], "net.8.0.weight is unexpected"),
        ([nn.BatchNorm2d(3), *stem, *body], "net.0.running_mean is unexpected"),
        ([nn.Conv2d(1, 3, 1), small], "net.0.weight is unexpected"),
    ]:
        assert cause in refusal(trainer, nn.Sequential(*children).state_dict(prefix="net."))


def test_a_tensor_that_the_features_depend_on_is_refused_by_name(trainer, small):
    state = small.state_dict(prefix="module.")
    for name, shape in {
        "module.conv1.bias": [8],
        "module.conv2.weight": [8, 8, 3, 3],
        "module.maxpool.1.filt": [8, 1, 3, 3],
        "module.act1.weight": [1],
        "module.norm.weight": [64],
        "module.attnpool.q_proj.weight": [64, 64],
        "module.se.fc1.weight": [4, 64],
        "module.global_pool.p": [1],
        "module.layer3.0.gamma": [1],
        "module.scale": [],
        "module.pixel_std": [3, 1, 1],
        "normalize.mean": [1, 3, 1, 1],
    }.items():
        assert f"{name} is unexpected" in refusal(trainer, state | {name: torch.ones(shape)})
    quantized = {"module.conv1.bias": torch.ones(8, dtype=torch.int32)}
    assert "module.conv1.bias" in refusal(trainer, state | quantized)
    state["module.conv1.0.weight"] = state.pop("module.conv1.weight")
    assert "module.conv1.0.weight" in refusal(trainer, state)


def test_what_only_reads_the_features_is_ignored(trainer, small):
    state = small.state_dict()
    state |= nn.Sequential(nn.Linear(64, 9), nn.BatchNorm1d(9)).state_dict(prefix="g.")
    state |= {f"momentum_encoder.{name}": 0 * value for name, value in small.state_dict().items()}
    for name in ("fc.1.weight", "head.fc.weight", "projection_head.3.bias", "prototypes.weight"):
        state[name] = torch.ones(5, 9)
    state |= {"queue": torch.ones(9, 20), "queue_ptr": torch.zeros(1, dtype=torch.long)}
    state |= {"logit_scale": torch.ones([]), "conv1.bias": torch.zeros(8)}
    assert_loads_as(trainer, state, small)


def test_init_does_not_take_a_classifier_for_the_projection_head(trainer, small):
    state = small.state_dict() | nn.Linear(64, 3).state_dict(prefix="head.")
    metadata = {"stem": "imagenet", "head": "linear", "proj_dim": "3", "classifier": "true"}
    save_file(state, "tuned.safetensors", metadata)
    trainer("export", "--from", "tuned.safetensors", "--with-head", "--out", "again.safetensors")
    options = ["--data", save("images.h5", IMAGES), "--batch-size", 3, "--max-steps", 0]
    trainer(*options, "--init", "again.safetensors", "--out", "run", ranks=2)
    assert tensors("run")["head.3.weight"].shape == (128, 64)
    assert 'head = "mlp"' in Path("run/config.toml").read_text()


@pytest.mark.parametrize(
    ("name", "shape"), [("input_bn.weight", [3]), ("adapter.weight", [3, 1, 1, 1]), ("gem.p", [1])]
)
def test_a_layer_outside_the_prefix_that_changes_the_features(trainer, small, name, shape):
    assert name in refusal(trainer, small.state_dict(prefix="encoder.") | {name: torch.ones(shape)})
