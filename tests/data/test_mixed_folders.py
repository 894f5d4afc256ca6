"""Which files of a folder are the data set, where it has several formats."""

import tarfile
from pathlib import Path

import numpy as np
from driver import assert_same_run, pictures
from samples import assert_same, encoded, noise, write

IMAGES = noise(12, 5, 6, 3)


def write_images(names, kind, images=IMAGES):
    for name, image in zip(names, images, strict=False):
        write(Path(name), encoded(image, kind, **({"lossless": True} if kind == "WEBP" else {})))


def test_a_converted_copy_is_read_in_place_of_its_source(reader):
    write_images(["d/a.tif", "d/b.tif", "d/c.tif"], "TIFF")
    write_images(["d/a.png", "d/b.tif.png"], "PNG")
    packed = reader.pack("d")
    assert packed.names == ["a.png", "b.tif.png", "c.tif"]
    assert "2 files are left out: d/a.tif has a JPEG or PNG" in packed.log
    assert "mixes PNG and TIFF" in packed.log
    packed = reader.pack("d", "--formats", "tiff")
    assert packed.names == ["a.tif", "b.tif", "c.tif"] and "warning" not in packed.log
    assert len(reader.pack("d", "--formats", "all").names) == 5
    assert "Give a folder of DICOM files" in reader.refusal("d", "--formats", "dicom")


def test_files_are_found_by_their_content(reader):
    write_images(["d/0", "d/0.ovr", "d/1.btf"], "TIFF", IMAGES[[0, 5, 1]])
    write_images(["d/2.webp", "d/3.data"], "WEBP", IMAGES[2:])
    write_images(["d/4.webp"], "PNG", IMAGES[4:])
    assert_same(reader.pack("d").images, IMAGES[:5])
    assert reader.pack("d", "--formats", "png").names == ["4.webp"]


def test_a_link_to_a_folder_that_is_named_like_a_scan(reader):
    write_images(["elsewhere/0.png", "d/a/1.png"], "PNG")
    Path("d/b.dcm").symlink_to("../elsewhere")
    assert reader.pack("d").names == ["a/1.png", "b.dcm/0.png"]


def test_arrays_beside_scans_are_taken_for_their_converted_copy(reader):
    write_images([f"d/{i:02}.tif" for i in range(12)], "TIFF")
    np.save("d/labels.npy", np.arange(12) % 2)
    assert_same(reader.pack("d").images, IMAGES)
    np.save("d/converted.npy", IMAGES[::-1])
    packed = reader.pack("d")
    assert_same(packed.images, IMAGES[::-1])
    assert "--formats reads the images instead" in packed.log
    assert_same(reader.pack("d", "--formats", "tiff").images, IMAGES)


def test_an_archive_beside_what_was_unpacked_from_it(reader):
    write_images(["d/set/a/0.png", "d/set/b/1.png"], "PNG")
    with tarfile.open("d/set.tar", "w") as archive:
        archive.add("d/set", "set")
    assert list(reader.pack("d").labels) == [0, 1]
    assert "not read as classes" in reader.pack("d/set.tar").log


def test_a_run_goes_on_with_the_formats_that_it_began_with(trainer):
    images = pictures(14, 16)
    write_images([f"d/{i}.png" for i in range(7)] + ["d/7.webp"], "PNG", images)
    options = ["--width", 8, "--proj-dim", 16, "--batch-size", 4, "--log-every", 1, "--epochs", 2]
    trainer("--data", "d", *options, "--out", "whole")
    trainer("--data", "d", *options, "--out", "run", "--max-steps", 1, "--formats", "png")
    write_images([f"d/new{i}.tif" for i in range(6)], "TIFF", images[8:])
    trainer("--data", "d", *options, "--out", "run")
    assert_same_run("run", "whole")


def test_a_run_on_a_packed_copy_goes_on_with_its_source(trainer):
    write_images([f"d/{i}.tif" for i in range(8)], "TIFF", pictures(8, 16))
    trainer("pack", "--data", "d", "--out", "d.h5")
    options = ["--width", 8, "--proj-dim", 16, "--batch-size", 4, "--out", "run", "--max-steps"]
    trainer("--data", "d.h5", *options, 1)
    assert "Resuming" in trainer("--data", "d", *options, 2).stdout
