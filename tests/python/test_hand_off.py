"""load_encoder, and the manual's timm backbones, against the features of embed."""

from driver import require

require("torch", "timm", "safetensors")

import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
import simclr_trainer as st
import timm
import torch
from driver import SOURCE, pictures, relative_error, skip_under_address_sanitizer
from manual_pages import blocks

IMAGES = pictures(8, 16, seed=2)
RESNET, VIT = (text for _, text in blocks(SOURCE / "docs/pytorch.md") if "features_only" in text)
NORMALISED = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
A_FEW_STEPS = {"batch_size": 4, "epochs": 1, "optimizer": "sgd", "device": "cpu", **NORMALISED}


def normalised(encoder, images):
    pixels = (images / 255 - encoder.mean) / encoder.std
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def assert_same(got, want):
    assert got.shape == want.shape and relative_error(got.detach().numpy(), want) < 1e-4


def test_a_run_a_checkpoint_and_an_export_give_the_features_of_embed(run):
    want = st.embed(run, IMAGES, device="cpu")
    for model in (run, run.checkpoints[-1], str(st.export(run, "encoder.safetensors"))):
        encoder = st.load_encoder(model)
        assert not encoder.training and encoder.class_names is None
        assert_same(encoder(normalised(encoder, IMAGES)), want)
    assert st.load_encoder(run, with_head=True).head(torch.tensor(want)).shape == (8, 16)


@pytest.mark.parametrize("method", [{"method": "linear"}, {"method": "finetune", "epochs": 2}])
def test_a_classifier_gives_the_probabilities_of_predict(run, method):
    labels = ["b", "=a", 'c "ü"', "b"] * 2
    data = {"train_labels": labels, "test_labels": labels, "device": "cpu"}
    st.evaluate(run, IMAGES, IMAGES, out="classifier.safetensors", **data, **method)
    want = st.predict("classifier.safetensors", IMAGES, device="cpu")
    model = st.load_encoder("classifier.safetensors")
    assert model.class_names == want.classes.tolist() == ["=a", "b", 'c "ü"']
    assert_same(model.head(model(normalised(model, IMAGES))).softmax(1), want.probabilities)


def test_what_is_no_model_is_refused_in_the_programs_words():
    np.save("images.npy", IMAGES)
    for path in ("images.npy", "missing"):
        with pytest.raises(st.InputError, match=path):
            st.load_encoder(path)


def test_the_model_file_stands_alone_and_the_package_needs_no_pytorch(run):
    shutil.copy(SOURCE / "python/simclr_model.py", ".")
    st.export(run, "encoder.safetensors")
    alone = "import simclr_model; assert simclr_model.load('encoder.safetensors').features == 64"
    subprocess.run([sys.executable, "-E", "-c", alone], check=True)
    light = "import sys, simclr_trainer; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", light], check=True)


def test_a_users_own_copy_of_the_model_file_is_not_used(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "simclr_model", types.ModuleType("simclr_model"))
    assert st.load_encoder(run).features == 64


def follow(text, encoder, images):
    names = {"st": st, "timm": timm, "torch": torch}
    names |= {"encoder": encoder, "x": normalised(encoder, images)}
    exec(text, names)
    backbone, maps = names["backbone"], names["maps"]
    side = images.shape[1]
    about = zip(backbone.feature_info.channels(), backbone.feature_info.reduction(), strict=True)
    assert [tuple(each.shape) for each in maps] == [(8, c, side // r, side // r) for c, r in about]
    return backbone, maps


@pytest.mark.parametrize("stem, side", [("imagenet", 64), ("cifar", 16)])
def test_a_resnet_as_a_timm_backbone(stem, side):
    skip_under_address_sanitizer()
    images = pictures(8, side)
    run = st.train(images, out="run", stem=stem, **A_FEW_STEPS)
    _, maps = follow(RESNET.replace("resnet50", "resnet18"), st.load_encoder(run), images)
    assert_same(maps[-1].mean((2, 3)), st.embed(run, images, device="cpu"))


def test_a_vit_as_a_timm_backbone():
    sizes = {"width": 32, "heads": 2, "depth": 2, "norm_eps": 1e-3}
    run = st.train(IMAGES, out="runs/vit", arch="vit_tiny", **sizes, **A_FEW_STEPS)
    encoder = st.load_encoder(run)
    backbone, maps = follow(VIT, encoder, IMAGES)
    tokens = backbone.model.forward_features(normalised(encoder, IMAGES))
    assert_same(tokens[:, 0], st.embed(run, IMAGES, device="cpu"))
    torch.testing.assert_close(maps[0].flatten(2).mT, tokens[:, 1:])
