"""An inferred range keeps the contrast, and is shared by the splits of a data set."""

import numpy as np
import pytest
from driver import pictures
from samples import Image, as_rgb, assert_same, encoded, noise, write, write_h5

UNIT = pictures(12, 20)[..., 0] / 255
UNIT[0, 0, :4] = 0, 0, 1, 1


def shares(packed):
    return packed.images[..., 0] / np.iinfo(packed.images.dtype).max


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-1000, 1800, "f4"),  # Hounsfield units
        (-300, 3900, "f8"),
        (271, 309, "f4"),  # kelvin
        (-32, -2, "f2"),  # decibels
        (2e-9, 7e-9, "f4"),
        (0.9, 1, "f8"),
        (-0.02, 0.03, "f4"),
        (3e11, 9e11, "f8"),
        (31000, 33000, "u2"),
        (95, 135, "u2"),
        (0, 10000, "u2"),
        (-9000, -7000, "i4"),
    ],
)
def test_any_units_keep_their_contrast(reader, low, high, dtype):
    stored = (low + UNIT * (high - low)).astype(dtype)
    packed = reader.pack(write_h5(reader / "d.h5", {"x": stored}))
    exact = (stored.astype(float) - low) / (high - low)
    assert np.abs(shares(packed) - exact).max() < 0.003
    assert "taken as black and white" in packed.log


@pytest.mark.parametrize(("white", "dtype"), [(1, "f4"), (255, "f4"), (4095, "i4"), (65535, "u2")])
def test_a_usual_range_is_kept_for_data_that_fills_part_of_it(reader, white, dtype):
    stored = ((0.3 + 0.35 * UNIT) * white).astype(dtype)
    packed = reader.pack(write_h5(reader / "d.h5", {"x": stored}))
    assert np.abs(shares(packed) - stored / white).max() < 1e-4
    assert "warning" not in packed.log


def test_dark_photographs_and_overshoot_keep_the_unit_range(reader):
    dark = noise(9, 8, 8) // 10
    assert_same(reader.pack(write_h5(reader / "d.h5", {"x": dark / 255})).images, as_rgb(dark))
    ringing = UNIT * 1.12 - 0.06
    packed = reader.pack(write_h5(reader / "d.h5", {"x": ringing}))
    assert np.abs(shares(packed) - ringing.clip(0, 1)).max() < 1e-4


OUTLIERS = {
    "one, just outside": (np.s_[3, 5, 5], 4300),
    "a defect in every image": (np.s_[:, 7, 2], 41000),
    "a cluster": (np.s_[4, 2:4, 2:4], 9000),
    "pairs in three images": (np.s_[1:10:4, 4, 4:6], 9000),
    "a saturated patch": (np.s_[:, :3, :3], 50000),
    "a whole image": (np.s_[6], 50000),
    "no data": (np.s_[:, 15:], 65535),
}


@pytest.mark.parametrize("kind", OUTLIERS)
@pytest.mark.parametrize("offset", [0, -2500])
def test_outliers_do_not_move_the_range(reader, kind, offset):
    clean = (UNIT * 3900).astype("i4") + offset
    expected = shares(reader.pack(write_h5(reader / "d.h5", {"x": clean})))
    place, value = OUTLIERS[kind]
    clean[place] = value + (offset and 2000)
    expected[place] = 1
    assert_same(shares(reader.pack(write_h5(reader / "d.h5", {"x": clean}))), expected)


@pytest.mark.parametrize("no_data", [-9, -9999, -3.4e38])
def test_a_no_data_value_is_black(reader, no_data):
    stored = UNIT.astype("f4")
    stored[:, 12:] = no_data
    packed = reader.pack(write_h5(reader / "d.h5", {"x": stored}))
    assert np.abs(shares(packed) - stored.clip(0)).max() < 1e-4
    assert "outliers" in packed.log


def test_small_bright_objects_are_not_outliers(reader):
    stored = 100 + noise(12, 40, 40).astype("u2") // 16
    stored[:, 9:11, 20:22] = 2500 + noise(12, 2, 2).astype("u2") * 4
    packed = reader.pack(write_h5(reader / "d.h5", {"x": stored}))
    assert np.abs(shares(packed) - stored / 4095).max() < 1e-4


def store_splits(reader, layout, train, test):
    if layout == "one file":
        return f"{write_h5(reader / 'd.h5', {'train/x': train, 'test/x': test})}:test"
    for split, values in [("Train", train), ("Test", test)]:
        (reader / "set" / split).mkdir(parents=True)
        if layout == "png":
            for i, image in enumerate(values):
                Image.fromarray(image).save(reader / f"set/{split}/{i:02}.png")
        else:
            name = f"{split}/x.npy" if layout == "folders" else f"x{split}.npy"
            np.save(reader / "set" / name, values)
    return {"png": "set:test", "folders": "set/Test/x.npy", "files": "set/xTest.npy"}[layout]


@pytest.mark.parametrize("layout", ["one file", "files", "folders", "png"])
def test_splits_share_the_training_splits_range(reader, layout):
    train, test = (UNIT * 4000).astype("u2"), (UNIT * 240).astype("u2")
    packed = reader.pack(store_splits(reader, layout, train, test))
    assert np.abs(shares(packed) - test / 4095).max() < 1e-4
    assert "judged from the training split" in packed.log and "do not suit" in packed.log


def test_splits_in_their_own_files_share_their_classes(reader):
    for split, labels in [("train", [b"ant", b"bee", b"cow"]), ("val", [b"cow", b"bee", b"ape"])]:
        write_h5(reader / f"{split}.h5", {"x": noise(3, 8, 8, 3), "y": labels})
    packed = reader.pack("val.h5")
    assert (list(packed.labels), packed.class_names) == ([2, 1, 3], ["ant", "bee", "cow", "ape"])


def test_label_files_of_splits_share_their_classes(reader):
    for split, labels in [("train", [0, 1, 2]), ("test", [2, 1, 1])]:
        np.save(f"{split}.npy", noise(3, 8, 8, 3))
        np.savetxt(f"{split}.txt", labels)
    assert_same(reader.pack("test.npy", "--labels", "test.txt").labels, [2, 1, 1])


def test_no_output_replaces_the_training_split(reader, trainer):
    for split in ["train", "test"]:
        write_h5(reader / f"{split}.h5", {"x": UNIT})
    for data in ["test.h5", ".:test"]:
        assert "input" in trainer.refuses("pack", "--data", data, "--out", "train.h5")


def test_shards_that_were_packed_with_different_ranges(reader):
    (reader / "set").mkdir()
    for white in [4000, 60000]:
        reader.pack(write_h5(reader / "d.h5", {"x": (UNIT * white).astype("u2")}))
        (reader / "packed.h5").rename(f"set/{white}.h5")
    assert "packed with different pixel ranges" in reader.inspect("set")


@pytest.mark.parametrize("channels", [2, 4])
def test_an_ignored_channel_is_reported_unless_it_is_constant(reader, channels):
    stored = noise(20, 6, 7, channels)
    for i, image in enumerate(stored):
        image[..., :-1] = 0 if i % 2 else image[..., :-1]
        write(reader / f"glyphs/{i:02}.png", encoded(image))
    for data in ["glyphs", write_h5(reader / "d.h5", {"x": stored})]:
        assert "channel is not constant" in reader.inspect(data)
    stored = noise(20, 6, 7, channels)
    stored[..., -1] = 255
    assert "warning" not in reader.inspect(write_h5(reader / "d.h5", {"x": stored}))


def test_what_is_blank_or_constant_is_reported(reader):
    stored = np.lib.format.open_memmap(reader / "half.npy", "w+", "u1", (30, 8, 8, 3))
    stored[:20] = noise(20, 8, 8, 3)
    stored.flush()
    assert "10 of the 30 sampled images are blank" in reader.inspect("half.npy")
    stored = noise(9, 8, 8, 3)
    stored[..., 1] = 7
    assert "channel 1 is constant" in reader.inspect(write_h5(reader / "d.h5", {"x": stored}))
    assert "little contrast" in reader.inspect(write_h5(reader / "d.h5", {"x": stored // 16}))
    (reader / "set").mkdir()
    np.save("set/0.npy", UNIT)
    np.save("set/1.npy", UNIT * 255)
    assert "on the others' scale" in reader.inspect("set")
