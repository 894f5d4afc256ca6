"""MoCo v3, BYOL, VICReg, Barlow Twins, DINO and multi-crop on the CPU, against their oracles."""

from driver import require

require("torch", "timm", "lightly", "safetensors")

import math

import h5py
import numpy as np
import pytest
import simclr_model
import torch
from driver import BUILD, Trainer, assert_close, pictures, rows
from evaluation import embedded, save
from pytorch import method_checks, vit_peer
from pytorch.method_checks import METHODS, check_first_step

each_method = pytest.mark.parametrize("objective", METHODS)


@each_method
@pytest.mark.parametrize(
    ("encoder", "ranks", "micro_batch"),
    [("resnet", None, 0), ("resnet", 3, 0), ("vit", None, 0), ("vit", 3, 0), ("vit", 3, 8)],
)
def test_loss_raw_gradients_and_teacher(trainer, objective, encoder, ranks, micro_batch):
    check_first_step(trainer, trainer, objective, encoder, ranks, micro_batch=micro_batch)


@pytest.mark.parametrize(
    ("objective", "batch"), [("mocov3", 513), ("vicreg", 513), ("barlow", 513), ("dino", 129)]
)
def test_ranks_with_different_numbers_of_chunks(trainer, objective, batch):
    extra = ["--head", "linear", "--image-size", 8]
    check_first_step(trainer, trainer, objective, "vit", 2, *extra, batch=batch)


def test_dino_without_local_crops(trainer):
    check_first_step(trainer, trainer, "dino", "vit", 2, "--local-crops", 0)


@pytest.mark.parametrize(
    ("objective", "encoder", "ranks"), [("simclr", "resnet", None), ("dcl", "vit", 3)]
)
def test_a_contrastive_loss_with_local_crops(trainer, objective, encoder, ranks):
    check_first_step(trainer, trainer, objective, encoder, ranks, "--local-crops", 4)


@each_method
def test_validation_and_the_export_use_the_right_network(trainer, objective):
    """With no augmentation but flips, of images that a flip does not change."""
    half = pictures(12, 8, 4)
    images = np.concatenate([half, half[:, :, ::-1]], axis=2)
    data = save("images.h5", images)
    options = ["--data", data, *method_checks.small(objective, "vit"), "--batch-size", 12]
    options += ["--crop-min-scale", 1, "--jitter-prob", 0, "--gray-prob", 0, "--solarize-prob", 0]
    options += ["--local-crops", 0, "--max-steps", 0, "--out", "run"]
    trainer(*options)
    vit_peer.perturb("run")
    trainer(*options, "--val-data", data)

    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).double() / 255
    views = [pixels.expand(2, *pixels.shape)]
    loss, student, teacher = method_checks.oracle_loss("run", views, training=False)
    (row,) = rows("run")
    assert row["val_loss"] == pytest.approx(loss.item(), abs=1e-4)

    network = teacher if objective == "dino" else student
    features = network.encoder(pixels).detach()
    np.testing.assert_allclose(embedded(trainer, "run", data), features, atol=1e-4, equal_nan=False)
    shares = np.linalg.svd(features, compute_uv=False)
    shares = shares / shares.sum() + 1e-7
    assert row["effective_rank"] == pytest.approx(np.exp(-shares @ np.log(shares)), rel=1e-4)

    trainer("export", "--from", "run", "--out", "model.safetensors", "--with-head")
    model = simclr_model.load("model.safetensors").double()
    torch.testing.assert_close(model.head(model(pixels)), network.head(features))


def test_ten_updates_of_a_continued_dino_run_are_adamws(tmp_path, tiny):
    """Layer decay, frozen parts, growing weight decay and clipping, on identical gradients."""
    recorder = Trainer(BUILD / "tests" / "record_updates")
    recorder(
        *[*tiny, *method_checks.small("dino", "vit"), "--epochs", 3, "--warmup-epochs", 0],
        *["--lr", 0.01, "--final-lr-fraction", 0.2, "--layer-decay", 0.5, "--bias-lr-scale", 2],
        *["--encoder-lr-scale", 0.3, "--freeze-encoder-epochs", 1.5, "--clip-grad", 0.05],
        *["--max-steps", 10, "--out", tmp_path / "updates.h5"],
    )

    def settings(name, weight):
        part, number, *_ = f"{name}.".split(".")
        layer = {"blocks": number, "norm": 1, "head": 2, "prototypes": 2}.get(part, -1)
        in_head = part in ("head", "prototypes")
        scale = 0.5 ** (2 - int(layer)) * (1 if in_head else 0.3) * (2 if weight.ndim == 1 else 1)
        frozen_steps = {"head": 0, "prototypes": 4}.get(part, 6)
        return {"params": [weight], "scale": scale, "frozen_steps": frozen_steps}

    with h5py.File(tmp_path / "updates.h5") as file:
        weights = {name: torch.tensor(values[()]) for name, values in file["weights/0"].items()}
        optimizer = torch.optim.AdamW([settings(*pair) for pair in weights.items()])
        norms = []
        for step in range(10):
            cosine = (1 + math.cos(math.pi * step / 12)) / 2
            for (name, weight), group in zip(weights.items(), optimizer.param_groups, strict=True):
                group["lr"] = 0.01 * (0.2 + 0.8 * cosine) * group["scale"]
                group["weight_decay"] = (0.4 - 0.36 * cosine) * (weight.ndim > 1)
                if step >= group["frozen_steps"]:
                    weight.grad = torch.tensor(file[f"gradients/{step + 1}/{name}"][()])
                    norms.append(torch.nn.utils.clip_grad_norm_(weight, 0.05))
            optimizer.step()
            ours = {name: values[()] for name, values in file[f"weights/{step + 1}"].items()}
            assert_close(ours, {name: weight.numpy() for name, weight in weights.items()}, 1e-5)
    assert min(norms) < 0.05 < max(norms)
