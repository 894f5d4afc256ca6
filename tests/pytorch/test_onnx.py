"""ONNX exports: ONNX's checker and schema, and ONNX Runtime against embed and PyTorch."""

from driver import require

require("onnx", "onnxruntime", "torch", "safetensors")

import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import simclr_model
import torch
from driver import SOURCE, pictures
from evaluation import embedded, evaluated, save, stripes
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

RESNET = ["--width", 8]
VIT = ["--arch", "vit_tiny", "--width", 48, "--heads", 3, "--depth", 2, "--patch-size", 4]
SIDE = 16


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def weights(trainer, *options, channels=3, own=True):
    """A file in which every tensor matters; a new network has zeros and ones in many places."""
    data = ["--data", save("train.h5", pictures(4, SIDE, channels=channels)), "--channels", "all"]
    data += ["--mean", "auto", "--std", "auto", "--batch-size", 4]
    trainer(*data, *options, "--max-steps", 0, "--out", "run")
    trainer("export", "--from", "run", "--out", "new.safetensors", f"--with-head={own}".lower())
    state = load_file("new.safetensors")
    random = np.random.default_rng(0)
    for name, values in state.items():
        if name.endswith("running_var"):
            values[...] = random.uniform(1, 3, values.shape)
        elif values.ndim == 1 and name.endswith(("weight", "gamma")):
            values[...] = random.uniform(0.5, 1.2, values.shape)
        elif values.ndim in (1, 3):
            values[...] = random.normal(0, 0.3, values.shape)
        elif values.ndim == 2:
            values[...] = random.normal(0, 2 / values.shape[1] ** 0.5, values.shape)
    save_file(state, "model.safetensors", metadata("new.safetensors") if own else None)
    return "model.safetensors"


def exported(trainer, source, *options, **launch):
    trainer("export", "--from", source, "--out", "model.onnx", *options, **launch)
    onnx.checker.check_model("model.onnx", full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession("model.onnx", settings, ["CPUExecutionProvider"])


def shapes(session):
    return {each.name: each.shape for each in session.get_inputs() + session.get_outputs()}


def as_input(images):
    return images.transpose(0, 3, 1, 2) / np.float32(255)


def assert_output(session, name, images, want):
    """At two batch sizes."""
    assert want.std(0).max() > 0.01
    for rows in (slice(1), slice(None)):
        (got,) = session.run([name], {"images": as_input(images[rows])})
        assert got.shape == want[rows].shape
        print(f"{name}: largest difference {np.abs(got - want[rows]).max():.1e}")
        np.testing.assert_allclose(got, want[rows], atol=1e-4, rtol=0, equal_nan=False)


def assert_equals_embed(trainer, source, side, *options, channels=3):
    session = exported(trainer, source, *options)
    images = pictures(5, side, seed=1, channels=channels)
    want = embedded(trainer, source, save("images.h5", images), "--channels", "all", *options)
    assert_output(session, "features", images, want)
    assert list(shapes(session)) == ["images", "features"]
    assert shapes(session)["features"] == ["N", want.shape[1]]
    return shapes(session)["images"]


def in_pytorch(source, images):
    """The features, and the head's output."""
    model = simclr_model.load(source).double()
    with torch.no_grad():
        features = model(torch.from_numpy(as_input((images / 255 - model.mean) / model.std * 255)))
        return features.numpy(), model.head(features).numpy()


@pytest.mark.parametrize(
    ("arch", "stem", "width", "channels", "side"),
    [
        ("resnet18", "cifar", 8, 3, 16),
        ("resnet34", "imagenet", 24, 5, 45),
        ("resnet50", "imagenet", 8, 3, 64),
        ("resnet101", "cifar", 8, 1, 13),
        ("resnet152", "imagenet", 8, 32, 33),
    ],
)
def test_a_resnet_equals_embed(trainer, arch, stem, width, channels, side):
    options = ["--arch", arch, "--stem", stem, "--width", width, "--image-size", side]
    source = weights(trainer, *options, channels=channels)
    shape = assert_equals_embed(trainer, source, side, channels=channels)
    assert shape == ["N", channels, side, side]


@pytest.mark.parametrize(
    ("variant", "channels", "side"),
    [
        ("--position-resize dino", 3, SIDE),
        ("--position-resize dino --registers 2 --layer-scale 0.1", 5, 28),
        ("--position-resize bicubic --positions patches --registers 3 --pool avg", 1, 24),
        ("--position-grid 7 --pool avg --norm-eps 0.1 --mlp-dim 40 --heads 2", 32, 12),
    ],
)
def test_a_vit_equals_embed(trainer, variant, channels, side):
    source = weights(trainer, *VIT, *variant.split(), channels=channels)
    size = [] if side == SIDE else ["--image-size", side]
    shape = assert_equals_embed(trainer, source, side, *size, channels=channels)
    assert shape == ["N", channels, side, side]


def test_a_trained_run_equals_embed_and_ranks_change_nothing(trainer, tiny):
    """DINO's encoder is its teacher."""
    dino = ["--objective", "dino", "--prototypes", 20, "--proj-hidden", 16, "--local-crops", 0]
    trainer(*tiny, *dino, "--max-steps", 4, "--out", "run")
    assert_equals_embed(trainer, "run", SIDE)
    trainer("export", "--from", "run", "--out", "two.onnx", ranks=2)
    assert Path("two.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_a_resnet_takes_any_size_only_if_asked_or_if_it_has_none(trainer):
    source = weights(trainer, *RESNET, "--stem", "imagenet")
    session = exported(trainer, source, "--dynamic-size")
    assert shapes(session)["images"] == ["N", 3, "H", "W"]
    wide = pictures(3, 21, 70)
    assert_output(session, "features", wide, in_pytorch(source, wide)[0])

    encoder = {name: each for name, each in load_file(source).items() if "head" not in name}
    save_file(encoder, "theirs.safetensors")
    assert assert_equals_embed(trainer, "theirs.safetensors", 40) == ["N", 3, "H", "W"]
    views = ["--image-size", 20, "--mean", 0.25, "--std", "0.5,0.2,0.3"]
    assert assert_equals_embed(trainer, "theirs.safetensors", 20, *views) == ["N", 3, 20, 20]

    trainer("export", "--from", "theirs.safetensors", "--out", "ours.safetensors", *views)
    recorded = [metadata("ours.safetensors")[key] for key in ("image_size", "mean", "std")]
    assert recorded == ["20", "0.25,0.25,0.25", "0.5,0.2,0.3"]


@pytest.mark.parametrize(("grid", "side"), [(3, 36), (30, 216)])
def test_a_vit_from_elsewhere_has_its_own_size_up_to_224(trainer, grid, side):
    sizes = ["--patch-size", 12, "--image-size", 24, "--position-grid", grid]
    source = weights(trainer, *VIT, *sizes, own=False)
    unseen = ["--heads", 2, "--norm-eps", 0.05, "--position-resize", "bicubic"]
    assert assert_equals_embed(trainer, source, side, *unseen) == ["N", 3, side, side]


@pytest.mark.parametrize(
    "head",
    [
        "--head-layers 3",
        "--head linear-relu",
        "--objective mocov3 --pred-hidden 8",
        "--objective mocov3 --pred-hidden 8 --head linear",
        "--objective byol --pred-hidden 8",
        "--objective dino --prototypes 8 --local-crops 0",
    ],
)
def test_projections_equal_pytorchs(trainer, head):
    source = weights(trainer, *RESNET, "--proj-hidden", 21, "--proj-dim", 13, *head.split())
    session = exported(trainer, source, "--with-head")
    assert list(shapes(session).items())[1:] == [
        ("features", ["N", 64]),
        ("projections", ["N", 13]),
    ]
    images = pictures(5, SIDE, seed=1)
    assert_output(session, "projections", images, in_pytorch(source, images)[1])


@pytest.mark.parametrize(("method", "encoder"), [("finetune", VIT), ("linear", RESNET)])
def test_a_classifier_has_logits_probabilities_and_names(trainer, method, encoder):
    names = [b"=1+1", b'caf\xc3\xa9 "noir"', b"latin \xe9"]
    images, labels = stripes(12, classes=3, side=SIDE)
    for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path("photos", os.fsdecode(names[label]))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    options = ["--method", method, "--out", "classifier.safetensors"]
    options += ["--epochs", 10] if method == "finetune" else []
    evaluated(trainer, weights(trainer, *encoder), "photos", "photos", *options)

    session = exported(trainer, "classifier.safetensors")
    assert list(shapes(session)) == ["images", "features", "logits", "probabilities"]
    features, logits = in_pytorch("classifier.safetensors", images)
    assert_output(session, "features", images, features)
    assert_output(session, "logits", images, logits)
    assert_output(session, "probabilities", images, torch.tensor(logits).softmax(1).numpy())
    recorded = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    assert recorded == [name.decode(errors="backslashreplace") for name in names]


def test_the_metadata_has_the_preprocessing(trainer):
    data = ["--data", save("bands.h5", 9 * pictures(4, SIDE, channels=6).astype(np.uint16))]
    data += ["--channels", "4,1", "--pixel-range", "0,2000,100,2200", "--resize", "pad"]
    trainer(*data, *RESNET, "--batch-size", 4, "--max-steps", 0, "--out", "run")
    about = exported(trainer, "run").get_modelmeta().custom_metadata_map
    keys = ["image_size", "resize", "in_chans", "channels", "pixel_ranges"]
    assert [about[key] for key in keys] == ["16", "pad", "2", "4,1", "0,2000,100,2200"]
    assert not {"class_names", "head", "format", "dataset"} & about.keys()
    about = exported(trainer, "run", "--resize", "crop").get_modelmeta().custom_metadata_map
    assert about["resize"] == "crop"


def test_our_field_numbers_and_values_are_the_schemas():
    def numbers_in(scope, messages, prefix=""):
        for name, enumeration in scope.enum_types_by_name.items():
            yield prefix + name, enumeration.values
        for name, message in messages.items():
            yield prefix + name, message.fields
            yield from numbers_in(message, message.nested_types_by_name, prefix + name)

    file = onnx.ModelProto.DESCRIPTOR.file
    schema = dict(numbers_in(file, file.message_types_by_name))
    header = (SOURCE / "io/run/onnx_schema.h").read_text()
    checked = 0
    for name, body in re.findall(r"enum class (\w+) : uint32_t \{(.*?)\}", header, re.S):
        theirs = {each.name.replace("_", "").lower(): each.number for each in schema[name]}
        for entry in body.rstrip(", \n").split(","):
            key, number = re.fullmatch(r"\s*k(\w+) = (\d+)", entry).groups()
            assert theirs[key.lower()] == int(number), (name, key)
            checked += 1
    assert checked == header.count("=") > 0


def test_protobuf_writes_the_same_bytes(trainer):
    """It would keep a field of the wrong wire type as an unknown one."""
    exported(trainer, weights(trainer, *VIT), "--with-head")
    model = onnx.load("model.onnx")
    model.DiscardUnknownFields()
    assert model.SerializeToString() == Path("model.onnx").read_bytes()
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 17)]
    assert model.ir_version == onnx.helper.find_min_ir_version_for(model.opset_import)


def test_bad_input_is_refused_and_the_older_file_stays(trainer):
    source = weights(trainer, *VIT, own=False)
    Path("model.onnx").write_text("older")
    command = ["export", "--from", source, "--heads", 3, "--out", "model.onnx"]
    for options, cause in [
        (["--out", "model.pt"], "ends in .safetensors or .onnx"),
        (["--with-head"], "has no projection head"),
        (["--image-size", 18], "not a multiple of the ViT's patch size"),
        (["--dynamic-size"], "--dynamic-size is for ResNets"),
        (["--dynamic-size", "--out", "other.safetensors"], "ends in .onnx"),
        (["--mean", "auto"], "no images to measure"),
        (["--std", "auto"], "no images to measure"),
        (["--std", "0.5,0.5"], "--std has 2 numbers"),
        (["--from", "model.onnx", "--out", "other.onnx"], "is an ONNX file"),
    ]:
        assert cause in trainer.refuses(*command, *options)
    assert [path.name for path in Path().glob("*.onnx*")] == ["model.onnx"]
    assert Path("model.onnx").read_text() == "older"


def test_weights_that_overflow_when_folded_are_refused(trainer):
    state = load_file(weights(trainer, *RESNET, own=False))
    for name in ("conv1.weight", "bn1.weight"):
        state[name] *= 1e30
    save_file(state, "huge.safetensors")
    refusal = trainer.refuses("export", "--from", "huge.safetensors", "--out", "model.onnx")
    assert "conv1.weight is not finite" in refusal and not list(Path().glob("*.onnx*"))
