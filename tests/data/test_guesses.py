"""One reading is clearly right, or the data is refused with the option that decides."""

import h5py
import numpy as np
import pytest
from samples import as_rgb, assert_same, encoded, noise, smooth, write, write_h5

IMAGES = smooth(12, 10, 14)


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)


@pytest.mark.parametrize(
    "name",
    ["class_b", "labels2", "mean_field", "seg", "y", "file_2", "bullet_train", "test_tube", "list"],
)
@pytest.mark.parametrize("spec", ["set", "set/*.npy"])
def test_a_word_in_a_name_drops_no_shard(reader, name, spec):
    save(reader / "set/a.npy", IMAGES[:5])
    save(reader / f"set/{name}.npy", IMAGES[5:])
    assert_same(reader.pack(spec).images, IMAGES)


def test_files_that_come_with_the_images_are_told_by_their_content(reader):
    save(reader / "set/images.npy", IMAGES)
    save(reader / "set/labels.npy", np.eye(16)[np.arange(12) % 3])
    packed = reader.pack("set")
    assert_same(packed.labels, np.arange(12) % 3)
    assert "warning" not in packed.log
    for name, values, cause in [
        ("masks", IMAGES[..., 0] // 64, "different values"),
        ("mean", IMAGES.mean(0), "such as a mean"),
        ("names", np.array(["a", None] * 6), "holds no images"),
    ]:
        save(reader / f"set/{name}.npy", values)
        packed = reader.pack("set")
        assert_same(packed.images, IMAGES)
        assert f"{name}.npy" in packed.log and cause in packed.log
        (reader / f"set/{name}.npy").unlink()
    save(reader / "set/target_depth.npy", IMAGES[..., 0])
    assert "target_depth.npy" in reader.refusal("set")
    (reader / "set/labels.npy").unlink()
    assert_same(reader.pack("set:all").images[12:], as_rgb(IMAGES[..., 0]))


@pytest.mark.parametrize("names", [("more", "train"), ("bullet_train", "test_tube")])
def test_files_that_may_be_splits(reader, names):
    for name, images in zip(names, [IMAGES[:5], IMAGES[5:]], strict=True):
        save(reader / f"set/{name}.npy", images)
    assert ":all" in reader.refusal("set")
    assert_same(reader.pack("set:all").images, IMAGES)
    assert len(reader.pack("set:train").images) in (5, 7)


@pytest.mark.parametrize(
    "names", [("train_a", "train_b", "test"), ("cats_train", "dogs_train", "cats_test")]
)
def test_a_training_split_of_several_files_or_groups(reader, names):
    for i, name in enumerate(names):
        save(reader / f"set/{name}.npy", IMAGES[4 * i :][:4])
    write_h5(reader / "d.h5", {f"{names[i // 4]}/{i}": image for i, image in enumerate(IMAGES)})
    for data in ["set", "set:train", "d.h5"]:
        assert_same(reader.pack(data).images, IMAGES[:8])


def test_folders_and_groups_that_mention_a_split_are_classes(reader):
    classes = ["bullet_train", "cab", "test_tube"]
    arrays = {f"{classes[i // 4]}/{i:02}": image for i, image in enumerate(IMAGES)}
    for name, image in arrays.items():
        write(reader / f"d/{name}.png", encoded(image))
    for data in ["d", write_h5(reader / "d.h5", arrays)]:
        packed = reader.pack(data)
        assert_same(packed.images, IMAGES)
        assert packed.class_names == classes
    (reader / "d/cab").rename("cab")
    assert ":all" in reader.refusal("d")
    assert reader.pack("d:all").class_names == ["bullet_train", "test_tube"]


def test_arrays_and_files_that_are_passed_over_are_named(reader):
    path = write_h5(reader / "d.h5", {"images": IMAGES[:5], "images_2": IMAGES[5:]})
    assert "images_2" in reader.pack(path).log
    packed = reader.pack(f"{path}:images+images_2")
    assert_same(packed.images, IMAGES)
    assert "warning" not in packed.log
    save(reader / "set/a.npy", IMAGES)
    save(reader / "set/more/b.npy", IMAGES)
    write(reader / "set/c.npy.1", (reader / "set/a.npy").read_bytes())
    log = reader.pack("set").log
    assert "1 files of arrays" in log and "c.npy.1" in log


@pytest.mark.parametrize(
    "images",
    [
        smooth(5, 64, 64)[..., 0],
        smooth(5, 40, 48)[..., 0],  # 48 values could be 4x4 in colour
        noise(5, 30, 50),
        noise(5, 36, 36),
        smooth(3, 9, 11),
    ],
)
@pytest.mark.parametrize("kind", ["npy", "npz", "h5"])
def test_one_image_per_file(reader, images, kind):
    (reader / "set").mkdir()
    for i, image in enumerate(images):
        path = reader / f"set/s{8 + i}.{kind}"
        if kind == "npy":
            np.save(path, image)
        elif kind == "npz":
            np.savez(path, image=image, label=i % 2)
        else:
            write_h5(path, {"image": image, "label": i % 2})
    packed = reader.pack("set")
    assert_same(packed.images, images if images.ndim == 4 else as_rgb(images))
    assert packed.names[2] == f"s10.{kind}"
    assert kind == "npy" or list(packed.labels) == [i % 2 for i in range(len(images))]
    table = "".join(f"s{8 + i},{i % 3}\n" for i in reversed(range(len(images))))
    assert list(reader.pack("set", "--labels", write(reader / "t.csv", table)).labels[:3]) == [
        0,
        1,
        2,
    ]


def test_shards_of_flattened_images_are_not_one_image_each(reader):
    images = smooth(150, 8, 8)[..., 0]
    for i in range(3):
        save(reader / f"set/{i}.npy", images[50 * i :][:50].reshape(50, 64))
    assert_same(reader.pack("set").images, as_rgb(images))


def test_matrices_that_could_be_either_are_not_read_in_silence(reader):
    frames = {"film": smooth(1, 20, 20)[0, ..., 0], "static": noise(20, 20)}
    frames = {name: still // 2 + noise(60, 20, 20) // 128 for name, still in frames.items()}
    for i in range(2):
        for name, values in frames.items():
            save(reader / f"{name}/{i}.npy", values[30 * i :][:30].reshape(30, -1))
        save(reader / f"strips/{i}.npy", noise(20, 144, seed=i))
    assert_same(reader.pack("film").images, as_rgb(frames["film"]))
    assert "--axes HW" in reader.refusal("static")
    assert "--axes HW" in reader.pack("strips").log


def test_labels_that_are_missing_or_only_likely(reader):
    write_h5(reader / "a.h5", {"x": IMAGES, "site": np.arange(12) // 2})
    write_h5(reader / "b.h5", {"x": IMAGES})
    log = reader.inspect("?.h5")
    assert "a.h5:site: is taken for the labels" in log and "b.h5: has no labels" in log
    write_h5(reader / "b.h5", {"x": IMAGES, "y": np.arange(12) % 3 - 1})
    assert "-1 is read as no label" in reader.inspect("b.h5")


def test_files_of_three_planes(reader):
    for i, image in enumerate(IMAGES[:4]):
        save(reader / f"set/{i:02}.npy", image.transpose(2, 0, 1))
    assert "--axes CHW" in reader.refusal("set")
    assert_same(reader.pack("set", "--axes", "CHW").images, IMAGES[:4])
    assert len(reader.pack("set", "--axes", "NHW").images) == 12
    for i, image in enumerate(IMAGES):
        save(reader / f"set/{i:02}.npy", image.transpose(2, 0, 1))
    assert_same(reader.pack("set").images, IMAGES)


GREY = smooth(40, 12, 12)[..., 0]
UNCLEAR = {
    "one picture": (smooth(1, 50, 64)[0, ..., 0], "--axes HW", lambda x: as_rgb(x[None])),
    "images last": (GREY.transpose(1, 2, 0), "--axes NHW", as_rgb),
    "bands last": (noise(40, 40, 13), "--axes NHW", as_rgb),
    "three by three": (
        noise(6, 3, 3, 3),
        "--channel-axis first",
        lambda x: x.transpose(0, 2, 3, 1),
    ),
    "flattened noise": (noise(6, 75), "--channel-axis last", lambda x: x.reshape(6, 5, 5, 3)),
}


@pytest.mark.parametrize("kind", UNCLEAR)
def test_unclear_axes_are_refused_with_the_option_that_decides(reader, kind):
    stored, option, expected = UNCLEAR[kind]
    save(reader / "d.npy", stored)
    assert option in reader.refusal("d.npy")
    assert_same(reader.pack("d.npy", *option.split()).images, expected(stored))


SQUARES = smooth(12, 8, 8)


@pytest.mark.parametrize(
    ("in_matlab", "expected"),
    [
        (IMAGES.transpose(1, 2, 3, 0), IMAGES),
        (IMAGES.transpose(3, 1, 2, 0), IMAGES),
        (SQUARES[..., 0].transpose(1, 2, 0), as_rgb(SQUARES[..., 0])),
        (SQUARES.transpose(1, 2, 3, 0).reshape(-1, 12, order="F"), SQUARES),
    ],
)
def test_matlab_arrays_have_their_axes_reversed(reader, in_matlab, expected):
    (reader / "set").mkdir()
    with h5py.File("set/d.mat", "w", userblock_size=512) as file:
        file["X"] = in_matlab.T
        file["y"] = [np.arange(12.0) % 3 + 1]
        file["X"].attrs["MATLAB_class"] = np.bytes_("uint8")
    for data in ["set", "set/d.mat"]:
        packed = reader.pack(data)
        assert_same(packed.images, expected)
        assert_same(packed.labels, np.arange(12) % 3)


def test_labelled_axes_are_believed_and_the_option_wins(reader):
    with h5py.File("d.h5", "w") as file:
        file["x"] = IMAGES.transpose(0, 2, 3, 1)
        for axis, label in zip(
            file["x"].dims, ["batch", "width", "channel", "height"], strict=True
        ):
            axis.label = label
    assert_same(reader.pack("d.h5").images, IMAGES)
    assert_same(reader.pack("d.h5", "--axes", "NHCW").images, IMAGES.transpose(0, 2, 1, 3))
    assert "--axes" in reader.refusal("d.h5", "--axes", "NHW")
    assert "NCHW" in reader.refusal("d.h5", "--axes", "HWN")
    with h5py.File("d.h5", "w") as file:
        file["x"] = IMAGES[0].transpose(2, 0, 1)
        for axis, label in zip(file["x"].dims, ["band", "y", "x"], strict=True):
            axis.label = label
    assert_same(reader.pack("d.h5").images, IMAGES[:1])


def test_a_file_without_a_header_needs_a_published_name_or_labels_that_fit(reader):
    images = noise(2, 96, 96, 3)
    path = write(reader / "dump.bin", images.transpose(0, 3, 2, 1).tobytes())
    assert ":stl10" in reader.refusal(path)
    assert_same(reader.pack(f"{path}:stl10").images, images)
    small = noise(5, 3, 32, 32)
    write(path, b"".join(b"\7" + image.tobytes() for image in small))
    assert_same(reader.pack(path).images, small.transpose(0, 2, 3, 1))
    write(path, noise(3073 * 5).tobytes())
    assert "no header" in reader.refusal(path, "--labels", "none")


@pytest.mark.parametrize(
    ("images", "labels"),
    [("imgs_a", "lbls_a"), ("trainX", "trainY"), ("Xtest", "ytest"), ("猫_data", "猫_targets")],
)
def test_the_label_file_beside_the_images(reader, images, labels):
    save(reader / f"{images}.npy", IMAGES)
    save(reader / f"{labels}.npy", np.arange(12) % 4)
    save(reader / "犬_labels.npy", np.arange(12) % 2)
    assert_same(reader.pack(f"{images}.npy").labels, np.arange(12) % 4)


@pytest.mark.parametrize("width", [1, 2])
def test_labels_in_an_order_that_is_in_doubt(reader, width):
    arrays = {f"img{i:0{width}}": image for i, image in enumerate(IMAGES)}
    for name, image in arrays.items():
        write(reader / f"photos/{name}.png", encoded(image))
        save(reader / f"shards/{name}.npy", np.stack([image, image]))
    write(reader / "y.txt", "0\n1\n" * 6)
    save(reader / "twice.npy", np.arange(24) % 2)
    write_h5(reader / "d.h5", arrays | {"labels": np.arange(12) % 2})
    for data in [["photos", "--labels", "y.txt"], ["shards", "--labels", "twice.npy"], ["d.h5"]]:
        assert ("order is in doubt" in reader.inspect(*data)) == (width == 1)


def test_tiny_imagenets_validation_labels(reader):
    rows = []
    for i, image in enumerate(IMAGES):
        write(reader / f"tiny/train/n{i % 3}/images/{i}.JPEG", encoded(image))
        write(reader / f"tiny/val/images/val_{i}.JPEG", encoded(image))
        rows.append(f"val_{i}.JPEG\tn{i % 3}\t0\t{i}\t44\t62\n")
    write(reader / "tiny/val/val_annotations.txt", "".join(rows))
    packed = reader.pack("tiny:val")
    assert list(packed.labels) == [int(name[15:-5]) % 3 for name in packed.names]
    assert packed.class_names == ["n0", "n1", "n2"]


def test_each_guess_is_shown_with_its_option(reader, trainer):
    path = write_h5(reader / "d.h5", {"scans": IMAGES * np.uint16(16), "y": np.arange(12) % 2})
    run = trainer("--data", path, "--width", 8, "--batch-size", 4, "--max-steps", 0, "--out", "run")
    for text in [reader.inspect(path), run.stdout, reader.inspect("run")]:
        lines = text.splitlines()
        for guess, option in [
            ("scans, uint16 [12, 10, 14, 3], read as NHWC", "--axes"),
            ("uint16 from 0 to 4095", "--pixel-range"),
            ("d.h5:y", "--labels"),
        ]:
            assert any(guess in line and option in line for line in lines)
