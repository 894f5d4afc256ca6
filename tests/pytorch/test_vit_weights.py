"""Other people's ViTs: timm's names, and folders of transformers."""

from driver import require, unavailable

require("torch", "timm", "transformers", "safetensors", "huggingface_hub")

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from driver import pictures, tensors
from evaluation import embedded, save
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def as_input(images, image_mean, image_std, **_):
    return torch.from_numpy((images / 255 - image_mean) / image_std).permute(0, 3, 1, 2).float()


def assert_features(got, want, tolerance=1e-4):
    assert want.std(0).mean() > 0.01
    np.testing.assert_allclose(got, want.detach(), atol=tolerance, rtol=0, equal_nan=False)


def randomised(model):
    torch.manual_seed(0)
    for tensor in model.state_dict().values():
        tensor += 0.1 * torch.randn(tensor.shape)
    return model.eval()


def small_timm(**options):
    sizes = {"img_size": 16, "patch_size": 4, "embed_dim": 64, "depth": 2, "num_heads": 1}
    return randomised(timm.models.VisionTransformer(**sizes | options, dynamic_img_size=True))


@pytest.mark.parametrize(
    ("name", "sides"),
    [("facebook/dinov2-small", (224, 98, 546)), ("google/vit-base-patch16-224", (224,))],
)
def test_embed_matches_transformers(trainer, name, sides):
    try:
        for file in ("config.json", "model.safetensors", "preprocessor_config.json"):
            path = Path(hf_hub_download(name, file))
    except OSError as error:
        unavailable(f"{name} cannot be fetched: {error}")
    model = transformers.AutoModel.from_pretrained(path.parent)
    for side in sides:
        images = pictures(2, side)
        with torch.no_grad():
            want = model(as_input(images, **json.loads(path.read_text()))).last_hidden_state[:, 0]
        got = embedded(trainer, path.parent, save("images.h5", images), "--image-size", side)
        print(f"{name} at {side} px: largest difference {np.abs(got - want.numpy()).max():.1e}")
        assert_features(got, want, 1e-3)


def save_folder(kind, **options):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = getattr(transformers, f"{kind}Config")(**sizes, image_size=16, patch_size=4, **options)
    model = randomised(getattr(transformers, f"{kind}Model")(config))
    model.save_pretrained("folder")
    return model


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"intermediate_size": 48, "layer_norm_eps": 0.01}),
        ("Dinov2", {}),
        ("Dinov2WithRegisters", {"num_register_tokens": 3}),
    ],
)
def test_a_folder_keeps_its_epsilon_normalisation_and_resizing(trainer, kind, options):
    model = save_folder(kind, **options)
    processor = {"image_mean": [0.2, 0.3, 0.4], "image_std": 0.5}
    Path("folder/preprocessor_config.json").write_text(json.dumps(processor))
    trainer("export", "--from", "folder", "--out", "converted.safetensors")
    resizes = {"interpolate_pos_encoding": True} if kind == "ViT" else {}
    for side, source in ((16, "folder"), (12, "converted.safetensors"), (24, "folder")):
        images = pictures(4, side)
        want = model(as_input(images, **processor), **resizes).last_hidden_state[:, 0]
        assert_features(embedded(trainer, source, save("images.h5", images)), want)

    trainer(
        "--data",
        "images.h5",
        "--init",
        "folder",
        "--batch-size",
        4,
        "--max-steps",
        0,
        "--out",
        "run",
    )
    assert_features(embedded(trainer, "run", "images.h5"), want)
    assert "4 attention heads" in trainer("inspect", "folder").stdout


def test_a_vit_folder_without_a_processor_is_normalised_as_its_default_one_does(trainer):
    model = save_folder("ViT", intermediate_size=48)
    images = pictures(4, 16)
    want = model(as_input(images, 0.5, 0.5)).last_hidden_state[:, 0]
    assert_features(embedded(trainer, "folder", save("images.h5", images)), want)
    small = ["--data", save("small.h5", pictures(4, 4)), "--batch-size", 4, "--dry-run"]
    assert "A larger --image-size" in trainer("--init", "folder", *small).stderr


def test_folders_that_would_be_misread_are_refused(trainer):
    save_folder("Dinov2")
    command = ["embed", "--from", "folder", "--data", save("images.h5", pictures(2, 16))]
    command += ["--out", "features.h5"]
    assert "trained with 4" in trainer.refuses(*command, "--heads", 2)
    assert "choose 12 or 16" in trainer.refuses(*command, "--image-size", 15)
    assert "is an input" in trainer.refuses(
        "export", "--from", "folder", "--out", "folder/model.safetensors"
    )
    config = json.loads(Path("folder/config.json").read_text())
    for changes, cause in [
        ({"model_type": "beit"}, "model_type 'beit'"),
        ({"hidden_act": "quick_gelu"}, "hidden_act 'quick_gelu'"),
        ({"hidden_size": 64}, "describes 2 of width 64"),
        ({"num_attention_heads": 3}, "multiple of 8"),
        ({"num_attention_heads": "four"}, "config.json"),
        ({"image_size": [8, 32]}, "not square"),
        ({"layer_norm_eps": -1}, "layer_norm_eps"),
    ]:
        Path("folder/config.json").write_text(json.dumps(config | changes))
        assert cause in trainer.refuses(*command)
    Path("folder/config.json").unlink()
    assert "config.json" in trainer.refuses(*command)
    save_folder("Dinov2", use_swiglu_ffn=True)
    assert "mlp.fc1.weight" in trainer.refuses(*command)
    Path("folder/model.safetensors").unlink()
    assert "has no model.safetensors" in trainer.refuses(*command)


@pytest.mark.parametrize(
    ("options", "prefix"),
    [
        ({}, ""),
        ({"global_pool": "avg", "init_values": 0.5}, "module.base_encoder."),
        ({"reg_tokens": 4, "no_embed_class": True}, "teacher.backbone."),
    ],
)
def test_timms_names_are_found_under_any_prefix(trainer, options, prefix):
    model = small_timm(**options)
    state = {prefix + name: tensor for name, tensor in model.state_dict().items()}
    if prefix:
        other = "student.backbone." if "teacher" in prefix else "module.momentum_encoder."
        state |= {other + name: 0 * tensor for name, tensor in model.state_dict().items()}
    save_file(state, "theirs.safetensors")
    images = pictures(4, 24)
    want = model.forward_head(model.forward_features(as_input(images, **IMAGENET)), pre_logits=True)
    assert_features(embedded(trainer, "theirs.safetensors", save("images.h5", images)), want)


def test_the_number_of_heads_is_never_guessed_in_silence(trainer):
    model = small_timm(num_heads=2, num_classes=0)
    Path("folder").mkdir()
    save_file(model.state_dict(), "folder/model.safetensors")
    images = pictures(4, 16)
    data = save("images.h5", images)
    command = ["embed", "--from", "folder", "--data", data, "--out", "guessed.h5"]
    assert "the usual 1 are assumed" in trainer(*command).stderr
    got = embedded(trainer, "folder", data, "--heads", 2)
    assert_features(got, model(as_input(images, **IMAGENET)))

    config = {
        "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3},
        "model_args": {"num_heads": 2},
    }
    Path("folder/config.json").write_text(json.dumps(config))
    assert_features(embedded(trainer, "folder", data), model(as_input(images, 0.5, 0.5)))
    Path("folder/config.json").write_text(json.dumps(config | {"global_pool": "avg"}))
    assert "global_pool 'avg'" in trainer.refuses(*command)
    config["model_args"]["act_layer"] = "quick_gelu"
    Path("folder/config.json").write_text(json.dumps(config))
    assert "'act_layer' among its model_args" in trainer.refuses(*command)

    save_file(small_timm(embed_dim=32).state_dict(), "narrow.safetensors")
    assert "--heads" in trainer.refuses(*command, "--from", "narrow.safetensors")


def test_variants_with_other_tensors_are_refused_by_name(trainer):
    command = ["embed", "--from", "m.safetensors", "--data", save("images.h5", pictures(2, 16))]
    plain = small_timm().state_dict()
    for state, cause in [
        (small_timm(pre_norm=True).state_dict(), "norm_pre.bias is unexpected"),
        (small_timm(qk_norm=True).state_dict(), "attn.k_norm.bias is unexpected"),
        (small_timm(global_pool="map").state_dict(), "attn_pool."),
        (small_timm(qkv_bias=False).state_dict(), "qkv.bias is missing"),
        (small_timm(img_size=(16, 20)).state_dict(), "not a square grid"),
        (small_timm(reg_tokens=8).state_dict(), "both with and without"),
        (small_timm(img_size=(16, 32), patch_size=(4, 8)).state_dict(), "has shape"),
        (plain | {"dist_token": torch.zeros(1, 1, 64)}, "dist_token is unexpected"),
        (plain | {"norm.bias": torch.full([64], torch.nan)}, "norm.bias is not finite"),
        (plain | {"pixel_mean": torch.zeros(3)}, "pixel_mean is unexpected"),
    ]:
        save_file(state, "m.safetensors")
        assert cause in trainer.refuses(*command, "--out", "features.h5")
    save_file(small_timm(img_size=(16, 24)).state_dict(), "m.safetensors")
    assert "a grid of 5 x 5 patches" in trainer(*command, "--out", "features.h5").stderr


def test_init_adapts_the_patch_projection_as_timm_does(trainer):
    save_file(small_timm().state_dict(), "rgb.safetensors")
    options = ["--data", save("bands.h5", pictures(4, 16, channels=5)), "--batch-size", 4]
    options += ["--init", "rgb.safetensors", "--max-steps", 0]
    trainer(*options, "--out", "run")
    want = timm.models.adapt_input_conv(5, load_file("rgb.safetensors")["patch_embed.proj.weight"])
    np.testing.assert_allclose(tensors("run")["patch_embed.proj.weight"], want, rtol=1e-6)
    for other in (["--arch", "resnet18"], ["--arch", "vit_base"], ["--depth", 3]):
        assert "not the model asked for" in trainer.refuses(*options, *other, "--out", "other")
