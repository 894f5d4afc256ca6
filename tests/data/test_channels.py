"""Which channels are read, and on which scale."""

import json

import h5py
import numpy as np
import pytest
from samples import Image, as_rgb, assert_same, encoded, noise, write, write_h5

WHOLE = ["--pixel-range", "0,65535"]


def deep(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 65536, shape, dtype=np.uint16)


def saved(name, array):
    np.save(name, array)
    return name


def bands(count=40, seed=0):
    """Five channels whose ranges are far apart, and those ranges."""
    ranges = np.array([[0, 0.01], [-3, 5], [200, 300], [0, 9000], [-900, -100]])
    unit = np.random.default_rng(seed).random((count, 12, 12, 5))
    unit[:, 0, :2], unit[:, 1, :2] = 0, 1
    return (ranges[:, 0] + unit * np.ptp(ranges, axis=1)).astype(np.float32), unit, ranges


def assert_levels(images, unit):
    assert images.dtype == np.uint16
    assert np.abs(images - 65535 * unit).max() <= 0.52  # rounding, and float32's own


@pytest.mark.parametrize("channels", [5, 13, 32])
@pytest.mark.parametrize("make", [noise, deep])
def test_five_or_more_are_all_read_on_either_axis(reader, channels, make):
    images = make(6, 9, 9, channels)
    assert_same(reader.pack(saved("last.npy", images)).images, images)
    assert_same(reader.pack(saved("first.npy", images.transpose(0, 3, 1, 2))).images, images)


@pytest.mark.parametrize(
    ("stored", "given", "chosen"),
    [
        (1, "0", [0]),
        (1, "all", [0]),
        (2, "all", [0, 1]),
        (3, "2,1,0", [2, 1, 0]),
        (4, "ALL", [0, 1, 2, 3]),
        (4, "3", [3]),
        (8, " 7, 0-2 ,7", [7, 0, 1, 2, 7]),
        (200, "168-199", list(range(168, 200))),
    ],
)
def test_channels_are_picked_and_ordered(reader, stored, given, chosen):
    images = deep(5, 9, 9, stored)
    packed = reader.pack(saved("a.npy", images), "--channels", given, *WHOLE)
    assert_same(packed.images, images[..., chosen])
    assert f"Channels: {','.join(map(str, chosen))} of the {stored} stored" in packed.log
    assert "not read" not in packed.log
    # The packed file needs no option, whatever its count.
    (reader / "packed.h5").rename("once.h5")
    assert_same(reader.pack("once.h5").images, images[..., chosen])


@pytest.mark.parametrize("stored", [1, 2, 3, 4])
def test_up_to_four_become_rgb_in_format_1(reader, stored):
    images = noise(5, 9, 9, stored)
    packed = reader.pack(saved("a.npy", images))
    assert_same(packed.images, images[..., :3] if stored > 2 else as_rgb(images[..., 0]))
    assert ("give --channels all" in packed.log) == (stored % 2 == 0)
    with h5py.File("packed.h5") as file:
        assert dict(file.attrs).keys() == {"packed_format_version", "source_pixels"}
        assert file.attrs["packed_format_version"] == 1


def test_each_band_gets_a_range_of_its_own(reader):
    images, unit, ranges = bands()
    packed = reader.pack(saved("a.npy", images))
    assert_levels(packed.images, unit)
    assert "  channel 2: from 200 to 300" in packed.log and "warning" not in packed.log
    with h5py.File("packed.h5") as file:
        assert file.attrs["packed_format_version"] == 2
        source = json.loads(file.attrs["source_channels"])
    assert source["count"] == 5 and not source["rgb"]
    np.testing.assert_allclose([each["range"] for each in source["channels"]], ranges, rtol=1e-6)
    assert "(float32 from 200 to 300 before packing)" in reader.inspect("packed.h5")
    assert_levels(reader.pack("a.npy", "--channels", "3,1,0").images, unit[..., [3, 1, 0]])


def test_reordered_colours_share_one_range(reader):
    images = deep(8, 9, 9, 3) // np.array([16, 64, 512], np.uint16)
    rgb = reader.pack(saved("a.npy", images)).images
    assert_same(reader.pack("a.npy", "--channels", "2,1,0").images, rgb[..., ::-1])


def test_a_range_is_given_for_all_or_for_each(reader):
    images, unit, _ = bands()
    options = [saved("a.npy", images), "--channels", "2,1", "--pixel-range"]
    for ranges in ("200,400,-3,13", "200..400, -3..13"):
        assert_levels(reader.pack(*options, ranges).images, unit[..., [2, 1]] / 2)
    assert_levels(reader.pack(*options, "-100,300").images, (images[..., [2, 1]] + 100.0) / 400)
    assert "has 3 ranges, but 2 channels are read" in reader.refusal(*options, "0,1,0,1,0,1")
    assert "a pair for each channel" in reader.refusal(*options, "0,1,0")
    rgb = saved("rgb.npy", noise(4, 9, 9, 3))
    assert "unless --channels" in reader.refusal(rgb, "--pixel-range", "0,9,0,9,0,9")


def test_a_held_out_split_gets_the_training_splits_ranges(reader):
    images, unit, ranges = bands()
    dim = (ranges[:, 0] + 0.7 * unit * np.ptp(ranges, axis=1)).astype(np.float32)
    write_h5("a.h5", {"x_train": images, "x_test": dim})
    assert_levels(reader.pack("a.h5:test").images, 0.7 * unit)


def test_a_flat_band_and_a_hot_pixel_are_named(reader):
    images, unit, _ = bands()
    images[..., 1] = 0
    images[3, 5, 5, 3] = 1e7
    packed = reader.pack(saved("a.npy", images))
    assert "these channels are constant in their pixel range: 1." in packed.log
    assert "taken for outliers and clipped: 3." in packed.log
    assert "a.npy[3]: has values outside the pixel range of channel 3, 0 to 9000" in packed.log
    unit[..., 1], unit[3, 5, 5, 3] = 0, 1
    assert_levels(packed.images, unit)


def test_nan_counts_only_in_a_channel_that_is_read(reader):
    images, unit, _ = bands()
    images[..., 4] = np.nan
    assert "NaN" in reader.refusal(saved("a.npy", images))
    assert_levels(reader.pack("a.npy", "--channels", "0-3").images, unit[..., :4])


@pytest.mark.parametrize(
    "given", ["", "red", "1,", ",1", "-1", "3-1", "0-32", "1.5", "0 1", "9" * 20]
)
def test_a_bad_list_is_refused(reader, given):
    assert "--channels needs" in reader.refusal(
        saved("a.npy", noise(4, 9, 9, 5)), "--channels", given
    )


def test_counts_past_the_limits_are_refused(reader):
    assert "cannot name 5" in reader.refusal(saved("a.npy", noise(4, 9, 9, 5)), "--channels", "1,5")
    message = reader.refusal(saved("a.npy", noise(4, 9, 9, 33)))
    assert "has 33 channels, and a network takes up to 32" in message
    assert "limit of 1024" in reader.refusal(
        saved("a.npy", noise(2, 5, 5, 1025)), "--channels", "0"
    )


def test_unclear_axes_are_refused(reader):
    images = noise(4, 8, 8, 8)
    assert "--channel-axis" in reader.refusal(saved("a.npy", images))
    assert_same(reader.pack("a.npy", "--channel-axis", "last").images, images)
    (reader / "packed.h5").rename("once.h5")
    assert_same(reader.pack("once.h5").images, images)
    oblong = noise(4, 6, 40, 50)
    assert_same(reader.pack(saved("a.npy", oblong)).images, oblong.transpose(0, 2, 3, 1))


def test_one_image_per_file_or_array(reader):
    images = noise(8, 20, 20, 6)
    for i, image in enumerate(images):
        for folder, array in (("first", image.transpose(2, 0, 1)), ("last", image)):
            (reader / folder).mkdir(exist_ok=True)
            np.save(f"{folder}/{i}.npy", array)
    for folder, axes in (("first", "CHW"), ("last", "HWC")):
        assert_same(reader.pack(f"{folder}/*.npy", "--axes", axes).images, images)
    assert "CHW for one image of 6 channels" in reader.inspect("first/*.npy")
    assert "--axes HWC" in reader.refusal("last/*.npy")
    write_h5("a.h5", {f"tile_{i}": image for i, image in enumerate(images)})
    assert_same(reader.pack("a.h5", "--axes", "HWC").images, images)


def test_an_image_with_other_channels_is_never_read_as_one_of_them(reader):
    images = noise(30, 9, 9, 6)
    (reader / "tiles").mkdir()
    for i, image in enumerate(images):
        np.save(f"tiles/{i:02}.npy", image[..., :5] if i == 7 else image)
    packed = reader.pack("tiles", "--axes", "HWC", "--channels", "0,1")
    assert "07.npy: has 5 channels among images that have 6" in packed.log
    assert "07.npy" not in packed.names
    for i in range(10):
        np.save(f"tiles/{i:02}.npy", images[i, ..., :3])
    assert "00.npy: has 3 channels, and tiles/10.npy has 6" in reader.refusal(
        "tiles", "--axes", "HWC"
    )


def test_grey_files_among_colour_ones_give_each_colour(reader):
    colour, grey = noise(9, 9, 4), noise(9, 9)
    write(reader / "f/0.png", encoded(colour))
    write(reader / "f/1.png", encoded(grey))
    wanted = np.stack([colour[..., [2, 0]], as_rgb(grey)[..., :2]])
    assert_same(reader.pack("f", "--channels", "2,0").images, wanted)
    assert "1.png: has 1 channel, and f/0.png has 4" in reader.refusal("f", "--channels", "all")


def test_packed_shards_of_other_channels_are_refused(reader):
    saved("a.npy", noise(4, 9, 9, 6))
    for name, channels in (("part0.h5", "0,1"), ("part1.h5", "1,0")):
        reader.trainer("pack", "--data", "a.npy", "--channels", channels, "--out", name)
    assert "packed from other channels" in reader.refusal("part*.h5")
    with h5py.File("part0.h5", "r+") as file:
        file.attrs["source_channels"] = '{"count": 6, "rgb": false, "channels": [{"channel": 6}]}'
    assert "Pack the data again" in reader.refusal("part0.h5")


@pytest.mark.parametrize("channels", [1, 3, 6])
@pytest.mark.parametrize(("height", "width", "side"), [(30, 21, 12), (8, 31, 40), (5, 12, 12)])
def test_whole_images_become_squares_as_in_pillow(reader, channels, height, width, side):
    images = deep(3, height, width, channels)
    longer, shorter = max(height, width), min(height, width)
    padded = np.zeros((3, longer, longer, channels), np.uint16)
    top, left = (longer - height) // 2, (longer - width) // 2
    padded[:, top : top + height, left : left + width] = images
    top, left = (height - shorter) // 2, (width - shorter) // 2
    centres = images[:, top : top + shorter, left : left + shorter]
    options = [saved("a.npy", images), "--axes", "NHWC", "--channels", "all", *WHOLE]
    for how, squares in (("crop", centres), ("pad", padded), ("squash", images)):
        got = reader.pack(*options, "--image-size", side, "--resize", how).images
        for plane, own in zip(
            np.concatenate(np.moveaxis(squares, 3, 1)),
            np.concatenate(np.moveaxis(got, 3, 1)),
            strict=True,
        ):
            wanted = Image.fromarray(plane.astype(np.float32)).resize((side, side), Image.BILINEAR)
            assert np.abs(own - np.asarray(wanted)).max() <= 0.55


def test_two_channels_are_not_taken_for_grey_and_alpha_when_both_are_chosen(reader):
    (reader / "f").mkdir()
    for i in range(4):
        np.save(f"f/{i}.npy", noise(9, 9, 2 if i < 2 else 4))
    assert "0.npy: has 2 channels" in reader.refusal("f", "--channels", "0,1")


def test_arrays_in_class_folders(reader):
    images = noise(5, 6, 20, 20)
    names = ["train/b/0", "train/c/1", "train/c/deeper/2", "val/a/3", "val/c/4"]
    for name, image in zip(names, images, strict=True):
        (reader / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"set/{name}.npy", image)
    for part, chosen, labels in (("train", images[:3], [0, 1, 1]), ("val", images[[4, 3]], [1, 2])):
        packed = reader.pack(f"set:{part}", "--axes", "CHW")
        assert_same(packed.images, chosen.transpose(0, 2, 3, 1))
        assert list(packed.labels) == labels and packed.class_names[:2] == ["b", "c"]
    assert "is read as 6 images, but a file in a class folder must be one" in reader.refusal("set")


def test_per_image_stretches_each_band_but_keeps_colours_together(reader):
    images = bands(6)[0] * np.arange(1, 7, dtype=np.float32)[:, None, None, None]
    images[0, ..., 1] = 7
    for count, axes in ((5, (1, 2)), (3, (1, 2, 3))):
        own = images[..., :count].astype(np.float64)
        unit = (own - own.min(axes, keepdims=True)) / np.ptp(own, axes, keepdims=True).clip(1e-9)
        data = saved("a.npy", images[..., :count])
        assert_levels(reader.pack(data, "--pixel-range", "per-image").images, unit)
        with h5py.File("packed.h5") as file:
            assert file.attrs["packed_format_version"] == 2


def test_a_range_for_a_packed_file_says_which_units_it_counts(reader):
    reader.pack(saved("a.npy", bands()[0]), "--channels", "2")
    assert "means 200 to 220 of the source" in reader.inspect(
        "packed.h5", "--pixel-range", "0,13107"
    )


def test_whole_floats_that_overshoot_keep_the_usual_range(reader):
    images = noise(8, 9, 9, 3).astype(np.float32)
    images[:, 0, :2], images[:, 1, :2] = -8, 263
    assert_same(reader.pack(saved("a.npy", images)).images, images.clip(0, 255).astype(np.uint8))
