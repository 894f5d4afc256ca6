"""Other people's weights: embed against PyTorch, k-NN against NumPy, the probe against sklearn."""

from driver import require, unavailable

require("torch", "torchvision", "safetensors", "huggingface_hub", "sklearn")

import gzip
from pathlib import Path

import numpy as np
import peer
import pytest
import simclr_model
import torch
import torch.nn.functional as F
import torchvision
from driver import pictures, rows, tensors
from evaluation import embedded, evaluated, is_among_best, knn_votes, save, stripes
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
FASHION = Path("/usr/share/datasets/fashion-mnist")


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def timm(request):
    try:
        return request.param, hf_hub_download(f"timm/{request.param}.a1_in1k", "model.safetensors")
    except OSError as error:
        unavailable(f"timm's weights cannot be fetched: {error}")


def as_input(images, mean=MEAN, std=STD):
    scaled = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    return torchvision.transforms.functional.normalize(scaled, mean, std)


def assert_features_match(got, model, images):
    with torch.no_grad():
        wanted = model.eval()(images).numpy()
    assert wanted.std() > 0.01
    np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=0, equal_nan=False)


def test_embed_matches_pytorch(trainer, timm):
    arch, weights = timm
    model = getattr(torchvision.models, arch)()
    model.load_state_dict(load_file(weights))
    model.fc = torch.nn.Identity()
    images = pictures(3, 224)
    features = embedded(trainer, weights, save("images.h5", images))
    assert_features_match(features, model, as_input(images))

    wide = pictures(3, 100, 140)
    centres = F.interpolate(as_input(wide[:, :, 20:120]), 75, mode="bilinear", antialias=True)
    features = embedded(trainer, weights, save("wide.h5", wide), "--image-size", 75)
    assert_features_match(features, model, centres)


def fashion(count):
    if not FASHION.exists():
        unavailable("Debian's dataset-fashion-mnist is not installed")
    images, labels = (
        np.frombuffer(gzip.decompress(Path(FASHION, name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("t10k-images-idx3-ubyte.gz", 16), ("t10k-labels-idx1-ubyte.gz", 8))
    )
    return images.reshape(-1, 28, 28, 1)[:count], labels[:count]


def test_knn_and_the_probe_match_their_peers(trainer, timm):
    weights = timm[1]
    images, labels = fashion(900)
    train, test = slice(500), slice(500, None)
    features = embedded(trainer, weights, save("all.h5", images))
    data = [weights, save("a.h5", images[train], labels[train])]
    data.append(save("b.h5", images[test], labels[test]))

    votes = knn_votes(features[train], labels[train], features[test])
    wanted = is_among_best(votes, labels[test]).mean()
    assert evaluated(trainer, *data)["top1"] == pytest.approx(wanted, abs=1.01 / 400)

    probe = evaluated(trainer, *data, "--method", "linear")
    regression = LogisticRegression(max_iter=1000)
    if "alpha" in regression.get_params():  # which replaces C from scikit-learn 1.10 on
        regression.set_params(alpha=probe["l2"])
    else:
        regression.set_params(C=1 / (probe["l2"] * 500))
    theirs = make_pipeline(StandardScaler(), regression).fit(features[train], labels[train])
    assert probe["top1"] == pytest.approx(theirs.score(features[test], labels[test]), abs=0.01)
    assert probe["top1"] > 0.55


def small_model(arch="resnet18", stem="imagenet"):
    """With batch norms that do something."""
    torch.manual_seed(0)
    model = simclr_model.ResNet(arch, 8, stem)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.3, 0.3)))
    return model


@pytest.mark.parametrize(
    ("arch", "stem", "dtype", "prefix"),
    [
        ("resnet34", "cifar", torch.float16, "module."),
        ("resnet101", "imagenet", torch.bfloat16, "_orig_mod.backbone."),
        ("resnet152", "cifar", torch.float32, "module.encoder_q."),
    ],
)
def test_architecture_type_and_prefix_are_worked_out(trainer, arch, stem, dtype, prefix):
    model = small_model(arch, stem).to(dtype)
    state = {prefix + name: tensor for name, tensor in model.state_dict().items()}
    state[prefix + "fc.weight"] = torch.zeros(5, model.features)
    if "encoder_q" in prefix:
        state |= {name.replace("_q", "_k"): 0 * tensor for name, tensor in state.items()}
    save_file(state, "theirs.safetensors")
    images = pictures(4, 13)
    data = save("images.h5", images)
    features = embedded(trainer, "theirs.safetensors", data, "--mean", 0.5, "--std", 1)
    assert_features_match(features, model.float(), as_input(images, 0.5, 1))

    options = ["--data", data, "--init", "theirs.safetensors", "--batch-size", 4]
    trainer(*options, "--max-steps", 0, "--out", "run")
    for name, ours in tensors("run").items():
        assert name.startswith("head.") or np.array_equal(ours, model.state_dict()[name])
    assert f"mean = {MEAN}" in Path("run/config.toml").read_text()


def test_wrong_and_damaged_files_are_refused(trainer):
    state = small_model().state_dict()
    command = ["embed", "--from", "m.safetensors", "--data", save("images.h5", pictures(2, 8))]
    command += ["--out", "features.h5"]
    for changes, cause in [
        ({"layer2.0.bn1.bias": None}, "layer2.0.bn1.bias is missing"),
        ({"layer1.1.conv2.weight": torch.zeros(8, 4, 3, 3)}, "[8, 4, 3, 3], not [8, 8, 3, 3]"),
        ({"layer1.0.se.fc1.weight": torch.zeros(1)}, "layer1.0.se.fc1.weight is unexpected"),
        ({"bn1.weight": torch.full([8], torch.nan)}, "bn1.weight is not finite"),
        ({"bn1.running_var": -torch.ones(8)}, "bn1.running_var is negative"),
        ({name: 1e30 * state[name] for name in ("conv1.weight", "bn1.weight")}, "not finite"),
        ({"layer1.0.conv1.weight": None}, "not a ResNet"),
    ]:
        save_file({k: v for k, v in (state | changes).items() if v is not None}, "m.safetensors")
        assert cause in trainer.refuses(*command)
    save_file(state, "m.safetensors")
    whole = Path("m.safetensors").read_bytes()
    for damaged in (b"", whole[:-9], b"\xff" * 8 + whole[8:], whole[:8] + b"[" + whole[9:]):
        Path("m.safetensors").write_bytes(damaged)
        assert "not a whole safetensors file" in trainer.refuses(*command)
    assert not list(Path().glob("features*"))


@pytest.mark.parametrize(
    ("objective", "head"),
    [
        ("simclr", []),
        ("simclr", ["--head", "linear-relu"]),
        ("dcl", ["--head-layers", 3]),
        ("supcon", []),
    ],
)
def test_the_validation_loss_is_pytorchs_in_eval_mode(trainer, objective, head):
    """With no augmentation but flips, of images that a flip does not change."""
    half = pictures(12, 8, 4)
    images = np.concatenate([half, half[:, :, ::-1]], axis=2)
    labels = np.arange(12) % 4 - 1
    data = save("images.h5", images, labels if objective == "supcon" else None)
    plain = ["--crop-min-scale", 1, "--jitter-prob", 0, "--gray-prob", 0, "--temperature", 0.2]
    plain += ["--objective", objective]
    options = ["--width", 8, *head, "--proj-dim", 10, "--batch-size", 12, "--epochs", 25]
    trainer("--data", data, "--val-data", data, *plain, *options, "--val-every", 25, "--out", "run")
    model = peer.exported(trainer, "run")
    with torch.no_grad():
        projections = model.head(model(as_input(images, 0, 1)))
    loss, top1 = peer.loss_of(objective, labels)(projections.expand(2, -1, -1), 0.2)
    assert rows("run")[-1]["val_loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert rows("run")[-1]["val_top1"] == pytest.approx(top1.item())


@pytest.mark.parametrize(("epochs", "last_gains"), [(4, 1), (2, 1e-4)])
def test_fine_tuning_takes_pytorchs_steps(trainer, epochs, last_gains):
    """Adam hides a gradient's scale, unless small gains bring it down to epsilon."""
    images, labels = stripes(13, classes=3, side=8)
    data = save("images.h5", images, labels)
    model = small_model(stem="cifar")
    for name in ("0.downsample.1", "0.bn2", "1.bn2"):
        model.state_dict()[f"layer4.{name}.weight"].mul_(last_gains)
    save_file(model.state_dict(), "start.safetensors")
    plain = ["--crop-min-scale", 1, "--flip-prob", 0, "--weight-decay", 0]
    options = ["--method", "finetune", "--epochs", epochs, *plain, "--out", "tuned.safetensors"]
    result = evaluated(trainer, "start.safetensors", data, data, *options, ranks=2)

    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.head = torch.nn.Linear(model.features, 3)
    for tensor in model.head.parameters():
        torch.nn.init.zeros_(tensor)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model.head(model(as_input(images))), torch.from_numpy(labels)).backward()
        optimizer.step()
        schedule.step()

    tuned = simclr_model.load("tuned.safetensors")
    for name, theirs in model.state_dict().items():
        moved = (theirs - start.get(name, 0)).double().norm()
        assert (tuned.state_dict()[name] - theirs).double().norm() < 0.02 * moved, name
    answers = tuned.head(tuned(as_input(images))).argmax(1).numpy()
    assert result["top1"] == pytest.approx((answers == labels).mean())
