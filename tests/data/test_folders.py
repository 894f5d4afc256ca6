"""Folders of JPEG and PNG read as Pillow decodes them and as torchvision numbers them."""

import numpy as np
import pytest
from driver import require
from samples import Image, as_rgb, assert_same, encoded, noise, smooth, write

PHOTO = Image.fromarray(smooth(1, 19, 26)[0])


def write_images(folder, names):
    images = noise(len(names), 5, 6, 3)
    for name, image in zip(names, images, strict=True):
        write(folder / name, encoded(image))
    return images


def test_every_kind_of_file(reader):
    kinds = [(mode, "PNG", {}) for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]]
    kinds += [(mode, "JPEG", {}) for mode in ["L", "RGB", "CMYK"]]
    kinds += [("P", "PNG", {"transparency": 3, "bits": 4}), ("RGB", "JPEG", {"progressive": True})]
    # No name says what the file is.
    paths = [
        reader / f"flat/{i:02}{['.JPG', '.png', '', '.dat'][i % 4]}" for i in range(len(kinds))
    ]
    paths[0].parent.mkdir()
    for path, (mode, kind, options) in zip(paths, kinds, strict=True):
        PHOTO.convert(mode).save(path, kind, **options)
    packed = reader.pack(reader / "flat")
    assert_same(packed.images, np.stack([Image.open(path).convert("RGB") for path in paths]))
    assert packed.labels is None


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(reader, name, orientation):
    from PIL import ImageOps

    exif = Image.Exif()
    exif[0x0112] = orientation
    PHOTO.save(reader / name, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(reader / name))
    assert_same(reader.pack(reader / name).images[0], np.array(upright))


def test_one_deep_file_makes_the_folder_16_bit(reader):
    deep = np.random.default_rng(0).integers(0, 65536, (5, 6), np.uint16)
    shallow = write_images(reader / "d", ["b.png"])[0]
    write(reader / "d/a.png", encoded(deep))
    expected = np.stack([as_rgb(deep), shallow.astype(np.uint16) * 257])
    assert_same(reader.pack(reader / "d").images, expected)


def test_order_and_classes_are_torchvisions(reader):
    require("torchvision")
    from torchvision import datasets

    names = ["b/10.png", "b/9.PNG", "b/z/1.png", "b/z/y/1.png", "b/z-1/1.png", "b/Ärger.jpeg"]
    write_images(
        reader / "d", [*names, "B/1.png", "train/1.png", "猫/ü 1.png", "10/1.png", "9/1.png"]
    )
    theirs = datasets.ImageFolder(reader / "d")
    for litter in [".git/a.png", "__MACOSX/b/1.png", "b/._9.PNG", "b/Thumbs.db", "b/notes.txt"]:
        write(reader / "d" / litter, "litter")
    (reader / "d/b/z/loop").symlink_to("..")
    packed = reader.pack(reader / "d")
    assert [str(reader / "d" / name) for name in packed.names] == [
        path for path, _ in theirs.samples
    ]
    assert (list(packed.labels), packed.class_names) == (theirs.targets, theirs.classes)
    assert "warning" not in packed.log.lower()


def test_a_split_that_lacks_a_class_numbers_the_others_alike(reader):
    names = ["Train/b/1.png", "Train/c/1.png", "Train/d/1.png", "valid/a/1.png", "valid/d/1.png"]
    images = write_images(reader / "outer/set", names)
    for spec, rows, labels in [
        ("outer", [0, 1, 2], [0, 1, 2]),
        ("outer/set:val", [4, 3], [2, 3]),
        ("outer/set/valid/", [4, 3], [2, 3]),
        ("outer:train+val", [0, 1, 2, 4, 3], [0, 1, 2, 2, 3]),
    ]:
        packed = reader.pack(f"{reader.folder}/{spec}")
        assert_same(packed.images, images[rows])
        assert (list(packed.labels), packed.class_names[:3]) == (labels, ["b", "c", "d"])


@pytest.mark.parametrize("train", ["bullet_train", "train"])
def test_classes_whose_names_mention_a_split(reader, train):
    classes = sorted([train, "test_tube", *"abcdefghi"])
    write_images(reader / "d", [f"{name}/1.png" for name in classes])
    packed = reader.pack(reader / "d")
    assert (list(packed.labels), packed.class_names) == (list(range(11)), classes)


def test_splits_with_longer_names_beside_another_folder(reader):
    write_images(reader / "d", ["seg_train/1.png", "seg_test/1.png", "seg_pred/1.png"])
    assert reader.pack(reader / "d").names == ["seg_train/1.png"]


def test_files_that_are_left_out_are_reported(reader):
    write_images(reader / "d", ["a/1.png", "b/1.png", "banner.png"])
    PHOTO.save(reader / "d/a/2.bmp")
    packed = reader.pack(reader / "d")
    assert packed.names == ["a/1.png", "b/1.png"]
    assert "banner.png" in packed.log and "2.bmp" in packed.log


def test_pack_resizes_the_central_square(reader):
    sizes = [(40, 70), (33, 21), (8, 8)]
    images = [noise(*size, 3) for size in sizes]
    for i, image in enumerate(images):
        write(reader / f"d/{i}.png", encoded(image))
    packed = reader.pack(reader / "d", "--image-size", "16").images
    for actual, image, (height, width) in zip(packed, images, sizes, strict=True):
        side = min(height, width)
        square = image[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        planes = [Image.fromarray(np.float32(square[..., c])) for c in range(3)]
        exact = np.dstack([plane.resize((16, 16), Image.BILINEAR) for plane in planes])
        assert np.abs(actual - exact).max() < 0.501


def test_unreadable_images_are_named_and_replaced_up_to_a_limit(reader):
    names = [f"{'ab'[i // 20]}/{i:02}.jpg" for i in range(40)]
    images = write_images(reader / "d", names)
    write(reader / "d" / names[0], encoded(np.array(PHOTO), "JPEG")[:-40])
    write(reader / "d" / names[30], "<html>Not found</html>")
    packed = reader.pack(reader / "d", "--image-size", "5")
    assert "a/00.jpg: is a damaged JPEG" in packed.log and "b/30.jpg: is an HTML" in packed.log
    sources = [names.index(name) for name in packed.names]
    assert [i for i, source in enumerate(sources) if i != source] == [0, 30]
    assert_same(packed.images, images[sources, :, :5])
    assert list(packed.labels) == [source // 20 for source in sources]
    assert "--max-unreadable" in reader.refusal(reader / "d", "--max-unreadable", "1")
