"""Networks and views of 1 to 32 channels against PyTorch, torchvision and timm."""

from driver import require

require("torch", "torchvision", "safetensors", "scipy", "timm")

import numpy as np
import pytest
import simclr_model
import timm.models
import torch
import torchvision
from driver import assert_close, relative_error, tensors
from evaluation import embedded, save
from PIL import Image
from pytorch import channel_checks, peer
from pytorch.channel_checks import SMALL, as_tensor, deep_pictures, previewed, reading
from safetensors.torch import save_file
from scipy.stats import ks_2samp, kstest
from torchvision.transforms import v2


@pytest.mark.parametrize("case", [*channel_checks.STEPS, (32, "cifar", 12, None)], ids=str)
def test_loss_and_raw_gradients(trainer, case):
    channel_checks.check_first_step(trainer, trainer, *case)


@pytest.mark.parametrize(("channels", "size"), [(1, 15), (3, 22), (13, 10)])
def test_rotation_is_torchvisions(trainer, channels, size):
    channel_checks.check_rotation(trainer, channels, size)


def test_angles_are_uniform_and_leave_the_other_choices_alone(trainer):
    images = deep_pictures(500, 4)
    usual = ["--batch-size", 500, "--crop-min-scale", 0.2, "--jitter-prob", 1, "--flip-prob", 0.5]
    _, _, angles = previewed(trainer, images, *usual, "--rotate", "any")
    assert kstest(angles, "uniform", (-180, 360)).pvalue > 1e-3
    turned, _, angles = previewed(trainer, images, *usual, "--rotate", "quarter")
    assert np.unique(angles, return_counts=True)[1] == pytest.approx([250] * 4, abs=50)
    plain, _, _ = previewed(trainer, images, *usual)
    assert torch.equal(turned[angles == 0], plain[angles == 0])


@pytest.mark.parametrize("factors", ["separate", "shared"])
def test_each_channel_is_jittered_as_a_grey_image_is(trainer, factors):
    images = deep_pictures(1, 6, channels=5).repeat(600, axis=0)
    images[..., 4] = images[..., 0]
    options = ["--batch-size", 600, "--jitter-prob", 1, "--jitter-strength", 1, "--gray-prob", 1]
    options += ["--jitter-channels", "shared"] if factors == "shared" else []
    ours, sources, _ = previewed(trainer, images, *options)
    alike = np.corrcoef(ours[:, 0].mean((1, 2)), ours[:, 4].mean((1, 2)))[0, 1]
    assert alike == pytest.approx(float(factors == "shared"), abs=0.1)
    torch.manual_seed(0)
    jitter = v2.ColorJitter(0.8, 0.8)
    for channel in (1, 4):
        theirs = torch.cat([jitter(image[None, channel]) for image in sources])
        for statistic in (torch.mean, torch.std, torch.amin):
            pair = (
                statistic(views, (1, 2)).round(decimals=4) for views in (ours[:, channel], theirs)
            )
            assert ks_2samp(*pair, method="asymp").pvalue > 1e-4


def test_only_rgb_turns_grey(trainer):
    def is_grey(stored, *options):
        views, _, _ = previewed(
            trainer, deep_pictures(4, 8, channels=stored), "--gray-prob", 1, *options
        )
        return torch.equal(views[:, 0], views[:, 1])

    assert is_grey(3) and is_grey(4, "--channels", "2,1,0")
    assert not is_grey(8, "--channels", "0,1,2") and not is_grey(3, "--jitter-channels", "separate")
    assert is_grey(8, "--channels", "3,2,1", "--jitter-channels", "rgb")


def test_auto_measures_each_channel(trainer):
    images = deep_pictures(40, 8, channels=6) >> np.array([0, 1, 2, 4, 6, 0], np.uint16)
    images[..., 5] = 1000
    views, sources, _ = previewed(trainer, images, "--mean", "auto", "--std", "auto")
    mean, std = sources.mean((0, 2, 3), True), sources.std((0, 2, 3), correction=0, keepdim=True)
    std[:, 5] = 1
    torch.testing.assert_close(views, (sources - mean) / std, atol=1e-3, rtol=0)


def test_the_sheet_shows_every_channel(trainer):
    images = deep_pictures(3, 8, channels=13)
    views, _, _ = previewed(trainer, images)
    trainer("preview", *reading(images), *channel_checks.PLAIN, "--std", "auto", "--out", "v.png")
    sheet = np.asarray(Image.open("v.png"))
    for view, image, channel in np.ndindex(2, 3, 13):
        top, left = 2 + 24 * image + 10 * view, 2 + 10 * channel
        wanted = 255 * views[3 * view + image, channel, ..., None].numpy()
        assert np.abs(sheet[top : top + 8, left : left + 8] - wanted).max() <= 0.501


def squares(images, how, size):
    height, width = images.shape[2:]
    if how == "crop":
        images = v2.functional.center_crop(images, min(height, width))
    elif how == "pad":
        across, down = max(height - width, 0), max(width - height, 0)
        margins = [across // 2, down // 2, across - across // 2, down - down // 2]
        images = v2.functional.pad(images, margins)
    return v2.functional.resize(images, [size, size], antialias=True)


def features_of(model, views):
    mean, std = (torch.tensor(values)[:, None, None] for values in (model.mean, model.std))
    with torch.no_grad():
        return model.double()((views - mean) / std).numpy()


@pytest.mark.parametrize(("height", "width"), [(21, 13), (40, 600)], ids=["small", "large"])
@pytest.mark.parametrize("how", ["crop", "pad", "squash"])
def test_the_export_says_all_that_embed_does_to_an_image(trainer, how, height, width):
    scales = np.array([1, 0.01, 3, 1, 1, 70], np.float32)
    images = deep_pictures(12, height, width, channels=6) * scales
    options = ["--data", save("images.h5", images), "--axes", "NHWC", "--channels", "5,1,2,0,3"]
    options += [*SMALL, "--image-size", 16, "--resize", how, "--mean", "auto", "--std", "auto"]
    trainer(*options, "--max-steps", 2, "--out", "run")
    model = peer.exported(trainer, "run")
    assert (model.channels, model.resize, model.pixel_range) == ([5, 1, 2, 0, 3], how, None)
    assert model.image_size == 16 and not model.per_image
    low, high = np.array(model.pixel_ranges).T
    pixels = as_tensor(
        np.round(((images[..., model.channels] - low) / (high - low)).clip(0, 1) * 65535)
    )
    wanted = features_of(model, squares(pixels, how, 16))
    for source in ("run", "model.safetensors"):
        assert (
            relative_error(embedded(trainer, source, "images.h5", "--axes", "NHWC"), wanted) < 1e-4
        )
    other = "pad" if how == "crop" else "crop"
    got = embedded(trainer, "run", "images.h5", "--axes", "NHWC", "--resize", other)
    assert relative_error(got, features_of(model, squares(pixels, other, 16))) < 1e-4
    assert relative_error(got, wanted) > 1e-2


def test_files_of_mixed_sizes_are_padded(trainer, tmp_path):
    (tmp_path / "scans").mkdir()
    images = [deep_pictures(1, *size, channels=1) for size in ((9, 14), (30, 11), (20, 20), (7, 7))]
    for number, image in enumerate(images):
        Image.fromarray(image[0, ..., 0]).save(f"scans/{number}.png")
    options = ["--channels", 0, "--pixel-range", "0,65535", "--resize", "pad", "--image-size", 16]
    trainer(
        "--data", "scans", *SMALL, "--batch-size", 4, *options, "--max-steps", 1, "--out", "run"
    )
    views = torch.cat([squares(as_tensor(image), "pad", 16) for image in images])
    wanted = features_of(peer.exported(trainer, "run"), views)
    assert relative_error(embedded(trainer, "run", "scans"), wanted) < 1e-4


@pytest.mark.parametrize("channels", [1, 2, 13])
def test_init_adapts_an_rgb_stem_as_timm_does(trainer, channels):
    torch.manual_seed(0)
    rgb = simclr_model.ResNet("resnet18", 8).state_dict()
    save_file(rgb, "rgb.safetensors")
    options = [*reading(deep_pictures(12, 16, channels=channels)), "--batch-size", 4]
    done = trainer(*options, "--init", "rgb.safetensors", "--max-steps", 0, "--out", "run", ranks=2)
    assert f"RGB stem is adapted to {channels} channel" in done.stdout
    rgb["conv1.weight"] = timm.models.adapt_input_conv(channels, rgb["conv1.weight"])
    wanted = {name: value.numpy() for name, value in rgb.items() if "num_batches" not in name}
    assert_close({name: tensors("run")[name] for name in wanted}, wanted, 1e-7)
    means = [0.449] if channels == 1 else ([0.485, 0.456, 0.406] * 5)[:channels]
    assert peer.exported(trainer, "run").mean == means


@pytest.mark.parametrize("channels", [1, 13])
def test_weights_of_other_channels_go_both_ways(trainer, channels):
    torch.manual_seed(0)
    theirs = torchvision.models.resnet18().eval()
    theirs.conv1 = torch.nn.Conv2d(channels, 64, 7, 2, 3, bias=False)
    theirs.fc = torch.nn.Identity()
    save_file(theirs.state_dict(), "theirs.safetensors")
    images = deep_pictures(3, 20, channels=channels)
    got = embedded(trainer, "theirs.safetensors", save("a.h5", images), "--pixel-range", "0,65535")
    with torch.no_grad():
        assert relative_error(got, theirs(as_tensor(images).float()).numpy()) < 1e-4
    trainer("export", "--from", "theirs.safetensors", "--out", "ours.safetensors")
    model = timm.create_model("resnet18", in_chans=channels, num_classes=0)
    model.load_state_dict(simclr_model.load("ours.safetensors").state_dict(), strict=True)
    assert torch.equal(model.conv1.weight, theirs.conv1.weight)
