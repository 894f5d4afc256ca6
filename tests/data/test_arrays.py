"""HDF5, NumPy, IDX and the binary record formats read as h5py and NumPy wrote them."""

import gzip
import io

import h5py
import numpy as np
import pytest
from samples import Image, as_rgb, assert_same, encoded, noise, smooth, write, write_h5

IMAGES = noise(11, 6, 7, 3)
GREY = noise(11, 6, 7)
SQUARES = smooth(11, 8, 8)
LABELS = [i % 3 for i in range(11)]

LAYOUTS = {
    "NHWC": (IMAGES, IMAGES),
    "NCHW": (IMAGES.transpose(0, 3, 1, 2), IMAGES),
    "NHW": (GREY, as_rgb(GREY)),
    "NHW1": (GREY[..., None], as_rgb(GREY)),
    "N1HW": (GREY[:, None], as_rgb(GREY)),
    "RGBA": (np.concatenate([IMAGES, GREY[..., None]], axis=3), IMAGES),
    "flat grey": (GREY[..., :6].reshape(11, 36), as_rgb(GREY[..., :6])),
    "flat interleaved": (SQUARES.reshape(11, -1), SQUARES),
    "flat planes": (SQUARES.transpose(0, 3, 1, 2).reshape(11, -1), SQUARES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes(reader, layout):
    stored, expected = LAYOUTS[layout]
    assert_same(reader.pack(write_h5(reader / "d.h5", {"anything": stored})).images, expected)


def store_at_random(random, folder, stored):
    """Returns the path and the options, for one of the ways to keep this array."""
    container = random.choice(["h5", "h5", "h5", "npy", "npz", "deflated npz"])
    if container != "h5":
        stored = np.asarray(stored, order=random.choice(["C", "F"]))
        if container == "npy":
            np.save(folder / "d.npy", stored)
            return [folder / "d.npy"]
        (np.savez if container == "npz" else np.savez_compressed)(folder / "d.npz", stored)
        return [folder / "d.npz"]
    chunks = [(1, *stored.shape[1:]), tuple(random.integers(1, np.add(stored.shape, 1)))]
    options = {
        "chunks": chunks[random.integers(2)],
        "compression": [None, "gzip", "lzf"][random.integers(3)],
        "shuffle": random.random() < 0.5,
        "fletcher32": random.random() < 0.2,
    }
    path = write_h5(folder / "d.h5", {"a/b": stored}, **options)
    return [path, "--decode-limit", random.choice(["0", "1"])]


@pytest.mark.parametrize("seed", range(60))
def test_any_layout_type_and_storage_gives_the_same_pixels(reader, seed):
    random = np.random.default_rng(seed)
    stored, expected = LAYOUTS[random.choice(list(LAYOUTS))]
    code = random.choice(["u1", "u2", "u4", "u8", "i2", "i4", "i8", "f2", "f4", "f8"])
    if code[0] == "f":
        stored = [stored, stored / 255, stored / 127.5 - 1][random.integers(3)]
    stored = stored.astype(random.choice(["<", ">"]) + code)
    assert_same(reader.pack(*store_at_random(random, reader.folder, stored)).images, expected)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
@pytest.mark.parametrize("rows", [1, 4])
def test_compressed_chunks_are_read_in_place_above_the_limit(reader, compression, rows):
    deep = np.concatenate([smooth(9, 16, 16), noise(2, 16, 16, 3)]).astype(np.uint16) * 257
    deep[9:] ^= noise(2, 16, 16, 3, seed=1)  # too random to shrink, so LZF skips these chunks
    path = reader / "d.h5"
    with h5py.File(path, "w") as file:
        chunks = (rows, 16, 16, 3)
        images = file.create_dataset(
            "x", (16, 16, 16, 3), ">u2", chunks=chunks, compression=compression, shuffle=True
        )
        images[:11] = deep
    packed = reader.pack(path, "--decode-limit", "0")
    assert_same(packed.images[:11], deep)
    assert not packed.images[11:].any()


def test_only_a_large_set_with_slow_chunks_is_warned_about(reader):
    path = write_h5(reader / "d.h5", {"x": IMAGES}, chunks=(8, 6, 7, 3), compression="gzip")
    assert "trainer pack" not in reader.inspect(path)
    assert "decodes it once" in reader.inspect(path)
    assert "trainer pack" in reader.inspect(path, "--decode-limit", "0")


def test_a_user_block_and_an_external_link(reader):
    with h5py.File(reader / "real.h5", "w", userblock_size=1024) as file:
        file["x"] = IMAGES
    with h5py.File(reader / "link.h5", "w") as file:
        file["images"] = h5py.ExternalLink("real.h5", "x")
    for name in ["real.h5", "link.h5"]:
        assert_same(reader.pack(reader / name).images, IMAGES)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(0, 4095, "u2"), (0, 65535, "u2"), (0, 1, "f4"), (-1, 1, "f8"), (-1024, 3071, "i2")],
)
def test_deep_pixels_keep_16_bits_and_one_range(reader, low, high, dtype):
    stored = np.random.default_rng(0).uniform(low, high, (9, 6, 7))
    stored[0, 0, :2] = low, high
    stored[1] = low + (stored[1] - low) / 100  # a dark image stays dark
    stored = stored.astype(dtype)
    packed = reader.pack(write_h5(reader / "d.h5", {"scans": stored}))
    assert packed.images.dtype == np.uint16
    exact = (stored.astype(float) - low) / (high - low) * 65535
    assert np.abs(packed.images - as_rgb(exact)).max() <= 0.5001
    assert f"from {low} to {high}" in reader.inspect(reader / "d.h5")


def test_the_range_can_be_set_and_a_packed_one_is_never_inferred_again(reader):
    stored = GREY.astype(np.uint16) * 4
    path = write_h5(reader / "d.h5", {"x": stored})
    assert_same(reader.pack(path, "--pixel-range", "0,65535").images, as_rgb(stored))
    assert_same(reader.pack((reader / "packed.h5").rename(reader / "p.h5")).images, as_rgb(stored))


def test_a_value_that_the_sample_missed_is_reported(reader):
    stored = np.full((2000, 5, 5), 4000, np.uint16)
    stored[3] = 9000
    assert "[3]: has values outside" in reader.pack(write_h5(reader / "d.h5", {"x": stored})).log


def test_booleans_are_black_and_white(reader):
    path = write_h5(reader / "d.h5", {"x": GREY > 99})
    assert_same(reader.pack(path).images, as_rgb((GREY > 99).astype(np.uint8) * 255))


@pytest.mark.parametrize(
    ("images", "labels"),
    [("{}/Data", "{}/Target"), ("X_{}", "y_{}"), ("{}_set_x", "{}_set_y"), ("x{}", "y{}"),
     ("all/images/{}", "all/labels/{}"), ("{}Images", "{}Labels")],
)  # fmt: skip
def test_splits_by_group_or_by_name(reader, images, labels):
    arrays = {"masks": GREY, "mean": IMAGES[0]}
    for split, rows in [("train", slice(0, 7)), ("test", slice(7, 9)), ("valid", slice(9, 11))]:
        arrays |= {images.format(split): IMAGES[rows], labels.format(split): LABELS[rows]}
    path = write_h5(reader / "d.h5", arrays)
    for part, rows in [("", slice(0, 7)), (":test", slice(7, 9)), (":test+val", slice(7, 11))]:
        packed = reader.pack(f"{path}{part}")
        assert_same(packed.images, IMAGES[rows])
        assert_same(packed.labels, LABELS[rows])  # test has 1 and 2, yet does not count from 1


def test_what_is_ambiguous_is_chosen_by_name(reader):
    arrays = {"raw/a": IMAGES, "raw/b": GREY, "fine_labels": LABELS, "coarse_labels": [0] * 11}
    path = write_h5(reader / "d.h5", arrays)
    assert "raw/a (uint8 [11, 6, 7, 3]), raw/b" in reader.refusal(path)
    assert "--labels NAME" in reader.refusal(f"{path}:/raw/a")
    packed = reader.pack(f"{path}:/raw/b", "--labels", "fine_labels")
    assert_same(packed.images, as_rgb(GREY))
    assert_same(packed.labels, LABELS)
    assert reader.pack(f"{path}:raw/a", "--labels", "none").labels is None


@pytest.mark.parametrize(
    ("stored", "names"),
    [
        (np.reshape(LABELS, (11, 1, 1, 1)), ["0", "1", "2"]),
        (np.reshape(LABELS, (1, 11)), ["0", "1", "2"]),
        (np.array(LABELS, ">f4"), ["0", "1", "2"]),
        (np.eye(3)[LABELS], ["0", "1", "2"]),
        (np.add(LABELS, 1), ["1", "2", "3"]),
        (np.multiply(LABELS, 10**7), ["0", "10000000", "20000000"]),
        (np.array([b"ant", b"bee", b"cow"])[LABELS], ["ant", "bee", "cow"]),
        (np.array(["2", "10", "30000000"], "S")[LABELS], ["2", "10", "30000000"]),
        (np.array(["a", "é", "猫"])[LABELS], ["a", "é", "猫"]),
    ],
)
def test_label_forms(reader, stored, names):
    np.savez(reader / "d.npz", images=IMAGES, labels=stored)
    in_hdf5 = stored.astype(h5py.string_dtype()) if stored.dtype.kind == "U" else stored
    write_h5(reader / "d.h5", {"images": IMAGES, "labels": in_hdf5})
    write_h5(reader / "own.h5", {"y": in_hdf5})
    np.save(reader / "d.npy", IMAGES)
    for arguments in [["d.npz"], ["d.h5"], ["d.npy", "--labels", reader / "own.h5"]]:
        packed = reader.pack(reader / arguments[0], *arguments[1:])
        assert (list(packed.labels), packed.class_names) == (LABELS, names)


def test_targets_that_are_not_classes_are_left_out_with_a_warning(reader):
    packed = reader.pack(write_h5(reader / "d.h5", {"x": IMAGES, "y": np.linspace(0, 1, 11)}))
    assert packed.labels is None and "one class an image" in packed.log


@pytest.mark.parametrize("form", ["variable", "padded", "strings", "datasets"])
def test_encoded_images(reader, form):
    files = [encoded(image, "JPEG" if i % 2 else "PNG") for i, image in enumerate(IMAGES)]
    with h5py.File(reader / "d.h5", "w") as file:
        if form == "variable":
            rows = file.create_dataset("blobs", (11,), h5py.vlen_dtype(np.uint8))
            rows[:] = [np.frombuffer(content, np.uint8) for content in files]
        elif form == "datasets":
            for i, content in enumerate(files):
                file[f"{i}.jpg"] = np.void(content) if i % 3 else np.frombuffer(content, np.uint8)
        else:
            strings = np.array(files)
            file["x"] = strings if form == "strings" else strings.view(np.uint8).reshape(11, -1)
        file["labels"] = LABELS
    packed = reader.pack(reader / "d.h5")
    assert_same(packed.images, np.stack([Image.open(io.BytesIO(content)) for content in files]))
    assert_same(packed.labels, LABELS)


@pytest.mark.parametrize("count", [3, 1100])
def test_one_dataset_an_image_in_numeric_order(reader, count):
    images = noise(count, 5, 6, 3)
    path = write_h5(reader / "d.h5", {f"images/{i}": image for i, image in enumerate(images)})
    packed = reader.pack(path)
    assert_same(packed.images, images)
    assert packed.names[-1] == f"images/{count - 1}"


def test_groups_of_single_images_are_classes(reader):
    groups = ["train/ant"] * 4 + ["train/bee"] * 4 + ["test/bee"] * 3
    arrays = {f"{group}/{i}": GREY[i] for i, group in enumerate(groups)}
    path = write_h5(reader / "d.h5", arrays)
    assert_same(reader.pack(path).labels, [0] * 4 + [1] * 4)
    test = reader.pack(f"{path}:test")
    assert_same(test.images, as_rgb(GREY[8:]))
    assert (list(test.labels), test.class_names) == ([1] * 3, ["ant", "bee"])


def test_a_group_a_sample(reader):
    arrays = {}
    for i in range(11):
        arrays |= {
            f"case{i}/image": IMAGES[i],
            f"case{i}/mask": GREY[i],
            f"case{i}/label": LABELS[i],
        }
    packed = reader.pack(write_h5(reader / "d.h5", arrays))
    assert_same(packed.images, IMAGES)
    assert_same(packed.labels, LABELS)


def test_raw_pixels_with_a_table_of_shapes_and_splits_as_ranges(reader):
    with h5py.File(reader / "d.h5", "w") as file:
        rows = file.create_dataset("features", (11,), h5py.vlen_dtype(np.uint8))
        for i, image in enumerate(IMAGES):
            rows[i] = image.transpose(2, 0, 1).ravel()
        file["features_shapes"] = [[3, 6, 7]] * 11
        file["targets"] = LABELS
        fields = [("split", "S5"), ("source", "S8"), ("start", "i8"), ("stop", "i8")]
        ranges = [("train", "features", 0, 7), ("test", "features", 7, 11)]
        file.attrs["split"] = np.array(ranges, fields)
    assert_same(reader.pack(reader / "d.h5").images, IMAGES)
    test = reader.pack(f"{reader / 'd.h5'}:test")
    assert_same(test.images, IMAGES[7:])
    assert_same(test.labels, LABELS[7:])


def test_shards_share_one_order_range_and_set_of_classes(reader):
    stored = GREY.astype(np.uint16) * 16
    stored[:4] //= 32  # on its own, this shard would pass for 8-bit
    names = np.array([b"b"] * 4 + [b"a"] * 4 + [b"c"] * 3)
    (reader / "set").mkdir()
    for number, rows in [(2, slice(0, 4)), (9, slice(4, 8)), (10, slice(8, 11))]:
        write_h5(reader / f"set/part{number}.h5", {"x": stored[rows], "y": names[rows]})
    for spec in ["set", "set/part*.h5"]:
        packed = reader.pack(reader / spec)
        assert np.abs(packed.images - as_rgb(stored / 4095 * 65535)).max() <= 0.5001
        assert_same(packed.labels, [1] * 4 + [0] * 4 + [2] * 3)


def test_a_header_from_python_2(reader):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (11L, 6L, 7L), }".ljust(69) + b"\n"
    path = write(reader / "x_train.npy", b"\x93NUMPY\1\0\x46\0" + header + GREY.tobytes())
    np.save(reader / "y_train.npy", LABELS)
    packed = reader.pack(path)
    assert_same(packed.images, as_rgb(GREY))
    assert_same(packed.labels, LABELS)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(reader, suffix):
    for split, rows in [("train", slice(0, 8)), ("t10k", slice(8, 11))]:
        for kind, values in [("images", GREY[rows]), ("labels", np.uint8(LABELS[rows]))]:
            content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            content += values.tobytes()
            name = f"mnist/{split}-{kind}-idx{values.ndim}-ubyte{suffix}"
            write(reader / name, gzip.compress(content) if suffix else content)
    test_file = f"mnist/t10k-images-idx3-ubyte{suffix}"
    for spec, rows in [
        ("mnist", slice(8)),
        ("mnist:test", slice(8, 11)),
        (test_file, slice(8, 11)),
    ]:
        packed = reader.pack(reader / spec)
        assert_same(packed.images, as_rgb(GREY[rows]))
        assert_same(packed.labels, LABELS[rows])


def test_stl10(reader):
    images = noise(6, 96, 96, 3)
    for split, first in [("train", 0), ("unlabeled", 2), ("test", 4)]:
        stored = images[first : first + 2].transpose(0, 3, 2, 1)
        write(reader / f"stl/stl10_binary/{split}_X.bin", stored.tobytes())
    write(reader / "stl/stl10_binary/train_y.bin", bytes([10, 2]))
    write(reader / "stl/stl10_binary/test_y.bin", bytes([3, 3]))
    write(reader / "stl/stl10_binary/class_names.txt", "\n".join("abcdefghij") + "\n")
    for spec, rows, labels in [
        ("stl", [0, 1, 2, 3], [9, 1, -1, -1]),
        ("stl/stl10_binary:unlabeled+test", [2, 3, 4, 5], [-1, -1, 2, 2]),
        ("stl/stl10_binary/test_X.bin", [4, 5], [2, 2]),
    ]:
        packed = reader.pack(reader / spec)
        assert_same(packed.images, images[rows])
        assert (list(packed.labels), packed.class_names) == (labels, list("abcdefghij"))


def test_cifar(reader):
    images = noise(3, 32, 32, 3)
    planes = [image.transpose(2, 0, 1).tobytes() for image in images]
    for i, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        write(reader / f"ten/{name}.bin", bytes([i + 1]) + planes[i])
    write(reader / "ten/batches.meta.txt", "\n".join("abcdefghij") + "\n\n")
    write(reader / "hundred/train.bin", b"".join(bytes([19, 77]) + plane for plane in planes))
    for arguments, rows, labels, classes in [
        (["ten"], [0, 1], [1, 2], 10),
        (["ten:test"], [2], [3], 10),
        (["hundred"], [0, 1, 2], [77] * 3, 100),
        (["hundred/train.bin", "--labels", "coarse"], [0, 1, 2], [19] * 3, 20),
    ]:
        packed = reader.pack(reader / arguments[0], *arguments[1:])
        assert_same(packed.images, images[rows])
        assert (list(packed.labels), len(packed.class_names)) == (labels, classes)
